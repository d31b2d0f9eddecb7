//! A probe at each of some sites, with its controls and its causal effects, and the choice of the best site.

use std::path::Path;

use tch::{Device, Tensor};

use super::{
    DirectionOrigin, Effects, ProbeSet, SavedDirection, Split,
    alignment_search::{BATCH_COUPLES, find_subspaces},
    effects::{Change, MAX_COUPLES, SiteChanges},
    fit::{Labellings, SiteData},
    read::{indices, read_vectors},
    shift::Tester,
};
use crate::dictionary::site_width;
use data::{
    Error, Result,
    analysis::PromptEstimate,
    error::{require, usage},
    interrupt,
    names::named_enum,
    options::option,
};
use hub::Checkpoint;
use model::{Model, Site, convert::is_finite, memory};

/// The number of shuffles of the labels, and of random directions, over which a control is averaged.
const CONTROL_DRAWS: usize = 32;
/// Each of these costs a regression.
const LOGISTIC_SHUFFLES: usize = 8;

named_enum! {
    /// How a direction is found.
    pub enum ProbeMethod as "method" {
        /// From one label's mean to the other's.
        MeanDifference = "mean-difference",
        Logistic = "logistic",
        /// Regression onto the classes, as in `lens` and `forgetting`.
        Ridge = "ridge",
        /// Distributed alignment search.
        Das = "das",
        /// A baseline for steering, as long as the difference of means.
        Random = "random",
    }
}

pub struct Search<'a> {
    /// At least one, all of one width.
    pub sites: &'a [Site],
    pub method: ProbeMethod,
    /// How many of a site's coordinates a direction may use, if not all.
    pub sparse: Option<usize>,
    /// The steps of distributed alignment search.
    pub steps: usize,
    /// It is told the share that is done of a stage, and the stage.
    pub progress: &'a dyn Fn(f64, &str),
    /// It is told about how many floating-point operations the model's passes will take.
    pub announce: &'a dyn Fn(f64),
}

/// A measure of a direction, beside the same measure of directions from shuffled labels and of random directions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Controlled {
    pub found: PromptEstimate,
    pub shuffled: f64,
    pub random: f64,
}

/// One site's results on the test split.
#[derive(Debug)]
pub struct ProbeRow {
    pub site: Site,
    /// Balanced accuracy, on which chance is 1 over the number of labels.
    pub accuracy: Controlled,
    pub validation_accuracy: f64,
    pub effects: Option<Effects>,
    /// The coordinates of a sparse direction, from 0. The one that separates the labels best comes first.
    pub coordinates: Vec<i64>,
    /// The subspaces of the probe, of the shuffled labels and of the random draws.
    subspaces: [Tensor; 3],
    centre: Tensor,
    /// The higher, the better the site does on the validation split.
    merit: [f64; 2],
}

#[derive(Debug)]
pub struct ProbeFindings {
    pub method: ProbeMethod,
    pub rows: Vec<ProbeRow>,
    /// The index of the row that does best on the validation split.
    pub chosen: usize,
    /// The untouched objective's difference within a couple, and the number of couples; or the reason that no effect
    /// was measured.
    pub gap: std::result::Result<(PromptEstimate, usize), String>,
    /// Every item's vector at the chosen site.
    vectors: Tensor,
}

