//! Experiences of text as a [`Task`].

mod disk;
mod kept;
mod opened;
mod score;

use std::{cell::Cell, path::Path};

use serde_json::json;

pub use disk::{DiskUse, readable_bytes};
use kept::{KEPT_TOKENS, KeptSet};
pub(crate) use opened::{Opened, refuse_changed_files};
pub use score::{Counted, Score};

use crate::{Config, Experiences, Run, config::defaults::SCORED_IN_TRAINING, watch::Watched};
use data::{
    Result,
    analysis::Table,
    error::{require, usage},
    store::RUN_MANIFEST,
};
use hub::Checkpoint;
use interp::{observe::LayerSignatures, prompts::Masks};
use model::{Output, Trainable};
use train::{
    Origin, Place, ReportRows, Sequence, Task, TrainingSets,
    config::Experience,
    engine::{Batch, Engine},
    strategy::{PretrainedStart, SelfReplay, Strategy},
};

/// A request to train a [`TextTask`] into the folder that it was opened for.
pub type Training<'a> = train::Training<'a, TextTask>;

/// What was measured on one experience during training.
#[derive(Clone, Debug)]
pub struct Report {
    pub tested_on: String,
    pub test: Score,
    /// The score on some of the experience's training examples.
    pub train: Score,
    /// One for each layer.
    pub signatures: Vec<LayerSignatures>,
}

/// A config with its examples checked and its start loaded. Training changes the model in place, so a task trains once.
pub struct TextTask {
    /// As `run.toml` holds it.
    config: Config,
    opened: Opened,
    /// Each experience's training and test set.
    sets: Vec<[KeptSet; 2]>,
    watched: Watched,
    has_started: Cell<bool>,
}

impl TextTask {
    /// Refuses data or a start that has changed since the config was built, and a run that does not fit on the folder's
    /// disk. If the folder holds the run, the start comes from there. Nothing is written.
    pub fn open(config: &Config, folder: &Path) -> Result<Self> {
        Self::of(config.clone(), Opened::new(config, Some(folder))?, folder)
    }

    pub(crate) fn of(config: Config, opened: Opened, folder: &Path) -> Result<Self> {
        let (experiences, checkpoint, mut room) = (&opened.experiences, &opened.checkpoint, KEPT_TOKENS);
        let sets =
            experiences.iter().map(|one| [&one.train, &one.test].map(|set| KeptSet::new(set, &mut room)));
        let (sets, watched) = (
            sets.collect(),
            Watched::new(checkpoint, experiences, &config.signatures, config.record.inputs)?,
        );
        let task =
            Self { config: config.stored_in(folder)?, opened, sets, watched, has_started: Cell::new(false) };
        let is_finished = folder.join(RUN_MANIFEST).exists() && Run::open(folder)?.is_finished();
        if !is_finished {
            task.check_disk(folder)?;
        }
        Ok(task)
    }

    /// The config, with the paths of its data relative to the run's folder.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The model with its tokenizer. It shares the memory of the weights that are trained.
    pub fn checkpoint(&self) -> &Checkpoint {
        &self.opened.checkpoint
    }

    pub fn examples(&self) -> &Experiences {
        &self.opened.experiences
    }

    pub fn parameters(&self) -> usize {
        self.opened.parameters()
    }

    pub fn trained_parameters(&self) -> usize {
        self.opened.weights.values().numel()
    }

    /// What a user should know of the start and of the data before training.
    pub fn warnings(&self) -> Vec<String> {
        [self.checkpoint().warnings(), &self.examples().warnings()].concat()
    }

    fn index_of(&self, set: &str) -> Result<usize> {
        let index = self.examples().iter().position(|experience| experience.name == set);
        index.ok_or_else(|| usage!("there is no experience `{set}`"))
    }
}

impl TrainingSets<Sequence> for &TextTask {
    fn example(&self, Origin { experience, index }: Origin, step: u64) -> Result<Sequence> {
        let ([train, _], checkpoint) = (&self.sets[experience], self.checkpoint());
        if checkpoint.model.output()? != Output::MaskedToken {
            return Ok(train.example(index, checkpoint)?.sequence);
        }
        Ok(train.set.tokenized(index, checkpoint, Masks::Drawn { seed: self.config.seed, step })?.sequence)
    }

