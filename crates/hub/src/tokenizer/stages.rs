//! The stages that each class of `transformers` puts around its vocabulary, written as `tokenizer.json` would.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokenizers::{DecoderWrapper, NormalizerWrapper, PostProcessorWrapper, PreTokenizerWrapper, Tokenizer};

use super::{CONFIG, class::Class, damaged, options::Options};
use data::{Result, error::usage};

const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

fn parse<T: DeserializeOwned>(stage: &Value) -> Result<Option<T>> {
    // Some stages borrow from their text, so they cannot be read from a `Value`.
    serde_json::from_str(&stage.to_string()).map_err(damaged)
}

fn replace(text: &str, with: &str) -> Value {
    json!({ "type": "Replace", "pattern": { "String": text }, "content": with })
}

/// SentencePiece's table of characters: the one part of a stored normaliser that is kept.
fn character_map(file: &Value) -> Option<Value> {
    let stored = &file["normalizer"];
    let steps = stored["normalizers"].as_array().map_or(std::slice::from_ref(stored), Vec::as_slice);
    steps.iter().find(|step| step["type"] == "Precompiled").cloned()
}

pub(super) fn lowercases(class: Class, options: &Options) -> Result<bool> {
    match class {
        Class::Bert | Class::DistilBert => Ok(options.optional_flag("do_lower_case")?.unwrap_or(true)),
        Class::Albert => options.flag("do_lower_case", true),
        _ => Ok(false),
    }
}

fn normalizer(class: Class, options: &Options, file: &Value) -> Result<Value> {
    Ok(match class {
        Class::Bert | Class::DistilBert => json!({
            "type": "BertNormalizer", "clean_text": true, "lowercase": lowercases(class, options)?,
            "handle_chinese_chars": options.optional_flag("tokenize_chinese_chars")?.unwrap_or(true),
            "strip_accents": options.optional_flag("strip_accents")?,
        }),
        Class::Albert => {
            let mut steps = vec![replace("``", "\""), replace("''", "\"")];
            if !options.flag("keep_accents", false)? {
                steps.extend([json!({ "type": "NFKD" }), json!({ "type": "StripAccents" })]);
            }
            steps.extend(lowercases(class, options)?.then(|| json!({ "type": "Lowercase" })));
            steps.extend(character_map(file));
            json!({ "type": "Sequence", "normalizers": steps })
        }
        Class::XlmRoberta => character_map(file).unwrap_or_default(),
        Class::Gemma => replace(" ", "▁"),
        Class::GptNeoX | Class::Qwen2 => json!({ "type": "NFC" }),
        _ => Value::Null,
    })
}

