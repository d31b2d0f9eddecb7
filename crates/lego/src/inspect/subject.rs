//! One snapshot of a run, loaded to be measured on one test set.

use std::{cell::RefCell, fmt, path::Path, sync::Arc};

use ndarray::Array4;
use serde::Serialize;
use tch::Device;

use super::{Inputs, save_capture};
use crate::{
    config::Config,
    runs::Run,
    signatures::AttentionSummary,
    task::{Batch, Chain, Dataset, Element, Encoding},
};
use data::{
    Result,
    analysis::AttentionCosine,
    error::{index_of, require},
};
use model::{Arch, Encoder, Intervention, Mode, NoHook, Site, Weights, convert::to_array};
use train::{
    Score,
    config::DeviceName,
    engine::{Engine, Prediction, create_predictor, predicted},
    runs::{Pick, Snapshot},
};

/// The heading of a report: the run, snapshot and test set that were measured.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct About {
    pub run: String,
    pub arch: Arch,
    pub encoding: Encoding,
    /// The training aids, which shape what the model learned.
    pub aids: &'static str,
    /// How the model departs from a plain BERT or ALBERT.
    pub variants: String,
    /// The depth at which the model is measured.
    pub layers: usize,
    /// The clauses in a test chain.
    pub length: usize,
    /// Whether `layers` or `length` differs from the run's own.
    #[serde(skip)]
    pub is_stretched: bool,
    pub snapshot: String,
    pub step: u64,
    pub tested_on: String,
    /// Caveats that apply to any measurement of this snapshot.
    pub warnings: Vec<String>,
}

/// A snapshot's model, and the test set to measure it on.
#[derive(Debug)]
pub struct Subject<'a> {
    run: &'a Run,
    snapshot: &'a Snapshot,
    set: String,
    /// The run's config, with any change of length or depth.
    config: Config,
    weights: Weights,
    encoder: Encoder,
    predictor: Predictor,
}

/// The engine for measurements that need no hook. It is made on first use, since that packs every weight.
#[derive(Default)]
struct Predictor(RefCell<Option<Box<dyn Engine>>>);

impl fmt::Debug for Predictor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Predictor")
    }
}

impl<'a> Subject<'a> {
    /// Loads a snapshot. The test set defaults to the experience then being trained.
    pub fn new(run: &'a Run, pick: Pick, set: Option<&str>) -> Result<Self> {
        Self::at(run, run.snapshot(pick)?, set)
    }

    pub fn at(run: &'a Run, snapshot: &'a Snapshot, set: Option<&str>) -> Result<Self> {
        let story = run.config().story();
        let set = story.test_set(set.unwrap_or(&snapshot.trained_on.to_string()))?.name.clone();
        let weights = run.weights(snapshot)?;
        let (config, encoder) = (run.config().clone(), Encoder::new(&weights, Device::Cpu)?);
        Ok(Self { run, snapshot, set, config, encoder, weights, predictor: Predictor::default() })
    }

    /// Measures on chains of another length. Any variable past it no longer counts as supervised.
    pub fn with_length(mut self, clauses: usize) -> Result<Self> {
        self.config.test_chains(&self.set, clauses)?;
        self.weights.shape().check_length(self.config.task.encoding.positions(clauses))?;
        self.config.model.check_attention(self.config.task.encoding.positions(clauses))?;
        (self.config.task.length, self.config.task.supervised) =
            (clauses, self.run.config().task.supervised.min(clauses));
        Ok(self)
    }

    /// Measures at another depth: ALBERT runs its block `layers` times, and BERT runs only its first layers.
    pub fn with_layers(mut self, layers: usize) -> Result<Self> {
        self.weights = self.weights.with_layers(layers)?;
        self.weights
            .shape()
            .model
            .check_attention(self.config.task.encoding.positions(self.config.task.length))?;
        (self.encoder, self.config.model.layers) = (Encoder::new(&self.weights, Device::Cpu)?, layers);
        self.predictor = Predictor::default();
        Ok(self)
    }

    /// Measures with an intervention in every pass. Choose the depth first.
    #[must_use]
    pub fn with_intervention(mut self, intervention: Option<Arc<dyn Intervention>>) -> Self {
        self.encoder.set_intervention(intervention);
        self
    }

