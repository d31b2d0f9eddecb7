//! Building the tokenizer that `AutoTokenizer.from_pretrained` builds, or refusing to.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokenizers::{AddedToken, Model, ModelWrapper, Tokenizer};

use super::{
    CONFIG, FILE, REDEFINED, TextTokenizer,
    class::Class,
    damaged,
    options::{Options, ROLES, json_object},
    spaced::SPACED_WORDS,
    stages, vocabulary,
};
use crate::Files;
use data::{
    Error, Result,
    error::{require, usage},
};

/// Options with which `transformers` would run other code, or read other files.
const UNSUPPORTED: [&str; 4] = ["auto_map", "fast_tokenizer_files", "fix_mistral_regex", "init_inputs"];

/// An [`Error::Usage`] from here is a problem of the model as a whole, and does not yet name it.
pub(super) fn load(files: &Files) -> Result<TextTokenizer> {
    let config = json_object(files, "config.json")?.unwrap_or_default();
    let values = json_object(files, CONFIG)?.unwrap_or_else(|| json!({}));
    let mut file = json_object(files, FILE)?;
    let is_set = |key: &&str| ![Value::Null, json!(false), json!([]), json!({})].contains(&values[key]);
    if let Some(key) = UNSUPPORTED.into_iter().find(is_set) {
        return Err(unsupported(&format!("tokenizer with {key} in {CONFIG}"), file.is_some()));
    }
    let class = Class::choose(&config, &values, file.as_ref())
        .map_err(|name| unsupported(&name, file.is_some() && name != "BertJapaneseTokenizer"))?;
    let options = Options::gather(files, class, values, file.as_ref())?;
    let stored_model = match &mut file {
        Some(file) => file["model"].take(),
        None => vocabulary::of_older_files(files, class)?.ok_or_else(|| no_vocabulary(files))?,
    };
    let mut file = file.unwrap_or_default();
    let mut tokenizer = if class == Class::Generic {
        file["model"] = stored_model;
        file.to_string().parse::<Tokenizer>().map_err(damaged)?
    } else {
        let mut tokenizer = Tokenizer::new(vocabulary::model(class, &options, stored_model)?);
        stages::set_text_stages(&mut tokenizer, class, &options, &file)?;
        tokenizer
    };
    require!(
        tokenizer.get_vocab_size(false) > 0,
        "has a tokenizer with an empty vocabulary; copy the model again"
    );
    let present = tokenizer.get_added_vocabulary().get_vocab();
    let mut added = options.tokens_to_add(|text| present.contains_key(text));
    if class == Class::Qwen2 {
        // This class alone drops the flags of its special tokens.
        added.extend(options.special_texts().map(|text| AddedToken::from(text, true)));
    }
    let redefined = redefined(&tokenizer, &added);
    tokenizer.add_tokens(added).map_err(damaged)?;
    stages::set_frame(&mut tokenizer, class, &options, &file)?;

    let gives_token_types = options.gives_token_types().unwrap_or(class == Class::Bert);
    let roles = ROLES.into_iter().filter_map(|role| Some((role, options.token(role)?.into())));
    let mut settings = Value::Object(roles.map(|(role, text)| (role.to_owned(), text)).collect());
    settings["split_special_tokens"] = options.flag("split_special_tokens", false)?.into();
    settings["model_input_names"] = match gives_token_types {
        true => json!(["input_ids", "token_type_ids", "attention_mask"]),
        false => json!(["input_ids", "attention_mask"]),
    };
    if !redefined.is_empty() {
        settings[REDEFINED] = json!(redefined);
    }
    if options.flag(SPACED_WORDS, false)? {
        settings[SPACED_WORDS] = true.into();
    }
    let warnings = warnings(files, class, &options, &tokenizer)?;
    Ok(TextTokenizer { class, warnings, ..TextTokenizer::new(tokenizer, settings)? })
}

/// Every definition, in order, of the tokens to which the files give more than one.
fn redefined(tokenizer: &Tokenizer, added: &[AddedToken]) -> Vec<AddedToken> {
    let mut definitions = BTreeMap::<&str, Vec<AddedToken>>::new();
    for token in tokenizer.get_added_vocabulary().get_added_tokens_decoder().values().chain(added) {
        definitions.entry(&token.content).or_default().push(token.clone());
    }
    definitions.into_values().filter(|all| all.iter().any(|token| *token != all[0])).flatten().collect()
}

/// Warns where our tokenizer equals that of `transformers`, but both may differ from the one that the model was trained
/// with.
fn warnings(files: &Files, class: Class, options: &Options, tokenizer: &Tokenizer) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    if let Some(offline) = files.hidden_by(CONFIG) {
        warnings.push(format!(
            "its {CONFIG} is not cached, so the usual options are assumed: {offline} to fetch them"
        ));
    }
    if stages::lowercases(class, options)? && options.optional_flag("do_lower_case")?.is_none() {
        let is_cased = |word: &String| {
            let word = word.trim_start_matches(['#', '▁']);
            word.chars().all(char::is_alphabetic) && word.chars().any(|c| c.is_ascii_uppercase())
        };
        if let Some(word) = tokenizer.get_model().get_vocab().into_keys().filter(is_cased).min() {
            warnings.push(format!(
                "its vocabulary has capitals, as in `{word}`, but text will be lower-cased, as transformers does unless \
                 told otherwise; for a cased model, put \"do_lower_case\": false in {CONFIG}"
            ));
        }
    }
    if let ModelWrapper::WordPiece(model) = tokenizer.get_model()
        && model.token_to_id(&model.unk_token).is_none()
    {
        warnings.push(format!(
            "its vocabulary lacks the unknown token `{}`, so a text with an unknown word cannot be read; name the right \
             one as unk_token in {CONFIG}",
            model.unk_token
        ));
    }
    Ok(warnings.iter().map(|warning| format!("{}: {warning}", files.name)).collect())
}

fn no_vocabulary(files: &Files) -> Error {
    files.lacks(
        FILE,
        format!(
            "has no {FILE}, nor the vocab.txt of a BERT or the vocab.json and merges.txt of a GPT-2. Copy in the \
             tokenizer's files, or name a model that has them with `import --tokenizer`. A SentencePiece model must be \
             converted in Python, where FOLDER holds the model:\n    \
             import transformers\n    \
             transformers.AutoTokenizer.from_pretrained(SOURCE).save_pretrained(FOLDER)"
        ),
    )
}

/// A tokenizer that Python builds from the `tokenizers` library can be saved as built. Any other must run in Python.
fn unsupported(what: &str, has_backend: bool) -> Error {
    let (remedy, lines) = match has_backend {
        true => ("Save it in a plain form", "plain = own.backend_tokenizer"),
        false => (
            "Split each text in Python, as ' '.join(own.tokenize(text)), and save a tokenizer that takes such texts",
            "plain = tokenizers.Tokenizer(tokenizers.models.WordLevel(own.get_vocab(), own.unk_token))\n    \
             plain.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()\n    \
             frame = (own.sep_token, own.sep_token_id), (own.cls_token, own.cls_token_id)\n    \
             plain.post_processor = tokenizers.processors.BertProcessing(*frame)",
        ),
    };
    usage!(
        "has a {what}, which is not supported. {remedy}, where FOLDER holds a copy of the model:\n    \
         import tokenizers, transformers\n    \
         own = transformers.AutoTokenizer.from_pretrained(SOURCE)\n    \
         {lines}\n    \
         options = own.special_tokens_map | {{'model_input_names': own.model_input_names}}\n    \
         transformers.PreTrainedTokenizerFast(tokenizer_object=plain, **options).save_pretrained(FOLDER)"
    )
}
