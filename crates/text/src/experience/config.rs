//! One `[[experience]]` table of a config.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use toml::{Table, Value};

use crate::generators::{Generator, Operation, TaskName};
use data::{
    Error, Result,
    error::{require, usage},
    text_file::columns::Columns,
};

const MAX_EXPERIENCES: usize = 256;
const MAX_NAME_BYTES: usize = 100;
const HOLDOUT: f64 = 0.1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Table")]
pub struct ExperienceConfig {
    /// By default, the name of the training file or of the task.
    pub name: String,
    /// The seed of the generator, or of the held-out share. By default, the run's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    #[serde(flatten)]
    pub source: ExperienceSource,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum ExperienceSource {
    Files(ExampleFiles),
    Generator(Generator),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExampleFiles {
    pub train: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<PathBuf>,
    /// Without `test`, the share of `train` that is held out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdout: Option<f64>,
    /// Texts without answers are split to at most this many tokens. By default, the model's positions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_tokens: Option<usize>,
    /// What the files call our columns.
    #[serde(default, skip_serializing_if = "Columns::is_empty")]
    pub columns: Columns,
    /// Whether each prompt and answer are a user's message and the assistant's reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub chat: bool,
}

impl ExampleFiles {
    pub(crate) fn held_out_share(&self) -> f64 {
        self.holdout.unwrap_or(HOLDOUT)
    }

    fn check(&self) -> Result<()> {
        require!(
            self.test.is_none() || self.holdout.is_none(),
            "it has both `test` and `holdout`; remove one"
        );
        let share = self.held_out_share();
        require!(
            share > 0.0 && share < 1.0,
            "`holdout` must be above 0 and below 1, not {share}; to test on the training examples, give their file as \
             `test` too"
        );
        require!(self.max_tokens.is_none_or(|tokens| tokens >= 4), "`max_tokens` must be at least 4");
        Ok(())
    }
}

fn parsed<T: DeserializeOwned>(value: impl Into<Value>) -> Result<T> {
    let one_line = |error: toml::de::Error| usage!("{}", error.to_string().trim().replace('\n', " "));
    value.into().try_into().map_err(one_line)
}

impl TryFrom<Table> for ExperienceConfig {
    type Error = Error;

    fn try_from(mut table: Table) -> Result<Self> {
        let name = match table.remove("name") {
            Some(Value::String(name)) => name,
            other => other.map(|name| name.to_string()).unwrap_or_default(),
        };
        let mut read = || {
            let seed = table.remove("seed").map(parsed).transpose();
            let seed = seed.map_err(|_| usage!("`seed` must be a whole number from 0 up"))?;
            let (task, mut keys) =
                (table.remove("task").map(parsed).transpose()?, std::mem::take(&mut table));
            require!(
                task.is_some() != keys.contains_key("train"),
                "give either `train`, a file of examples, or `task`, one of {}",
                Vec::from_iter(TaskName::ALL.iter().map(|task| task.name())).join(", ")
            );
            // An experience that is called `subtract` must not add.
            if task == Some(TaskName::Modular) && name.parse::<Operation>().is_ok() {
                keys.entry("operation").or_insert(name.as_str().into());
            }
            let source = match task {
                None => ExperienceSource::Files(parsed(keys)?),
                Some(TaskName::Modular) => ExperienceSource::Generator(Generator::Modular(parsed(keys)?)),
                Some(TaskName::Induction) => ExperienceSource::Generator(Generator::Induction(parsed(keys)?)),
                Some(TaskName::Facts) => ExperienceSource::Generator(Generator::Facts(parsed(keys)?)),
                Some(TaskName::Lego) => ExperienceSource::Generator(Generator::Lego(parsed(keys)?)),
            };
            Ok(Self { name: name.clone(), seed, source })
        };
        read().map_err(blame(&name))
    }
}

/// Puts an experience's name before a problem with its settings.
pub(super) fn blame(name: &str) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::Usage(problem) if name.is_empty() => usage!("[[experience]]: {problem}"),
        Error::Usage(problem) => usage!("experience `{name}`: {problem}"),
        other => other,
    }
}

