//! Switching units off, or pushing them, at every position of a pass.

use tch::Tensor;

use crate::units::{AnyUnit, Bases, UnitName};
use data::{
    Error, Result,
    error::{require, usage},
};
use model::{EditViews, Hook, Model, Prompt, Prompts, Unit, View};

/// `UNIT=SCALE`, which adds `scale` times what the unit writes. For a neuron, a feature or a direction that is its
/// one direction, so its activation rises by `scale`. Any other unit's output is multiplied by `1 + scale`.
#[derive(Clone, Debug, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Steer {
    pub unit: UnitName,
    pub scale: f64,
}

impl std::str::FromStr for Steer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (unit, scale) = text.rsplit_once('=').unwrap_or((text, ""));
        let scale = scale.trim().parse().ok().filter(|&scale: &f64| (scale as f32).is_finite());
        let scale =
            scale.ok_or_else(|| usage!("`{text}` is no unit with a scale; write it as L11N2627=5"))?;
        Ok(Self { unit: unit.parse()?, scale })
    }
}

impl TryFrom<String> for Steer {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
struct Steered {
    unit: AnyUnit,
    scale: f64,
}

/// Some units to set to zero, and others to steer.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Steering {
    ablated: Vec<AnyUnit>,
    steered: Vec<Steered>,
    /// The units' views, each once.
    #[serde(skip)]
    views: Vec<View>,
}

/// Whether setting one unit to zero leaves nothing of another.
fn holds(whole: &AnyUnit, part: &AnyUnit) -> bool {
    match (whole, part) {
        (AnyUnit::Own(whole), AnyUnit::Own(part)) => part.block() == *whole,
        (AnyUnit::Own(whole @ (Unit::Attention { .. } | Unit::FeedForward { .. })), _) => {
            part.view().site() == whole.site()
        }
        _ => false,
    }
}

impl Steering {
    /// Refuses units that the model lacks, and changes that could not show.
    pub fn new(bases: &mut Bases<'_>, ablated: &[UnitName], steered: &[Steer]) -> Result<Self> {
        let steered = steered.iter().map(|steer| Ok((bases.unit(&steer.unit)?, steer.scale)));
        let steered = steered.collect::<Result<_>>()?;
        Self::of_units(bases.units(ablated)?, steered)
    }

    /// [`Steering::new`] for units that are open already. Each steered unit comes with its scale.
    pub fn of_units(ablated: Vec<AnyUnit>, steered: Vec<(AnyUnit, f64)>) -> Result<Self> {
        let steered = Vec::from_iter(steered.into_iter().map(|(unit, scale)| Steered { unit, scale }));
        let units = Vec::from_iter(ablated.iter().chain(steered.iter().map(|steer| &steer.unit)));
        let mut views = Vec::new();
        for (index, unit) in units.iter().enumerate() {
            require!(!units[..index].contains(unit), "{unit} is changed twice; name it once");
            views.extend(Some(unit.view()).filter(|view| !views.contains(view)));
        }
        for Steered { unit, .. } in &steered {
            if let Some(block) = ablated.iter().find(|block| holds(block, unit)) {
                return Err(usage!("{unit} is part of {block}, which is ablated; leave one of them out"));
            }
        }
        Ok(Self { ablated, steered, views })
    }

    pub fn is_empty(&self) -> bool {
        self.views.is_empty()
    }

    /// Each change in words.
    pub fn describe(&self, model: &Model) -> Vec<String> {
        let spared = |unit: &AnyUnit| {
            if unit.view().spares_first_token(model) { ", except at the first token" } else { "" }
        };
        let steered = self.steered.iter().map(|Steered { unit, scale }| match unit.has_one_direction() {
            true => format!("{scale:+} on the activation of {unit}"),
            false => format!("the output of {unit} times {}{}", (1.0 + scale) as f32, spared(unit)),
        });
        self.ablated.iter().map(|unit| format!("{unit} set to zero{}", spared(unit))).chain(steered).collect()
    }

    /// The hook for a batch of prompts that are padded on the left, and for any tokens that follow them. It must see
    /// their columns in order.
    pub fn hook<'a>(&'a self, model: &'a Model, prompts: &[Prompt]) -> impl Hook + use<'a> {
        let starts = Vec::from_iter(Prompts::new(prompts).starts.into_iter().map(|start| start as i64));
        let mut columns_seen = vec![0; self.views.len()];
        EditViews::new(&self.views, move |index, old: &Tensor| {
            let (view, first) = (&self.views[index], columns_seen[index]);
            columns_seen[index] += old.size()[1];
            // The final norm is computed only where a token is predicted.
            let spares = view.spares_first_token(model) && !view.site().is_after_layers();
            let columns = Tensor::f_arange_start(first, columns_seen[index], tch::kind::INT64_CPU)?;
            let is_first = || {
                let is_first = Tensor::f_from_slice(&starts)?.f_unsqueeze(1)?.f_eq_tensor(&columns)?;
                is_first.f_unsqueeze(2)?.f_to_device(old.device())
            };
            self.apply(view, old, spares.then(is_first).transpose()?.as_ref())
        })
    }

    /// A view's new values. Where `is_spared` is true, no activation is set to zero or multiplied.
    fn apply(&self, view: &View, old: &Tensor, is_spared: Option<&Tensor>) -> Result<Tensor> {
        let ablated = self.ablated.iter().map(|unit| (unit, None));
        let changes = ablated.chain(self.steered.iter().map(|steer| (&steer.unit, Some(steer.scale))));
        changes.filter(|(unit, _)| unit.view() == *view).try_fold(
            old.shallow_clone(),
            |values, (unit, scale)| {
                let own = unit.activation(&values)?;
                let new = match scale {
                    Some(scale) if unit.has_one_direction() => {
                        return unit.with_activation(&values, &own.f_add_scalar(scale)?);
                    }
                    Some(scale) => own.f_mul_scalar(1.0 + scale)?,
                    None => own.f_zeros_like()?,
                };
                let new = is_spared
                    .into_iter()
                    .try_fold(new, |new, is_spared| own.f_where_self(is_spared, &new))?;
                unit.with_activation(&values, &new)
            },
        )
    }
}
