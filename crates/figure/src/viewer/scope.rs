//! Choosing the points and inputs of runs so that their page fits a size, before any attention is computed.

use std::collections::{BTreeMap, HashSet};

use super::Point;
use data::{
    Result,
    analysis::Table,
    error::require,
    options::{option, option_with},
};

/// Points are dropped before inputs fall below this.
const FEW_INPUTS: usize = 4;
const MAX_INPUTS: usize = 1000;
/// A browser cannot hold a much longer string.
pub const MAX_MEGABYTES: usize = 400;
/// More epochs than this would share the pixels of a chart.
const CURVE_EPOCHS: usize = 1000;
/// Left free for the code of the page that carries the timelines.
pub const PAGE_BYTES: usize = 120_000;

/// The test sets, inputs and size that a page of runs is limited to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The test sets; all if it is empty.
    pub sets: Vec<String>,
    /// How many inputs of each set. Asking for more than a frame holds leaves frames out.
    pub inputs: usize,
    /// The largest page, in millions of bytes.
    pub megabytes: usize,
    /// Whether each run is shown its own test inputs. Otherwise later runs get the first run's inputs wherever they can
    /// read them, and lose their frames unless the frames hold the same inputs.
    pub own_chains: bool,
}

impl Default for Scope {
    fn default() -> Self {
        Self { sets: Vec::new(), inputs: 8, megabytes: 25, own_chains: false }
    }
}

/// From the numbers of points and inputs to the most bytes that a run's timeline takes when serialised.
pub type Size = Box<dyn Fn(usize, usize) -> usize>;

/// The part of one run that goes into a page.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The run's name on the page.
    pub name: String,
    pub inputs: usize,
    pub points: Vec<Point>,
    /// The points at which the curves are drawn.
    pub epochs: Vec<Point>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

impl Scope {
    pub fn check(&self) -> Result<()> {
        let Self { inputs, megabytes, .. } = *self;
        require!(
            (1..=MAX_INPUTS).contains(&inputs),
            "{} must be 1 to {MAX_INPUTS}, not {inputs}",
            option("inputs")
        );
        require!(
            (1..=MAX_MEGABYTES).contains(&megabytes),
            "{} must be 1 to {MAX_MEGABYTES}, not {megabytes}",
            option("max-mb")
        );
        Ok(())
    }

    /// Thins the runs. Each gets the least that it needs, and an equal part of the room that is left. `noun` is what
    /// messages call an input.
    pub fn fit(&self, runs: Vec<(&mut Selection, Size)>, noun: &str) -> Result<()> {
        let least_of = |run: &Selection, size: &Size| size(run.landmarks().max(1), 1);
        let least = PAGE_BYTES + runs.iter().map(|(run, size)| least_of(run, size)).sum::<usize>();
        let (needed, megabytes) = (least.div_ceil(1_000_000), self.megabytes);
        require!(
            needed <= megabytes,
            "a page of {} takes {needed} MB even with one {noun} and only the main snapshots, past the limit of \
             {megabytes} MB; {}keep fewer test sets with {}, or draw one layer with `attn`",
            Vec::from_iter(runs.iter().map(|(run, _)| run.name.as_str())).join(" and "),
            if needed <= MAX_MEGABYTES {
                format!("pass {}, ", option_with("max-mb", needed))
            } else {
                String::new()
            },
            option("on")
        );
        let spare = (megabytes * 1_000_000 - least) / runs.len().max(1);
        for (run, size) in runs {
            let (all_points, all_inputs) = (run.points.len(), run.inputs);
            run.thin(&size, least_of(run, &size) + spare);
            if (run.points.len(), run.inputs) != (all_points, all_inputs) {
                run.notes.push(format!(
                    "Thinned to {} of {all_inputs} {noun}s and {} of {all_points} points in training, to stay under \
                     {megabytes} MB; raise {}, or keep fewer test sets with {}.",
                    run.inputs,
                    run.points.len(),
                    option("max-mb"),
                    option("on")
                ));
            }
        }
        Ok(())
    }
}

/// Keeps `count` of the items, evenly spread and ending with the last.
fn spread<T>(items: Vec<T>, count: usize) -> impl Iterator<Item = T> {
    let all = items.len();
    let kept = move |index: usize| (index + 1) * count / all > index * count / all;
    items.into_iter().enumerate().filter(move |(index, _)| kept(*index)).map(|(_, item)| item)
}

/// Each step at which a run's log of accuracy has rows, earliest first.
pub fn logged_points(accuracy: &Table) -> Result<Vec<Point>> {
    let mut points = BTreeMap::new();
    for row in accuracy.rows().iter() {
        let step = row.count("step")? as u64;
        points.insert(step, Point::of_training(step, row.count("epoch")?, row.count("trained_on")?));
    }
    Ok(points.into_values().collect())
}

impl Selection {
    /// `points` are the frames and then the snapshots. Of several at one step, the last is kept.
    pub fn new(
        name: String,
        inputs: usize,
        points: impl IntoIterator<Item = Point>,
        logged: Vec<Point>,
        notes: Vec<String>,
    ) -> Self {
        let points = BTreeMap::from_iter(points.into_iter().map(|point| (point.step, point)));
        let mut steps: HashSet<_> = spread(logged.iter().map(|at| at.step).collect(), CURVE_EPOCHS).collect();
        steps.extend(points.keys());
        let epochs = logged.into_iter().filter(|at| steps.contains(&at.step)).collect();
        Self { name, inputs, points: points.into_values().collect(), epochs, notes }
    }

    /// How many of the points are snapshots.
    pub fn snapshots(&self) -> usize {
        self.points.iter().filter(|point| point.snapshot.is_some()).count()
    }

    fn landmarks(&self) -> usize {
        self.points.iter().filter(|point| point.is_landmark()).count()
    }

    /// Gives up inputs down to a few, then points other than landmarks, then the remaining inputs.
    fn thin(&mut self, size: &Size, room: usize) {
        let (all_points, all_inputs, landmarks) = (self.points.len(), self.inputs, self.landmarks());
        let most_inputs =
            |points| (1..=all_inputs).rfind(|&inputs| size(points, inputs) <= room).unwrap_or(1);
        let inputs = most_inputs(all_points).max(FEW_INPUTS).min(most_inputs(landmarks.max(1)));
        let points =
            (landmarks..=all_points).rfind(|&points| size(points, inputs) <= room).unwrap_or(landmarks);
        let (mut kept, others): (Vec<_>, Vec<_>) = self.points.drain(..).partition(Point::is_landmark);
        kept.extend(spread(others, points - landmarks));
        kept.sort_by_key(|point| point.step);
        (self.points, self.inputs) = (kept, inputs);
    }
}
