//! Training steps and bulk evaluation, by libtorch's autograd or by the fused CPU engine.

mod libtorch;
mod select;

pub use kernels::{
    Batch, Engine, InstructionSet, LogitLoss, Loss, OptimizerState, Outcome, Prediction, UpdateRule,
    cross_entropy, folds_attention, labelled_loss, predicted,
};
pub use libtorch::{LibtorchEngine, model_input};
pub use select::{EngineInfo, create, create_fused, create_predictor, set_current_gpu};