    fn encode(&self, examples: &[Sequence]) -> Result<Batch> {
        Batch::of(examples)
    }
}

impl Task for TextTask {
    type Config = Config;
    type Example = Sequence;
    type Report = Report;
    type Curriculum = ();

    fn config(&self) -> &Config {
        &self.config
    }

    fn experiences(&self) -> Vec<Experience> {
        let sizes = self.examples().iter().map(|experience| experience.train.len());
        sizes.map(|examples| Experience { examples, span: 1, classes: Vec::new() }).collect()
    }

    fn start(&self) -> Result<Trainable> {
        require!(
            !self.has_started.replace(true),
            "this task's model has been trained already; open the task again"
        );
        Ok(self.opened.weights.clone())
    }

    fn stand_in(&self) -> Option<Trainable> {
        Some(self.opened.weights.clone())
    }

    fn training_sets(&self, _: Option<usize>) -> Result<Box<dyn TrainingSets<Sequence> + '_>> {
        Ok(Box::new(self))
    }

    /// The mean number of tokens.
    fn numbers_in_an_example(&self) -> usize {
        let sets = || self.examples().iter().map(|experience| &experience.train);
        (sets().map(|set| set.tokens()).sum::<u64>() as usize).div_ceil(sets().map(|set| set.len()).sum())
    }

    fn generative_replay(&self) -> Result<Box<dyn Strategy<Self>>> {
        let Checkpoint { tokenizer, numbering, .. } = self.checkpoint();
        // No example begins with the start token of a tokenizer of words, so its models know nothing of that token.
        let first_token =
            tokenizer.start_id().or(tokenizer.end_id()).filter(|_| !tokenizer.is_of_spaced_words());
        let start = self
            .config
            .model
            .is_none()
            .then_some(PretrainedStart { first_token, positions: numbering.limit });
        Ok(Box::new(SelfReplay::new(start)))
    }

    fn test_sets(&self) -> Vec<String> {
        self.config.names()
    }

    fn is_evaluated(&self, _: u64, place: Option<Place>) -> bool {
        place.is_none_or(|place| match self.config.record.evaluate_every.at(place.experience) {
            0 => place.ends_epoch,
            steps => place.ends_experience || (place.step_in_experience + 1).is_multiple_of(steps),
        })
    }

    fn evaluate(&self, engine: &mut dyn Engine, set: &str) -> Result<Report> {
        let (index, weights, count) =
            (self.index_of(set)?, engine.weights()?, self.config.record.test_examples);
        let ([train, test], model) = (&self.sets[index], weights.model());
        let test = test.score(engine, self.checkpoint(), count)?;
        let train = match self.examples()[index].tests_on_training_set() {
            true => test.clone(),
            false => train.score(engine, self.checkpoint(), count.min(SCORED_IN_TRAINING))?,
        };
        Ok(Report {
            tested_on: set.to_owned(),
            test,
            train,
            signatures: self.watched.signatures(model, set)?,
        })
    }

    fn rows(Report { test, train, signatures: layers, .. }: &Report) -> Result<ReportRows> {
        let mut row = json!(test);
        (row["train_accuracy"], row["train_loss"]) = (train.accuracy.into(), train.loss.into());
        let mut signatures = Table::default();
        layers.iter().zip(1..).for_each(|(scores, layer)| signatures.append(&[], &scores.rows(layer)));
        Ok(ReportRows {
            accuracy: Table::of([row]),
            signatures,
            is_finite: (test.loss + train.loss).is_finite(),
        })
    }

    fn save_snapshot(&self, folder: &Path, step: u64, weights: &Trainable) -> Result<()> {
        match step {
            // A process that was killed before its first save has written the start already.
            0 if opened::is_saved(folder) => Ok(()),
            0 => self.checkpoint().save_start(folder),
            _ => self.checkpoint().save(weights.model(), folder),
        }
    }

    fn save_capture(
        &self,
        path: &Path,
        step: u64,
        weights: &Trainable,
        set: &str,
        inputs: usize,
    ) -> Result<()> {
        self.watched.save_capture(path, step, weights.model(), self.checkpoint(), set, inputs)
    }
}
