//! Choosing the points, chains and test sets of a timeline so that it fits a size, before anything is computed.

use std::collections::{BTreeMap, HashSet};

use super::{curves::Curves, point::Point};
use crate::runs::Run;
use data::{
    Result,
    error::require,
    options::{option, option_with},
};
use figure::viewer::Shares;
use train::runs::{FRAME_INPUTS, Pick, Snapshot};

/// Points are dropped before chains fall below this.
const FEW_INPUTS: usize = 4;
const MAX_INPUTS: usize = 1000;
/// A browser cannot hold a much longer string.
pub const MAX_MEGABYTES: usize = 400;
/// More epochs than this would share the pixels of a chart.
const CURVE_EPOCHS: usize = 1000;
/// Left free for the code of the page that carries the timelines.
pub const PAGE_BYTES: usize = 100_000;

/// The test sets, chains and size that a viewer's [`Timeline`](super::Timeline)s are limited to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// The test sets; all if it is empty.
    pub sets: Vec<String>,
    /// How many chains of each set. Asking for more than a frame holds leaves frames out.
    pub inputs: usize,
    /// The largest page, in millions of bytes.
    pub megabytes: usize,
    /// Whether each run is shown its own test chains. Otherwise later runs get the first run's chains wherever they can
    /// read them, and lose their frames unless the frames hold the same chains.
    pub own_chains: bool,
}

impl Default for Scope {
    fn default() -> Self {
        Self { sets: Vec::new(), inputs: FRAME_INPUTS, megabytes: 25, own_chains: false }
    }
}

/// The part of one run that goes into a timeline.
pub(super) struct Choice<'a> {
    pub run: &'a Run,
    /// The run's name on the page.
    pub name: String,
    /// For each set, the run whose test chains are shown.
    pub lenders: Vec<&'a Run>,
    pub sets: Vec<String>,
    pub inputs: usize,
    pub points: Vec<Point>,
    /// The points at which the curves are drawn.
    pub epochs: Vec<Point>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

impl Scope {
    /// Every run gets the least that it needs, and an equal part of the room that is left.
    pub(super) fn choose<'a>(&self, runs: &'a [Run]) -> Result<Vec<Choice<'a>>> {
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
        let mut choices =
            runs.iter().map(|run| Choice::everything(run, runs, self)).collect::<Result<Vec<_>>>()?;
        let least = PAGE_BYTES + choices.iter().map(Choice::least_bytes).sum::<usize>();
        let needed = least.div_ceil(1_000_000);
        require!(
            needed <= megabytes,
            "a page of {} takes {needed} MB even with one chain and only the main snapshots, past the limit of \
             {megabytes} MB; {}keep fewer test sets with {}, or draw one layer with `attn`",
            runs.iter().map(Run::name).collect::<Vec<_>>().join(" and "),
            if needed <= MAX_MEGABYTES {
                format!("pass {}, ", option_with("max-mb", needed))
            } else {
                String::new()
            },
            option("on")
        );
        for choice in &mut choices {
            choice.thin(choice.least_bytes() + (megabytes * 1_000_000 - least) / runs.len(), megabytes);
        }
        Ok(choices)
    }
}

/// Keeps `count` of the items, evenly spread and ending with the last.
fn spread<T>(items: Vec<T>, count: usize) -> impl Iterator<Item = T> {
    let all = items.len();
    let kept = move |index: usize| (index + 1) * count / all > index * count / all;
    items.into_iter().enumerate().filter(move |(index, _)| kept(*index)).map(|(_, item)| item)
}

/// The run's name, or its path if another run has the same name.
fn distinct_name(run: &Run, all: &[Run]) -> String {
    let has_namesake =
        all.iter().any(|other| other.name() == run.name() && other.location() != run.location());
    if has_namesake { run.location().display().to_string() } else { run.name().to_owned() }
}

/// Whether the chains of one run's test set could as well be another's.
fn can_lend(lender: &Run, run: &Run, set: &str) -> bool {
    let [of_lender, own] = [lender, run].map(|run| {
        let (config, story) = (run.config(), run.config().story());
        let graph = story.test_set(set).ok().map(|set| set.graph.clone());
        (graph, story.group, config.task.length, config.task.variables, config.model.causal)
    });
    of_lender == own
}

fn logged_epochs(run: &Run) -> Result<Vec<Point>> {
    let mut epochs = BTreeMap::new();
    for row in run.accuracy()?.rows().iter() {
        let (step, epoch, trained_on) =
            (row.count("step")? as u64, row.count("epoch")?, row.count("trained_on")?);
        epochs.insert(step, Point { step, epoch, trained_on, snapshot: None });
    }
    Ok(epochs.into_values().collect())
}

