//! The viewer's page of runs on text: their attention on the same few examples all through training.

use ndarray::{Array4, Axis, s};
use serde::Serialize;
use serde_json::json;

use super::{TestSets, curves::Curves, shown::ShownSet};
use crate::Run;
use data::{Result, options::option, store::names_in};
use figure::{
    Page,
    style::layer_color,
    viewer::{InputSet, Point, Scope, Selection, Shares, Size, Timeline, hex, logged_points},
};
use hub::Checkpoint;
use interp::observe::PatternCapture;
use train::runs::FRAME_INPUTS;

/// A summary of what a page shows of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Contents {
    pub run: String,
    /// The start in a few words.
    pub model: String,
    pub finished: bool,
    pub layers: usize,
    pub heads: usize,
    pub tested_on: Vec<String>,
    /// The number of examples of each set.
    pub inputs: usize,
    /// The number of points in training that are snapshots.
    pub snapshots: usize,
    /// The number of points in training that are frames.
    pub frames: usize,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// The part of one run that goes into the page.
struct Choice<'a> {
    test_sets: TestSets<'a>,
    /// The snapshot at which the page opens.
    checkpoint: &'a Checkpoint,
    sets: Vec<ShownSet>,
    selection: Selection,
}

/// A page of some runs. Each comes with the snapshot at which the page opens.
///
/// Examples and points are dropped until all fit the scope's size; if none can, it fails before any work.
pub fn page(runs: &[(Run, &Checkpoint)], scope: &Scope) -> Result<(Page, Vec<Contents>)> {
    scope.check()?;
    let mut choices = Vec::new();
    for (run, checkpoint) in runs {
        let name = run.name_among(runs.iter().map(|(other, _)| &**other));
        let lender = choices.first().filter(|_| !scope.own_chains);
        choices.push(Choice::everything(name, run, checkpoint, scope, lender)?);
    }
    let sizes = Vec::from_iter(choices.iter().map(Choice::size));
    scope.fit(choices.iter_mut().map(|choice| &mut choice.selection).zip(sizes).collect(), "example")?;
    let (timelines, contents): (Vec<_>, _) =
        choices.into_iter().map(Choice::timeline).collect::<Result<_>>()?;
    Ok((Page::of_training(&timelines, include_str!("viewer.js")), contents))
}

/// The points at which training saved a frame of each of the sets. A frame's epoch is known if its step was logged.
fn frames(run: &Run, sets: &[ShownSet], logged: &[Point]) -> Result<Vec<Point>> {
    let folders = names_in(&run.location())?;
    let steps = folders.iter().filter_map(|folder| folder.strip_prefix("step-")?.parse::<u64>().ok());
    let point = |step: u64| {
        let ended = run.snapshots().iter().filter(|end| end.ends_experience() && end.step < step).count();
        let epoch = logged.iter().find(|at| at.step == step).and_then(|at| at.epoch);
        Point { step, epoch, trained_on: Some(ended + 1), ..Point::default() }
    };
    Ok(steps.filter(|&step| sets.iter().all(|set| run.has_frame(step, &set.name))).map(point).collect())
}

impl<'a> Choice<'a> {
    fn everything(
        name: String,
        run: &'a Run,
        checkpoint: &'a Checkpoint,
        scope: &Scope,
        lender: Option<&Self>,
    ) -> Result<Self> {
        let (test_sets, model) = (TestSets::new(run, checkpoint)?, &checkpoint.model);
        let asked = scope.sets.iter().map(|set| run.index_of(set)).collect::<Result<Vec<_>>>()?;
        let kept = test_sets
            .experiences
            .iter()
            .enumerate()
            .filter(|(index, _)| asked.is_empty() || asked.contains(index));
        let count = scope.inputs.max(FRAME_INPUTS);
        let mut sets =
            kept.map(|(_, one)| ShownSet::of(one, checkpoint, count)).collect::<Result<Vec<_>>>()?;

        let (logged, mut notes) = (logged_points(&run.accuracy()?)?, checkpoint.warnings().to_vec());
        let mut points = frames(run, &sets, &logged)?;
        if scope.inputs > FRAME_INPUTS && !points.is_empty() {
            notes.push(format!("Frames hold only {FRAME_INPUTS} examples, so they are left out."));
            points.clear();
        }
        if let Some(lender) = lender
            && sets.iter_mut().map(|set| set.borrow_from(&lender.sets, checkpoint)).filter(|&did| did).count()
                > 0
        {
            let frames = match points.is_empty() {
                true => String::new(),
                false => format!(
                    " Its frames hold its own, so they are left out; {} keeps them.",
                    option("own-chains")
                ),
            };
            let lender = &lender.selection.name;
            notes.push(format!(
                "It is shown the test examples of {lender}, which it may have trained on.{frames}"
            ));
            points.clear();
        }
        let held = |set: &ShownSet| match points.is_empty() {
            true => set.prompts.len(),
            false => PatternCapture::extent(model.layers(), model.heads(), &set.prompts).0,
        };
        let inputs = sets.iter().map(held).fold(scope.inputs, usize::min);
        if sets.iter().all(|set| inputs < set.prompts.len().min(scope.inputs)) {
            notes.push(format!(
                "The frames of long examples hold only {inputs}; keep other test sets with {}, or ask for more than \
                 {FRAME_INPUTS} with {}.",
                option("on"),
                option("inputs")
            ));
        }
        if let Some(window) = sets.iter().find_map(|set| set.cut_at(inputs)) {
            notes.push(format!("Only the first {window} tokens of an example are shown."));
        }
        points.extend(run.snapshots().iter().map(|at| Point {
            checkpoint: Some(format!("{}@{}", run.location().display(), at.label)),
            ..Point::of_training(at.step, at.epoch, at.trained_on).with_snapshot(&at.label)
        }));
        let selection = Selection::new(name, inputs, points, logged, notes);
        Ok(Self { test_sets, checkpoint, sets, selection })
    }