impl Search<'_> {
    fn check(&self, model: &Model, set: &ProbeSet) -> Result<()> {
        self.sites.iter().try_for_each(|&site| model.check(site))?;
        let width = site_width(model, self.sites[0])?;
        require!(
            self.sparse.is_none_or(|count| (1..=width).contains(&count)),
            "{} must be from 1 to {width}, the width of the site",
            option("sparse")
        );
        // One site at a time is also held several times over in f64.
        let activations = set.items.len() * width * (4 * self.sites.len() + 40);
        // Every site keeps its controls' subspaces, and one site at a time has the controls' labels and scores.
        let controls = 16 * CONTROL_DRAWS * set.labels.len() * (width * self.sites.len() + set.items.len());
        let remedy = format!(
            "lower {}, choose some layers with {}, or choose one label with {}",
            option("inputs"),
            option("layer"),
            option("label")
        );
        memory::require_room(Device::Cpu, (activations + controls) as u128, "the probes take", &remedy)
    }

    /// A changed pass begins at its site, and in a decoder at the first changed token.
    fn operations(&self, model: &Model, set: &ProbeSet) -> f64 {
        let lengths = || set.items.iter().map(|item| item.prompt.tokens.len());
        let skipped = set.items.iter().filter(|_| model.can_skip_prefix()).map(|item| item.tokens[0]);
        let tokens = lengths().sum::<usize>() as f64;
        let of_a_couple = 2.0 * (tokens - skipped.sum::<usize>() as f64) / set.items.len() as f64;
        let later_layers = self.sites.iter().map(|site| (model.layers() + 1).saturating_sub(site.layer()));
        // An effect takes seven passes. A step takes one forward and one backward, for the search and for its control.
        let searched = if self.method == ProbeMethod::Das { 4 * self.steps * BATCH_COUPLES } else { 0 };
        let passes =
            (7 * set.couples_in(Split::Test, MAX_COUPLES).len() + searched) * later_layers.sum::<usize>();
        model.operations(lengths().max().unwrap_or(1))
            * (tokens + of_a_couple * passes as f64 / model.layers() as f64)
    }

    /// `learned` has the subspaces of distributed alignment search.
    fn fit(
        &self,
        set: &ProbeSet,
        site: Site,
        vectors: &Tensor,
        learned: Option<&Tensor>,
    ) -> Result<ProbeRow> {
        let data = SiteData::new(set, vectors, self.sparse)?;
        let draws = if self.method == ProbeMethod::Logistic { LOGISTIC_SHUFFLES } else { CONTROL_DRAWS };
        let labellings = [Labellings::new(set, 1, false)?, Labellings::new(set, draws, true)?];
        let fit = |is_control: usize| match (learned, self.method) {
            (Some(learned), _) => {
                data.nearest_mean(&labellings[is_control], learned.f_narrow(0, is_control as i64, 1)?)
            }
            (_, ProbeMethod::Logistic) => data.logistic(&labellings[is_control]),
            (_, ProbeMethod::Ridge) => data.ridge(&labellings[is_control]),
            (_, ProbeMethod::Random) if is_control == 0 => data.random(1, 1),
            _ => data.mean_difference(&labellings[is_control]),
        };
        let classifiers = [fit(0)?, fit(1)?, data.random(CONTROL_DRAWS, 0)?];
        let [found, shuffled, random] =
            classifiers.each_ref().map(|each| data.balanced_accuracy(each, Split::Test));
        let validation_accuracy = data.balanced_accuracy(&classifiers[0], Split::Validation)?.mean;
        let mut coordinates = Vec::new();
        if let Some(count) = self.sparse {
            let is_used = classifiers[0].subspaces.f_abs()?.f_amax([0, 1].as_slice(), false)?.f_gt(1e-9)?;
            let merits = data.separations(&labellings[0])?.f_view(-1)?.f_add(&is_used.f_mul_scalar(1e6)?)?;
            coordinates = Vec::try_from(merits.f_topk(count as i64, 0, true, true)?.1)?;
        }
        Ok(ProbeRow {
            site,
            accuracy: Controlled { found: found?, shuffled: shuffled?.mean, random: random?.mean },
            validation_accuracy,
            effects: None,
            coordinates,
            merit: [validation_accuracy, data.margin(&classifiers[0], Split::Validation)?],
            subspaces: classifiers.map(|each| each.subspaces),
            centre: data.centre,
        })
    }
}

/// Each row's site with some changes within the row's subspaces.
fn changes<'a>(
    rows: &'a [ProbeRow],
    vectors: &'a [Tensor],
    of: impl Fn(&'a [Tensor; 3]) -> Vec<Change<'a>>,
) -> Vec<SiteChanges<'a>> {
    let at_site = |(row, vectors): (&'a ProbeRow, &'a Tensor)| SiteChanges {
        site: row.site,
        vectors,
        centre: &row.centre,
        changes: of(&row.subspaces),
    };
    rows.iter().zip(vectors).map(at_site).collect()
}

