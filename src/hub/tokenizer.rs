//! A model's own tokenizer.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, json};
use tokenizers::{Encoding, Tokenizer};

use super::{Files, MAX_JSON_BYTES, read_json};
use crate::{Error, Result, error::usage, text_file::read_text};

pub(crate) const FILES: [&str; 2] = ["tokenizer.json", "vocab.txt"];

/// It never truncates or pads, whatever its file says.
#[derive(Clone, Debug)]
pub(crate) struct TextTokenizer(Tokenizer);

const SPECIAL: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];

/// A token that is never split; `flags` may say more of it.
fn added_token(id: usize, word: &str, flags: &Value) -> Value {
    let flag = |key: &str, usual: bool| flags[key].as_bool().unwrap_or(usual);
    let special = flag("special", SPECIAL.contains(&word));
    json!({
        "id": id, "content": word, "special": special, "normalized": flag("normalized", !special),
        "single_word": flag("single_word", false), "lstrip": flag("lstrip", false), "rstrip": flag("rstrip", false),
    })
}

/// A tokenizer's file with these words, of which the `whole` ones are never split.
fn of_vocabulary(words: &[String], whole: impl Fn(&str) -> bool, mut model: Value) -> Value {
    let added = words.iter().enumerate().filter(|(_, word)| SPECIAL.contains(&word.as_str()) || whole(word));
    model["vocab"] = words.iter().enumerate().map(|(id, word)| (word, id)).collect();
    model["unk_token"] = "[UNK]".into();
    let added = Value::from_iter(added.map(|(id, word)| added_token(id, word, &Value::Null)));
    json!({ "version": "1.0", "added_tokens": added, "model": model })
}

/// Puts the first and the last of these tokens around every input.
fn frame(file: &mut Value, [first, last]: [&str; 2]) {
    let entry = |word: &str| json!([word, file["model"]["vocab"][word]]);
    file["post_processor"] = json!({ "type": "BertProcessing", "cls": entry(first), "sep": entry(last) });
}

/// `BertTokenizer` takes all but the vocabulary from its options, whatever `tokenizer.json` says.
fn as_bert(file: &mut Value, options: &Value) {
    let on = |key: &str| options[key].as_bool().unwrap_or(true);
    file["normalizer"] = json!({
        "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": on("tokenize_chinese_chars"),
        "strip_accents": options["strip_accents"], "lowercase": on("do_lower_case"),
    });
    file["pre_tokenizer"] = json!({ "type": "BertPreTokenizer" });
    let token =
        |key: &str, usual| options[key].as_str().or(options[key]["content"].as_str()).unwrap_or(usual);
    frame(file, [token("cls_token", "[CLS]"), token("sep_token", "[SEP]")]);
}