    fn size(&self) -> Size {
        let heads = self.checkpoint.model.layers() * self.checkpoint.model.heads();
        let curves =
            Curves::bytes(self.test_sets.run.config(), heads, self.sets.len(), self.selection.epochs.len());
        let sets = Vec::from_iter(self.sets.iter().map(ShownSet::sizes));
        let names = self.selection.points.iter().filter_map(|point| point.checkpoint.as_ref());
        let point = Point::BYTES
            + names.map(|name| json!({ "checkpoint": name }).to_string().len()).max().unwrap_or(0);
        Box::new(move |points, inputs| {
            let of_set = |sizes: &Vec<(usize, usize)>| {
                let (cells, words) =
                    sizes[..inputs].iter().fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
                words + points * Shares::bytes(heads * cells)
            };
            curves + points * point + sets.iter().map(of_set).sum::<usize>()
        })
    }

    /// The attention on each of a set's first examples at a frame.
    fn read_frame(&self, step: u64, set: &ShownSet) -> Result<Option<Vec<Array4<f32>>>> {
        let Some(file) = self.test_sets.run.frame_file(step, &set.name)? else { return Ok(None) };
        let (mut frame, model, inputs) =
            (PatternCapture::open(file)?, &self.checkpoint.model, self.selection.inputs);
        let [_, layers, heads, positions, _] = frame.shape();
        let is_own = frame.info()["step"] == step
            && (layers, heads) == (model.layers(), model.heads())
            && (0..inputs).all(|input| set.length(input) <= positions)
            && frame.holds(&set.prompts[..inputs])?;
        if !is_own {
            return Err(frame.problem("was captured from another run, step or test set; delete it"));
        }
        (0..inputs).map(|input| frame.patterns(input)).collect::<Result<_>>().map(Some)
    }

    /// Each set's attention at one point. A snapshot's is computed from its weights.
    fn attention(&self, point: &Point) -> Result<Vec<Shares>> {
        let checkpoint =
            point.snapshot.as_ref().map(|_| self.test_sets.checkpoint(point.step)).transpose()?;
        let of_set = |set: &ShownSet| {
            let patterns = match &checkpoint {
                Some(checkpoint) => {
                    let prompts = &set.prompts[..self.selection.inputs];
                    let positions = (0..prompts.len()).map(|input| set.length(input)).max().unwrap_or(1);
                    let all = PatternCapture::compute(&checkpoint.model, prompts, positions)?;
                    all.axis_iter(Axis(0)).map(|one| one.to_owned()).collect()
                }
                None => self.read_frame(point.step, set)?.ok_or_else(|| {
                    data::Error::file(
                        self.test_sets.run.location(),
                        "has lost a frame while it was read; try again",
                    )
                })?,
            };
            let mut shares = Shares::default();
            for (input, one) in patterns.iter().enumerate() {
                let length = set.length(input);
                shares
                    .extend(one.slice(s![.., .., ..length, ..length]).iter().map(|&share| f64::from(share)));
            }
            Ok(shares)
        };
        self.sets.iter().map(of_set).collect()
    }

    fn timeline(self) -> Result<(Timeline, Contents)> {
        let (run, model, selection) = (self.test_sets.run, &self.checkpoint.model, &self.selection);
        let (layers, heads, inputs) = (model.layers(), model.heads(), selection.inputs);
        let mut sets: Vec<InputSet> = self.sets.iter().map(|set| set.for_page(inputs)).collect();
        for point in &selection.points {
            sets.iter_mut().zip(self.attention(point)?).for_each(|(set, shares)| set.attention.push(shares));
        }
        let contents = Contents {
            run: selection.name.clone(),
            model: run.config().start_name(),
            finished: run.is_finished(),
            layers,
            heads,
            tested_on: self.sets.iter().map(|set| set.name.clone()).collect(),
            inputs,
            snapshots: selection.snapshots(),
            frames: selection.points.len() - selection.snapshots(),
            notes: selection.notes.iter().cloned().chain(self.test_sets.warning()?).collect(),
        };
        let (record, mean_labels) =
            (&run.config().record, self.sets.iter().map(|set| set.mean_labels(inputs)));
        let largest = self.test_sets.experiences.iter().map(|one| one.test.len()).max().unwrap_or(0);
        // `viewer.js` reads these.
        let details = json!({
            "inputs": inputs,
            "experiences": run.config().names(),
            "curves": Curves::read(run, &contents.tested_on, selection.epochs.clone(), [layers, heads])?,
            "logged_inputs": ([record.test_examples, record.inputs].map(|count| count.min(largest))),
            "mean_labels": mean_labels.collect::<Option<Vec<_>>>(),
            "layer_colors": Vec::from_iter((1..=layers).map(|layer| hex(layer_color(layer, layers)))),
        });
        let unfinished = if contents.finished { "" } else { " Training is unfinished." };
        let timeline = Timeline {
            run: contents.run.clone(),
            layers,
            heads,
            causal: model.is_causal(),
            reads_text: true,
            about: format!(
                "Model: {}; experiences: {}.{unfinished}",
                contents.model,
                run.config().names().join(", ")
            ),
            notes: contents.notes.clone(),
            points: selection.points.clone(),
            opens_at: self.checkpoint.snapshot.as_ref().map(|snapshot| snapshot.step),
            sets,
            borders: Vec::new(),
            details,
        };
        Ok((timeline, contents))
    }
}