/// A name is part of the names of a run's files.
fn is_name_letter(letter: char) -> bool {
    letter.is_alphanumeric() || " -_.+".contains(letter)
}

impl ExperienceConfig {
    /// Fills in what depends on the other experiences, makes paths start at `folder`, and checks every value. It reads no
    /// file, and a second call changes nothing.
    pub fn resolve(all: &mut [Self], folder: &Path) -> Result<()> {
        require!(
            (1..=MAX_EXPERIENCES).contains(&all.len()),
            "a config has 1 to {MAX_EXPERIENCES} [[experience]] tables, not {}",
            all.len()
        );
        for index in 0..all.len() {
            let is_taken = |name: &str, by: &[Self]| {
                by.iter().any(|other| other.name.to_lowercase() == name.to_lowercase())
            };
            if all[index].name.is_empty() {
                let usual = all[index].usual_name();
                let numbered = (2..).map(|number| format!("{usual}-{number}"));
                let mut names = [usual.clone()].into_iter().chain(numbered);
                all[index].name = names.find(|name| !is_taken(name, all)).unwrap_or_default();
            }
            let (earlier, rest) = all.split_at_mut(index);
            let name = rest[0].name.clone();
            require!(
                !is_taken(&name, earlier),
                "two experiences are called `{name}`; give each a `name` of its own"
            );
            rest[0].resolve_one(earlier, folder).map_err(blame(&name))?;
        }
        Ok(())
    }

    fn resolve_one(&mut self, earlier: &[Self], folder: &Path) -> Result<()> {
        require!(
            self.name.len() <= MAX_NAME_BYTES
                && self.name.trim() == self.name
                && self.name.chars().all(is_name_letter),
            "a name has at most {MAX_NAME_BYTES} letters, digits, inner spaces and signs of `-_.+`; choose another"
        );
        for path in self.paths_mut() {
            let at_home = path.strip_prefix("~").ok().zip(std::env::home_dir());
            let joined = at_home.map_or_else(|| folder.join(&*path), |(rest, home)| home.join(rest));
            *path = std::path::absolute(&joined).map_err(|_| usage!("it has an empty path; name a file"))?;
        }
        match &mut self.source {
            ExperienceSource::Files(files) => files.check(),
            ExperienceSource::Generator(generator) => {
                generator.resolve(earlier.iter().filter_map(Self::generator))
            }
        }
    }

    fn usual_name(&self) -> String {
        match &self.source {
            ExperienceSource::Generator(generator) => generator.usual_name().to_owned(),
            ExperienceSource::Files(files) => {
                let stem = files.train.file_stem().unwrap_or_default().to_string_lossy();
                let stem = ["-train", "_train", ".train"]
                    .iter()
                    .find_map(|end| stem.strip_suffix(end))
                    .unwrap_or(&stem);
                let name = String::from_iter(stem.chars().filter(|&letter| is_name_letter(letter)).take(24));
                if name.trim().is_empty() { "text".to_owned() } else { name.trim().to_owned() }
            }
        }
    }

    /// Takes the seed that an earlier run had for such examples, unless it has its own. With another seed, its test
    /// would hold examples that the earlier run trained on.
    pub(crate) fn keep_split_of(&mut self, earlier: &[Self], earlier_seed: u64) {
        let kind = |one: &Self| one.generator().map(std::mem::discriminant);
        let same = earlier.iter().find(|old| old.source == self.source);
        let alike = same.or_else(|| earlier.iter().find(|old| kind(old) == kind(self)));
        self.seed = self.seed.or(alike.map(|old| old.seed.unwrap_or(earlier_seed)));
    }

    pub fn generator(&self) -> Option<&Generator> {
        match &self.source {
            ExperienceSource::Generator(generator) => Some(generator),
            ExperienceSource::Files(_) => None,
        }
    }

    /// The training file, and any test file.
    pub fn paths_mut(&mut self) -> Vec<&mut PathBuf> {
        match &mut self.source {
            ExperienceSource::Files(files) => [&mut files.train].into_iter().chain(&mut files.test).collect(),
            ExperienceSource::Generator(_) => Vec::new(),
        }
    }
}
