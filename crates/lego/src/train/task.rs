//! LEGO as a [`Task`]: its examples are chains, and each variable of a chain is a read-out.

use std::path::Path;

use super::{
    EpochReport, JUDGED, curriculum::Curriculum, evaluation, generator::Generator, init, sharing, warm_start,
};
use crate::{
    config::Config,
    inspect::{Inputs, save_capture, signature_rows},
    runs::Capture,
    signatures::AttentionSummary,
    task::{Chain, Dataset, Vocabulary},
};
use data::{Result, analysis::Table, store::OpenFile};
use model::{Part, Site, Weights};
use train::{
    Origin, Task, TrainingSets,
    config::RunConfig,
    engine::{Batch, Engine, LibtorchEngine},
    strategy::Strategy,
};

/// Each experience's training chains of one length.
struct TrainingChains {
    sets: Vec<Dataset>,
    vocabulary: Vocabulary,
    supervised: usize,
}

impl TrainingSets<Chain> for TrainingChains {
    fn example(&self, origin: Origin) -> Chain {
        self.sets[origin.experience].chain(origin.index)
    }

    fn encode(&self, chains: &[Chain]) -> Result<Batch> {
        Ok(self.vocabulary.encode(chains)?.for_engine())
    }

    fn supervised(&self) -> usize {
        self.supervised
    }
}

impl Task for Config {
    type Example = Chain;
    type AttentionSummary = AttentionSummary;
    type Capture = Capture;
    type Curriculum = Curriculum;

    const JUDGED_READOUT: usize = JUDGED;

    fn starting_weights(&self) -> Result<Weights> {
        init::starting_weights(self)
    }

    /// A level is a number of clauses.
    fn training_sets(&self, level: Option<usize>) -> Result<Box<dyn TrainingSets<Chain>>> {
        let clauses = level.unwrap_or(self.task.train_length);
        let supervised = self.task.supervised.min(clauses);
        Ok(Box::new(TrainingChains {
            sets: self.training_chains(clauses)?,
            vocabulary: self.vocabulary(),
            supervised,
        }))
    }

    /// A chain is a variable, a relation and a place for each clause, and its labels.
    fn numbers_in_an_example(&self) -> usize {
        3 * self.task.train_length + self.task.supervised
    }

    fn generative_replay() -> Box<dyn Strategy<Self>> {
        Box::<Generator>::default()
    }

    fn curriculum_level(&self, curriculum: &Curriculum, experience: usize) -> Option<usize> {
        let is_growing =
            self.aids.curriculum && experience == 0 && curriculum.clauses < self.task.train_length;
        is_growing.then_some(curriculum.clauses)
    }

    fn advance_curriculum(curriculum: &mut Curriculum, accuracy: &[f64]) {
        curriculum.observe(accuracy);
    }

    fn warm_start_step(&self, engine: &mut LibtorchEngine, taken: u64) -> Result<()> {
        warm_start::step(engine, self, taken)
    }

    fn test_sets(&self) -> Vec<String> {
        self.story().test_sets.into_iter().map(|set| set.name).collect()
    }

    fn evaluate(&self, engine: &mut dyn Engine, set: &str) -> Result<EpochReport> {
        evaluation::evaluate(engine, self, set)
    }

    fn signature_rows(layer: usize, attention: &AttentionSummary) -> Result<Table> {
        signature_rows(layer, attention).map(Table::of)
    }

    fn save_capture(
        &self,
        path: &Path,
        step: u64,
        weights: &Weights,
        set: &str,
        inputs: usize,
    ) -> Result<()> {
        let sites = Site::in_every_layer(Part::Pattern, self.model.layers);
        save_capture(
            path,
            (self, step),
            (weights, self.compute.device),
            &Inputs::test(self, set, inputs),
            &sites,
        )
    }

    fn open_capture(&self, file: OpenFile, step: u64, set: &str) -> Result<Capture> {
        let capture = Capture::from_file(file)?;
        let info = capture.info();
        let table = serde_json::from_value(info.config.clone()).ok();
        let config = table.and_then(|table| Self::from_table(table).ok());
        let same_run = config.is_some_and(|config| config.results_match(self));
        if !same_run || info.step != step || info.tested_on.as_deref() != Some(set) {
            return Err(capture
                .problem("was captured from another run, step or test set; delete it to use the weights"));
        }
        Ok(capture)
    }

    fn capture_is_of(capture: &mut Capture, weights: &Weights) -> Result<bool> {
        capture.is_of(weights)
    }

    fn sharing_key(&self) -> Option<String> {
        sharing::sharing_key(self)
    }

    fn shared_steps(&self, other: &Self) -> u64 {
        sharing::shared_steps(self, other)
    }

    fn has_test_sets_of(&self, other: &Self) -> bool {
        self.task == other.task
    }
}
