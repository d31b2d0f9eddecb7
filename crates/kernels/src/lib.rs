//! The fused engine: encoders and small decoders for CPUs, whose gradients are written by hand; and the [`Engine`]
//! interface that it shares with libtorch's. It knows no task: a [`Batch`] is arrays of tokens, read-out positions and labels.
//! The crate also has the kernels of generation; see [`PackedModel`]; and those that train a dictionary, in
//! [`sparse_coder`].
//!
//! Each lane of a vector register holds a different *sequence*. A tile of 8 or 16 sequences goes through all layers
//! and back while it is in cache. LayerNorm, softmax and attention thus become plain element-wise code, with no
//! horizontal sums and no ragged ends at any width or head count.

mod activation;
mod attention;
mod batch;
mod bf16;
mod decoder;
mod decoder_network;
mod dispatch;
mod dropout;
mod embedding;
mod encoder_share;
mod ends;
mod engine;
mod feed_forward;
mod fold;
mod fused;
mod generation;
mod host_row;
mod layer;
mod linear;
mod loss;
mod network;
mod norm;
mod optimizer;
mod outer;
mod prepared;
mod readout;
mod rotary;
mod rows;
pub mod rule;
mod self_attention;
mod softmax;
pub mod sparse_coder;
mod sums;
mod tile;
mod worker;

use cpu::simd;

pub use batch::{Batch, Sequence};
pub use decoder::create_decoder;
pub use engine::{Backpropagation, Engine, Outcome, Prediction, check_size};
pub use fold::folds_attention;
pub use fused::{create, has_bf16};
pub use generation::PackedModel;
pub use loss::{LogitLoss, Loss, TensorLoss, cross_entropy, labelled_loss, predicted, predicted_among};
pub use optimizer::update_on_host;
pub use rule::{Optimizer, OptimizerState, UpdateRule};
pub use simd::InstructionSet;
pub use softmax::{ROW_MULTIPLE, Verdict, cross_entropy_in_place};
