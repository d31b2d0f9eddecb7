//! The points, chains and test sets of a run that its timeline could hold, and the room that they take.

use super::curves::Curves;
use crate::runs::Run;
use data::{Result, options::option};
use figure::viewer::{Point, Scope, Selection, Shares, Size, logged_points};
use train::runs::{FRAME_INPUTS, Pick};

/// The part of one run that goes into a timeline.
pub(super) struct Choice<'a> {
    pub run: &'a Run,
    /// For each set, the run whose test chains are shown.
    pub lenders: Vec<&'a Run>,
    pub sets: Vec<String>,
    pub selection: Selection,
}

/// As much of each run as fits the scope.
pub(super) fn choose<'a>(scope: &Scope, runs: &'a [Run]) -> Result<Vec<Choice<'a>>> {
    scope.check()?;
    let mut choices =
        runs.iter().map(|run| Choice::everything(run, runs, scope)).collect::<Result<Vec<_>>>()?;
    let sizes = Vec::from_iter(choices.iter().map(Choice::size));
    scope.fit(choices.iter_mut().map(|choice| &mut choice.selection).zip(sizes).collect(), "chain")?;
    Ok(choices)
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

impl<'a> Choice<'a> {
    fn everything(run: &'a Run, all: &'a [Run], scope: &Scope) -> Result<Self> {
        run.snapshot(Pick::Last)?;
        let story = run.config().story();
        let asked =
            scope.sets.iter().map(|set| Ok(&story.test_set(set)?.name)).collect::<Result<Vec<_>>>()?;
        let names = story.test_sets.iter().map(|set| set.name.clone());
        let sets: Vec<_> = names.filter(|set| asked.is_empty() || asked.contains(&set)).collect();

        let (epochs, mut notes) =
            (logged_points(&run.accuracy()?)?, run.config().warnings(run.config().task.length));
        let frames = epochs.iter().filter(|at| sets.iter().all(|set| run.has_frame(at.step, set)));
        let mut points = Vec::from_iter(frames.cloned());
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
            notes.push(format!("It is shown the test chains of {}.{frames}", all[0].name_among(all)));
            points.clear();
        }
        let snapshots = run.snapshots().iter();
        points.extend(
            snapshots.map(|at| Point::of_training(at.step, at.epoch, at.trained_on).with_snapshot(&at.label)),
        );
        let selection = Selection::new(run.name_among(all), scope.inputs, points, epochs, notes);
        Ok(Self { run, lenders, sets, selection })
    }

    fn size(&self) -> Size {
        let (config, sets) = (self.run.config(), self.sets.len());
        let (model, encoding) = (&config.model, config.task.encoding);
        let positions = encoding.positions(config.task.length);
        // An escaped character takes six bytes.
        let word = 6 * config.vocabulary().words().iter().map(String::len).max().unwrap_or_default();
        let labels = positions * (2 * encoding.slots() * word + 30);
        let fixed =
            4000 + 40 * positions + 200 * sets + Curves::bytes(config, sets, self.selection.epochs.len());
        let shares = model.layers * model.heads * positions * positions;
        Box::new(move |points, inputs| {
            fixed + sets * inputs * labels + points * (Point::BYTES + sets * Shares::bytes(inputs * shares))
        })
    }
}
