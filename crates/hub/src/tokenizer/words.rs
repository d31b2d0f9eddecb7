//! Tokenizers and a task's words: building a tokenizer from the words, and splitting them with a pretrained one.

use serde_json::{Value, json};

use super::{TextTokenizer, damaged};
use data::Result;

const SPECIAL: [&str; 5] = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"];

impl TextTokenizer {
    /// A tokenizer with one token for each of these words.
    pub fn of_words(words: &[String]) -> Result<Self> {
        let would_split =
            |word: &str| word.len() > 1 && word.contains(|c: char| c.is_whitespace() || "=,".contains(c));
        let never_split = words.iter().enumerate().filter_map(|(id, word)| {
            let special = SPECIAL.contains(&word.as_str());
            (special || would_split(word)).then(|| {
                json!({
                    "id": id, "content": word, "special": special, "normalized": !special, "single_word": false,
                    "lstrip": false, "rstrip": false,
                })
            })
        });
        let ids = Value::from_iter(words.iter().enumerate().map(|(id, word)| (word, id)));
        let marks = json!({ "type": "Split", "pattern": { "Regex": "[=,]" }, "behavior": "Isolated", "invert": false });
        let file = json!({
            "version": "1.0", "added_tokens": Value::from_iter(never_split),
            "model": { "type": "WordLevel", "vocab": ids, "unk_token": "[UNK]" },
            "pre_tokenizer": { "type": "Sequence", "pretokenizers": [{ "type": "WhitespaceSplit" }, marks] },
            "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", ids["[CLS]"]], "sep": ["[SEP]", ids["[SEP]"]] },
        });
        Self::with_usual_roles(file.to_string().parse().map_err(damaged)?)
    }

    /// Whether a word becomes a single token. For `[CLS]` and `[SEP]`, whether the tokenizer frames its input.
    pub fn gives(&self, word: &str) -> bool {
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
        // A bare tokenizer.json gives no token the role, so its usual names count too.
        let unknown = |&id: &u32| {
            self.id_of_role("unk_token") == Some(id)
                || self
                    .token(id)
                    .is_some_and(|token| token.to_lowercase().trim_matches(['[', ']', '<', '>']) == "unk")
        };
        match (word, &frame[..], self.backend.token_to_id(word)) {
            ("[CLS]", &[first, _], _) => vec![first],
            ("[SEP]", &[_, last], _) => vec![last],
            (_, _, Some(id)) if ids.len() != 1 || ids.iter().any(unknown) => vec![id],
            _ if ids.iter().any(unknown) => Vec::new(),
            _ => ids,
        }
    }
}