/// An older BERT's `vocab.txt`, with the tokens that were added to it.
fn of_vocab_txt(path: &Path, files: &Files, options: &Value) -> Result<Value> {
    let words = Vec::from_iter(
        read_text(path, MAX_JSON_BYTES)?.trim_start_matches('\u{feff}').lines().map(String::from),
    );
    let model =
        json!({ "type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100 });
    let listed =
        files.get("added_tokens.json")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default();
    let mut added = BTreeMap::new();
    for (word, id) in listed.as_object().into_iter().flatten() {
        added.extend(id.as_u64().map(|id| (id as usize, (word.as_str(), &Value::Null))));
    }
    for (id, flags) in options["added_tokens_decoder"].as_object().into_iter().flatten() {
        added.extend(id.parse().ok().zip(flags["content"].as_str().map(|word| (word, flags))));
    }
    let mut file = of_vocabulary(&words, |_| false, model);
    let added = added
        .into_iter()
        .filter(|(_, (word, _))| !SPECIAL.contains(word))
        .map(|(id, (word, flags))| added_token(id, word, flags));
    file["added_tokens"].as_array_mut().expect("made as a list").extend(added);
    Ok(file)
}

impl TextTokenizer {
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let damaged = |error| {
            Error::file(path, format!("is no tokenizer ({error}); save it again with `save_pretrained`"))
        };
        let mut tokenizer: Tokenizer = text.trim_start_matches('\u{feff}').parse().map_err(damaged)?;
        tokenizer.with_padding(None).with_truncation(None).map_err(damaged)?;
        Ok(Self(tokenizer))
    }

    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, &read_text(path, MAX_JSON_BYTES)?)
    }

    /// From `tokenizer.json`, or from the `vocab.txt` of an older BERT.
    pub(crate) fn of(files: &Files) -> Result<Self> {
        let options =
            files.get("tokenizer_config.json")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default();
        let class = options["tokenizer_class"].as_str().map(|class| class.trim_end_matches("Fast"));
        let (path, mut file, is_bert) = if let Some(path) = files.get(FILES[0])? {
            let file = read_json(&path)?;
            let is_bert =
                class.map_or(options["do_lower_case"].is_boolean(), |class| class == "BertTokenizer");
            (path, file, is_bert)
        } else if let Some(path) =
            files.get(FILES[1])?.filter(|_| class.is_none_or(|class| class == "BertTokenizer"))
        {
            let file = of_vocab_txt(&path, files, &options)?;
            (path, file, true)
        } else {
            return Err(files.problem(
                "has neither tokenizer.json nor a BertTokenizer's vocab.txt; name a model that has with --tokenizer, or \
                 write one in Python with AutoTokenizer.from_pretrained(SOURCE).save_pretrained(FOLDER)",
            ));
        };
        if is_bert && file["model"]["continuing_subword_prefix"] == "##" {
            as_bert(&mut file, &options);
        }
        Self::parse(&path, &file.to_string())
    }

    /// One token for each of these words.
    pub(crate) fn of_words(words: &[String]) -> Result<Self> {
        let marks = json!({ "type": "Split", "pattern": { "Regex": "[=,]" }, "behavior": "Isolated", "invert": false });
        let splitter = json!({ "type": "Sequence", "pretokenizers": [{ "type": "WhitespaceSplit" }, marks] });
        let would_split =
            |word: &str| word.len() > 1 && word.contains(|c: char| c.is_whitespace() || "=,".contains(c));
        let mut file = of_vocabulary(words, would_split, json!({ "type": "WordLevel" }));
        file["pre_tokenizer"] = splitter;
        frame(&mut file, ["[CLS]", "[SEP]"]);
        Self::parse(Path::new(FILES[0]), &file.to_string())
    }

    pub fn to_json(&self) -> Result<String> {
        self.0.to_string(false).map_err(|error| Error::Failed(format!("cannot write the tokenizer: {error}")))
    }

    /// With the tokens that frame an input, if `framed`.
    pub fn encode(&self, text: &str, framed: bool) -> Result<Encoding> {
        self.0.encode(text, framed).map_err(|error| {
            usage!("the model's tokenizer cannot read the text ({error}); use its own words")
        })
    }

    /// Two texts as one framed input, with the token types that `transformers` hands the model.
    pub fn encode_pair(&self, first: &str, second: &str) -> Result<Encoding> {
        self.0.encode((first, second), true).map_err(|error| usage!("cannot read the texts ({error})"))
    }

    /// What had to be assumed in reading it.
    pub fn warnings(&self) -> &[String] {
        &[]
    }

    pub fn is_special(&self, id: u32) -> bool {
        self.token(id).is_some_and(|token| self.0.get_added_vocabulary().is_special_token(&token))
    }

    pub fn mask_id(&self) -> Option<u32> {
        self.0.token_to_id("[MASK]")
    }

    pub fn separator_id(&self) -> Option<u32> {
        self.0.token_to_id("[SEP]")
    }

    /// The beginning-of-text token, or else the classification token.
    pub fn start_id(&self) -> Option<u32> {
        self.0.token_to_id("[CLS]")
    }

    /// A token's label, as `convert_ids_to_tokens` gives it.
    pub fn token(&self, id: u32) -> Option<String> {
        self.0.id_to_token(id)
    }

    /// Readable text, with special tokens and any leading space.
    pub fn decode(&self, ids: &[u32]) -> String {
        self.0.decode(ids, false).unwrap_or_default()
    }

    /// Whether it gives a word's token by itself: for `[CLS]` and `[SEP]`, whether it frames its input.
    pub(crate) fn gives(&self, word: &str) -> bool {
        let is_frame = ["[CLS]", "[SEP]"].contains(&word);
        let tokens =
            self.encode(if is_frame { "" } else { word }, is_frame).map_or(0, |encoded| encoded.len());
        tokens == 1 + usize::from(is_frame)
    }

    /// The pieces of one word of the task; `[CLS]` and `[SEP]` stand for whatever frames an input. It is empty
    /// if the tokenizer does not know the word.
    pub fn pieces(&self, word: &str) -> Vec<u32> {
        let frame = self.encode("", true).map(|empty| empty.get_ids().to_vec()).unwrap_or_default();
        let ids = self.encode(word, false).map(|word| word.get_ids().to_vec()).unwrap_or_default();
        let unknown = |&id: &u32| {
            self.0
                .id_to_token(id)
                .is_some_and(|token| token.to_lowercase().trim_matches(['[', ']', '<', '>']) == "unk")
        };
        match (word, &frame[..], self.0.token_to_id(word)) {
            ("[CLS]", &[first, _], _) => vec![first],
            ("[SEP]", &[_, last], _) => vec![last],
            (_, _, Some(id)) if ids.len() != 1 || ids.iter().any(unknown) => vec![id],
            _ if ids.iter().any(unknown) => Vec::new(),
            _ => ids,
        }
    }
}
