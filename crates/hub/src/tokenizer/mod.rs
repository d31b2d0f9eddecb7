//! A model's own tokenizer, equal to the one that `AutoTokenizer` of `transformers` 5 builds from the same files.

mod auto;
mod class;
mod options;
mod spaced;
mod stages;
mod template;
#[cfg(test)]
mod tests;
mod vocabulary;
mod words;

use std::{collections::BTreeMap, fmt::Display, ops::Range, path::Path};

use serde_json::{Value, json};
use tokenizers::{AddedToken, Decoder, DecoderWrapper, EncodeInput, Encoding, ModelWrapper, Tokenizer};

pub(crate) use self::spaced::files_of_words;
use self::{class::Class, template::ChatTemplate};
use super::{Files, MAX_JSON_BYTES, blame, read_json};
use data::{Error, Result, error::usage, store::write_file, text_file::read_text};

const FILE: &str = "tokenizer.json";
pub(crate) const CONFIG: &str = "tokenizer_config.json";
/// Our own setting. A token that was added twice keeps traces of its first flags, which `tokenizer.json` omits.
const REDEFINED: &str = "redefined_tokens";

/// A model's tokenizer. It never truncates or pads, whatever its files say.
#[derive(Clone, Debug)]
pub struct TextTokenizer {
    backend: Tokenizer,
    /// What `tokenizer.json` has no place for, under the keys of `tokenizer_config.json`: each special token's role,
    /// `split_special_tokens` and `model_input_names`.
    settings: Value,
    class: Class,
    chat_template: ChatTemplate,
    warnings: Vec<String>,
}

fn damaged(error: impl Display) -> Error {
    usage!("has a damaged tokenizer ({error}); save it again with `save_pretrained`")
}

impl TextTokenizer {
    fn new(mut backend: Tokenizer, settings: Value) -> Result<Self> {
        backend.with_padding(None).with_truncation(None).map_err(damaged)?;
        backend.set_encode_special_tokens(settings["split_special_tokens"] == true);
        Ok(Self {
            backend,
            settings,
            class: Class::Generic,
            chat_template: ChatTemplate::default(),
            warnings: Vec::new(),
        })
    }

    /// For a bare `tokenizer.json` of a BERT or an ALBERT.
    fn with_usual_roles(backend: Tokenizer) -> Result<Self> {
        let mut settings = json!({ "cls_token": "[CLS]", "sep_token": "[SEP]", "mask_token": "[MASK]" });
        if matches!(backend.get_model(), ModelWrapper::WordPiece(_)) {
            settings["model_input_names"] = json!(["token_type_ids"]);
        }
        Self::new(backend, settings)
    }

    /// The tokenizer of a Hugging Face model.
    pub fn of(files: &Files) -> Result<Self> {
        let tokenizer = auto::load(files).map_err(blame(&files.name))?;
        Ok(Self { chat_template: ChatTemplate::of(files)?, ..tokenizer })
    }

    /// Opens what [`Self::write`] wrote. A file with no settings beside it gets the usual roles.
    pub fn read(path: &Path) -> Result<Self> {
        let text = read_text(path, MAX_JSON_BYTES)?;
        let mut backend: Tokenizer =
            text.trim_start_matches('\u{feff}').parse().map_err(damaged).map_err(blame(path))?;
        let beside = path.with_file_name(CONFIG);
        if !beside.exists() {
            return Self::with_usual_roles(backend);
        }
        let settings = read_json(&beside)?;
        let redefined = serde_json::from_value::<Option<Vec<AddedToken>>>(settings[REDEFINED].clone());
        let added = redefined
            .map_err(damaged)
            .and_then(|tokens| backend.add_tokens(tokens.unwrap_or_default()).map_err(damaged));
        added.and_then(|_| Self::new(backend, settings)).map_err(blame(&beside))
    }

    /// Writes `tokenizer.json` to the path, and its settings beside it.
    pub fn write(&self, path: &Path) -> Result<()> {
        write_file(path, self.to_json()?.as_bytes())?;
        write_file(&path.with_file_name(CONFIG), format!("{:#}\n", self.settings).as_bytes())
    }

    pub fn to_json(&self) -> Result<String> {
        self.backend
            .to_string(false)
            .map_err(|error| Error::Failed(format!("cannot write the tokenizer: {error}")))
    }

    /// Whether another tokenizer has the same vocabulary, stages and settings.
    pub fn is_same_as(&self, other: &Self) -> Result<bool> {
        Ok(self.settings == other.settings && self.to_json()? == other.to_json()?)
    }

    /// All that decides how a text or a conversation is tokenised.
    pub(crate) fn definition(&self) -> Result<Value> {
        Ok(json!([self.to_json()?, self.settings, self.chat_template.source()?]))
    }