/// How text is split into words, and how tokens are joined into text again.
fn pre_tokenizer_and_decoder(class: Class, options: &Options) -> Result<[Value; 2]> {
    let sequence = |steps: [Value; 2]| json!({ "type": "Sequence", "pretokenizers": steps });
    let metaspace = |scheme, split| json!({ "type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split });
    let bytes = |use_regex: bool| -> Result<Value> {
        let space = options.flag("add_prefix_space", false)?;
        Ok(
            json!({ "type": "ByteLevel", "add_prefix_space": space, "trim_offsets": true, "use_regex": use_regex }),
        )
    };
    let steps = [replace("▁", " "), json!({ "type": "ByteFallback" }), json!({ "type": "Fuse" })];
    let with_byte_fallback = json!({ "type": "Sequence", "decoders": steps });
    Ok(match class {
        Class::Bert | Class::DistilBert => [
            json!({ "type": "BertPreTokenizer" }),
            json!({ "type": "WordPiece", "prefix": "##", "cleanup": true }),
        ],
        Class::Albert | Class::XlmRoberta => {
            let spaces =
                metaspace(if options.flag("add_prefix_space", true)? { "always" } else { "never" }, true);
            [sequence([json!({ "type": "WhitespaceSplit" }), spaces.clone()]), spaces]
        }
        Class::Llama => {
            let scheme = match options.optional_flag("add_prefix_space")? {
                Some(false) => "never",
                _ if options.flag("legacy", false)? => "always",
                _ => "first",
            };
            [metaspace(scheme, false), with_byte_fallback]
        }
        Class::Gemma => [
            json!({ "type": "Split", "pattern": { "String": " " }, "behavior": "MergedWithPrevious", "invert": false }),
            with_byte_fallback,
        ],
        Class::Qwen2 => {
            let words = json!({ "type": "Split", "pattern": { "Regex": QWEN2_WORDS }, "behavior": "Isolated", "invert": false });
            [sequence([words, bytes(false)?]), bytes(true)?]
        }
        _ => [bytes(true)?, bytes(true)?],
    })
}

/// Sets every stage but the post-processor, which needs the ids of the added tokens. `file` is any `tokenizer.json`.
pub(super) fn set_text_stages(
    tokenizer: &mut Tokenizer,
    class: Class,
    options: &Options,
    file: &Value,
) -> Result<()> {
    let [pre_tokenizer, decoder] = pre_tokenizer_and_decoder(class, options)?;
    tokenizer
        .with_normalizer(parse::<NormalizerWrapper>(&normalizer(class, options, file)?)?)
        .map_err(damaged)?;
    tokenizer.with_pre_tokenizer(parse::<PreTokenizerWrapper>(&pre_tokenizer)?);
    tokenizer.with_decoder(parse::<DecoderWrapper>(&decoder)?);
    Ok(())
}

/// Sets the tokens that frame an input, and the token types of a pair.
pub(super) fn set_frame(
    tokenizer: &mut Tokenizer,
    class: Class,
    options: &Options,
    file: &Value,
) -> Result<()> {
    let token = |role: &str| {
        let found = options.token(role).and_then(|text| Some((text, tokenizer.token_to_id(text)?)));
        found.ok_or_else(|| usage!("has no {role}, which frames every input; name one in {CONFIG}"))
    };
    let roberta = |first, last| -> Result<Value> {
        Ok(json!({
            "type": "RobertaProcessing", "cls": token(first)?, "sep": token(last)?, "trim_offsets": false,
            "add_prefix_space": false,
        }))
    };
    let stored = &file["post_processor"];
    let frame = match class {
        Class::Roberta => roberta("cls_token", "sep_token")?,
        Class::XlmRoberta => roberta("bos_token", "eos_token")?,
        Class::Albert | Class::Gemma | Class::Generic | Class::Gpt2 | Class::Llama | Class::Qwen2
            if !stored.is_null() =>
        {
            stored.clone()
        }
        Class::Albert | Class::Bert | Class::DistilBert => {
            json!({ "type": "BertProcessing", "cls": token("cls_token")?, "sep": token("sep_token")? })
        }
        _ => {
            let asked_for =
                |role| options.flag(&format!("add_{role}"), false).map(|on| token(role).ok().filter(|_| on));
            each_text_between(asked_for("bos_token")?, asked_for("eos_token")?)
        }
    };
    tokenizer.with_post_processor(parse::<PostProcessorWrapper>(&frame)?);
    Ok(())
}

/// A frame that puts each text of a pair between its own start and end, if there are any.
fn each_text_between(start: Option<(&str, u32)>, end: Option<(&str, u32)>) -> Value {
    let framed = |name: &str, type_id: u32| {
        let special = |(text, _): (&str, u32)| json!({ "SpecialToken": { "id": text, "type_id": type_id } });
        let text = json!({ "Sequence": { "id": name, "type_id": type_id } });
        Vec::from_iter([start.map(special), Some(text), end.map(special)].into_iter().flatten())
    };
    let tokens = start
        .into_iter()
        .chain(end)
        .map(|(text, id)| (text, json!({ "id": text, "ids": [id], "tokens": [text] })));
    let pair = [framed("A", 0), framed("B", 1)].concat();
    json!({ "type": "TemplateProcessing", "single": framed("A", 0), "pair": pair, "special_tokens": Value::from_iter(tokens) })
}
