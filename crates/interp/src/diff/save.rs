//! Writing the later of two checkpoints with some modules restored.

use std::{collections::BTreeMap, path::Path};

use super::{
    Module, NamedModel,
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

/// Writes a new folder that `transformers` loads: this model, with its own head and tokenizer, and with some
/// modules' weights taken from an earlier one.
pub fn save_restored(
    checkpoint: &Checkpoint,
    earlier: &Checkpoint,
    modules: &[Module],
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
        if modules.contains(&new.module) {
            data::interrupt::check()?;
            let values =
                with_added_rows(earlier_origin.raw(&old.stored_name)?, &origin.raw(&new.stored_name)?)?;
            replaced.insert(new.stored_name.to_string(), values);
        }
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
    mix_parameters(&saved, &measured.restored(|module| modules.contains(&module))?, |saved, measured| {
        let (module, saved, measured) = (saved.module, &saved.tensor, &measured.tensor);
        data::interrupt::check()?;
        if !saved.f_to_kind(measured.kind())?.f_equal(&measured.f_to_device(saved.device())?)? {
            return Err(Error::Failed(format!(
                "the two checkpoints store {module} differently, as when only one ties its last matrix to its embedding, so \
                 no folder was written; restore other parts"
            )));
        }
        Ok(saved.shallow_clone())
    })?;
    folder.commit()
}
