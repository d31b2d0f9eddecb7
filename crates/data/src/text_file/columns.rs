//! From the names that a file gives its columns to ours.

use std::{collections::BTreeMap, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::rows::{Cells, Layout, Problem, Row};
use crate::{Error, error::suggest, options::option_with};

/// A user's map from our names of columns to a file's. Each source is the name of a column, a path such as
/// `target.text` into a JSON object, or a template such as `{question} Answer:`. An empty source leaves the column out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Spelled")]
pub struct Columns(pub BTreeMap<String, String>);

/// In a config or in Python, the map is a table, or the text of the flag.
#[derive(Deserialize)]
#[serde(untagged, expecting = "a table from our names of columns to the file's")]
enum Spelled {
    Table(BTreeMap<String, Option<String>>),
    Text(String),
}

impl TryFrom<Spelled> for Columns {
    type Error = Error;

    fn try_from(spelled: Spelled) -> Result<Self, Error> {
        match spelled {
            Spelled::Table(table) => {
                Ok(Self(table.into_iter().map(|(name, source)| (name, source.unwrap_or_default())).collect()))
            }
            Spelled::Text(typed) => typed.parse(),
        }
    }
}

impl Columns {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Columns {
    type Err = Error;

    /// Reads `clean=prefix,correct=good`. A comma that no `NAME=` follows is part of a template.
    fn from_str(typed: &str) -> Result<Self, Error> {
        let is_name = |name: &str| {
            !name.trim().is_empty()
                && name.chars().all(|letter| letter.is_alphanumeric() || " _-".contains(letter))
        };
        let mut entries: Vec<(String, String)> = Vec::new();
        for piece in typed.trim_end_matches(',').split(',') {
            match (piece.split_once('=').filter(|(name, _)| is_name(name)), entries.last_mut()) {
                (Some((name, source)), _) => entries.push((name.trim().to_owned(), source.to_owned())),
                (None, Some((_, source))) => source.extend([",", piece]),
                (None, None) => {
                    return Err(crate::usage!(
                        "write our name, `=` and the file's, as in clean=prefix,correct=good"
                    ));
                }
            }
        }
        let count = entries.len();
        let columns = Self(entries.into_iter().collect());
        crate::require!(columns.0.len() == count, "a column is mapped twice; remove one");
        Ok(columns)
    }
}

/// A template's pieces in turn: some text, and then the name in braces, if one follows.
fn pieces(template: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    template.split_inclusive('}').map(|piece| {
        match piece.strip_suffix('}').and_then(|piece| piece.rsplit_once('{')) {
            Some((text, name)) if !name.is_empty() => (text, Some(name)),
            _ => (piece, None),
        }
    })
}

fn names_in(template: &str) -> Vec<&str> {
    pieces(template).filter_map(|(_, name)| name).collect()
}

/// A layout, and a user's map for one file of it.
#[derive(Clone, Debug)]
pub(super) struct Naming {
    pub layout: Layout,
    mapped: Vec<Mapped>,
}

#[derive(Clone, Debug)]
struct Mapped {
    column: String,
    source: String,
    /// The name by which a reader knows the source. `correct_id=token` has `token` read as if it were `correct_id`.
    known_as: String,
}

impl Naming {
    pub fn new(layout: Layout, columns: &Columns) -> Problem<Self> {
        let mut mapped: Vec<Mapped> = Vec::new();
        for (typed, source) in &columns.0 {
            let name = (layout.column_name)(typed);
            let (column, known_as) =
                match layout.other_names.iter().find(|(_, names)| names.contains(&&*name)) {
                    _ if layout.has(&name) => (name, (layout.column_name)(source)),
                    Some((column, _)) => ((*column).to_owned(), name),
                    None => {
                        let known = suggest(&name, &layout.all_columns());
                        return Err(format!(
                            "is read as {}s, which have no column `{typed}` to map; {known}",
                            layout.noun
                        ));
                    }
                };
            if mapped.iter().any(|other| other.column == column) {
                return Err(format!("has two columns mapped to `{column}`; remove one"));
            }
            mapped.push(Mapped { column, source: source.clone(), known_as });
        }
        // Whoever maps `text` means that kind of row, even if the file has a `prompt` and an `answer` too.
        let is_mapped =
            |column: &&str| mapped.iter().any(|own| own.column == *column && !own.source.is_empty());
        let (chosen, others): (Vec<_>, Vec<_>) =
            layout.columns.iter().copied().partition(|set| set.iter().any(is_mapped));
        if !chosen.is_empty() {
            let unused = others.concat().into_iter().filter(|column| !chosen.concat().contains(column));
            mapped.extend(unused.map(|column| Mapped {
                column: column.to_owned(),
                source: String::new(),
                known_as: String::new(),
            }));
        }
        Ok(Self { layout, mapped })
    }

    pub fn is_mapped(&self) -> bool {
        !self.mapped.is_empty()
    }

    fn source(&self, column: &str) -> Option<&str> {
        self.mapped.iter().find(|own| own.column == column).map(|own| own.source.as_str())
    }

    /// Whether a file with these names has one of our columns, under any name.
    pub fn finds(&self, names: &[String], column: &str) -> bool {
        let has = |path: &str| {
            let path = (self.layout.column_name)(path);
            let is_start = |name: &String| path.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'));
            !path.is_empty() && (names.contains(&path) || names.iter().any(is_start))
        };
        match self.source(column) {
            Some(source) if names_in(source).is_empty() => has(source),
            Some(template) => names_in(template).into_iter().all(has),
            None => has(column) || self.layout.aliases(column).iter().copied().any(has),
        }
    }

    /// The required columns that such a file lacks, from the set that it comes closest to naming.
    pub fn missing(&self, names: &[String]) -> Vec<&'static str> {
        let lacking = |set: &&'static [&'static str]| {
            Vec::from_iter(set.iter().copied().filter(|column| !self.finds(names, column)))
        };
        let is_chosen = |set: &&&[&str]| set.iter().all(|column| self.source(column) != Some(""));
        let closest = self.layout.columns.iter().filter(is_chosen).map(lacking).min_by_key(Vec::len);
        closest.unwrap_or_else(|| lacking(&self.layout.columns[0]))
    }

    /// Refuses a file's names if they lack a required column.
    pub fn require(&self, names: &[String]) -> Problem<()> {
        let Some(&column) = self.missing(names).first() else { return Ok(()) };
        Err(match self.source(column).filter(|source| !source.is_empty()) {
            Some(source) => not_found(column, source, names),
            None => {
                let mut firsts = Vec::from_iter(self.layout.columns.iter().map(|set| set[0]));
                firsts.dedup();
                let lacks_kind = firsts.contains(&column) && !self.is_mapped();
                let wanted = if lacks_kind { firsts.join("` or `") } else { column.to_owned() };
                format!("has no column `{wanted}`. {}", advice(column, names))
            }
        })
    }

    /// A row whose cells also have our names.
    pub fn row(&self, mut cells: Cells) -> Problem<Row> {
        let keys = Vec::from_iter(cells.iter().map(|(name, _)| name.clone()));
        let mut found = Vec::new();
        for Mapped { column, source, known_as } in &self.mapped {
            let value = match source.is_empty() {
                true => Value::Null,
                false => self.value_of(source, &cells)?.ok_or_else(|| not_found(column, source, &keys))?,
            };
            found.push((column.clone(), known_as.clone(), value));
        }
        for &(column, aliases) in self.layout.other_names {
            if self.source(column).is_some() || keys.iter().any(|key| key == column) {
                continue;
            }
            let mut present = aliases.iter().filter_map(|&alias| Some((alias, self.at(alias, &cells)?)));
            match (present.next(), present.next()) {
                (Some((first, _)), Some((second, _))) => {
                    return Err(format!(
                        "has both `{first}` and `{second}`, and either could be `{column}`; choose one, as with {}",
                        option_with("columns", format!("{column}={first}"))
                    ));
                }
                (Some((alias, value)), None) => {
                    found.push((column.to_owned(), alias.to_owned(), value.clone()))
                }
                (None, _) => {}
            }
        }
        let mut sources = Vec::new();
        for (column, source, value) in found {
            cells.retain(|(name, _)| *name != column);
            cells.push((column.clone(), value));
            sources.push((column, source));
        }
        Ok(Row { cells, keys, sources })
    }

    /// The cell of this name, or else what the name's parts lead to within a cell.
    fn at<'a>(&self, path: &str, cells: &'a Cells) -> Option<&'a Value> {
        let cell = |name: &str| cells.iter().find(|(own, _)| own == name).map(|(_, value)| value);
        cell(path).or_else(|| {
            let (name, rest) = path.split_once('.')?;
            rest.split('.').try_fold(cell(name)?, |value, part| match value {
                Value::Array(list) => list.get(part.parse::<usize>().ok()?),
                _ => value
                    .as_object()?
                    .iter()
                    .find(|(key, _)| (self.layout.column_name)(key) == part)
                    .map(|entry| entry.1),
            })
        })
    }

    /// `None` if the row lacks a column that the source names.
    fn value_of(&self, source: &str, cells: &Cells) -> Problem<Option<Value>> {
        let at = |name: &str| self.at(&(self.layout.column_name)(name), cells);
        if names_in(source).is_empty() {
            return Ok(at(source).cloned());
        }
        let mut filled = String::new();
        for (text, name) in pieces(source) {
            filled += text;
            let Some(name) = name else { continue };
            match at(name) {
                None => return Ok(None),
                Some(Value::String(text)) => filled += text,
                Some(Value::Null) => return Ok(Some(Value::Null)),
                Some(Value::Array(_) | Value::Object(_)) => {
                    return Err(format!(
                        "has a list or an object in `{name}`, where the template needs a text"
                    ));
                }
                Some(other) => filled += &other.to_string(),
            }
        }
        Ok(Some(filled.into()))
    }
}

