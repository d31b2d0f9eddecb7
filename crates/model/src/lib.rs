//! One forward pass for every family, with a hook at every site. A [`Model`] is any transformer, and an
//! [`Encoder`] one that we train.

mod adopt;
mod batch;
pub mod convert;
mod dropout;
mod encoder;
mod forward;
mod head_name;
mod hook;
mod input;
mod layout;
mod parts;
mod pass;
mod products;
mod prompt;
mod reuse;
mod rounding;
mod settings;
mod site;
mod site_name;
mod transformer;
mod weights;

pub use batch::Prompts;
pub use dropout::Noise;
pub use dropout::{DropoutMask, DropoutSite};
pub use encoder::{Encoder, Mode};
pub use head_name::HeadName;
pub use hook::Then;
pub use hook::{Hook, NoHook, Recorder};
pub use input::{Input, ToInput};
pub use layout::Parameter;
pub use layout::{Affine, BlockLayout, Layout};
pub use parts::{Backward, Linear, Nonlinearity, Norm, Rotation, Unrounded};
pub use pass::{HIDDEN, Pass, gather};
pub use prompt::Prompt;
pub use reuse::Reuse;
pub use settings::{Activation, Arch, ModelConfig, Shape};
pub use settings::{MAX_LAYERS, shared_block};
pub use site::{Detail, Part, Site};
pub use site_name::NamedSite;
pub use transformer::{Block, Embedding, Head, Wiring};
pub use transformer::{Model, Output};
pub use weights::Weights;
