//! Choosing a dictionary's features, or saved directions, as the rows of a sweep.

use std::sync::Arc;

use tch::{Device, Kind, Tensor};

use super::{Components, Experiment, Sweep, Unit, intervene::Source, plan::Plan};
use crate::units::AnyUnit;
use data::{
    Result,
    error::{require, usage},
    options::{option, refuse},
};
use model::{Basis, Model, View};

/// What a sweep of features has as its [`Sweep::site`].
const FEATURES: &str = "features";

/// The features of one basis, or its remainder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ChosenFeatures {
    view: View,
    /// The features' indices, in ascending order. `None` stands for all of them, or for a remainder.
    indices: Option<Vec<usize>>,
    /// Whether the user named these units, and not only their dictionary.
    is_named: bool,
}

impl Sweep {
    /// Sweeps units of bases in place of the site: every feature and the remainder of `dictionaries`, and `units`.
    pub fn of_features(mut self, dictionaries: &[Arc<dyn Basis>], units: &[AnyUnit]) -> Result<Self> {
        for basis in dictionaries {
            let views = [View::Features(basis.clone()), View::Remainder(basis.clone())];
            require!(self.chosen(&views[0]).is_none(), "{} is given twice; name it once", basis.name());
            self.features.extend(views.map(|view| ChosenFeatures { view, indices: None, is_named: false }));
        }
        for unit in units {
            let (view, index) = match unit {
                AnyUnit::Own(_) => {
                    return Err(usage!(
                        "{unit} is part of the model, and no feature or direction; choose it with {}, {} or {}",
                        option("head"),
                        option("neuron"),
                        option("site")
                    ));
                }
                AnyUnit::Feature(_, index) => (unit.view(), Some(*index)),
                AnyUnit::Remainder(_) => (unit.view(), None),
            };
            let Some(chosen) = self.features.iter_mut().find(|chosen| chosen.view == view) else {
                self.features.push(ChosenFeatures {
                    view,
                    indices: index.map(|index| vec![index]),
                    is_named: true,
                });
                continue;
            };
            require!(
                chosen.is_named,
                "{} takes every feature, and so {unit} too; leave that dictionary out to take only the named features",
                option("dictionary")
            );
            if let Some(indices) = &mut chosen.indices {
                indices.extend(index);
                indices.sort_unstable();
                indices.dedup();
            }
        }
        self.features.sort_by_key(|chosen| chosen.view.site());
        if !self.features.is_empty() {
            FEATURES.clone_into(&mut self.site);
        }
        Ok(self)
    }

    fn chosen(&self, view: &View) -> Option<&ChosenFeatures> {
        self.features.iter().find(|chosen| chosen.view == *view)
    }

    /// The indices of a view's chosen features, unless the whole view is chosen.
    pub(super) fn features_in(&self, view: &View) -> Option<&[usize]> {
        self.chosen(view)?.indices.as_deref()
    }

    pub(super) fn is_unnamed_remainder(&self, view: &View) -> bool {
        matches!(view, View::Remainder(_)) && self.chosen(view).is_some_and(|chosen| !chosen.is_named)
    }

    /// Whether the features that no intervention changes get no row.
    pub fn omits_unchanged_features(&self) -> bool {
        self.by == Unit::Feature && self.features.iter().any(|chosen| !chosen.is_named)
    }

    /// Whether ablation leaves the first token alone for some of the features.
    pub fn spares_first_token(&self, model: &Model) -> bool {
        self.features.iter().any(|chosen| chosen.view.spares_first_token(model))
    }

    /// Two whole dictionaries of one site. Changing both at once would change the site twice over.
    pub(super) fn rival_dictionaries(&self) -> Option<[&str; 2]> {
        let whole = self.features.iter().filter(|chosen| self.is_unnamed_remainder(&chosen.view));
        let bases = Vec::from_iter(whole.filter_map(|chosen| chosen.view.basis()));
        let rivals = bases.windows(2).find(|both| both[0].writes() == both[1].writes())?;
        Some([rivals[0].name(), rivals[1].name()])
    }

