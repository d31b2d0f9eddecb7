//! A model that never knew the skill.

use rand::seq::SliceRandom;
use tch::Tensor;

use data::{
    Result,
    random::{Purpose, stable_hash, stream},
};
use model::Model;
use train::runs::Snapshot;

/// The control of a run: its last snapshot before an experience began, or its start. Experiences count from 1.
pub fn snapshot_before(snapshots: &[Snapshot], experience: usize) -> Option<&Snapshot> {
    snapshots
        .iter()
        .rfind(|one| one.label == Snapshot::START || one.ends_experience() && one.trained_on < experience)
}

/// A model with the rows and the columns of every tensor in a random order. Its weights have the sizes of the
/// original's, and so it learns at a like rate, but they no longer fit together.
pub(crate) fn shuffled(model: &Model) -> Result<Model> {
    let mut tied_table = None::<Tensor>;
    model.map_parameters(|parameter| {
        if let Some(table) = tied_table.as_ref().filter(|_| parameter.is_tied) {
            return Ok(table.shallow_clone());
        }
        let (name, mut tensor) =
            (stable_hash(parameter.name.bytes().map(u64::from)), parameter.tensor.shallow_clone());
        for (size, axis) in parameter.tensor.size().into_iter().zip(0..) {
            let mut order = Vec::from_iter(0..size);
            order.shuffle(&mut stream(0, Purpose::ShuffledWeights, [name, axis as u64]));
            tensor =
                tensor.f_index_select(axis, &Tensor::f_from_slice(&order)?.f_to_device(tensor.device())?)?;
        }
        if parameter.is_tied {
            tied_table = Some(tensor.shallow_clone());
        }
        Ok(tensor)
    })
}
