//! A small set of modules whose earlier weights bring a skill back.

use super::{Diff, Differences, Metric, Module, Scores, gap::Gap};
use data::Result;

/// The share of what was lost that counts as bringing a skill back.
pub(super) const TARGET_RECOVERY: f64 = 0.9;
/// The search stops dropping modules when this many in a row have proved to be needed.
const NEEDED_IN_A_ROW: usize = 3;

/// What [`Diff::smallest_set`] finds. The scores are of the held-out half.
#[derive(Clone, Debug)]
pub struct SmallestSet {
    pub modules: Vec<Module>,
    /// Their share of all weights.
    pub share: f64,
    /// What they had to regain nine tenths of, on the choosing half.
    pub metric: Metric,
    /// The indices of the held-out examples.
    pub tested: Vec<usize>,
    pub before: Scores,
    pub after: Scores,
    /// The later model with the earlier weights in those modules.
    pub restored: Scores,
}

impl Diff<'_> {
    /// Searches the first of [`EvalSet::halves`](super::EvalSet::halves), and tests on the second. `None` unless the
    /// later model is worse on both. If this comparison has been `measured` with a search, its set is taken over.
    pub fn smallest_set(&self, measured: Option<&Differences>) -> Result<Option<SmallestSet>> {
        let whole = Gap {
            eval_set: self.eval_set.clone(),
            better: self.eval_set.score(self.before.model).map_err(|error| self.before.blame(error))?,
            worse: self.eval_set.score(self.later()).map_err(|error| self.after.blame(error))?,
        };
        let (metric, [fitted, tested]) = (whole.metric(), self.eval_set.halves());
        let (choosing, held_out) = (whole.select(&fitted), whole.select(&tested));
        if !(choosing.exists(metric) && held_out.exists(metric)) {
            return Ok(None);
        }
        let repair = measured.and_then(|found| found.repair.as_ref());
        let modules = match repair.filter(|repair| repair.choosing_inputs > 0 && !repair.modules.is_empty()) {
            Some(repair) => repair.modules.clone(),
            None => {
                let [alone, _] = self.sweep((&choosing.eval_set, &self.pairing), None, [0.0, 0.7])?;
                self.search(&choosing, metric, &alone)?
            }
        };
        Ok(Some(SmallestSet {
            share: self.share_of(|module| modules.contains(&module)),
            restored: held_out.eval_set.score(&self.restored(&modules)?)?,
            before: held_out.better,
            after: held_out.worse,
            modules,
            metric,
            tested,
        }))
    }

    /// Takes the modules in the order of the loss that each regains `alone`, until they regain enough of the metric
    /// together; then drops those that are not needed, the weakest first.
    pub(super) fn search(&self, lost: &Gap, metric: Metric, alone: &[Scores]) -> Result<Vec<Module>> {
        let losses = alone.iter().map(|scores| scores.sum(Metric::Loss));
        let mut ranked = Vec::from_iter(Module::all(self.before.model).into_iter().zip(losses));
        ranked.retain(|(module, _)| self.has_moved(*module));
        ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
        let mut chosen = Vec::from_iter(ranked.into_iter().map(|(module, _)| module));
        let is_enough = |modules: &[Module]| {
            let scores = lost.eval_set.score(&self.restored(modules)?);
            scores.map(|scores| lost.share_closed(&scores, metric) >= Some(TARGET_RECOVERY))
        };
        let (mut short, mut enough) = (0, chosen.len());
        while enough - short > 1 {
            let tried = short.midpoint(enough);
            *if is_enough(&chosen[..tried])? { &mut enough } else { &mut short } = tried;
        }
        chosen.truncate(enough);
        (self.progress)(0.75);
        let mut needed = 0;
        for index in (0..enough.saturating_sub(1)).rev() {
            let fewer = [&chosen[..index], &chosen[index + 1..]].concat();
            (chosen, needed) = if is_enough(&fewer)? { (fewer, 0) } else { (chosen, needed + 1) };
            if needed == NEEDED_IN_A_ROW {
                break;
            }
        }
        chosen.sort_unstable();
        Ok(chosen)
    }
}
