//! Vector instructions, and the CPU kernels of a forward pass that needs no gradient.
//!
//! The kernels read libtorch's tensors where they lie, and keep no copy. Each returns `None` for tensors that it does
//! not take, such as those on a GPU or with a gradient, and the caller then uses libtorch. All sums are in f32. A
//! row's results depend neither on the other rows nor on the number of threads.

mod attention;
pub mod bf16;
mod columns;
mod dispatch;
pub mod gates;
mod host;
mod panels;
mod peak;
mod product;
pub mod simd;
mod softmax;
mod tile;

pub use attention::ShortAttention;
pub use columns::Columns;
pub use dispatch::{on_torch_threads, share_out};
pub use gates::Activation;
pub use host::from_pieces;
pub use peak::peak_flops;
pub use product::LinearMap;
pub use simd::InstructionSet;
pub use softmax::{divergences, log_sum_exp_and_argmax};
