//! Writing the later of two checkpoints with some modules restored.

use std::{collections::BTreeMap, path::Path};

use tch::Tensor;

use super::{Module, NamedModel, pairing::mix};
use data::{Error, Result, error::usage, store::NewFolder};
use hub::{Checkpoint, Origin};
use model::Model;

/// The name of the stored tensor that one of a labelled model's tensors is, or is a part of.
fn name_of<'a>(tensor: &Tensor, names: &'a [String]) -> Result<&'a String> {
    Ok(&names[tensor.f_double_value(&vec![0; tensor.dim()])? as usize])
}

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
    let [(before, old_names), (after, new_names)] = [earlier_origin.labelled()?, origin.labelled()?];
    let keeps_head = NamedModel::from(earlier).has_other_head(checkpoint.into());
    let without_head =
        |model: Model| if keeps_head { Model { head: Err(String::new()), ..model } } else { model };
    let mut replaced = BTreeMap::new();
    mix(&without_head(after), &without_head(before), &mut |module, later, earlier| {
        if modules.contains(&module) {
            data::interrupt::check()?;
            let (name, mut values) =
                (name_of(later, &new_names)?, earlier_origin.raw(name_of(earlier, &old_names)?)?);
            let (own, rows) = (origin.raw(name)?, values.size()[0]);
            if own.size()[0] > rows {
                values = Tensor::f_cat(&[values, own.f_slice(0, rows, None, 1)?], 0)?;
            }
            replaced.insert(name.clone(), values);
        }
        Ok(later.shallow_clone())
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
    mix(&saved, &measured.restored(|module| modules.contains(&module))?, &mut |module, saved, measured| {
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