impl<'a> Choice<'a> {
    fn everything(run: &'a Run, all: &'a [Run], scope: &Scope) -> Result<Self> {
        run.snapshot(Pick::Last)?;
        let story = run.config().story();
        let asked =
            scope.sets.iter().map(|set| Ok(&story.test_set(set)?.name)).collect::<Result<Vec<_>>>()?;
        let names = story.test_sets.iter().map(|set| set.name.clone());
        let sets: Vec<_> = names.filter(|set| asked.is_empty() || asked.contains(&set)).collect();

        let (epochs, mut notes) = (logged_epochs(run)?, run.config().warnings(run.config().task.length));
        let frames = epochs.iter().filter(|at| sets.iter().all(|set| run.has_frame(at.step, set)));
        let mut points: BTreeMap<_, _> = frames.map(|at| (at.step, at.clone())).collect();
        if scope.inputs > FRAME_INPUTS && !points.is_empty() {
            notes.push(format!("Frames hold only {FRAME_INPUTS} chains, so they are left out."));
            points.clear();
        }
        let lenders = Vec::from_iter(
            sets.iter()
                .map(|set| if !scope.own_chains && can_lend(&all[0], run, set) { &all[0] } else { run }),
        );
        let chains = |run: &Run, set: &str| {
            Ok::<_, data::Error>(
                run.config().test_chains(set, run.config().task.length)?.chains(0..scope.inputs),
            )
        };
        let mut is_borrowing = false;
        for (set, lender) in sets.iter().zip(&lenders) {
            is_borrowing |= chains(lender, set)? != chains(run, set)?;
        }
        if is_borrowing {
            let frames = if points.is_empty() {
                String::new()
            } else {
                format!(
                    " Its frames hold its own, so they are left out; {} keeps them.",
                    option("own-chains")
                )
            };
            notes.push(format!("It is shown the test chains of {}.{frames}", distinct_name(&all[0], all)));
            points.clear();
        }
        for Snapshot { step, epoch, trained_on, label } in run.snapshots().iter().cloned() {
            points.insert(step, Point { step, epoch, trained_on, snapshot: Some(label) });
        }

        let mut steps: HashSet<_> = spread(epochs.iter().map(|at| at.step).collect(), CURVE_EPOCHS).collect();
        steps.extend(points.keys());
        let epochs = epochs.into_iter().filter(|at| steps.contains(&at.step)).collect();
        Ok(Self {
            run,
            name: distinct_name(run, all),
            lenders,
            sets,
            inputs: scope.inputs,
            points: points.into_values().collect(),
            epochs,
            notes,
        })
    }

    /// A function from the numbers of points and chains to the most bytes that the timeline takes when serialised.
    fn bytes(&self) -> impl Fn(usize, usize) -> usize + use<> {
        let (config, sets) = (self.run.config(), self.sets.len());
        let (model, encoding) = (&config.model, config.task.encoding);
        let positions = encoding.positions(config.task.length);
        // An escaped character takes six bytes.
        let word = 6 * config.vocabulary().words().iter().map(String::len).max().unwrap_or_default();
        let labels = positions * (2 * encoding.slots() * word + 30);
        let fixed = 4000 + 40 * positions + 200 * sets + Curves::bytes(config, sets, self.epochs.len());
        let shares = model.layers * model.heads * positions * positions;
        move |points, inputs| {
            fixed + sets * inputs * labels + points * (Point::BYTES + sets * Shares::bytes(inputs * shares))
        }
    }

    fn landmarks(&self) -> usize {
        self.points.iter().filter(|point| point.is_landmark()).count()
    }

    fn least_bytes(&self) -> usize {
        self.bytes()(self.landmarks().max(1), 1)
    }

    /// Gives up chains down to a few, then points other than landmarks, then the remaining chains.
    fn thin(&mut self, room: usize, megabytes: usize) {
        let (bytes, landmarks) = (self.bytes(), self.landmarks());
        let (all_points, all_inputs) = (self.points.len(), self.inputs);
        let most_inputs =
            |points| (1..=all_inputs).rfind(|&inputs| bytes(points, inputs) <= room).unwrap_or(1);
        let inputs = most_inputs(all_points).max(FEW_INPUTS).min(most_inputs(landmarks.max(1)));
        let points =
            (landmarks..=all_points).rfind(|&points| bytes(points, inputs) <= room).unwrap_or(landmarks);
        if (points, inputs) == (all_points, all_inputs) {
            return;
        }
        let (mut kept, others): (Vec<_>, Vec<_>) = self.points.drain(..).partition(Point::is_landmark);
        kept.extend(spread(others, points - landmarks));
        kept.sort_by_key(|point| point.step);
        (self.points, self.inputs) = (kept, inputs);
        self.notes.push(format!(
            "Thinned to {inputs} of {all_inputs} chains and {points} of {all_points} points in training, to stay under \
             {megabytes} MB; raise {}, or keep fewer test sets with {}.", option("max-mb"), option("on")
        ));
    }
}