    /// The bases whose units are swept, in the order of their sites.
    fn bases(&self) -> Vec<&Arc<dyn Basis>> {
        let mut bases = Vec::from_iter(self.features.iter().filter_map(|chosen| chosen.view.basis()));
        bases.dedup_by(|a, b| Arc::ptr_eq(a, b));
        bases
    }

    pub(super) fn feature_views(&self) -> Result<Vec<View>> {
        let Components { layers, heads } = &self.components;
        let of_sites = [
            ("layer", !layers.is_empty()),
            ("head", !heads.is_empty()),
            ("neuron", !self.neurons.is_empty()),
            ("window", self.window != 1),
        ];
        refuse(&of_sites, "plays no part in a sweep of features, which have a site of their own")?;
        require!(
            !matches!(self.by, Unit::Head | Unit::Neuron | Unit::Token),
            "features are swept by feature, position, span or layer, not by {}",
            self.by
        );
        for basis in self.bases() {
            require!(
                basis.writes().check_sweep().is_ok(),
                "{} is at the site {}, which cannot be swept; use one of the residual stream, or of a block's output",
                basis.name(),
                basis.writes().name()
            );
        }
        Ok(self.features.iter().map(|chosen| chosen.view.clone()).collect())
    }
}

impl Experiment<'_> {
    /// In a sweep by feature, keeps only those of a dictionary's features that some source changes at a chosen token.
    /// The others have an effect of exactly 0. Returns a warning if that is so of features that were named.
    pub(super) fn keep_changing_features(
        &self,
        plan: &mut Plan<'_>,
        sources: &[Source],
    ) -> Result<Option<String>> {
        let is_of_features = |chosen: &&mut ChosenFeatures| matches!(chosen.view, View::Features(_));
        if plan.sweep.by != Unit::Feature {
            return Ok(None);
        }
        for chosen in plan.sweep.features.iter_mut().filter(is_of_features) {
            let size = chosen.view.basis().map_or(Ok(0), |basis| basis.size())?;
            chosen.indices.get_or_insert_with(|| Vec::from_iter(0..size));
        }
        let views = Vec::from_iter(plan.views.iter().filter(|view| matches!(view, View::Features(_))));
        let mut counts = Vec::from_iter(views.iter().map(|_| Tensor::from(0.0)));
        let sites = plan.read_sites();
        for chunk in self.chunks(&sites, self.batch_tokens) {
            let (_, chunk) = chunk?;
            for (view, count) in views.iter().zip(&mut counts) {
                for source in sources {
                    let changes = source.change(view, &chunk)?.f_ne(0)?;
                    let sums = plan.cells(view, &chunk, source.target())?.sums(&changes)?;
                    *count = count
                        .f_add(&sums.f_sum_dim_intlist(1, false, Kind::Double)?.f_to_device(Device::Cpu)?)?;
                }
            }
        }
        let mut idle = Vec::new();
        for (chosen, counts) in plan.sweep.features.iter_mut().filter(is_of_features).zip(counts) {
            let (Some(basis), Some(indices)) = (chosen.view.basis(), &mut chosen.indices) else { continue };
            let counted = indices.iter().copied().zip(Vec::<f64>::try_from(counts)?);
            let (changing, still): (Vec<_>, Vec<_>) = counted.partition(|&(_, count)| count > 0.0);
            if chosen.is_named {
                idle.extend(
                    still.into_iter().map(|(index, _)| AnyUnit::Feature(basis.clone(), index).to_string()),
                );
            } else {
                *indices = changing.into_iter().map(|(index, _)| index).collect();
            }
        }
        let sweep = &plan.sweep;
        plan.views.retain(|view| sweep.features_in(view).is_none_or(|indices| !indices.is_empty()));
        Ok((!idle.is_empty()).then(|| {
            format!(
                "The effect of {} is 0 because nothing changes there: at the chosen tokens, the new activation equals the old.",
                idle.join(", ")
            )
        }))
    }
}
