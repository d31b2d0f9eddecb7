//! One forward pass for every family, with a hook at every site. A [`Model`] is any transformer, and an
//! [`Encoder`] one that we train.
//!
//! ```
//! use lego_interp::{config::Config, model::*, task::Chain};
//!
//! let config = Config::default();
//! let encoder = Encoder::new(&Weights::random(&config.shape(), 1), tch::Device::Cpu)?;
//! let chain = Chain::parse("a = spin, b = a * reflect", &config.story().group)?;
//! let input = encoder.input(&config.vocabulary().encode(&[chain])?)?;
//! let pattern = encoder.trace(&input, &[Site::Layer(4, Part::Pattern)])?;
//! assert_eq!(pattern[0].size(), [1, 1, 2, 2]);
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod adopt;
pub(crate) mod convert;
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
mod reuse;
mod rounding;
mod settings;
mod site;
mod site_name;
mod transformer;
mod weights;

pub use dropout::Noise;
pub(crate) use dropout::{DropoutMask, DropoutSite};
pub use encoder::{Encoder, Mode};
pub use head_name::HeadName;
pub(crate) use hook::Then;
pub use hook::{Hook, NoHook, Recorder};
pub use input::Input;
pub use layout::Parameter;
pub(crate) use layout::{Affine, BlockLayout, Layout};
pub(crate) use parts::{Backward, Linear, Nonlinearity, Norm, Rotation, Unrounded};
pub(crate) use pass::{HIDDEN, Pass, gather};
pub(crate) use reuse::Reuse;
pub use settings::{Activation, Arch, ModelConfig, Shape};
pub(crate) use settings::{MAX_LAYERS, shared_block};
pub use site::{Detail, Part, Site};
pub use site_name::NamedSite;
pub(crate) use transformer::{Block, Embedding, Head, Wiring};
pub use transformer::{Model, Output};
pub use weights::Weights;
