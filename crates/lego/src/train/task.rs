//! LEGO as a [`Task`]: its examples are chains, and each variable of a chain is a read-out.

use std::path::Path;

use super::{
    EpochReport, JUDGED, curriculum::Curriculum, evaluation, generator::Generator, init, sharing, warm_start,
};
use crate::{
    config::Config,
    inspect::{Inputs, save_capture, signature_rows},
    runs::Capture,
    task::{Chain, Dataset, Vocabulary},
};
use data::{Result, analysis::Table, store::OpenFile};
use model::{Part, Shape, Site, Trainable, Weights};
use train::{
    Origin, ReportRows, Task, TrainingSets,
    config::{EncoderRunConfig, Experience, RunConfig},
    engine::{Batch, Engine, LibtorchEngine},
    runs::write_weights,
    strategy::Strategy,
};

/// Each experience's training chains of one length.
struct TrainingChains {
    sets: Vec<Dataset>,
    vocabulary: Vocabulary,
    supervised: usize,
}

impl TrainingSets<Chain> for TrainingChains {
    fn example(&self, origin: Origin, _: u64) -> Result<Chain> {
        Ok(self.sets[origin.experience].chain(origin.index))
    }

    fn encode(&self, chains: &[Chain]) -> Result<Batch> {
        Ok(self.vocabulary.encode(chains)?.for_engine())
    }

    fn supervised(&self) -> usize {
        self.supervised
    }
}

impl Task for Config {
    type Config = Self;
    type Example = Chain;
    type Report = EpochReport;
    type Curriculum = Curriculum;

    const JUDGED_READOUT: usize = JUDGED;

    fn config(&self) -> &Self {
        self
    }

    fn experiences(&self) -> Vec<Experience> {
        let experiences = self.story().experiences.into_iter();
        Vec::from_iter(experiences.map(|experience| Experience {
            examples: self.task.train_chains,
            span: experience.span,
            classes: experience.graph.elements(),
        }))
    }

    fn start(&self) -> Result<Trainable> {
        Trainable::of_weights(&init::starting_weights(self)?, self.compute.device.open()?)
    }

    fn stand_in(&self) -> Option<Trainable> {
        Trainable::of_weights(&Weights::zeros(&self.shape()), self.compute.device.open().ok()?).ok()
    }

    /// A level is a number of clauses.
    fn training_sets(&self, level: Option<usize>) -> Result<Box<dyn TrainingSets<Chain> + '_>> {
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

    fn generative_replay(&self) -> Result<Box<dyn Strategy<Self>>> {
        Ok(Box::<Generator>::default())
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

    fn rows(EpochReport { score, attention, .. }: &EpochReport) -> Result<ReportRows> {
        let mut signatures = Table::default();
        for (summary, layer) in attention.iter().zip(1..) {
            signatures.append(&[], &Table::of(signature_rows(layer, summary)?));
        }
        Ok(ReportRows {
            accuracy: score.rows(),
            signatures,
            is_finite: score.loss().into_iter().all(f64::is_finite),
        })
    }

    fn save_snapshot(&self, folder: &Path, _: u64, weights: &Trainable) -> Result<()> {
        write_weights(&folder.join("model.safetensors"), &weights.to_weights()?)
    }

    fn save_capture(
        &self,
        path: &Path,
        step: u64,
        weights: &Trainable,
        set: &str,
        inputs: usize,
    ) -> Result<()> {
        let sites = Site::in_every_layer(Part::Pattern, self.model.layers);
        save_capture(
            path,
            (self, step),
            (&weights.to_weights()?, self.compute.device),
            &Inputs::test(self, set, inputs),
            &sites,
        )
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

impl EncoderRunConfig for Config {
    type Capture = Capture;

    fn shape(&self) -> Shape {
        self.shape()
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
}
