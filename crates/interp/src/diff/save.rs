//! Writing the later of two checkpoints with a repair.

use std::{collections::BTreeMap, path::Path};

use tch::{Kind, Tensor};

use super::{
    NamedModel, Remedy,
    pairing::{mix_parameters, with_added_rows},
};
use data::{Error, Result, error::usage, store::NewFolder};
use hub::{Checkpoint, Origin};
use model::Model;

fn origin(checkpoint: &Checkpoint) -> Result<&Origin> {
    checkpoint.origin.as_ref().ok_or_else(|| {
        usage!(
            "{} is an import, which cannot be saved from; give the folder or hub name that it came from",
            checkpoint.source
        )
    })
}

/// Refuses what would keep [`save_restored`] from writing a folder, before any time is spent.
pub fn check_can_save(checkpoint: &Checkpoint, earlier: &Checkpoint, folder: impl AsRef<Path>) -> Result<()> {
    origin(checkpoint).and(origin(earlier)).and_then(|_| NewFolder::begin(folder.as_ref())).map(drop)
}

/// Whether a saved tensor is the one that was measured. Interpolated weights are worked out again from the stored
/// ones, which may round differently.
fn is_as_measured(saved: &Tensor, measured: &Tensor, remedy: &Remedy) -> Result<bool> {
    let (saved, measured) = (saved.f_to_kind(measured.kind())?, measured.f_to_device(saved.device())?);
    let Remedy::Interpolation(_) = remedy else { return Ok(saved.f_equal(&measured)?) };
    let largest = |values: &Tensor| values.f_abs()?.f_max()?.f_double_value(&[]);
    let rounding = if measured.kind() == Kind::Float { 1e-5 } else { 0.02 };
    Ok(largest(&saved.f_sub(&measured)?)? <= rounding * largest(&measured)?)
}

/// Writes a new folder that `transformers` loads: this model, with its own head and tokenizer, after a repair.
/// Weights that the repair works out are stored in f32, since a shorter format would round a light repair away.
pub fn save_restored(
    checkpoint: &Checkpoint,
    earlier: &Checkpoint,
    remedy: &Remedy,
    folder: impl AsRef<Path>,
) -> Result<()> {
    let (earlier_origin, origin, folder) =
        (origin(earlier)?, origin(checkpoint)?, NewFolder::begin(folder.as_ref())?);
    let keeps_head = NamedModel::from(earlier).has_other_head(checkpoint.into());
    let compared = |model: &Model| match keeps_head {
        true => Model { head: Err(String::new()), ..model.clone() },
        false => model.clone(),
    };
    let mut replaced = BTreeMap::new();
    mix_parameters(&compared(&checkpoint.model), &compared(&earlier.model), |new, old| {
        data::interrupt::check()?;
        let own = || origin.raw(&new.stored_name);
        let earlier = || with_added_rows(earlier_origin.raw(&old.stored_name)?, &own()?);
        let values = match remedy {
            Remedy::Parts(modules) if modules.contains(&new.module) => Some(earlier()?),
            Remedy::Interpolation(percent) => Some(
                own()?
                    .f_to_kind(Kind::Float)?
                    .f_lerp(&earlier()?.f_to_kind(Kind::Float)?, percent / 100.0)?,
            ),
            Remedy::Bias(bias) if bias.parameter == new.name => Some(bias.add_to(&own()?)?),
            _ => None,
        };
        replaced.extend(values.map(|values| (new.stored_name.to_string(), values)));
        Ok(new.tensor.shallow_clone())
    })?;
    let (saved, tokenizer) = origin.write(folder.path(), replaced)?;

    // The folder must hold the very model that was measured.
    let measured = NamedModel::from(earlier).pair_with(checkpoint.into(), checkpoint.into())?;
    if !tokenizer.is_same_as(&checkpoint.tokenizer)? {
        return Err(Error::Failed(format!(
            "the tokenizer that {} was measured with would be read differently beside its config.json, so no folder \
             was written; save a tokenizer into that model's own folder",
            checkpoint.source
        )));
    }
    mix_parameters(&saved, &measured.repaired(remedy)?, |saved, measured| {
        let (module, saved, measured) = (saved.module, &saved.tensor, &measured.tensor);
        data::interrupt::check()?;
        if !is_as_measured(saved, measured, remedy)? {
            return Err(Error::Failed(format!(
                "the two checkpoints store {module} differently, as when only one ties its last matrix to its embedding, so \
                 no folder was written; restore other parts"
            )));
        }
        Ok(saved.shallow_clone())
    })?;
    folder.commit()
}
