//! One encoder that is BERT or ALBERT by config, with a hook at every site.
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
mod hook;
mod input;
mod layout;
mod pass;
mod settings;
mod site;
mod weights;

pub use dropout::Noise;
pub(crate) use dropout::{DropoutMask, DropoutSite};
pub use encoder::{Encoder, Mode};
pub use hook::{Hook, NoHook, Recorder};
pub use input::Input;
pub use layout::Parameter;
pub(crate) use layout::{Affine, Block, Layout};
pub(crate) use settings::MAX_LAYERS;
pub use settings::{Activation, Arch, ModelConfig, Shape};
pub use site::{Part, Site};
pub use weights::Weights;