pub fn search(model: &Model, set: &ProbeSet, options: &Search<'_>) -> Result<ProbeFindings> {
    let &Search { sites, method, steps, progress, .. } = options;
    options.check(model, set)?;
    let is_coupled = Split::ALL.iter().all(|&split| !set.couples_in(split, 1).is_empty());
    let objective = set.objective.clone().and_then(|objective| {
        is_coupled
            .then_some(objective)
            .ok_or_else(|| "too few examples have answers that can be compared".to_owned())
    });
    if let (ProbeMethod::Das, Err(reason)) = (method, &objective) {
        return Err(usage!(
            "distributed alignment search learns from the model's answers, and {reason}; choose another {}",
            option("method")
        ));
    }

    (options.announce)(options.operations(model, set));
    let prompts = Vec::from_iter(set.items.iter().map(|item| (&item.prompt, &item.tokens[..])));
    let mut vectors = read_vectors(model, &prompts, sites, &|share| progress(share, "reading"))?;
    if !vectors.iter().map(is_finite).collect::<Result<Vec<_>>>()?.into_iter().all(|is_finite| is_finite) {
        return Err(Error::Failed(
            "the model's activations are NaN or infinite; check its weights".to_owned(),
        ));
    }
    let tester =
        objective.as_ref().ok().map(|&objective| Tester::new(model, set, objective, sites)).transpose()?;
    let searcher = tester.as_ref().filter(|_| method == ProbeMethod::Das);
    let learn =
        |tester| find_subspaces(tester, (sites, &vectors), steps, &|share| progress(share, "searching"));
    let learned = searcher.map(learn).transpose()?.unwrap_or_default();
    let mut rows = Vec::new();
    for (index, &site) in sites.iter().enumerate() {
        interrupt::check()?;
        rows.push(options.fit(set, site, &vectors[index], learned.get(index))?);
        progress((index + 1) as f64 / sites.len() as f64, "fitting");
    }

    if let Some(tester) = searcher.filter(|_| sites.len() > 1) {
        let swaps = changes(&rows, &vectors, |[found, ..]| vec![Change::Swap(found)]);
        let outcomes = tester.outcomes(Split::Validation, &swaps, &|share| progress(share, "choosing"))?;
        rows.iter_mut()
            .enumerate()
            .for_each(|(index, row)| row.merit = [-outcomes.squared_error(index), 0.0]);
    }
    let gap = match (&tester, objective) {
        (Some(tester), Ok(objective)) => {
            let all = changes(&rows, &vectors, |three| {
                three
                    .iter()
                    .map(Change::Swap)
                    .chain(three.iter().map(Change::Removal))
                    .chain([Change::WholeSwap])
                    .collect()
            });
            let outcomes = tester.outcomes(Split::Test, &all, &|share| progress(share, "intervening"))?;
            rows.iter_mut()
                .enumerate()
                .for_each(|(index, row)| row.effects = Some(outcomes.effects(index, objective)));
            Ok((outcomes.gap(), outcomes.couples()))
        }
        (_, objective) => Err(objective.err().unwrap_or_default()),
    };
    let chosen = (1..rows.len())
        .fold(0, |best, index| if rows[index].merit > rows[best].merit { index } else { best });
    Ok(ProbeFindings { method, rows, chosen, gap, vectors: vectors.swap_remove(chosen) })
}

impl ProbeFindings {
    /// The chosen direction and its centre, each `[width]`. The direction points to the second label, and its length is
    /// the distance between the labels along it.
    pub fn direction(&self, set: &ProbeSet) -> Result<[Tensor; 2]> {
        set.two_labels()?;
        let (unit, data) =
            (self.rows[self.chosen].subspaces[0].f_view(-1)?, SiteData::new(set, &self.vectors, None)?);
        let difference =
            data.offsets(&Labellings::new(set, 1, false)?)?.f_get(0)?.f_get(1)?.f_mul_scalar(2.0)?;
        let along = difference.f_dot(&unit)?.f_double_value(&[])?;
        let length = match self.method {
            ProbeMethod::MeanDifference | ProbeMethod::Logistic | ProbeMethod::Ridge => along.abs(),
            ProbeMethod::Random => difference.f_norm()?.f_double_value(&[])?,
            // What a pair's prompts differ in may have either sign, so that the means are equal.
            ProbeMethod::Das => {
                let items = Vec::from_iter(
                    set.couples_in(Split::Training, usize::MAX).iter().flat_map(|couple| couple.items),
                );
                let values =
                    data.centred.f_index_select(0, &indices(&items)?)?.f_mv(&unit)?.f_view([-1, 2])?;
                values
                    .f_select(1, 0)?
                    .f_sub(&values.f_select(1, 1)?)?
                    .f_abs()?
                    .f_mean(None)?
                    .f_double_value(&[])?
            }
        };
        Ok([unit.f_mul_scalar(length.copysign(along))?, data.centre])
    }

    /// Saves the chosen direction, for [`SavedDirection::open`].
    pub fn save(&self, path: &Path, checkpoint: &Checkpoint, set: &ProbeSet) -> Result<()> {
        let (method, labels) = (self.method.to_string(), set.two_labels()?);
        let origin = DirectionOrigin { method, labels, covers_first_token: set.reads_first_token() };
        SavedDirection::write(
            path,
            checkpoint,
            self.rows[self.chosen].site,
            self.direction(set)?.each_ref(),
            origin,
        )
    }
}
