//! A verdict on which algorithm a model runs, from its behaviour under intervention alone.

use serde::Serialize;

use super::{
    AblationRow, By, Direction, Edge, EdgeRule, InterchangeRow, LensRow, Method, Pairs, PatchRow, Selection,
    cut_edges, interchange, lens, patch, solved_layers,
};
use crate::{
    Result,
    analysis::mean,
    error::require,
    lego::{inspect::Subject, task::Change},
    names::named_enum,
};

/// The accuracy from which a variable counts as learned.
pub const LEARNED: f64 = 0.9;
/// Above this, a skill has survived an intervention, or an interchange has worked.
const HIGH: f64 = 0.75;
/// At or below this share, a skill is broken.
const LOW: f64 = 0.5;
/// The first variable for which the previous clause is not the root.
const FIRST_TELLING: usize = 3;

named_enum! {
    /// What a model does.
    pub enum Algorithm as "verdict" {
        /// Each clause takes the previous one's value and applies its own relation.
        Loop = "loop",
        /// It needs longer edges, and the values between do not carry the answer.
        Shortcut = "shortcut",
        /// It has learned, and the signs disagree.
        Mixed = "mixed",
        /// It does not answer the supervised variables.
        NotLearned = "not learned",
    }
}

/// The numbers behind a verdict. A *skill* is the accuracy on the supervised variables from a3 on, scaled
/// so that chance is 0 and the untouched model is 1; a model that has not learned has none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Signs {
    /// The lowest accuracy among the supervised variables. Below 0.9 is `not learned`.
    pub accuracy: f64,
    /// The skill when clauses see only themselves and the previous one. A loop has at least 0.75, and a
    /// shortcut at most 0.5.
    pub skill_with_local_edges: Option<f64>,
    /// The lower accuracy of a1 and a2 with only those edges. They need no others, so below 0.75 the cut
    /// has merely broken the model, which is no sign of a shortcut.
    pub control_accuracy: Option<f64>,
    /// The skill when no clause sees the previous one. A loop has at most 0.5.
    pub skill_without_previous: Option<f64>,
    /// The skill when clauses from 3 on do not see the root. It decides nothing.
    pub skill_without_first: Option<f64>,
    /// The interchange accuracy of the worst middle clause, at its best depth. A loop has at least 0.75,
    /// and a shortcut less.
    pub interchange: Option<f64>,
}

impl Signs {
    /// The verdict that these numbers give.
    pub fn verdict(&self) -> Algorithm {
        let (Some(local), Some(without_previous), Some(interchange)) =
            (self.skill_with_local_edges, self.skill_without_previous, self.interchange)
        else {
            return Algorithm::NotLearned;
        };
        if local >= HIGH && without_previous <= LOW && interchange >= HIGH {
            Algorithm::Loop
        } else if local <= LOW && self.control_accuracy >= Some(HIGH) && interchange < HIGH {
            Algorithm::Shortcut
        } else {
            Algorithm::Mixed
        }
    }
}

/// A verdict, and everything that was measured for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The verdict.
    pub verdict: Algorithm,
    /// The numbers that decide it.
    pub evidence: Signs,
    /// The depth at which each variable is solved.
    pub solved_layers: Vec<Option<usize>>,
    /// Accuracy with edges cut, each beside its random control.
    pub cuts: Vec<AblationRow>,
    /// The lens and the probes.
    pub lens: Vec<LensRow>,
    /// The interchange test.
    pub interchange: Vec<InterchangeRow>,
    /// The stream patched by layer and clause, with the root changed; empty if nothing was learned.
    pub patching: Vec<PatchRow>,
}

/// Runs the battery on so many test chains.
pub fn explain(subject: &Subject<'_>, inputs: usize) -> Result<Explanation> {
    let ((evidence, cuts, interchange), lens) = (signs(subject, inputs)?, lens(subject, inputs)?);
    let (verdict, stream) = (evidence.verdict(), Selection::stream(subject.config()));
    let pairs = Pairs { directions: vec![Direction::Denoise], ..Pairs::new(subject, Change::Root, inputs) };
    let patching = if verdict == Algorithm::NotLearned {
        Vec::new()
    } else {
        patch(subject, &pairs, &stream, By::Clause, Method::Exact)?
    };
    Ok(Explanation {
        verdict,
        evidence,
        solved_layers: solved_layers(&lens),
        cuts,
        lens,
        interchange,
        patching,
    })
}

/// The part of the battery that decides the verdict.
pub(crate) fn signs(
    subject: &Subject<'_>,
    inputs: usize,
) -> Result<(Signs, Vec<AblationRow>, Vec<InterchangeRow>)> {
    let config = subject.config();
    let supervised = config.task.supervised;
    require!(
        supervised >= FIRST_TELLING,
        "with only {supervised} supervised variables, a loop and a shortcut are the same; use a run and a length with 3 or more"
    );
    let rules = [
        EdgeRule::Keep(vec![Edge::Back(0), Edge::Back(1)]),
        EdgeRule::Cut(vec![Edge::Back(1)]),
        EdgeRule::Cut(vec![Edge::First]),
    ];
    let mut cuts = Vec::new();
    for rule in &rules {
        let mut rows = cut_edges(subject, rule, &Selection::named("scores", &[], config)?, None, inputs)?;
        rows.retain(|row| cuts.is_empty() || row.condition != "untouched");
        rows.iter_mut()
            .filter(|row| row.condition == "random control")
            .for_each(|row| row.condition = format!("{rule}: control"));
        cuts.extend(rows);
    }
    let accuracies = |condition: &str, first: usize| {
        let rows = cuts
            .iter()
            .filter(|row| row.condition == condition && (first..=supervised).contains(&row.position));
        rows.map(|row| row.accuracy).collect::<Vec<_>>()
    };
    let accuracy = accuracies("untouched", 1).into_iter().fold(1.0, f64::min);
    let learned = accuracy >= LEARNED;
    let chance = subject.chance()?;
    let control_accuracy = accuracies(&rules[0].to_string(), 1)
        .into_iter()
        .take(FIRST_TELLING - 1)
        .reduce(f64::min)
        .filter(|_| learned);
    let above_chance = |condition: &str| {
        mean(&accuracies(condition, FIRST_TELLING)).map(|accuracy| accuracy - chance).filter(|_| learned)
    };
    let [skill_with_local_edges, skill_without_previous, skill_without_first] =
        rules.map(|rule| Some(above_chance(&rule.to_string())? / above_chance("untouched")?));

    let swaps = interchange(subject, inputs)?;
    let best = |clause: usize| {
        swaps.iter().filter(|row| row.clause == clause).fold(0.0, |best, row| row.accuracy.max(best))
    };
    let interchange = (2..supervised).map(best).reduce(f64::min).filter(|_| learned);
    Ok((
        Signs {
            accuracy,
            skill_with_local_edges,
            control_accuracy,
            skill_without_previous,
            skill_without_first,
            interchange,
        },
        cuts,
        swaps,
    ))
}
