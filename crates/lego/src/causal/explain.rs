//! A verdict on which algorithm a model runs, from its behaviour under intervention alone.

use serde::Serialize;

use super::{
    AblationRow, By, ChainPairs, Edge, EdgeRule, InterchangeRow, LensRow, PatchRow, Selection, cut_edges,
    edges::RANDOM_CONTROL,
    interchange, lens, patch,
    resample_edges::resample_edges,
    solved_layers,
    verdict::{Algorithm, Evidence, Interventions, LEARNED, Need, SignRow, Signs},
};
use crate::{
    config::Config,
    inspect::Subject,
    task::{Change, Encoding},
};
use data::{
    Result,
    analysis::{Estimate, mean},
    error::require,
};
use interp::causal::{Direction, Method};

/// The first variable for which the previous clause is not the root.
const FIRST_DIAGNOSTIC: usize = 3;

/// A verdict, and everything that was measured for it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Explanation {
    pub verdict: Algorithm,
    /// Whether other values within the numbers' intervals would give another verdict.
    pub close_call: bool,
    /// Whether later clauses must see the first; `None` if nothing was learned.
    pub needs_first_clause: Option<Need>,
    /// The numbers that decide the verdict.
    pub evidence: Signs,
    /// Each number of `evidence`, with its interval and chance level.
    pub intervals: Vec<SignRow>,
    /// The depth at which each variable is solved.
    pub solved_layers: Vec<Option<usize>>,
    /// Accuracy with edges cut, each beside its random control. On five tokens a cut edge is not removed, but leads
    /// to a chain with other values.
    pub cuts: Vec<AblationRow>,
    /// The lens and the probes.
    pub lens: Vec<LensRow>,
    pub interchange: Vec<InterchangeRow>,
    /// The stream patched by layer and clause, with the root changed; empty if nothing was learned.
    pub patching: Vec<PatchRow>,
}

/// Runs the battery of interventions on `inputs` test chains.
pub fn explain(subject: &Subject<'_>, inputs: usize) -> Result<Explanation> {
    ChainPairs::check_count(inputs)?;
    let ((evidence, cuts, interchange), lens) = (battery(subject, inputs)?, lens(subject, inputs)?);
    let signs = evidence.signs();
    let (verdict, stream) = (signs.verdict(), Selection::stream(subject.config()));
    let pairs =
        ChainPairs { directions: vec![Direction::Denoise], ..ChainPairs::new(subject, Change::Root, inputs) };
    let patching = if verdict == Algorithm::NotLearned {
        Vec::new()
    } else {
        patch(subject, &pairs, &stream, By::Clause, Method::Exact)?
    };
    Ok(Explanation {
        verdict,
        close_call: evidence.is_close_call(),
        needs_first_clause: signs.needs_first_clause(),
        evidence: signs,
        intervals: evidence.rows(),
        solved_layers: solved_layers(&lens),
        cuts,
        lens,
        interchange,
        patching,
    })
}

/// Whether the battery's edges lead to another chain, instead of being removed.
pub fn resamples_edges(config: &Config) -> bool {
    config.task.encoding == Encoding::Tokens
}

/// The part of the battery that decides the verdict.
pub(crate) fn battery(
    subject: &Subject<'_>,
    inputs: usize,
) -> Result<(Evidence, Vec<AblationRow>, Vec<InterchangeRow>)> {
    let config = subject.config();
    let supervised = config.task.supervised;
    require!(
        supervised >= FIRST_DIAGNOSTIC,
        "with only {supervised} supervised variables, a loop and a shortcut are the same; use a run and a length with 3 or more"
    );
    let rules = [
        EdgeRule::Keep(vec![Edge::Back(0), Edge::Back(1)]),
        EdgeRule::Cut(vec![Edge::Back(1)]),
        EdgeRule::Cut(vec![Edge::First]),
    ];
    let mut cuts = Vec::new();
    for rule in &rules {
        let apply = if resamples_edges(config) { resample_edges } else { cut_edges };
        let mut rows = apply(subject, rule, &Selection::named("scores", &[], config)?, None, inputs)?;
        rows.retain(|row| cuts.is_empty() || row.condition != "untouched");
        rows.iter_mut()
            .filter(|row| row.condition == RANDOM_CONTROL)
            .for_each(|row| row.condition = format!("{rule}: control"));
        cuts.extend(rows);
    }
    let swaps = interchange(subject, inputs)?;

    let rows = |condition: &str, first: usize, last: usize| {
        Vec::from_iter(
            cuts.iter().filter(|row| row.condition == condition && (first..=last).contains(&row.position)),
        )
    };
    // The lowest accuracy among variables 1 to `last`, and that variable's chance level.
    let lowest = |condition: &str, last: usize| -> Result<(Estimate, f64)> {
        let worst =
            rows(condition, 1, last).into_iter().rev().min_by(|a, b| a.accuracy.total_cmp(&b.accuracy));
        let (accuracy, position) = worst.map_or((0.0, last), |row| (row.accuracy, row.position));
        Ok((Estimate::share(accuracy, inputs), subject.chance_at(position)?))
    };
    let diagnostic_accuracy = |condition: &str| {
        mean(&Vec::from_iter(rows(condition, FIRST_DIAGNOSTIC, supervised).iter().map(|row| row.accuracy)))
            .unwrap_or(0.0)
    };
    let (accuracy, untouched, chance) =
        (lowest("untouched", supervised)?, diagnostic_accuracy("untouched"), subject.chance()?);
    let [local, without_previous, without_first] = rules.each_ref().map(|rule| {
        Estimate::share(diagnostic_accuracy(&rule.to_string()), inputs)
            .map(|cut| (cut - chance) / (untouched - chance))
    });
    let control = lowest(&rules[0].to_string(), FIRST_DIAGNOSTIC - 1)?;
    let at_best_depth = |clause: usize| {
        let depths = swaps.iter().filter(|row| row.clause == clause).map(InterchangeRow::estimate);
        depths.reduce(|best, other| best.combine(other, f64::max))
    };
    // After the last layer a swap can change no later answer, so the best depth's transfer is never under 0.
    let worst_clause =
        (2..supervised).filter_map(at_best_depth).reduce(|worst, other| worst.combine(other, f64::min));
    let interventions =
        worst_clause.filter(|_| accuracy.0.value >= LEARNED && untouched > chance).map(|transfer| {
            let interchange = transfer.map(|end| end.max(0.0));
            Interventions { local, control, without_previous, without_first, interchange }
        });
    Ok((Evidence { accuracy, interventions }, cuts, swaps))
}
