//! A baseline as a TOML file that people edit.

use std::path::Path;

use toml::{Table, Value};

use super::{
    Baseline, Conditions, FORMAT, Rule, TOLERANCE, fingerprint,
    measure::{range_of, section_of},
};
use data::{
    Error, Result,
    error::{require, suggest, usage},
    options::option,
    store::{take_format, write_file},
    toml_file::{parse_toml, unquoted},
};

const RULE_KEYS: [&str; 4] = ["value", "tolerance", "min", "max"];
const SETTINGS: [&str; 12] = [
    "format",
    "tolerance",
    "texts",
    "pairs",
    "start_token",
    "chat",
    "after",
    "step",
    "on",
    "inputs",
    "length",
    "layers",
];
const HEADER: &str = "\
# A baseline for `lego-interp check`. Each number below may move by `tolerance`; a list has one for each head.
# Any number may be replaced by { value = 0.5, tolerance = 0.1 } or by bounds such as { min = 0.4, max = 0.9 },
# and a line that is deleted is not checked.
";

const ABOUT_FINGERPRINTS: &str = "\
# The size of each part's output, as a logarithm, and three fixed projections of it. They move if the part
# computes anything else. To guard a model that is trained further, delete this section.
";

/// The error says what is wrong with the file's contents.
type Parsed<T> = std::result::Result<T, String>;

impl Baseline {
    /// Reads a file that [`Baseline::save`] or a person wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut table = parse_toml(path)?;
        if let Some(quoted) = table.get("format").and_then(|format| format.as_str()?.trim().parse().ok()) {
            table.insert("format".to_owned(), Value::Integer(quoted));
        }
        require!(
            table.get("format").is_some_and(Value::is_integer),
            "{}: is no baseline, since it lacks the line `format = {FORMAT}`; add that, or make one with {}",
            path.display(),
            option("save-baseline")
        );
        let format = table["format"].as_integer().unwrap_or(FORMAT);
        take_format(&mut table, FORMAT, path)?;
        Self::from_table(table, format).map_err(|problem| usage!("{}: {problem}", path.display()))
    }

    fn from_table(mut table: Table, format: i64) -> Parsed<Self> {
        let tolerance =
            table.remove("tolerance").map_or(Ok(TOLERANCE), |value| number("tolerance", &value))?;
        let [texts, pairs] = ["texts", "pairs"]
            .map(|key| table.remove(key).map(|digest| digest.as_str().unwrap_or_default().to_owned()));
        let mut switch = |key: &str| {
            table.remove(key).map_or(Ok(false), |value| {
                let typed = unquoted(value.clone());
                typed.as_bool().ok_or_else(|| format!("{key} must be true or false, not {value}"))
            })
        };
        let (start_token, chat) = (switch("start_token")?, switch("chat")?);
        let (mut conditions, mut rules) = (Table::new(), Vec::new());
        for (key, value) in table {
            match (key.as_str(), value) {
                ("on", Value::Integer(set)) => drop(conditions.insert(key, set.to_string().into())),
                ("on", set) => drop(conditions.insert(key, set)),
                (name, value) if SETTINGS.contains(&name) => {
                    let count =
                        Some(number(name, &value)?).filter(|count| count.fract() == 0.0 && *count >= 0.0);
                    let count = count.ok_or_else(|| format!("{name} must be a whole number, not {value}"))?;
                    conditions.insert(key, Value::Integer(count as i64));
                }
                (name, value) if value.is_table() || name.contains('.') => {
                    collect(name, &value, tolerance, &mut rules)?
                }
                (name, _) => return Err(format!("unknown setting `{name}`; {}", suggest(name, &SETTINGS))),
            }
        }
        if rules.is_empty() {
            return Err(
                "checks nothing; add a measure, such as `a4 = { min = 0.9 }` under `[accuracy]`".to_owned()
            );
        }
        rules.iter().try_for_each(|rule| rule.can_pass_and_fail(format))?;
        let conditions = conditions.try_into::<Conditions>().map_err(|error| error.to_string())?;
        Ok(Self { conditions, texts, pairs, start_token, chat, format, rules })
    }

    /// Refuses a path at which [`Baseline::save`] would destroy something that a person wrote: any file but a
    /// baseline as it was saved.
    pub fn may_replace(path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let is_as_saved = |old: Self| {
            let contents = std::fs::read_to_string(path).unwrap_or_default();
            old.rules.iter().all(Rule::is_plain)
                && old.text().is_ok_and(|text| text.lines().eq(contents.lines()))
        };
        require!(
            !path.metadata().is_ok_and(|about| about.is_file() && about.len() > 0)
                || Self::open(path).is_ok_and(is_as_saved),
            "{} is no baseline, or has tolerances, bounds or comments of your own, so it is left alone; delete it, or choose another file",
            path.display()
        );
        Ok(())
    }

    /// Writes the file, if it [may](Baseline::may_replace).
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        Self::may_replace(path)?;
        write_file(path, self.text().map_err(|problem| Error::file(path, problem))?.as_bytes())
    }

    fn text(&self) -> Parsed<String> {
        let conditions = toml::to_string(&self.conditions).map_err(|error| error.to_string())?;
        let mut text = format!("{HEADER}format = {}\ntolerance = {TOLERANCE}\n{conditions}", self.format);
        for (key, digest, flag) in [("texts", &self.texts, "--text-file"), ("pairs", &self.pairs, "--pairs")]
        {
            text.extend(
                digest.iter().map(|digest| format!("{key} = \"{digest}\"  # the digest of {flag}\n")),
            );
        }
        text.extend(self.start_token.then_some("start_token = true\n"));
        text.extend(self.chat.then_some("chat = true\n"));
        let mut sections = Vec::new();
        for name in self.rules.iter().map(|rule| section_of(&rule.measure)) {
            if !sections.contains(&name) {
                let rules =
                    Vec::from_iter(self.rules.iter().filter(|rule| section_of(&rule.measure) == name));
                let comment = if name == fingerprint::SECTION { ABOUT_FINGERPRINTS } else { "" };
                text += &format!("\n{comment}[{name}]\n{}", lines(&rules));
                sections.push(name);
            }
        }
        Ok(text)
    }
}

