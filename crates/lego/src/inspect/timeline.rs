//! A run's attention on the same few chains all through training, with its curves.

use ndarray::{Array4, Array5, s};
use serde::Serialize;
use serde_json::json;

use super::{
    Inputs, Logs, Scope, Subject,
    curves::Curves,
    scope::{self, Choice},
};
use crate::{
    figures::attention::{clause_borders, general_labels, special_positions},
    runs::{Capture, Pick, Run},
    signatures::{AttentionSummary, Order},
    task::{Batch, Encoding},
};
use data::{Result, error::require};
use figure::{
    Page,
    style::layer_color,
    viewer::{self, Input, InputSet, Point, Selection, Shares, hex},
};
use model::Arch;

/// A summary of a [`Timeline`]: its run, and how many snapshots, frames and chains it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Contents {
    pub run: String,
    pub arch: Arch,
    pub encoding: Encoding,
    /// The training aids, which shape what the model learned.
    pub aids: &'static str,
    pub finished: bool,
    pub layers: usize,
    pub heads: usize,
    /// The length of a chain.
    pub clauses: usize,
    pub tested_on: Vec<String>,
    /// The number of chains of each set.
    pub inputs: usize,
    /// The number of points in training that are snapshots.
    pub snapshots: usize,
    /// The number of points in training that are frames.
    pub frames: usize,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// All that the viewer shows of one run.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Timeline {
    #[serde(skip)]
    contents: Contents,
    shown: viewer::Timeline,
}

impl Timeline {
    /// One timeline for each run, from its snapshots' weights and the frames between them.
    ///
    /// Chains and points are dropped until all fit the scope's size; if none can, it fails before any work.
    pub fn gather(runs: &[Run], scope: &Scope) -> Result<Vec<Self>> {
        scope::choose(scope, runs)?.into_iter().map(Self::of).collect()
    }

    /// The viewer's page of some runs.
    pub fn page(timelines: &[Self]) -> Result<Page> {
        require!(!timelines.is_empty(), "a page needs at least one run");
        let shown = Vec::from_iter(timelines.iter().map(|timeline| timeline.shown.clone()));
        Ok(Page::of_training(&shown, include_str!("../figures/viewer.js")))
    }

    /// Makes a page open at the point nearest to a step.
    pub fn open_at(&mut self, step: u64) {
        self.shown.opens_at = Some(step);
    }

    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    fn of(Choice { run, lenders, sets: names, selection }: Choice<'_>) -> Result<Self> {
        let snapshots = selection.snapshots();
        let Selection { name: run_name, inputs, points, epochs, mut notes } = selection;
        let config = run.config();
        let (story, vocabulary, task) = (config.story(), config.vocabulary(), &config.task);
        let logs = Logs::of(run)?;
        notes.extend(logs.warning());
        let curves = Curves::read(config, &logs, &names, epochs)?;
        let (mut sets, mut batches, mut chances) = (Vec::new(), Vec::new(), Vec::new());
        for (name, lender) in names.iter().zip(lenders) {
            let chains: Vec<_> =
                Inputs::test(config, name, inputs).chunks(lender.config())?.flatten().collect();
            let batch = vocabulary.encode(&chains)?;
            let shown = |input: usize| Input {
                text: vocabulary.input_text(&batch, input),
                labels: vocabulary.position_labels(&batch, input),
                special: special_positions(task.encoding, task.length),
                places: Some(batch.places_in_chain_order(input)),
            };
            chances.push(story.test_set(name)?.graph.chance(&story.group, task.supervised));
            sets.push(InputSet {
                name: Some(name.clone()),
                inputs: (0..inputs).map(shown).collect(),
                attention: Vec::new(),
            });
            batches.push(batch);
        }
        for point in &points {
            let mut source = Source { run, point, subject: None };
            for ((set, name), batch) in sets.iter_mut().zip(&names).zip(&batches) {
                set.attention.push(source.attention(name, batch)?);
            }
        }
        let contents = Contents {
            run: run_name,
            arch: config.model.arch,
            encoding: task.encoding,
            aids: config.aids.summary(),
            finished: run.is_finished(),
            layers: config.model.layers,
            heads: config.model.heads,
            clauses: task.length,
            tested_on: names,
            inputs,
            snapshots,
            frames: points.len() - snapshots,
            notes,
        };
        let Contents { encoding, aids, layers, heads, clauses, .. } = contents;
        let causal = config.model.causal;
        // `viewer.js` reads these, besides the contents.
        let mut details = json!(contents);
        details["curves"] = json!(curves);
        details["chances"] = json!(chances);
        details["logged_inputs"] = json!([task.test_chains, config.record.inputs]);
        details["uniform"] = json!(AttentionSummary::new(encoding, clauses, 1).causal(causal).uniform());
        details["layer_colors"] = (1..=layers).map(|layer| hex(layer_color(layer, layers))).collect();
        for order in [Order::Chain, Order::Shown] {
            details["mean_labels"][order.name()] = json!(general_labels(encoding, clauses, order));
        }
        let unfinished = if contents.finished { "" } else { " Training is unfinished." };
        let shown = viewer::Timeline {
            run: contents.run.clone(),
            layers,
            heads,
            causal,
            reads_text: false,
            about: format!("Layers {layers}, heads {heads}, {encoding} encoding; aids: {aids}.{unfinished}"),
            notes: contents.notes.clone(),
            points,
            opens_at: None,
            sets,
            borders: clause_borders(encoding, clauses),
            details,
        };
        Ok(Self { contents, shown })
    }
}

/// The attention at one point. A snapshot's is computed from its weights, which are loaded once.
struct Source<'a> {
    run: &'a Run,
    point: &'a Point,
    subject: Option<Subject<'a>>,
}

impl Source<'_> {
    fn attention(&mut self, set: &str, batch: &Batch) -> Result<Shares> {
        let (run, step) = (self.run, self.point.step);
        let mut saved = if self.point.snapshot.is_some() { None } else { run.frame(step, set)? };
        let (model, positions) = (&run.config().model, batch.positions());
        let mut all = Array5::zeros((batch.inputs(), model.layers, model.heads, positions, positions));
        for range in Inputs::ranges(batch.inputs(), positions)? {
            let piece = batch.select(&Vec::from_iter(range.clone()));
            let layers = match &mut saved {
                Some(capture) => self.read(capture, range.clone(), &piece)?,
                None => self.compute(set, &piece)?,
            };
            for (layer, patterns) in layers.iter().enumerate() {
                all.slice_mut(s![range.clone(), layer, .., .., ..]).assign(patterns);
            }
        }
        Ok(all.into_iter().map(f64::from).collect())
    }

    fn read(
        &self,
        capture: &mut Capture,
        range: std::ops::Range<usize>,
        batch: &Batch,
    ) -> Result<Vec<Array4<f32>>> {
        let model = &self.run.config().model;
        if capture.inputs() < range.end || capture.batch(range.clone())? != *batch {
            return Err(capture.problem("holds other inputs than this run's test set; delete it"));
        }
        let layer = |layer| match capture.patterns(layer, range.clone())? {
            patterns if patterns.dim().1 == model.heads => Ok(patterns),
            _ => Err(capture.problem("holds another number of heads than this run's model; delete it")),
        };
        (1..=model.layers).map(layer).collect()
    }

    fn compute(&mut self, set: &str, batch: &Batch) -> Result<Vec<Array4<f32>>> {
        let subject = match self.subject.take() {
            Some(subject) => subject,
            None => Subject::new(self.run, Pick::Step(self.point.step), Some(set))?,
        };
        self.subject.insert(subject).patterns(batch)
    }
}
