//! A tokenizer's options and the tokens that it never splits, gathered from its files as `transformers` does.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tokenizers::AddedToken;

use super::{CONFIG, class::Class};
use crate::{Files, read_json};
use data::{
    Result,
    error::{require, usage},
};

/// The roles that every tokenizer knows, in the order in which their tokens get any new ids.
pub(super) const ROLES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const EXTRA: &str = "extra_special_tokens";
/// The older name for [`EXTRA`].
const ADDITIONAL: &str = "additional_special_tokens";

pub(super) struct Options {
    /// `tokenizer_config.json`, with the special tokens of the other files and of the class filled in.
    values: Value,
    /// Tokens of the model's own roles, such as `image_token`.
    own_roles: Vec<Value>,
    /// The added tokens, by the id that their file states.
    added: BTreeMap<u64, Value>,
}

/// A token is written as its text, or as an object with its flags.
fn content(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// One of the model's files that holds a JSON object, if it is there.
pub(super) fn json_object(files: &Files, name: &str) -> Result<Option<Value>> {
    let value = files.get(name)?.map(|path| read_json(&path)).transpose()?;
    require!(
        value.as_ref().is_none_or(Value::is_object),
        "has a {name} that is no JSON object; save it again"
    );
    Ok(value)
}

impl Options {
    /// `values` is `tokenizer_config.json`, and `file` any `tokenizer.json`.
    pub fn gather(files: &Files, class: Class, values: Value, file: Option<&Value>) -> Result<Self> {
        let mut options = Self { values, own_roles: Vec::new(), added: BTreeMap::new() };
        let has_extra = items(&options.values[EXTRA]).count() + entries(&options.values[EXTRA]).count() > 0;
        if let Some(additional) = (!has_extra).then(|| options.remove(ADDITIONAL)).flatten() {
            options.values[EXTRA] = additional;
        }
        options.take_own_roles();
        if let Some(listed) = options.remove("added_tokens_decoder") {
            for (id, token) in entries(&listed) {
                let id = id
                    .parse()
                    .map_err(|_| usage!("has an added token of id `{id}` in {CONFIG}; correct it"))?;
                options.added.insert(id, token.clone());
            }
        } else {
            options.read_older_files(files)?;
            let listed = file.into_iter().flat_map(|file| items(&file["added_tokens"]));
            options.added.extend(listed.filter_map(|token| Some((token["id"].as_u64()?, token.clone()))));
        }
        // A role that is set to null stays empty.
        let padding = file.filter(|_| matches!(class, Class::Generic | Class::Llama));
        for role in ROLES {
            let of_padding = || padding?["padding"][role].as_str();
            if let (None, Some(usual)) =
                (options.values.get(role), class.usual_token(role).or_else(of_padding))
            {
                options.values[role] = usual.into();
            }
        }
        if file.is_some() {
            // The post-processor of tokenizer.json decides, whatever these options say.
            options.remove("add_bos_token");
            options.remove("add_eos_token");
        }
        Ok(options)
    }

    fn remove(&mut self, key: &str) -> Option<Value> {
        self.values.as_object_mut()?.shift_remove(key)
    }

    fn take_own_roles(&mut self) {
        let is_own = |key: &str| key.ends_with("_token") && !ROLES.contains(&key);
        let keys = entries(&self.values).filter(|(key, token)| is_own(key) && token.is_string());
        for key in Vec::from_iter(keys.map(|(key, _)| key.clone())) {
            let token = self.remove(&key);
            self.own_roles.extend(token);
        }
        self.take_named_extras();
    }

    fn take_named_extras(&mut self) {
        if let Some(Value::Object(named)) =
            self.values[EXTRA].is_object().then(|| self.remove(EXTRA)).flatten()
        {
            self.own_roles.extend(named.into_values());
        }
    }

    /// The files that `added_tokens_decoder` replaced.
    fn read_older_files(&mut self, files: &Files) -> Result<()> {
        let as_special = |token: &Value| {
            let mut token = token.clone();
            token.as_object_mut().map(|flags| flags.insert("special".to_owned(), true.into()));
            token
        };
        for (key, value) in entries(&json_object(files, "special_tokens_map.json")?.unwrap_or_default()) {
            self.values[key] = match value {
                Value::Array(more) if key == EXTRA => {
                    items(&self.values[EXTRA]).cloned().chain(more.iter().map(as_special)).collect()
                }
                _ if key == EXTRA => value.clone(),
                _ => as_special(value),
            };
        }
        self.take_named_extras();
        let special = ROLES.iter().map(|role| &self.values[role]).chain(items(&self.values[EXTRA]));
        let special = Vec::from_iter(special.filter_map(content));
        for (text, id) in entries(&json_object(files, "added_tokens.json")?.unwrap_or_default()) {
            let id =
                id.as_u64().ok_or_else(|| usage!("gives `{text}` no id in added_tokens.json; correct it"))?;
            let is_special = special.contains(&text.as_str());
            self.added
                .insert(id, json!({ "content": text, "special": is_special, "normalized": !is_special }));
        }
        Ok(())
    }

    /// A switch that may be missing or null.
    pub fn optional_flag(&self, key: &str) -> Result<Option<bool>> {
        let value = &self.values[key];
        require!(
            value.is_null() || value.is_boolean(),
            "has {key} = {value} in {CONFIG}; write true or false"
        );
        Ok(value.as_bool())
    }

    /// A switch for which null is off, as in Python.
    pub fn flag(&self, key: &str, usual: bool) -> Result<bool> {
        Ok(self.optional_flag(key)?.unwrap_or(usual && self.values.get(key).is_none()))
    }

    /// The token in a role, such as `mask_token`.
    pub fn token(&self, role: &str) -> Option<&str> {
        content(&self.values[role])
    }

    /// Whether the model is handed token types, if the options say.
    pub fn gives_token_types(&self) -> Option<bool> {
        Some(self.values["model_input_names"].as_array()?.iter().any(|name| name == "token_type_ids"))
    }

    fn tokens_with_roles(&self) -> impl Iterator<Item = &Value> {
        let late = entries(&self.values)
            .filter(|(key, _)| key.ends_with("_token") && !ROLES.contains(&key.as_str()));
        ROLES.iter().map(|role| &self.values[role]).chain(late.map(|(_, token)| token)).chain(&self.own_roles)
    }

    fn special_tokens(&self) -> impl Iterator<Item = &Value> {
        let extra = self.values.get(EXTRA).unwrap_or(&self.values[ADDITIONAL]);
        self.tokens_with_roles().chain(items(extra))
    }

    pub fn special_texts(&self) -> impl Iterator<Item = &str> {
        self.special_tokens().filter_map(content)
    }

    /// The tokens to add, in order, to a tokenizer that has added those for which `is_added` holds.
    pub fn tokens_to_add(&self, is_added: impl Fn(&str) -> bool) -> Vec<AddedToken> {
        let mut tokens = Vec::from_iter(self.added.values());
        let listed = tokens.len();
        for token in self.special_tokens() {
            let Some(text) = content(token) else { continue };
            // Python tells apart two tokens of one text whose flags differ, and then the later one's flags win.
            let is_same = |(index, other): (usize, &&Value)| {
                content(other) == Some(text) && (index < listed || *other == token)
            };
            if !is_added(text) && !tokens.iter().enumerate().any(is_same) {
                tokens.push(token);
            }
        }
        let with_roles = Vec::from_iter(self.tokens_with_roles().filter_map(content));
        let convert = |token: &Value| {
            let (text, flag) = (content(token)?, |key: &str| token[key] == true);
            let special = token.is_string() || flag("special") || with_roles.contains(&text);
            let added =
                AddedToken::from(text, special).normalized(token["normalized"].as_bool().unwrap_or(!special));
            Some(added.single_word(flag("single_word")).lstrip(flag("lstrip")).rstrip(flag("rstrip")))
        };
        tokens.into_iter().filter_map(convert).collect()
    }
}
