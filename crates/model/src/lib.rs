//! One forward pass for every family, with a hook at every site. A [`Model`] is any transformer, and an
//! [`Encoder`] one that we train.

mod adopt;
mod attention;
mod batch;
pub mod convert;
mod dropout;
mod encoder;
mod feed_forward;
mod forward;
mod head_name;
mod hook;
mod input;
mod layout;
mod matmul;
mod module;
mod named_parameters;
mod parts;
mod pass;
mod prompt;
mod reuse;
mod rounding;
mod settings;
mod site;
mod site_name;
mod transformer;
mod weights;

pub use attention::{Attention, AttentionMask};
pub use batch::Prompts;
pub use dropout::{DropoutMask, DropoutSite, Noise};
pub use encoder::{Encoder, Mode};
pub use feed_forward::FeedForward;
pub use head_name::HeadName;
pub use hook::{Hook, HookChain, NoHook, Recorder};
pub use input::{Input, ToInput};
pub use layout::{Affine, BlockLayout, Layout, Parameter};
pub use module::{Module, ModuleKind};
pub use named_parameters::{NamedParameter, NamedTensor};
pub use parts::{Backward, Linear, Nonlinearity, Norm, Rotation, Unrounded};
pub use pass::{Pass, gather};
pub use prompt::Prompt;
pub use reuse::Reuse;
pub use settings::{Activation, Arch, MAX_LAYERS, ModelConfig, Shape, shared_block};
pub use site::{Detail, Part, Site};
pub use site_name::NamedSite;
pub use transformer::{Block, Embedding, Head, Model, Output, Wiring};
pub use weights::Weights;
