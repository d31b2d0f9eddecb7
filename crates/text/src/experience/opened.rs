//! A run's experiences with their files opened and their generators ready.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
    path::Path,
    sync::Arc,
};

use super::{
    ExampleFiles, ExampleSet, ExperienceConfig, ExperienceSource, FileDigest,
    config::blame,
    division::{KeyedRows, count_seen, key_of},
    file::ExampleFile,
    set::Examples,
};
use crate::generators::Generator;
use data::{Error, Result, error::require};
use hub::Checkpoint;
use interp::{
    observe::Signature,
    prompts::{ExampleKind, FREE_SPANS, TextExample},
};
use lego::task::Split;

const MAX_SPANS: usize = 1000;

/// One experience's examples.
#[derive(Clone, Debug)]
pub struct Experience {
    pub name: String,
    pub train: ExampleSet,
    pub test: ExampleSet,
    /// The training file, and any test file.
    pub files: Vec<FileDigest>,
    /// How many test examples have the words of a training example of any experience.
    pub seen_in_training: usize,
    /// The names of the spans that an example may have.
    pub spans: Vec<String>,
    /// The signatures that suit a generator's task. Files have none.
    pub signatures: Vec<Signature>,
    /// The test examples that `seen_in_training` is out of; lines count before they are split.
    tested: usize,
    /// Whether the test was chosen to be the training set.
    tests_memory: bool,
    survey: Survey,
}

/// What the first pass learns of an experience's examples.
#[derive(Clone, Debug, Default)]
struct Survey {
    spans: BTreeSet<String>,
    most_words: usize,
    is_labelled: bool,
}

impl Survey {
    fn add(&mut self, example: &TextExample) {
        for (name, _) in &example.spans {
            if self.spans.len() <= MAX_SPANS && !self.spans.contains(name) {
                self.spans.insert(name.clone());
            }
        }
        self.most_words = self.most_words.max(example.words().count());
        self.is_labelled |= matches!(example.kind, ExampleKind::Label(_));
    }
}

/// The training and the test set, each with its examples' keys.
type KeyedSets = [(ExampleSet, Vec<u64>); 2];

fn open_files(files: &ExampleFiles, seed: u64, survey: &mut Survey) -> Result<(KeyedSets, Vec<FileDigest>)> {
    let mut open = |path: &Path| {
        let mut rows = KeyedRows::default();
        let file = ExampleFile::open(path, &files.columns, files.chat, &mut |place, example| {
            survey.add(example);
            rows.push(place, key_of(example));
        })?;
        Ok::<_, Error>((Arc::new(file), rows))
    };
    let (file, mut rows) = open(&files.train)?;
    let mut digests = vec![file.digest.clone()];
    let test = match &files.test {
        Some(path) => open(path).inspect(|(file, _)| digests.push(file.digest.clone()))?,
        None => {
            let too_few =
                "has only one distinct example, so none can be held out; add more, or name a `test` file";
            let held_out = rows.hold_out(files.held_out_share(), seed);
            (file.clone(), held_out.ok_or_else(|| Error::file(&files.train, too_few))?)
        }
    };
    let set = |(file, KeyedRows { mut places, keys })| {
        places.shrink_to_fit();
        (Examples::File { file, places: places.into(), max_tokens: files.max_tokens }.into(), keys)
    };
    let mut sets: KeyedSets = [(file, rows), test].map(set);
    sets.iter_mut().take(digests.len()).for_each(|(set, _)| set.count_blank_rows());
    Ok((sets, digests))
}

fn generate(name: &str, generator: &Generator, seed: u64, survey: &mut Survey) -> Result<KeyedSets> {
    let generator = generator.open(seed)?;
    let mut set = |split| -> Result<_> {
        let set = ExampleSet::from(Examples::Generated {
            experience: name.to_owned(),
            generator: generator.clone(),
            split,
        });
        let keys = set
            .iter()
            .map(|example| example.inspect(|example| survey.add(example)).map(|example| key_of(&example)));
        let keys = keys.collect::<Result<_>>()?;
        Ok((set, keys))
    };
    Ok([set(Split::Train)?, set(Split::Test)?])
}

