//! The tokenizer of a model that starts from random weights: one token for each word between spaces.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{CONFIG, FILE, TextTokenizer, class::Class};
use crate::side_files::SideFiles;
use data::{
    Result,
    error::{require, usage},
};

/// Our own key in `tokenizer_config.json`. A word outside such a vocabulary is an error, since the model has never
/// been trained on the unknown token.
pub(super) const SPACED_WORDS: &str = "lego_interp_spaced_words";
/// Each special token's role and text, in the order of their ids.
const OF_DECODER: [[&str; 2]; 4] =
    [["pad_token", "[PAD]"], ["unk_token", "[UNK]"], ["bos_token", "[BOS]"], ["eos_token", "[EOS]"]];
const OF_ENCODER: [[&str; 2]; 5] = [
    ["pad_token", "[PAD]"],
    ["unk_token", "[UNK]"],
    ["cls_token", "[CLS]"],
    ["sep_token", "[SEP]"],
    ["mask_token", "[MASK]"],
];

/// The words of a text, without its special tokens. A special token needs no space beside it.
fn words_of<'a>(text: &'a str, special: &[&str]) -> Vec<&'a str> {
    special.iter().fold(text.split_whitespace().collect(), |words, token| {
        words.into_iter().flat_map(|word| word.split(token)).filter(|word| !word.is_empty()).collect()
    })
}

/// The files of a tokenizer for the model of `config`. The special tokens come first, and then the words in their order.
/// An encoder's texts are framed by `[CLS]` and `[SEP]`; a decoder's get no frame, as in GPT-2.
pub fn files_of_words(
    words: &[String],
    config: &Value,
    is_causal: bool,
    has_types: bool,
) -> Result<SideFiles> {
    let roles = if is_causal { &OF_DECODER[..] } else { &OF_ENCODER[..] };
    let (special, mut seen) = (Vec::from_iter(roles.iter().map(|[_, text]| *text)), HashSet::new());
    let words = words.iter().flat_map(|word| words_of(word, &special)).filter(|word| seen.insert(*word));
    let tokens = Vec::from_iter(special.iter().copied().chain(words));
    require!(tokens.len() > special.len(), "the examples have no words to make a tokenizer of; give some");

    let mut options = Value::from_iter(roles.iter().map(|&[role, text]| (role, text)));
    options["tokenizer_class"] = Class::Generic.name().into();
    options["clean_up_tokenization_spaces"] = false.into();
    options["model_input_names"] = match has_types {
        true => json!(["input_ids", "token_type_ids", "attention_mask"]),
        false => json!(["input_ids", "attention_mask"]),
    };
    options[SPACED_WORDS] = true.into();

    let ids = |tokens: &[&str]| Value::from_iter(tokens.iter().enumerate().map(|(id, &token)| (token, id)));
    // For some families `transformers` insists on its own byte-pair tokenizer. It leaves added tokens whole, and drops
    // the spaces between them, for which it has no token.
    let (model, added) = match Class::choose(config, &options, None) {
        Ok(Class::Generic) => {
            (json!({ "type": "WordLevel", "vocab": ids(&tokens), "unk_token": "[UNK]" }), &special)
        }
        _ => (json!({ "type": "BPE", "vocab": ids(&special), "merges": [] }), &tokens),
    };
    let added = added.iter().enumerate().map(|(id, token)| {
        json!({
            "id": id, "content": token, "special": id < special.len(), "normalized": false, "single_word": false,
            "lstrip": false, "rstrip": false,
        })
    });
    let frame = json!({ "type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3] });
    let file = json!({
        "version": "1.0", "added_tokens": Value::from_iter(added), "pre_tokenizer": { "type": "WhitespaceSplit" },
        "post_processor": (!is_causal).then_some(frame), "model": model,
    });
    Ok(SideFiles::of_json([(FILE, file), (CONFIG, options)]))
}

impl TextTokenizer {
    /// Whether it has one token for each word between spaces, and so no token holds a space.
    pub fn is_of_spaced_words(&self) -> bool {
        self.settings[SPACED_WORDS] == true
    }

    pub(super) fn refuse_unknown_words(&self, text: &str) -> Result<()> {
        if !self.is_of_spaced_words() {
            return Ok(());
        }
        let is_known = |word: &str| self.backend.token_to_id(word).is_some();
        let roles = OF_DECODER.iter().chain(&OF_ENCODER).filter(|[role, text]| self.settings[role] == *text);
        let special = Vec::from_iter(roles.map(|[_, text]| *text));
        let words = text.split_whitespace().filter(|word| !is_known(word));
        let Some(unknown) = words.flat_map(|word| words_of(word, &special)).find(|word| !is_known(word))
        else {
            return Ok(());
        };
        let known = (0..).map_while(|id| self.token(id)).filter(|token| !special.contains(&token.as_str()));
        Err(usage!(
            "the model has no word `{unknown:.100}`; put spaces between words, and use those that it was trained on, \
             such as: {}",
            Vec::from_iter(known.take(8)).join(" ")
        ))
    }
}
