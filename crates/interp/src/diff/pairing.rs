//! Two models' weights side by side, and models that are made of both.

use std::collections::BTreeMap;

use tch::{Kind, Tensor};

use super::Remedy;
use data::{
    Result,
    error::{require, usage},
};
use model::{Head, Model, Module, NamedParameter};

const REMEDY: &str = "compare two models of one shape, such as a model and its fine-tune";

/// A model with the later model's settings, in which `each` makes every tensor from the later and the earlier
/// parameter. An embedding table that both models tie to their output matrix is made once, and stays tied.
pub(super) fn mix_parameters(
    later: &Model,
    earlier: &Model,
    mut each: impl FnMut(&NamedParameter, &NamedParameter) -> Result<Tensor>,
) -> Result<Model> {
    let (mut later, mut earlier) = (later.clone(), earlier.clone());
    // A head that only one model has is left out.
    if let Some(reason) = later.head.as_ref().and(earlier.head.as_ref()).err().cloned() {
        (later.head, earlier.head) = (Err(reason.clone()), Err(reason));
    }
    let lacking = |module| usage!("only one of the models has a bias, norm or table in {module}; {REMEDY}");
    let mut unpaired =
        BTreeMap::from_iter(earlier.named_parameters().into_iter().map(|old| (old.name.clone(), old)));
    let mut tied_table = None::<Tensor>;
    let mixed = later.map_parameters(|new| {
        let old = unpaired.remove(&new.name).ok_or_else(|| lacking(new.module))?;
        check_sizes(new, &old)?;
        if !(new.is_tied && old.is_tied) {
            return each(new, &old);
        }
        let table = tied_table.take().map_or_else(|| each(new, &old), Ok)?;
        Ok(tied_table.insert(table).shallow_clone())
    })?;
    unpaired.values().map(|old| old.module).min().map_or(Ok(mixed), |module| Err(lacking(module)))
}

/// The later model's vocabulary may have grown.
fn check_sizes(later: &NamedParameter, earlier: &NamedParameter) -> Result<()> {
    let (new, old) = (later.tensor.size(), earlier.tensor.size());
    require!(
        new == old || later.is_by_token() && new[0] > old[0] && new[1..] == old[1..],
        "the earlier model has weights of shape {old:?} in {}, where the later has {new:?}; {REMEDY}",
        later.module
    );
    Ok(())
}

/// An earlier tensor, with the later one's rows for any tokens that were added.
pub(super) fn with_added_rows(earlier: Tensor, later: &Tensor) -> Result<Tensor> {
    Ok(match earlier.size()[0] {
        rows if rows < later.size()[0] => Tensor::f_cat(&[earlier, later.f_slice(0, rows, None, 1)?], 0)?,
        _ => earlier,
    })
}

/// A model that shares the memory of `model`, and has the head of `owner`.
fn with_head(model: &Model, owner: &Model) -> Model {
    Model { head: owner.head.clone(), ..model.clone() }
}

/// Rounding would otherwise be reported as a change of the weights.
fn check_run_alike(before: &Model, after: &Model) -> Result<()> {
    let [old, new] = [before, after]
        .map(|model| format!("{} on {:?}", if model.is_bf16() { "bf16" } else { "f32" }, model.device()));
    require!(
        old == new,
        "one model runs in {old} and the other in {new}; load both with the same precision and device"
    );
    Ok(())
}

fn check_shapes(before: &Model, after: &Model) -> Result<()> {
    // Mixed models take the later model's settings, so the earlier model must have the same ones.
    let of_heads =
        before.head.as_ref().ok().zip(after.head.as_ref().ok()).filter(|(old, new)| old.output == new.output);
    let of_heads = of_heads.map(|(old, new)| {
        let describe = |head: &Head| {
            let cap = head.soft_cap.map_or("no cap".to_owned(), |cap| format!("a cap of {cap}"));
            ("their heads", if head.reads_mean { "mean pooling".to_owned() } else { cap })
        };
        (describe(old), describe(new))
    });
    match before.settings().into_iter().zip(after.settings()).chain(of_heads).find(|(old, new)| old != new) {
        Some(((setting, old), (_, new))) => {
            Err(usage!("the models differ in {setting}, {old} against {new}; {REMEDY}"))
        }
        None => Ok(()),
    }
}