impl Experience {
    /// Also gives the keys of the training and of the test examples.
    fn open(config: &ExperienceConfig, seed: u64) -> Result<(Self, [Vec<u64>; 2])> {
        let (name, seed, mut survey) = (config.name.clone(), config.seed.unwrap_or(seed), Survey::default());
        let ([(train, train_keys), (test, test_keys)], files) = match &config.source {
            ExperienceSource::Files(files) => open_files(files, seed, &mut survey)?,
            ExperienceSource::Generator(generator) => {
                (generate(&name, generator, seed, &mut survey)?, Vec::new())
            }
        };
        require!(
            survey.spans.len() <= MAX_SPANS,
            "its examples name more than {MAX_SPANS} spans; name fewer"
        );
        survey.spans.extend(FREE_SPANS.map(String::from));
        let experience = Self {
            spans: survey.spans.iter().cloned().collect(),
            signatures: config.generator().map(Generator::signatures).unwrap_or_default(),
            seen_in_training: 0,
            tested: test_keys.len(),
            tests_memory: train_keys == test_keys,
            name,
            train,
            test,
            files,
            survey,
        };
        Ok((experience, [train_keys, test_keys]))
    }

    /// Whether the test set is the training set itself.
    pub(crate) fn tests_on_training_set(&self) -> bool {
        self.tests_memory && self.files.iter().all(|file| *file == self.files[0])
    }

    /// What a user should know of the examples, once they are fitted to the model.
    pub fn warnings(&self) -> Vec<String> {
        let Self { name, seen_in_training: seen, tested, .. } = self;
        let overlap = match self.tests_memory {
            true => format!(
                "All {seen} test examples of `{name}` also stand in its training data, so its accuracy measures memory."
            ),
            false => format!(
                "{seen} of the {tested} test examples of `{name}` also stand in the training data, so its accuracy partly \
                 measures memory."
            ),
        };
        let overlap = (*seen > 0).then_some(overlap);
        overlap.into_iter().chain(self.train.warnings("training")).chain(self.test.warnings("test")).collect()
    }
}

/// The experiences of a run, in the order of training.
#[derive(Clone, Debug)]
pub struct Experiences(Vec<Experience>);

impl Deref for Experiences {
    type Target = [Experience];

    fn deref(&self) -> &[Experience] {
        &self.0
    }
}

impl DerefMut for Experiences {
    fn deref_mut(&mut self) -> &mut [Experience] {
        &mut self.0
    }
}

impl Experiences {
    /// Reads every row once, and refuses a bad one by its file and line. Relative paths start at the working folder.
    pub fn open(configs: &[ExperienceConfig], seed: u64) -> Result<Self> {
        let mut configs = configs.to_vec();
        ExperienceConfig::resolve(&mut configs, Path::new(""))?;
        let (mut all, mut training, mut tests) = (Vec::new(), Vec::new(), Vec::new());
        for config in &configs {
            let (experience, [mut train, test]) =
                Experience::open(config, seed).map_err(blame(&config.name))?;
            train.sort_unstable();
            all.push(experience);
            training.push(train);
            tests.push(test);
        }
        for (experience, test) in all.iter_mut().zip(tests) {
            experience.seen_in_training = count_seen(&test, &training);
        }
        Ok(Self(all))
    }

    /// Calls [`ExampleSet::fit`] on every set.
    pub fn fit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.0
            .iter_mut()
            .flat_map(|one| [&mut one.train, &mut one.test])
            .try_for_each(|set| set.fit(checkpoint))
    }

    /// Whether any example has a label.
    pub fn is_labelled(&self) -> bool {
        self.iter().any(|experience| experience.survey.is_labelled)
    }

    /// The words of the longest example, or of the longest line of plain text.
    pub fn most_words(&self) -> usize {
        self.iter().map(|experience| experience.survey.most_words).max().unwrap_or(0)
    }

    pub fn warnings(&self) -> Vec<String> {
        self.iter().flat_map(Experience::warnings).collect()
    }
}
