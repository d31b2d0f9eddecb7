//! The attention warm start, after Zhang et al. (arXiv 2206.04301): before any label is seen, every
//! layer learns to look at the query's own clause and at other occurrences of its letter.

use ndarray::Array3;
use tch::Tensor;

use crate::{
    config::Config,
    task::{Batch, Vocabulary},
};
use data::Result;
use model::{Part, Site, convert::to_tensor};
use train::engine::{Engine, LibtorchEngine};

const BATCH: usize = 16;
const RATE: f64 = 3e-3;
/// Added to every entry of the target, so that no key is ruled out.
const FLOOR: f32 = 1e-3;

/// Takes the step that follows `taken` others, on training inputs of experience 1.
pub(super) fn step(engine: &mut LibtorchEngine, config: &Config, taken: u64) -> Result<()> {
    let (chains, vocabulary) =
        (config.training_chains(config.task.train_length)?.swap_remove(0), config.vocabulary());
    let indices = (0..BATCH).map(|offset| (taken as usize * BATCH + offset) % config.task.train_chains);
    let batch = vocabulary.encode(&indices.map(|index| chains.chain(index)).collect::<Vec<_>>())?;
    engine.backward_from(|encoder| {
        let target = to_tensor(target(&batch, &vocabulary).view(), encoder.device())?.f_unsqueeze(1)?;
        let scores = encoder
            .trace(&encoder.input(&batch)?, &Site::in_every_layer(Part::Scores, config.model.layers))?;
        let log_patterns = Tensor::f_stack(&scores, 0)?.f_log_softmax(-1, tch::Kind::Float)?;
        Ok(log_patterns.f_mul(&target)?.f_sum_dim_intlist(-1, false, None)?.f_mean(None)?.f_neg()?)
    })?;
    engine.update(RATE)
}

/// `[input, query, key]`.
fn target(batch: &Batch, vocabulary: &Vocabulary) -> Array3<f32> {
    let share = 1.0 / vocabulary.encoding().roles().len() as f32;
    let shape = (batch.inputs(), batch.positions(), batch.positions());
    let mut target = Array3::from_shape_fn(shape, |(input, query, key)| {
        let (clause, token) = (batch.clause[[input, query]], batch.tokens[[input, query, 0]]);
        let own_clause = clause > 0 && clause == batch.clause[[input, key]];
        let same_letter =
            query != key && vocabulary.is_letter(token) && token == batch.tokens[[input, key, 0]];
        FLOOR + share * f32::from(own_clause) + f32::from(same_letter)
    });
    for mut row in target.rows_mut() {
        row /= row.sum();
    }
    target
}