    /// The run's settings, with the length and depth at which it is measured.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    pub fn encoder(&self) -> &Encoder {
        &self.encoder
    }

    pub fn about(&self) -> About {
        let config = self.config();
        About {
            run: self.encoder.model().name_with_intervention(self.run.name()),
            arch: config.model.arch,
            encoding: config.task.encoding,
            aids: config.aids.summary(),
            variants: config.variants(),
            layers: config.model.layers,
            length: config.task.length,
            is_stretched: config != self.run.config(),
            snapshot: self.snapshot.label.clone(),
            step: self.snapshot.step,
            tested_on: self.set.clone(),
            warnings: config.warnings(config.task.length),
        }
    }

    /// The first chains of the test set.
    pub fn test_inputs(&self, count: usize) -> Inputs {
        Inputs::test(self.config(), &self.set, count)
    }

    pub fn test_chains(&self) -> Result<Dataset> {
        self.config().test_chains(&self.set, self.config().task.length)
    }

    /// The accuracy of the best constant guess at the last supervised variable.
    pub fn chance(&self) -> Result<f64> {
        self.chance_at(self.config().task.supervised)
    }

    /// The accuracy of the best constant guess at a chain position, from 1.
    pub fn chance_at(&self, position: usize) -> Result<f64> {
        index_of("variable", position, self.config().task.length)?;
        let story = self.config().story();
        Ok(story.test_set(&self.set)?.graph.chance(&story.group, position))
    }

    pub fn score(&self, inputs: &Inputs) -> Result<Score> {
        let mut score = Score::among(self.config().answer_classes(&self.set)?);
        for batch in inputs.batches(self.config())? {
            let batch = batch?;
            let logits = match self.encoder.model().intervention {
                // The fused engine runs no hooks.
                Some(_) => to_array(&self.encoder.logits(&self.encoder.input(&batch)?, Mode::Eval, None)?)?,
                None => self.predict(&batch, false)?.logits,
            };
            score.add(logits.view(), &batch.labels);
        }
        Ok(score)
    }

    /// The model's answer for each variable of a chain, and the probability that it gives that answer.
    pub fn answers(&self, chain: &Chain) -> Result<Vec<(Element, f64)>> {
        let input = self.encoder.input(&self.config().vocabulary().encode(std::slice::from_ref(chain))?)?;
        let logits = self.encoder.forward(&input, Mode::Eval, &mut NoHook)?;
        let shares = to_array::<ndarray::Ix2>(&logits.f_get(0)?.f_softmax(-1, None)?)?;
        let answer = |row: Vec<f32>| (predicted(&row), f64::from(row[predicted(&row)]));
        Ok(shares.outer_iter().map(|row| answer(row.to_vec())).collect())
    }

    /// Every layer's attention on a batch, `[input, head, query, key]`.
    pub(crate) fn patterns(&self, batch: &Batch) -> Result<Vec<Array4<f32>>> {
        Ok(self.predict(batch, true)?.patterns)
    }

    fn predict(&self, batch: &Batch, patterns: bool) -> Result<Prediction> {
        let mut predictor = self.predictor.0.borrow_mut();
        let engine = match &mut *predictor {
            Some(engine) => engine,
            empty => empty.insert(create_predictor(&self.weights, DeviceName::Cpu)?),
        };
        engine.predict(&batch.for_engine(), patterns)
    }

    /// Every layer's attention on some inputs. It is always computed from the weights, never read from a capture.
    pub fn attention(&self, inputs: &Inputs) -> Result<Vec<AttentionSummary>> {
        let config = self.config();
        let batches = inputs.batches(config)?;
        self.weights.shape().check_length(config.task.encoding.positions(inputs.clauses()))?;
        let empty = AttentionSummary::new(config.task.encoding, inputs.clauses(), config.model.heads)
            .causal(config.model.causal);
        let mut layers = vec![empty; config.model.layers];
        for batch in batches {
            let batch = batch?;
            layers
                .iter_mut()
                .zip(self.patterns(&batch)?)
                .try_for_each(|(sums, layer)| sums.add(layer.view(), &batch))?;
        }
        Ok(layers)
    }

    /// Each layer's attention cosine between this snapshot and another, on the same inputs.
    pub fn cosine(&self, other: &Subject<'_>, inputs: &Inputs) -> Result<Vec<AttentionCosine>> {
        require!(self.weights.shape() == other.weights.shape(), "the two snapshots are of different models");
        let mut layers =
            vec![AttentionCosine::default().causal(self.config.model.causal); self.config().model.layers];
        for batch in inputs.batches(self.config())? {
            let batch = batch?;
            let pairs = self.patterns(&batch)?.into_iter().zip(other.patterns(&batch)?);
            layers.iter_mut().zip(pairs).try_for_each(|(sums, (a, b))| sums.add(a.view(), b.view()))?;
        }
        Ok(layers)
    }

    /// Writes the tensors at some sites as a capture file.
    pub fn save_capture(&self, path: &Path, inputs: &Inputs, sites: &[Site]) -> Result<()> {
        save_capture(
            path,
            (self.config(), self.snapshot.step),
            (&self.weights, DeviceName::Cpu),
            inputs,
            sites,
        )
    }
}
