//! A model's own tokenizer.

use std::path::Path;

use serde_json::{Value, json};
use tokenizers::{Encoding, Tokenizer};

use super::{MAX_JSON_BYTES, fetch::Files, read_json};
use crate::{Error, Result, error::usage, text_file::read_text};

pub(super) const FILES: [&str; 2] = ["tokenizer.json", "vocab.txt"];

/// It never truncates or pads, whatever its file says.
#[derive(Clone, Debug)]
pub(crate) struct TextTokenizer(Tokenizer);

/// A tokenizer that frames its input with `[CLS]` and `[SEP]`. The `whole` words are never split.
fn framed(
    words: &[String],
    whole: impl Fn(&str) -> bool,
    [normalizer, splitter, mut model]: [Value; 3],
) -> Value {
    let id = |word: &str| words.iter().position(|known| known == word);
    let special = |word: &str| ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"].contains(&word);
    let added = words.iter().enumerate().filter(|(_, word)| special(word) || whole(word)).map(|(id, word)| {
        json!({
            "id": id, "content": word, "special": special(word), "normalized": false, "single_word": false,
            "lstrip": false, "rstrip": false,
        })
    });
    model["vocab"] = words.iter().enumerate().map(|(id, word)| (word, id)).collect();
    model["unk_token"] = "[UNK]".into();
    json!({
        "version": "1.0", "added_tokens": Value::from_iter(added), "normalizer": normalizer, "pre_tokenizer": splitter,
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", id("[CLS]")], "sep": ["[SEP]", id("[SEP]")] },
        "model": model,
    })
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
    pub(super) fn of(files: &Files) -> Result<Self> {
        if let Some(path) = files.get(FILES[0])? {
            return Self::read(&path);
        }
        let path = files.get(FILES[1])?.ok_or_else(|| {
            files.problem(
                "has neither tokenizer.json nor vocab.txt; name a model that has with --tokenizer, or write one in \
                 Python with AutoTokenizer.from_pretrained(SOURCE).save_pretrained(FOLDER)",
            )
        })?;
        let options =
            files.get("tokenizer_config.json")?.map(|path| read_json(&path)).transpose()?.unwrap_or_default();
        let words = Vec::from_iter(
            read_text(&path, MAX_JSON_BYTES)?.trim_start_matches('\u{feff}').lines().map(String::from),
        );
        let on = |key: &str| options[key].as_bool().unwrap_or(true);
        let parts = [
            json!({
                "type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": on("tokenize_chinese_chars"),
                "strip_accents": options["strip_accents"], "lowercase": on("do_lower_case"),
            }),
            json!({ "type": "BertPreTokenizer" }),
            json!({ "type": "WordPiece", "continuing_subword_prefix": "##", "max_input_chars_per_word": 100 }),
        ];
        Self::parse(&path, &framed(&words, |_| false, parts).to_string())
    }

    /// One token for each of these words.
    pub(super) fn of_words(words: &[String]) -> Result<Self> {
        let marks = json!({ "type": "Split", "pattern": { "Regex": "[=,]" }, "behavior": "Isolated", "invert": false });
        let splitter = json!({ "type": "Sequence", "pretokenizers": [{ "type": "WhitespaceSplit" }, marks] });
        let would_split =
            |word: &str| word.len() > 1 && word.contains(|c: char| c.is_whitespace() || "=,".contains(c));
        let file = framed(words, would_split, [Value::Null, splitter, json!({ "type": "WordLevel" })]);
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
