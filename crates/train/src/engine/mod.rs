//! Training steps and bulk evaluation, by libtorch's autograd or by the fused CPU engine.

mod encoder_steps;
mod fused_steps;
mod head;
mod inputs;
mod libtorch;
mod model_steps;
mod own_loss;
mod predict;
mod select;
mod sums;
#[cfg(test)]
mod tests;
mod update;

pub use inputs::model_input;
pub(crate) use inputs::pieces;
pub use kernels::{
    Batch, Engine, InstructionSet, LogitLoss, Loss, OptimizerState, Outcome, Prediction, Sequence,
    TensorLoss, UpdateRule, Verdict, create_decoder, cross_entropy, folds_attention, labelled_loss,
    predicted,
};
pub use libtorch::LibtorchEngine;
pub use predict::{judge, target_logits};
pub use select::{
    BatchSize, EngineInfo, create, create_for, create_for_batches, create_fused, create_predictor,
    set_current_gpu,
};
pub use update::update;
