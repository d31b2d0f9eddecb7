//! The loop that patching and ablation share: each cell of a sweep takes new values in turn.

use ndarray::{ArrayView2, Axis};
use tch::{Kind, Tensor};

use super::{
    Direction, Effect, Experiment, Findings, Means, Method, Objective, Place, Sweep, Unit,
    budget::{Floats, GRADIENT_PASSES},
    cached_pass::{Reach, needed_sites},
    chunk::Chunk,
    experiment::Measured,
    plan::Plan,
    tokens::Target,
};
use crate::prompts::Side;
use data::Result;
use model::{EditViews, Site, View};

/// After attribution, this many rows at each end of the ranking are measured exactly.
const EXACT_ENDS: usize = 12;

/// Where the new values come from. All but a patch change the clean run.
pub(super) enum Source {
    Patch(Direction),
    Resample,
    Means(Means),
    Zero,
}

impl Source {
    /// The direction of a patch that changes the same run.
    fn direction(&self) -> Direction {
        if let Self::Patch(direction) = self { *direction } else { Direction::Noise }
    }

    pub fn target(&self) -> Target {
        match self {
            Self::Patch(_) | Self::Resample => self.direction().into(),
            Self::Means(_) | Self::Zero => Target::CLEAN,
        }
    }

    /// A view's new values. They may need broadcasting to the view's shape.
    fn values(&self, view: &View, chunk: &Chunk<'_>) -> Result<Tensor> {
        match self {
            Self::Patch(_) | Self::Resample => view.values(|site| chunk.incoming(self.target().side, site)),
            Self::Means(means) => means.for_batch(view, &chunk.prompts),
            Self::Zero => {
                Ok(Tensor::f_zeros([1], (Kind::Float, chunk.runs[Side::Clean as usize].states.device()))?)
            }
        }
    }

    /// A view's new values minus its values in the run that is changed.
    pub fn change(&self, view: &View, chunk: &Chunk<'_>) -> Result<Tensor> {
        Ok(self.values(view, chunk)?.f_sub(&chunk.roles(self.direction()).0.values(view)?)?)
    }
}

/// The indices of the [`EXACT_ENDS`] highest estimates and of as many lowest ones.
fn extremes(estimates: &[f64]) -> Vec<usize> {
    let mut order = Vec::from_iter(0..estimates.len());
    order.sort_by(|&a, &b| estimates[a].total_cmp(&estimates[b]));
    if order.len() > 2 * EXACT_ENDS {
        order.drain(EXACT_ENDS..order.len() - EXACT_ENDS);
    }
    order
}

impl Plan<'_> {
    /// The plan of the row for all cells at once. It has even the features that no single row changes, since a change
    /// at an earlier site can turn them on.
    fn joint(&self) -> Self {
        let by = if self.sweep.by == Unit::Feature { Unit::Layer } else { self.sweep.by };
        let (views, tokens) = (self.views.clone(), self.tokens.clone());
        Self { sweep: Sweep { by, ..self.sweep.clone() }, views, tokens, ..*self }
    }

    /// The views that the row for all cells at once changes. A remainder is among them only if it was named: with
    /// all features, it would make up the whole site.
    fn joint_views(&self) -> Vec<View> {
        Vec::from_iter(self.views.iter().filter(|view| !self.sweep.is_unnamed_remainder(view)).cloned())
    }

    /// How the objective moves when all cells take their new values at once, `[1, input]`.
    fn all_at_once(&self, chunk: &Chunk<'_>, source: &Source) -> Result<Tensor> {
        let ((run, (scorer, base)), views) = (chunk.roles(source.direction()), self.joint_views());
        let mut hook = EditViews::new(&views, |index, old: &Tensor| {
            let cells = self.cells(&views[index], chunk, source.target())?;
            let new = source.values(&views[index], chunk)?.f_expand_as(old)?;
            Ok(new.f_where_self(&cells.union(old.size()[old.dim() - 1])?, old)?)
        });
        Ok(run.hooked(&mut hook, scorer)?.f_sub(base)?)
    }

    /// A view's new values, and those of the other sites in its window.
    fn replacements(&self, view: &View, chunk: &Chunk<'_>, source: &Source) -> Result<Vec<(Site, Tensor)>> {
        let with_values = |view: &View| Ok((view.site(), source.values(view, chunk)?));
        self.window(view)?.iter().map(with_values).collect()
    }

    /// About how many passes through all layers the sweep takes, if it changes this many tokens of a prompt. A patched
    /// pass begins at its own layer.
    fn passes(&self, method: Method, tokens: f64) -> f64 {
        let layers = self.model.layers() as f64;
        let later = |view: &View| 1.0 - (view.site().layer() as f64 - 0.5).max(0.0) / layers;
        // On average, a pass that patches one token begins halfway along the prompt.
        let of_token = if self.model.can_skip_prefix() { 0.5 } else { 1.0 };
        let cells = |view: &View| match self.sweep.by {
            Unit::Token => of_token * tokens,
            Unit::Position => of_token * tokens.min(self.tokens.len() as f64),
            _ => self.places(view).len() as f64,
        };
        let exact: f64 = self.views.iter().map(|view| cells(view) * later(view)).sum();
        match method {
            Method::Attribution => GRADIENT_PASSES + exact.min(EXACT_ENDS as f64),
            Method::Both => GRADIENT_PASSES + exact,
            Method::Exact => exact,
        }
    }

    /// The sites that a pass must keep for some of the views to be changed.
    fn needed_sites<'a>(&self, views: impl IntoIterator<Item = &'a View>) -> Result<Vec<Site>> {
        let windows = views.into_iter().map(|view| self.window(view)).collect::<Result<Vec<_>>>()?.concat();
        let changed = Vec::from_iter(windows.iter().map(View::site));
        let read = windows.iter().flat_map(View::sites);
        Ok(read.chain(needed_sites(self.model, &changed, Reach::Total)).collect())
    }
}

