//! The two settings that are either a name, or written out in full.

use std::{
    collections::VecDeque,
    fmt,
    path::Path,
    sync::{Mutex, PoisonError},
};

use serde::{Deserialize, Serialize};
use toml::Value;

use super::cayley_file::read_cayley_table;
use crate::task::{Group, Outline, Story, StoryName};
use data::{
    Error, Result,
    error::{require, usage},
    names::normal,
    options::option,
    toml_file::{dotted, parse_toml},
};

/// `task.group`: a group with a name, or one from a Cayley table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct GroupChoice {
    name: Option<String>,
    group: Group,
}

impl GroupChoice {
    /// A name such as `D4`, or the path, from `folder`, of a Cayley table in CSV.
    pub fn open(text: &str, folder: &Path) -> Result<Self> {
        let path = folder.join(text.trim());
        match Group::family_and_degree(text) {
            None if path.exists() || path.extension().is_some() => {
                Ok(Self { name: None, group: read_cayley_table(&path)? })
            }
            _ => Value::from(text).try_into::<Self>().map_err(|error| usage!("{}", error.message())),
        }
    }

    pub fn group(&self) -> &Group {
        &self.group
    }
}

impl fmt::Display for GroupChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name.as_deref().unwrap_or("custom"))
    }
}

/// Elements that are numbers are often typed without quotes.
fn names(list: Value) -> Option<Vec<String>> {
    let name = |value: &Value| value.as_str().map(String::from).or(value.as_integer().map(|n| n.to_string()));
    list.as_array()?.iter().map(name).collect()
}

impl TryFrom<Value> for GroupChoice {
    type Error = Error;

    /// Every capture of a run repeats its config, and a large group is slow to build or to check, so the last
    /// few are kept.
    fn try_from(value: Value) -> Result<Self> {
        const KEPT: usize = 8;
        static RECENT: Mutex<VecDeque<(Value, GroupChoice)>> = Mutex::new(VecDeque::new());
        let mut recent = RECENT.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = recent.iter().find(|(written, _)| *written == value) {
            return Ok(known.clone());
        }
        let choice = Self::build(value.clone())?;
        recent.truncate(KEPT - 1);
        recent.push_front((value, choice.clone()));
        Ok(choice)
    }
}

impl GroupChoice {
    fn build(value: Value) -> Result<Self> {
        let table = match value {
            Value::String(text) => {
                let name =
                    Group::family_and_degree(&text).map(|(family, degree)| format!("{family}{degree}"));
                return Ok(Self { group: Group::named(&text)?, name });
            }
            Value::Array(rows) => rows.into_iter().map(names).collect::<Option<Vec<_>>>(),
            _ => None,
        };
        let table =
            table.ok_or_else(|| usage!("give a name such as \"D4\", or the path of a Cayley table"))?;
        Ok(Self { name: None, group: Group::from_table(&table)? })
    }
}

impl From<GroupChoice> for Value {
    fn from(choice: GroupChoice) -> Self {
        choice.name.map_or_else(|| choice.group.to_table().into(), Self::from)
    }
}

/// `task.story`: a built-in story, or a list of experiences.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum StoryChoice {
    /// A story on D3.
    Named(StoryName),
    /// A user's own.
    Written(Vec<Outline>),
}

impl StoryChoice {
    /// A built-in name, or the path, from `folder`, of a TOML file that holds only `[[task.story]]`.
    pub fn open(text: &str, folder: &Path) -> Result<Self> {
        let path = folder.join(text.trim());
        if text.parse::<StoryName>().is_ok() || path.extension().is_none() {
            return text.parse().map(Self::Named);
        }
        let mut settings = dotted(parse_toml(&path)?);
        let story = settings.pop().filter(|(key, _)| settings.is_empty() && normal(key) == "task.story");
        let remedy = format!(
            "a story's file holds only [[task.story]] tables; give a file with other settings as {}",
            option("config")
        );
        let story = story.ok_or_else(|| usage!("{remedy}")).and_then(|(_, story)| Self::try_from(story));
        story.map_err(|error| usage!("{}: {error}", path.display()))
    }

    pub fn on(&self, group: &GroupChoice) -> Result<Story> {
        match self {
            Self::Written(outlines) => Story::written(group.group(), outlines),
            Self::Named(name) => {
                let story = Story::new(*name);
                require!(
                    story.group == *group.group(),
                    "the story {name} is on D3; for another group, write task.story as a list of experiences \
                     (`lego-interp experiences --toml` prints some)"
                );
                Ok(story)
            }
        }
    }
}

impl fmt::Display for StoryChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => name.fmt(formatter),
            Self::Written(_) => formatter.pad("custom"),
        }
    }
}

fn outline(value: Value) -> Option<Outline> {
    let Value::Table(table) = value else { return None };
    let list = |key: &str| {
        table.iter().find(|(known, _)| normal(known) == key).and_then(|(_, list)| names(list.clone()))
    };
    Some(Outline { elements: list("elements")?, relations: list("relations")? }).filter(|_| table.len() == 2)
}

impl TryFrom<Value> for StoryChoice {
    type Error = Error;

    fn try_from(value: Value) -> Result<Self> {
        let outline = |(value, number): (Value, usize)| {
            outline(value).ok_or_else(|| {
                usage!("experience {number} must have just `elements` and `relations`, each a list of names")
            })
        };
        match value {
            Value::String(name) => name.parse().map(Self::Named),
            Value::Array(list) => {
                list.into_iter().zip(1..).map(outline).collect::<Result<_>>().map(Self::Written)
            }
            _ => Err(usage!("give a story's name, or a [[task.story]] table for each experience")),
        }
    }
}

impl From<StoryChoice> for Value {
    fn from(choice: StoryChoice) -> Self {
        match choice {
            StoryChoice::Named(name) => name.name().into(),
            StoryChoice::Written(outlines) => Self::try_from(outlines).expect("outlines hold only text"),
        }
    }
}

#[test]
fn a_large_group_is_built_once() {
    let [first, second] = [(); 2].map(|()| GroupChoice::open("S5", Path::new("")).unwrap());
    assert!(std::ptr::eq(first.group().names(), second.group().names()));
}