/// A file's names, for a message.
pub fn listed(names: &[String]) -> String {
    const LISTED: usize = 30;
    let short = |name: &String| format!("`{}`", String::from_iter(name.chars().take(60)));
    let shown = Vec::from_iter(names.iter().filter(|name| !name.is_empty()).take(LISTED).map(short));
    let more = if names.len() > LISTED { " and more" } else { "" };
    if shown.is_empty() { "none".to_owned() } else { shown.join(", ") + more }
}

/// The sentence that tells a user how to supply a missing column.
pub fn advice(column: &str, names: &[String]) -> String {
    let flag = option_with("columns", format!("{column}=NAME"));
    format!("The names found are {}; if one of those holds it, map it with {flag}", listed(names))
}

fn not_found(column: &str, source: &str, names: &[String]) -> String {
    format!("has no `{source}`, which is mapped to `{column}`; the names found are {}", listed(names))
}

#[test]
fn a_comma_may_be_part_of_a_template() {
    let columns: Columns = "clean={a}, then {b} =, span the-x=c,".parse().unwrap();
    assert_eq!(columns.0["clean"], "{a}, then {b} =");
    assert_eq!(columns.0["span the-x"], "c");
    assert!(["prefix", "a=b,a=c", ""].iter().all(|typed| typed.parse::<Columns>().is_err()));
}