impl Experiment<'_> {
    /// The place of the row for all cells at once, if there is to be one.
    fn together(&self, plan: &Plan<'_>, method: Method) -> Vec<Place> {
        let is_wanted = !self.rows_only
            && (method != Method::Attribution || !plan.sweep.features.is_empty())
            && plan.sweep.is_narrowed()
            && plan.sweep.window == 1
            && plan.sweep.rival_dictionaries().is_none()
            && plan.joint_views().iter().map(|view| plan.places(view).len()).sum::<usize>() > 1;
        Vec::from_iter(is_wanted.then(|| Place {
            name: "together".to_owned(),
            tokens: plan.tokens.clone(),
            ..Place::default()
        }))
    }

    /// Finds the effect of each of a plan's cells, for each source in turn.
    pub(super) fn intervene(
        &self,
        mut plan: Plan<'_>,
        sources: &[Source],
        method: Method,
    ) -> Result<Findings> {
        let floats = Floats::of_views(&plan.views)?;
        let mut sized = *self;
        if floats.per_token > 0 {
            sized.batch_tokens = self.fitting_tokens(self.batch_tokens, &plan.read_sites(), floats)?;
        }
        let joint = plan.joint();
        let mut warnings = Vec::from_iter(sized.keep_changing_features(&mut plan, sources)?);
        warnings.extend(plan.sweep.rival_dictionaries().map(|[first, second]| {
            format!("{first} and {second} reconstruct the same site, so there is no row for all features together.")
        }));
        let (is_exact, is_estimated) = (method != Method::Attribution, method != Method::Exact);
        let (places, together) = (plan.all_places(), self.together(&plan, method));
        let each = places.len() * (usize::from(is_exact) + usize::from(is_estimated)) + together.len();
        let kept = if is_exact { joint.needed_sites(&joint.views)? } else { joint.read_sites() };
        if is_estimated {
            let floats =
                Floats { per_token: floats.per_token + self.model.gradient_floats(self.longest()), ..floats };
            sized.batch_tokens = self.fitting_tokens(self.batch_tokens, &kept, floats)?;
        }
        let work = |source: &Source| {
            let tokens = self.mean_tokens(source.target().takes_other_run);
            tokens * plan.passes(method, tokens)
        };
        self.announce_tokens(sources.iter().map(work).sum());
        let first_share = if is_exact { 1.0 } else { 0.5 };
        let report = |done: f64| (self.progress)(first_share * done);
        let measured =
            sized.with_progress(&report).measure(&kept, each * sources.len(), |chunk, collector| {
                for source in sources {
                    let ((run, objective), target) = (chunk.roles(source.direction()), source.target());
                    for view in plan.views.iter().filter(|_| is_exact) {
                        let cells = plan.cells(&plan.window(view)?[0], chunk, target)?;
                        let values = plan.replacements(view, chunk, source)?;
                        collector.add(cells.rows(), |done| {
                            run.patched((&cells, &values), Reach::Total, objective, done)
                        })?;
                    }
                    let gradients = if is_estimated {
                        run.relevance_gradients(&plan.sites(), objective.0)?
                    } else {
                        Vec::new()
                    };
                    for (view, gradient) in plan.views.iter().zip(gradients) {
                        let products = source.change(view, chunk)?.f_mul(&view.gradient(&gradient)?)?;
                        collector.push(plan.cells(view, chunk, target)?.sums(&products)?)?;
                    }
                    if !together.is_empty() {
                        collector.push(joint.all_at_once(chunk, source)?)?;
                    }
                }
                Ok(())
            })?;

        let (mut results, mut all) = (Vec::new(), Vec::new());
        for (index, (source, values)) in
            sources.iter().zip(measured.rows().axis_chunks_iter(Axis(0), each.max(1))).enumerate()
        {
            let effects = |places, values| self.effects_of(source, &measured, places, values);
            let (values, joint) = values.split_at(Axis(0), each - together.len());
            let (first, second) = values.split_at(Axis(0), places.len());
            let mut rows = effects(&places, first)?;
            match method {
                Method::Attribution => {
                    let report =
                        |done: f64| (self.progress)(0.5 + 0.5 * (index as f64 + done) / sources.len() as f64);
                    sized.with_progress(&report).measure_extremes(&plan, source, &mut rows)?;
                }
                Method::Both => {
                    rows.iter_mut().zip(effects(&places, second)?).for_each(|(row, Effect { effect, .. })| {
                        (row.attribution, row.error) = (Some(effect), Some(effect - row.effect));
                    })
                }
                Method::Exact => {}
            }
            let largest_first = matches!(source, Source::Patch(_)) || self.objective == Objective::Kl;
            results.extend(self.ranked(rows, largest_first));
            all.extend(effects(&together, joint)?);
        }
        let mut findings = self.findings(&measured, results, all)?;
        findings.warnings.extend(warnings);
        Ok(findings)
    }

    /// A patch's effects are shares of the gap between the runs. An ablation's are in the objective's own units.
    fn effects_of(
        &self,
        source: &Source,
        measured: &Measured,
        places: &[Place],
        values: ArrayView2<'_, f32>,
    ) -> Result<Vec<Effect>> {
        match source {
            Source::Patch(direction) => self.patching_effects(measured, (places, values), *direction),
            _ => Ok(self.effects(places, values, source.target())),
        }
    }

    /// `rows` hold the estimated effects of all of a plan's places. The highest, the lowest and those of remainders are
    /// replaced by exact effects.
    fn measure_extremes(&self, plan: &Plan<'_>, source: &Source, rows: &mut [Effect]) -> Result<()> {
        rows.iter_mut().for_each(|row| row.attribution = Some(row.effect));
        // Each row's view, and its number among that view's rows.
        let of_view = |view| (0..plan.places(view).len() as i64).map(move |number| (view, number));
        let all = Vec::from_iter(plan.views.iter().flat_map(of_view));
        let mut chosen = extremes(&self.weighted(rows));
        chosen.extend((0..all.len()).filter(|&index| matches!(all[index].0, View::Remainder(_))));
        chosen.sort_unstable();
        chosen.dedup();
        let picked = Vec::from_iter(chosen.iter().map(|&index| all[index]));
        let by_view = || picked.chunk_by(|a, b| a.0 == b.0);
        let kept = plan.needed_sites(by_view().map(|rows| rows[0].0))?;
        let measured = self.measure(&kept, chosen.len(), |chunk, collector| {
            let (run, objective) = chunk.roles(source.direction());
            by_view().try_for_each(|rows| {
                let (view, numbers) = (rows[0].0, Vec::from_iter(rows.iter().map(|&(_, number)| number)));
                let cells = plan.cells(view, chunk, source.target())?.select(&numbers)?;
                let values = plan.replacements(view, chunk, source)?;
                collector
                    .add(cells.rows(), |done| run.patched((&cells, &values), Reach::Total, objective, done))
            })
        })?;
        let places = Vec::from_iter(chosen.iter().map(|&index| rows[index].place.clone()));
        for (&index, exact) in
            chosen.iter().zip(self.effects_of(source, &measured, &places, measured.rows())?)
        {
            let estimate = rows[index].effect;
            rows[index] =
                Effect { attribution: Some(estimate), error: Some(estimate - exact.effect), ..exact };
        }
        Ok(())
    }
}
