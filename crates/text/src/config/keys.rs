//! The keys of a text config, their fixed defaults, and reading one setting as a user wrote it.

use std::path::Path;

use toml::{Table, Value, toml};

use super::paths::start_at;
use data::{
    Result,
    error::{require, usage},
    names::normal,
    settings::{Setting, usual_value},
    toml_file::{dotted, typed_value, unquoted},
};
use hub::{Architecture, LoraConfig};
use train::config::{RunConfig, StrategyConfig};

/// The lists of tables, whose entries `--set` reaches as `experience.2.train`.
pub(super) const LISTS: [&str; 2] = ["experience", "signature"];
/// Keys of the shared sections that only LEGO's own encoders implement.
pub(super) const UNUSED: [(&str, &str); 3] =
    [("train", "extra_layers"), ("train", "decoy_layers"), ("record", "mastery")];
const MODEL_SETTINGS: &str = "model.settings.";
/// The keys of a list's entries whose values are text, even if they look like numbers.
const TEXT_IN_LISTS: [&str; 5] = ["name", "train", "test", "from", "to"];

/// Whether some settings describe a run on text, and not one on LEGO.
pub fn is_text(settings: &Table) -> bool {
    // The plural counts too, so that it is this config's builder that corrects it.
    settings.keys().any(|key| matches!(normal(key).split('.').next(), Some("experience" | "experiences")))
}

/// What a config has where it says nothing. The builder then replaces the values that depend on the start and the data.
/// Run ids are relative to this table, so a value in it never changes.
pub(super) fn fixed_defaults() -> Table {
    let mut table = toml! {
        seed = 1
        experience = []
        signature = []
        file = []
        model = { dropout = 0.0 }
        init = { run = "", sha256 = "", only_words = false }

        [train]
        epochs = 1
        epoch_steps = 0
        batch = 64
        optimizer = "adam"
        lr = 1e-3
        betas = [0.9, 0.999]
        warmup_steps = 0
        schedule = "constant"
        cosine_epochs = 1
        clip = 1.0
        weight_decay = 0.0
        replay = 0.0
        extra_layers = 0
        decoy_layers = 0
        loss = "auto"
        freeze = []

        [record]
        inputs = 100
        capture = true
        every = 0
        mastery = false
        test_examples = 1000
        evaluate_every = 0

        [compute]
        engine = "auto"
        device = "cpu"
        precision = "f32"
        threads = 1
    };
    table.insert("strategy".to_owned(), section(StrategyConfig::default()));
    table
}

pub(super) fn section(section: impl serde::Serialize) -> Value {
    Value::try_from(section).expect("a section holds only what TOML can")
}

/// Every key that a user may set, with a value of its type.
fn known() -> Vec<Setting> {
    let mut table = fixed_defaults();
    let model = Architecture { feed_forward: Some(0), tokenizer: Some(String::new()), ..Default::default() };
    table.extend([("model".to_owned(), section(model)), ("lora".to_owned(), section(LoraConfig::default()))]);
    table.remove("file");
    let mut known = dotted(table);
    known.retain(|(key, _)| !UNUSED.iter().any(|&unused| key.split_once('.') == Some(unused)));
    known.extend(dotted(toml! { lora = true  init.step = 0 }));
    known
}

/// One setting with its key in the usual spelling, a value of the key's type, and its paths starting at `folder`.
pub(super) fn read(typed: &str, value: Value, folder: &Path) -> Result<Setting> {
    let key = normal(typed);
    let (list, entry) = key.split_once('.').unwrap_or((&key, ""));
    if LISTS.contains(&list) {
        return match (entry.rsplit_once('.'), value) {
            (Some((_, field)), value) => Ok((key.clone(), entry_value(field, value, folder)?)),
            (None, Value::Array(tables)) if entry.is_empty() => {
                let entries = tables.into_iter().map(|table| read_entry(list, table, folder));
                Ok((key.clone(), entries.collect::<Result<Vec<_>>>()?.into()))
            }
            _ => Err(usage!(
                "`{typed}` names no key of one {list}; write [[{list}]] with two brackets in a file, or number it as in \
                 `{list}.1.name`"
            )),
        };
    }
    if key.starts_with(MODEL_SETTINGS) {
        return Ok((key, value));
    }
    let known = known();
    let usual = usual_value(&key, &known).map_err(|unknown| refusal_as_legos(&key).unwrap_or(unknown))?;
    let value = match (key.as_str(), value) {
        ("init.run" | "model.tokenizer", Value::String(name)) => start_at(folder, &name)?.into(),
        ("model.arch", Value::String(name)) => name.trim().to_lowercase().into(),
        ("train.freeze" | "lora.targets", Value::String(names)) => {
            let names = names.trim_matches(['[', ']', ' ']).split(',').map(str::trim);
            Vec::from_iter(names.filter(|name| !name.is_empty())).into()
        }
        (_, value) if usual.is_str() => value,
        (_, value) => unquoted(value),
    };
    Ok((key, value))
}

fn refusal_as_legos(key: &str) -> Option<data::Error> {
    let is_legos = dotted(lego::config::Config::default().to_table()).iter().any(|(legos, _)| legos == key);
    let remedy = match key.starts_with("model.") {
        true => "leave it out, or give the family's own key of config.json under [model.settings]",
        false => "leave it out",
    };
    is_legos.then(|| {
        usage!("`{key}` is a setting of LEGO runs, and means nothing beside [[experience]]; {remedy}")
    })
}

fn read_entry(list: &str, entry: Value, folder: &Path) -> Result<Value> {
    let Value::Table(fields) = entry else {
        return Err(usage!("`{list}` must be a list of tables; write each under its own [[{list}]]"));
    };
    let mut table = Table::new();
    for (field, value) in fields {
        let field = normal(&field);
        let value = entry_value(&field, value, folder)?;
        require!(
            table.insert(field.clone(), value).is_none(),
            "one [[{list}]] has `{field}` twice; keep one"
        );
    }
    Ok(table.into())
}

fn entry_value(field: &str, value: Value, folder: &Path) -> Result<Value> {
    Ok(match value {
        Value::String(path) if ["train", "test"].contains(&field) => {
            super::paths::as_text(&super::paths::absolute(folder, &path)?)?.into()
        }
        Value::String(text) if !TEXT_IN_LISTS.contains(&field) => match typed_value(&text) {
            quoted @ (Value::Integer(_) | Value::Float(_) | Value::Boolean(_)) => quoted,
            _ => text.into(),
        },
        other => other,
    })
}

/// Sets a field of a list's entry, which `entry` names by its number from 1, or by its name. The next number adds one.
pub(super) fn lay_in_list(
    entries: &mut Vec<Value>,
    list: &str,
    entry: &str,
    field: &str,
    value: Value,
) -> Result<()> {
    let is_named =
        |table: &Value| table.get("name").and_then(Value::as_str).is_some_and(|name| normal(name) == entry);
    let numbered = entry.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    let index =
        numbered.or_else(|| entries.iter().position(is_named)).filter(|&index| index <= entries.len());
    let index = index.ok_or_else(|| {
        usage!("there is no {list} `{entry}`; give its `name`, or a number from 1 to {}", entries.len() + 1)
    })?;
    if index == entries.len() {
        entries.push(Table::new().into());
    }
    entries[index].as_table_mut().map(|table| table.insert(field.to_owned(), value));
    Ok(())
}