impl Rule {
    fn can_pass_and_fail(&self, format: i64) -> Parsed<()> {
        let name = &self.measure;
        let (min, max) = (self.min.unwrap_or(f64::NEG_INFINITY), self.max.unwrap_or(f64::INFINITY));
        let (least, most) = range_of(section_of(name), format).into_inner();
        if min > max {
            Err(format!("{name} can never pass; give a tolerance of 0 or more, or a min up to its max"))
        } else if min <= least && max >= most {
            Err(format!(
                "{name} can never fail, since it lies from {least} to {most}; narrow its tolerance or bounds, or delete it"
            ))
        } else {
            Ok(())
        }
    }

    fn is_plain(&self) -> bool {
        self.value.is_some_and(|value| *self == Self::around(self.measure.clone(), value, TOLERANCE))
    }

    fn text(&self) -> String {
        let fields = match (self.value, self.max) {
            (Some(value), _) if self.is_plain() => return format!("{value:?}"),
            (Some(value), Some(max)) => {
                vec![("value", Some(value)), ("tolerance", Some(((max - value) * 1e12).round() / 1e12))]
            }
            _ => vec![("min", self.min), ("max", self.max)],
        };
        let fields = fields.into_iter().filter_map(|(key, number)| Some(format!("{key} = {:?}", number?)));
        format!("{{ {} }}", Vec::from_iter(fields).join(", "))
    }
}

/// What joins the name of a list to the number of one of its entries.
fn entry_prefix(name: &str) -> &'static str {
    if section_of(name) == fingerprint::SECTION { ".entry" } else { ".head" }
}

/// A dotted key as TOML needs it. The names of experiences and signatures may hold spaces and any letters.
fn spelled(key: &str) -> String {
    let is_bare = |part: &str| {
        !part.is_empty() && part.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
    };
    if key.split('.').all(is_bare) { key.to_owned() } else { Value::from(key).to_string() }
}

/// A section's lines. The entries of a list, if they run from the first without a gap, share one.
fn lines(rules: &[&Rule]) -> String {
    let key = |rule: &Rule| rule.measure.split_once('.').unwrap_or_default().1.to_owned();
    let list =
        |rule: &Rule| key(rule).split_once(entry_prefix(&rule.measure)).map(|(list, _)| list.to_owned());
    let line = |group: &[&Rule]| {
        let (name, joint) = (list(group[0]).unwrap_or_default(), entry_prefix(&group[0].measure));
        if group.iter().zip(1..).all(|(rule, place): (_, usize)| key(rule) == format!("{name}{joint}{place}"))
        {
            format!(
                "{} = [{}]\n",
                spelled(&name),
                Vec::from_iter(group.iter().map(|rule| rule.text())).join(", ")
            )
        } else {
            String::from_iter(group.iter().map(|rule| format!("{} = {}\n", spelled(&key(rule)), rule.text())))
        }
    };
    rules.chunk_by(|a, b| list(a).is_some() && list(a) == list(b)).map(line).collect()
}

fn number(name: &str, value: &Value) -> Parsed<f64> {
    let number = match value {
        Value::Float(number) => Some(*number),
        Value::Integer(number) => Some(*number as f64),
        Value::String(text) => text.trim().parse().ok(),
        _ => None,
    };
    number
        .filter(|number| number.is_finite())
        .ok_or_else(|| format!("{name} must be a finite number such as 0.5, not {value}"))
}

/// Adds the rules of a measure, or of all that lie under a name.
fn collect(name: &str, entry: &Value, tolerance: f64, rules: &mut Vec<Rule>) -> Parsed<()> {
    // A signature may have the name of a rule's key.
    let is_rule = |table: &Table| {
        table.iter().any(|(key, entry)| RULE_KEYS.contains(&key.as_str()) && !entry.is_table())
    };
    match entry {
        Value::Array(entries) => entries.iter().zip(1..).try_for_each(|(entry, place): (_, usize)| {
            collect(&format!("{name}{}{place}", entry_prefix(name)), entry, tolerance, rules)
        }),
        Value::Table(table) if !(is_rule(table) || table.is_empty() && name.contains('.')) => table
            .iter()
            .try_for_each(|(key, entry)| collect(&format!("{name}.{key}"), entry, tolerance, rules)),
        _ => rule(name, entry, tolerance).map(|rule| rules.push(rule)),
    }
}

fn rule(name: &str, entry: &Value, usual: f64) -> Parsed<Rule> {
    let fields =
        entry.as_table().cloned().unwrap_or_else(|| Table::from_iter([("value".to_owned(), entry.clone())]));
    let field = |key: &str| fields.get(key).map(|value| number(name, value)).transpose();
    let is_known = fields.keys().all(|key| RULE_KEYS.contains(&key.as_str()));
    match (field("value")?, field("tolerance")?, field("min")?, field("max")?) {
        (Some(value), tolerance, None, None) if is_known => {
            Ok(Rule::around(name.to_owned(), value, tolerance.unwrap_or(usual)))
        }
        (None, None, min, max) if is_known && min.or(max).is_some() => {
            Ok(Rule { measure: name.to_owned(), value: None, min, max })
        }
        _ => {
            Err(format!("{name} must be a number, {{ value = …, tolerance = … }} or {{ min = …, max = … }}"))
        }
    }
}
