//! Activation patching, exact and estimated.

use ndarray::Axis;
use tch::Tensor;

use super::{
    Direction, Effect, Experiment, Findings, Method, Objective, Place, Replace, Sweep,
    cached_pass::{Reach, needed_sites},
    chunk::Chunk,
    sweep::Plan,
};
use data::{Result, error::require};
use model::Site;

/// After attribution, this many rows at each end of the ranking are measured exactly.
const EXACT_ENDS: usize = 12;

/// The indices of the [`EXACT_ENDS`] highest estimates and of as many lowest ones, in ascending order.
fn extremes(estimates: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..estimates.len());
    order.sort_by(|&a, &b| estimates[a].total_cmp(&estimates[b]));
    if order.len() > 2 * EXACT_ENDS {
        order.drain(EXACT_ENDS..order.len() - EXACT_ENDS);
    }
    order.sort_unstable();
    order
}

impl Plan<'_> {
    /// A hook that replaces all cells at once.
    pub(super) fn replace_all(
        &self,
        chunk: &Chunk<'_>,
        replacement: impl Fn(Site) -> Result<Tensor>,
    ) -> Result<Replace> {
        self.sites.iter().try_fold(Replace::new(), |hook, &site| {
            let own = chunk.runs[0].activations.get(site)?;
            let mask = self.cells(site, chunk)?.union(own.size()[own.dim() - 1])?;
            Ok(hook.masked(site, mask, replacement(site)?.f_expand_as(&own)?))
        })
    }
}

impl Experiment<'_> {
    /// The place of the row for all cells at once, if there is to be one.
    pub(super) fn together(&self, plan: &Plan<'_>) -> Vec<Place> {
        let is_wanted = !self.rows_only && plan.sweep.is_narrowed() && plan.all_places().len() > 1;
        Vec::from_iter(is_wanted.then(|| Place { name: "together".to_owned(), ..Place::default() }))
    }

    /// Patches each cell of a sweep alone. The effect is the change in the objective as a share of the gap between
    /// the clean and the corrupted run: 0 is no change, and 1 is the other run's value.
    pub fn patch(&self, sweep: &Sweep, directions: &[Direction], method: Method) -> Result<Findings> {
        require!(!directions.is_empty(), "there is no direction to patch in; choose denoise or noise");
        require!(
            self.objective != Objective::Kl
                || method == Method::Exact
                || !directions.contains(&Direction::Noise),
            "KL has no gradient at the clean run, so attribution would give 0 for noising; choose the direction denoise, \
             or the method exact"
        );
        let plan = sweep.plan(self.model, self.pairs)?;
        let (is_exact, is_estimated) = (method != Method::Attribution, method != Method::Exact);
        let (places, together) =
            (plan.all_places(), if is_exact { self.together(&plan) } else { Vec::new() });
        let each = places.len() * (usize::from(is_exact) + usize::from(is_estimated)) + together.len();
        let kept =
            if is_exact { needed_sites(self.model, &plan.sites, Reach::Total) } else { plan.sites.clone() };
        let first_share = if is_exact { 1.0 } else { 0.5 };
        let report = |done: f64| (self.progress)(first_share * done);
        let measured =
            self.with_progress(&report).measure(&kept, each * directions.len(), |chunk, collector| {
                for &direction in directions {
                    let (source, patched, (scorer, base)) = chunk.roles(direction);
                    for &site in plan.sites.iter().filter(|_| is_exact) {
                        let (cells, values) = (plan.cells(site, chunk)?, source.activations.get(site)?);
                        collector.add(cells.count(), |done| {
                            patched.patched((&cells, &values), Reach::Total, (scorer, base), done)
                        })?;
                    }
                    let gradients = if is_estimated {
                        patched.relevance_gradients(&plan.sites, scorer)?
                    } else {
                        Vec::new()
                    };
                    for (&site, gradient) in plan.sites.iter().zip(gradients) {
                        let change = source.activations.get(site)?.f_sub(&patched.activations.get(site)?)?;
                        collector.push(plan.cells(site, chunk)?.sums(&change.f_mul(&gradient)?)?)?;
                    }
                    if !together.is_empty() {
                        let mut hook = plan.replace_all(chunk, |site| source.activations.get(site))?;
                        collector.push(patched.hooked(&mut hook, scorer)?.f_sub(base)?)?;
                    }
                }
                Ok(())
            })?;

        let (mut results, mut all) = (Vec::new(), Vec::new());
        for (index, values) in measured.rows().axis_chunks_iter(Axis(0), each).enumerate() {
            let direction = directions[index];
            let effects = |places, values| self.effects(&measured, (places, values), Some(direction));
            let (values, joint) = values.split_at(Axis(0), each - together.len());
            let (first, second) = values.split_at(Axis(0), places.len());
            let mut rows = effects(&places, first)?;
            match method {
                Method::Attribution => {
                    let report = |done: f64| {
                        (self.progress)(0.5 + 0.5 * (index as f64 + done) / directions.len() as f64)
                    };
                    self.with_progress(&report).measure_extremes(&plan, direction, &mut rows)?;
                }
                Method::Both => {
                    rows.iter_mut().zip(effects(&places, second)?).for_each(|(row, Effect { effect, .. })| {
                        (row.attribution, row.error) = (Some(effect), Some(effect - row.effect));
                    })
                }
                Method::Exact => {}
            }
            results.extend(self.ranked(rows, true));
            all.extend(effects(&together, joint)?);
        }
        self.findings(&measured, results, all)
    }

    /// `rows` hold the estimated effects of all of a plan's places. The highest and the lowest are replaced by exact
    /// effects.
    fn measure_extremes(&self, plan: &Plan<'_>, direction: Direction, rows: &mut [Effect]) -> Result<()> {
        rows.iter_mut().for_each(|row| row.attribution = Some(row.effect));
        let chosen = extremes(&Vec::from_iter(rows.iter().map(|row| row.effect * self.share_of_pairs(row))));
        let each = rows.len() / plan.sites.len();
        let by_site =
            || chosen.chunk_by(|a, b| a / each == b / each).map(|rows| (plan.sites[rows[0] / each], rows));
        let kept = needed_sites(self.model, &Vec::from_iter(by_site().map(|(site, _)| site)), Reach::Total);
        let measured = self.measure(&kept, chosen.len(), |chunk, collector| {
            let (source, patched, objective) = chunk.roles(direction);
            by_site().try_for_each(|(site, rows)| {
                let cells = plan
                    .cells(site, chunk)?
                    .select(&Vec::from_iter(rows.iter().map(|row| (row % each) as i64)))?;
                let values = source.activations.get(site)?;
                collector.add(cells.count(), |done| {
                    patched.patched((&cells, &values), Reach::Total, objective, done)
                })
            })
        })?;
        let places = Vec::from_iter(chosen.iter().map(|&index| rows[index].place.clone()));
        for (&index, exact) in
            chosen.iter().zip(self.effects(&measured, (&places, measured.rows()), Some(direction))?)
        {
            let estimate = rows[index].effect;
            rows[index] =
                Effect { attribution: Some(estimate), error: Some(estimate - exact.effect), ..exact };
        }
        Ok(())
    }
}