/// Two models whose tensors correspond one to one.
pub(super) struct ModelPair {
    /// The earlier model, with the later model's rows for any new tokens.
    earlier: Model,
    pub later: Model,
}

impl ModelPair {
    /// If `head` names a model, both get its head.
    pub fn new(before: &Model, after: &Model, head: Option<&Model>) -> Result<Self> {
        check_shapes(before, after)?;
        check_run_alike(before, after)?;
        let later = with_head(after, head.unwrap_or(after));
        let earlier = mix_parameters(&later, &with_head(before, head.unwrap_or(before)), |new, old| {
            with_added_rows(old.tensor.shallow_clone(), &new.tensor)
        })?;
        Ok(Self { earlier, later })
    }

    /// The later model with some modules' earlier weights. Nothing is copied.
    pub fn restored(&self, is_restored: impl Fn(Module) -> bool) -> Result<Model> {
        mix_parameters(&self.later, &self.earlier, |new, old| {
            Ok(if is_restored(new.module) { old } else { new }.tensor.shallow_clone())
        })
    }

    /// Whether restoring every module gives back the earlier model itself, whose scores are then known.
    pub fn restores_exactly(&self, before: &Model) -> bool {
        let sizes =
            |model: &Model| Vec::from_iter(model.named_parameters().iter().map(|own| own.tensor.size()));
        before.intervention.is_none()
            && self.later.intervention.is_none()
            && sizes(before) == sizes(&self.earlier)
    }

    pub fn repaired(&self, remedy: &Remedy) -> Result<Model> {
        match remedy {
            Remedy::Parts(modules) => self.restored(|module| modules.contains(&module)),
            Remedy::Interpolation(percent) => self.interpolated(percent / 100.0),
            Remedy::Bias(bias) => self.later.map_parameters(|own| match own.name == bias.parameter {
                true => bias.add_to(&own.tensor),
                false => Ok(own.tensor.shallow_clone()),
            }),
        }
    }

    /// The sums are in f32, since half precision would round a light repair away.
    fn interpolated(&self, share: f64) -> Result<Model> {
        let mut model = mix_parameters(&self.later, &self.earlier, |new, old| {
            let (from, to) = (new.tensor.f_to_kind(Kind::Float)?, old.tensor.f_to_kind(Kind::Float)?);
            Ok(if from.f_equal(&to)? { new.tensor.shallow_clone() } else { from.f_lerp(&to, share)? })
        })?;
        for matrix in model
            .blocks
            .iter_mut()
            .flat_map(|block| block.matrices_mut())
            .filter(|matrix| matrix.rounds_input)
        {
            matrix.weight = matrix.weight.with_values(matrix.weight.f_to_kind(Kind::BFloat16)?);
        }
        Ok(model)
    }

    pub fn weight_changes(&self) -> Result<BTreeMap<Module, WeightChange>> {
        let mut all = BTreeMap::<Module, WeightChange>::new();
        mix_parameters(&self.later, &self.earlier, |new, old| {
            let (sums, new, old) = (all.entry(new.module).or_default(), &new.tensor, &old.tensor);
            sums.weights += new.numel();
            // In pieces, since an embedding table is large, and a sum in f32 over all of it inexact.
            for (new, old) in new.f_split(256, 0)?.iter().zip(old.f_split(256, 0)?) {
                let old = old.f_to_kind(Kind::Float)?;
                let squares = |x: &Tensor| x.f_square()?.f_sum(None)?.f_double_value(&[]);
                sums.changes += squares(&new.f_sub(&old)?)?;
                sums.sizes += squares(&old)?;
            }
            Ok(new.shallow_clone())
        })?;
        Ok(all)
    }
}

/// How far some weights moved.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WeightChange {
    pub weights: usize,
    /// The sum of the squared changes.
    pub changes: f64,
    /// The sum of the squared earlier weights.
    sizes: f64,
}

impl WeightChange {
    /// The norm of the change divided by the norm of the earlier weights.
    pub fn relative(self) -> f64 {
        if self.changes == 0.0 { 0.0 } else { (self.changes / self.sizes).sqrt() }
    }
}

impl std::iter::Sum for WeightChange {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            weights: a.weights + b.weights,
            changes: a.changes + b.changes,
            sizes: a.sizes + b.sizes,
        })
    }
}