    /// What `transformers` calls the class that reads it.
    pub(crate) fn class_name(&self) -> &'static str {
        self.class.name()
    }

    /// What had to be assumed to read the tokenizer. Each warning names the model and the remedy.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Tokenises a text. With `framed`, it adds the tokens that frame an input, such as `[CLS]`.
    pub fn encode(&self, text: &str, framed: bool) -> Result<Encoding> {
        self.refuse_unknown_words(text)?;
        self.encode_input(text.into(), framed)
    }

    /// Two texts as one framed input, with the token types that `transformers` hands the model.
    pub fn encode_pair(&self, first: &str, second: &str) -> Result<Encoding> {
        [first, second].into_iter().try_for_each(|text| self.refuse_unknown_words(text))?;
        self.encode_input((first, second).into(), true)
    }

    fn encode_input(&self, input: EncodeInput<'_>, framed: bool) -> Result<Encoding> {
        let raw = self.backend.encode(input, framed).map_err(|error| {
            usage!("the model's tokenizer cannot read the text ({error}); use its own words")
        })?;
        let names = self.settings["model_input_names"].as_array();
        let types = match names.is_some_and(|names| names.iter().any(|name| name == "token_type_ids")) {
            true => raw.get_type_ids().to_vec(),
            false => vec![0; raw.len()],
        };
        let mut spans = BTreeMap::<usize, Range<usize>>::new();
        for (position, text) in raw.get_sequence_ids().into_iter().enumerate() {
            if let Some(text) = text {
                spans.entry(text).or_insert(position..position).end = position + 1;
            }
        }
        // The backend labels some tokens by the text that they cover, which would show an unknown word as known.
        let labels = raw.get_ids().iter().zip(raw.get_tokens());
        Ok(Encoding::new(
            raw.get_ids().to_vec(),
            types,
            labels.map(|(&id, covered)| self.token(id).unwrap_or_else(|| covered.clone())).collect(),
            raw.get_word_ids().to_vec(),
            raw.get_offsets().to_vec(),
            raw.get_special_tokens_mask().to_vec(),
            raw.get_attention_mask().to_vec(),
            Vec::new(),
            spans.into_iter().collect(),
        ))
    }

    fn id_of_role(&self, role: &str) -> Option<u32> {
        self.backend.token_to_id(self.settings[role].as_str()?)
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.token(id).is_some_and(|token| self.backend.get_added_vocabulary().is_special_token(&token))
    }

    /// One more than the largest id.
    pub fn vocabulary_size(&self) -> usize {
        self.backend.get_vocab(true).into_values().max().map_or(0, |id| id as usize + 1)
    }

    pub fn padding_id(&self) -> Option<u32> {
        self.id_of_role("pad_token")
    }

    /// The end-of-text token.
    pub fn end_id(&self) -> Option<u32> {
        self.id_of_role("eos_token")
    }

    pub fn mask_id(&self) -> Option<u32> {
        self.id_of_role("mask_token")
    }

    /// Whether a token is the mask or the unknown token. GPT-2's unknown token does not count, as it is also the start
    /// token.
    pub fn stands_for_a_word(&self, id: u32) -> bool {
        [self.mask_id(), self.id_of_role("unk_token")].contains(&Some(id))
            && self.start_id() != Some(id)
            && self.id_of_role("eos_token") != Some(id)
    }

    pub fn separator_id(&self) -> Option<u32> {
        self.id_of_role("sep_token")
    }

    /// The beginning-of-text token, or else the classification token.
    pub fn start_id(&self) -> Option<u32> {
        self.id_of_role("bos_token").or_else(|| self.id_of_role("cls_token"))
    }

    /// A token's label, as `convert_ids_to_tokens` gives it.
    pub fn token(&self, id: u32) -> Option<String> {
        self.backend.id_to_token(id)
    }

    /// Readable text, with special tokens and any leading space. WordPiece has no such space, and keeps a leading `##`.
    pub fn decode(&self, ids: &[u32]) -> String {
        let tokens = Vec::from_iter(ids.iter().filter_map(|&id| self.token(id)));
        let decoded = match self.backend.get_decoder().filter(|_| !self.is_of_spaced_words()) {
            Some(decoder @ DecoderWrapper::WordPiece(_)) => decoder.decode(tokens.clone()).ok(),
            // SentencePiece's decoders drop the space of the first token, so another goes before it.
            Some(decoder) => {
                let text = decoder.decode([vec!["x".to_owned()], tokens.clone()].concat()).ok();
                text.and_then(|text| text.strip_prefix('x').map(String::from))
            }
            None => None,
        };
        decoded.unwrap_or_else(|| tokens.join(" "))
    }
}
