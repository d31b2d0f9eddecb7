//! Activation patching, exact and estimated.

use ndarray::Axis;
use tch::Tensor;

use super::{
    Direction, Effect, Experiment, Findings, Method, Objective, Place, Replace, Sweep,
    cached_pass::{Reach, needed_sites},
    chunk::Chunk,
    plan::Plan,
    tokens::Target,
};
use data::{Result, error::require, options::option};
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
        target: Target,
        replacement: impl Fn(Site) -> Result<Tensor>,
    ) -> Result<Replace> {
        self.sites.iter().try_fold(Replace::new(), |hook, &site| {
            let own = chunk.runs[target.side as usize].activations.get(site)?;
            let mask = self.cells(site, chunk, target)?.union(own.size()[own.dim() - 1])?;
            Ok(hook.masked(site, mask, replacement(site)?.f_expand_as(&own)?))
        })
    }
}

impl Experiment<'_> {
    /// The place of the row for all cells at once, if there is to be one.
    pub(super) fn together(&self, plan: &Plan<'_>) -> Vec<Place> {
        let is_wanted = !self.rows_only
            && plan.sweep.is_narrowed()
            && plan.sweep.window == 1
            && plan.all_places().len() > 1;
        Vec::from_iter(is_wanted.then(|| Place {
            name: "together".to_owned(),
            tokens: plan.tokens.clone(),
            ..Place::default()
        }))
    }

    /// Refuses what [`Self::patch`] cannot do, without running the model.
    pub fn check_patch(&self, sweep: &Sweep, directions: &[Direction], method: Method) -> Result<()> {
        require!(!directions.is_empty(), "there is no direction to patch in; choose denoise or noise");
        require!(
            self.objective != Objective::Kl
                || method == Method::Exact
                || !directions.contains(&Direction::Noise),
            "KL has no gradient at the clean run, so attribution would give 0 for noising; choose the direction denoise, \
             or the method exact"
        );
        require!(
            sweep.window == 1 || method == Method::Exact,
            "attribution estimates one layer at a time; leave {} out, or choose the method exact",
            option("window")
        );
        self.pairs.require_corruption("patching")?;
        self.plan(sweep).map(drop)
    }

    /// Patches each cell of a sweep alone. The effect is the change in the objective as a share of the gap between
    /// the clean and the corrupted run: 0 is no change, and 1 is the other run's value. With noise as the corruption,
    /// it is in the objective's own units.
    pub fn patch(&self, sweep: &Sweep, directions: &[Direction], method: Method) -> Result<Findings> {
        self.check_patch(sweep, directions, method)?;
        let plan = self.plan(sweep)?;
        let windows = plan.sites.iter().map(|&site| plan.window(site)).collect::<Result<Vec<_>>>()?;
        let (is_exact, is_estimated) = (method != Method::Attribution, method != Method::Exact);
        let (places, together) =
            (plan.all_places(), if is_exact { self.together(&plan) } else { Vec::new() });
        let each = places.len() * (usize::from(is_exact) + usize::from(is_estimated)) + together.len();
        let kept = if is_exact {
            needed_sites(self.model, &windows.concat(), Reach::Total)
        } else {
            plan.sites.clone()
        };
        let first_share = if is_exact { 1.0 } else { 0.5 };
        let report = |done: f64| (self.progress)(first_share * done);
        let measured =
            self.with_progress(&report).measure(&kept, each * directions.len(), |chunk, collector| {
                for &direction in directions {
                    let ((patched, (scorer, base)), target) =
                        (chunk.roles(direction), Target::from(direction));
                    let incoming = |site| chunk.incoming(target.side, site);
                    for window in windows.iter().filter(|_| is_exact) {
                        let cells = plan.cells(window[0], chunk, target)?;
                        let values = window
                            .iter()
                            .map(|&site| Ok((site, incoming(site)?)))
                            .collect::<Result<Vec<_>>>()?;
                        collector.add(cells.rows(), |done| {
                            patched.patched((&cells, &values), Reach::Total, (scorer, base), done)
                        })?;
                    }
                    let gradients = if is_estimated {
                        patched.relevance_gradients(&plan.sites, scorer)?
                    } else {
                        Vec::new()
                    };
                    for (&site, gradient) in plan.sites.iter().zip(gradients) {
                        let change = incoming(site)?.f_sub(&patched.activations.get(site)?)?;
                        collector.push(plan.cells(site, chunk, target)?.sums(&change.f_mul(&gradient)?)?)?;
                    }
                    if !together.is_empty() {
                        let mut hook = plan.replace_all(chunk, target, incoming)?;
                        collector.push(patched.hooked(&mut hook, scorer)?.f_sub(base)?)?;
                    }
                }
                Ok(())
            })?;

        let (mut results, mut all) = (Vec::new(), Vec::new());
        for (index, values) in measured.rows().axis_chunks_iter(Axis(0), each).enumerate() {
            let direction = directions[index];
            let effects = |places, values| self.patching_effects(&measured, (places, values), direction);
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
        let chosen = extremes(&self.weighted(rows));
        // Each row's site, and its number among that site's rows.
        let of_site = |&site: &Site| (0..plan.places(site).len() as i64).map(move |number| (site, number));
        let all = Vec::from_iter(plan.sites.iter().flat_map(of_site));
        let picked = Vec::from_iter(chosen.iter().map(|&index| all[index]));
        let kept =
            needed_sites(self.model, &Vec::from_iter(picked.iter().map(|&(site, _)| site)), Reach::Total);
        let measured = self.measure(&kept, chosen.len(), |chunk, collector| {
            let ((patched, objective), target) = (chunk.roles(direction), Target::from(direction));
            picked.chunk_by(|a, b| a.0 == b.0).try_for_each(|rows| {
                let (site, numbers) = (rows[0].0, Vec::from_iter(rows.iter().map(|&(_, number)| number)));
                let cells = plan.cells(site, chunk, target)?.select(&numbers)?;
                let values = [(site, chunk.incoming(target.side, site)?)];
                collector.add(cells.rows(), |done| {
                    patched.patched((&cells, &values), Reach::Total, objective, done)
                })
            })
        })?;
        let places = Vec::from_iter(chosen.iter().map(|&index| rows[index].place.clone()));
        for (&index, exact) in
            chosen.iter().zip(self.patching_effects(&measured, (&places, measured.rows()), direction)?)
        {
            let estimate = rows[index].effect;
            rows[index] =
                Effect { attribution: Some(estimate), error: Some(estimate - exact.effect), ..exact };
        }
        Ok(())
    }
}
