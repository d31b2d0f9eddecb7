//! The model at a tokenizer's heart: its vocabulary, and the rule that splits a word into it.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::{
    ModelWrapper,
    models::{
        bpe::{BPE, Vocab},
        unigram::Unigram,
        wordpiece::WordPiece,
    },
};

use super::{CONFIG, FILE, class::Class, damaged, options::Options};
use crate::{Files, MAX_JSON_BYTES, read_json};
use data::{
    Result,
    error::{require, usage},
    text_file::read_text,
};

fn algorithm(class: Class) -> &'static str {
    match class {
        Class::Bert | Class::DistilBert => "WordPiece",
        Class::Albert | Class::XlmRoberta => "Unigram",
        _ => "BPE",
    }
}

fn lines(files: &Files, name: &str) -> Result<Option<Vec<String>>> {
    let text = files.get(name)?.map(|path| read_text(&path, MAX_JSON_BYTES)).transpose()?;
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').lines().map(String::from).collect()))
}

/// What `tokenizer.json` would hold under `model`, from the files that came before it.
pub(super) fn of_older_files(files: &Files, class: Class) -> Result<Option<Value>> {
    let parts = match class {
        Class::Bert | Class::DistilBert => lines(files, "vocab.txt")?.map(|words| {
            vec![("vocab", words.iter().enumerate().map(|(id, word)| (word.trim_end(), id)).collect())]
        }),
        Class::Gpt2 | Class::GptNeoX | Class::Qwen2 | Class::Roberta => {
            let vocabulary = files.get("vocab.json")?.map(|path| read_json(&path)).transpose()?;
            vocabulary.zip(lines(files, "merges.txt")?).map(|(vocabulary, merges)| {
                let merges =
                    merges.into_iter().filter(|line| !line.is_empty() && !line.starts_with("#version"));
                vec![("vocab", vocabulary), ("merges", merges.collect())]
            })
        }
        _ => None,
    };
    Ok(parts.map(Value::from_iter))
}

fn take<T: DeserializeOwned>(model: &mut Value, key: &str) -> Result<T> {
    let part = model.get_mut(key).map(Value::take).unwrap_or_default();
    serde_json::from_value(part).map_err(|error| damaged(format!("{key}: {error}")))
}

fn merges(model: &mut Value) -> Result<Vec<(String, String)>> {
    if !model["merges"][0].is_string() {
        return take(model, "merges");
    }
    let split = |merge: &String| match merge.split_once(' ') {
        Some((left, right)) => Ok((left.to_owned(), right.to_owned())),
        None => Err(damaged(format!("the merge `{merge}` is no pair"))),
    };
    take::<Vec<String>>(model, "merges")?.iter().map(split).collect()
}

/// The class's model over the vocabulary of `stored`, whose other settings it ignores.
pub(super) fn model(class: Class, options: &Options, mut stored: Value) -> Result<ModelWrapper> {
    let (wanted, found) = (algorithm(class), stored["type"].as_str());
    require!(
        found.is_none_or(|found| found == wanted),
        "has a {} {FILE}, which transformers would misread as its class's {wanted}; to use the file as it is, put \
         \"tokenizer_class\": \"PreTrainedTokenizerFast\" in {CONFIG}",
        found.unwrap_or_default()
    );
    let unigram = |stored: &mut Value, unknown_id| {
        Unigram::from(take(stored, "vocab")?, Some(unknown_id), false)
            .map(ModelWrapper::from)
            .map_err(damaged)
    };
    match class {
        Class::Albert => unigram(&mut stored, 1),
        Class::XlmRoberta => unigram(&mut stored, 3),
        Class::Bert | Class::DistilBert => {
            let unknown =
                options.token("unk_token").ok_or_else(|| usage!("has no unk_token; name one in {CONFIG}"))?;
            let builder = WordPiece::builder().vocab(take::<Vocab>(&mut stored, "vocab")?);
            builder.unk_token(unknown.to_owned()).build().map(ModelWrapper::from).map_err(damaged)
        }
        _ => {
            let (vocabulary, has_bytes) =
                (take::<Vocab>(&mut stored, "vocab")?, matches!(class, Class::Gemma | Class::Llama));
            let mut builder = BPE::builder().vocab_and_merges(vocabulary, merges(&mut stored)?);
            if let Some(unknown) = options.token("unk_token").filter(|_| class == Class::Gemma) {
                builder = builder.unk_token(unknown.to_owned());
            }
            builder
                .fuse_unk(has_bytes)
                .byte_fallback(has_bytes)
                .build()
                .map(ModelWrapper::from)
                .map_err(damaged)
        }
    }
}
