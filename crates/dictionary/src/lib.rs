//! Training a sparse autoencoder or a transcoder on a model's activations, and the baselines that it must beat.
//!
//! Texts are tokenised once into a [`PromptStore`]. A [`Training`] runs the model on those prompts, a buffer at a time,
//! and hands shuffled batches to a [`Learner`]. The result is a `SparseCoder` of the `interp` crate, which measures and
//! saves it.

mod activations;
mod baselines;
mod gradient;
mod holdout;
mod learner;
mod prompt_store;
mod resume;
mod settings;
mod training;
mod vectors;
mod weights;

pub use baselines::{Baseline, BaselineKind, fit_baselines};
pub use holdout::{DividedTexts, divide_texts};
pub use learner::{History, Learner};
pub use prompt_store::PromptStore;
pub use resume::{STATE_FILE, check_folder};
pub use settings::{Architecture, Engine, Settings};
pub use training::{Seconds, Trained, Training};
pub use vectors::Vectors;
pub use weights::{Parts, Weights};
