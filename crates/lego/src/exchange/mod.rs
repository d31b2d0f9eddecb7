//! Token classifiers of LEGO chains, from and to Hugging Face's BERT and ALBERT.

mod classifier;
mod export;
mod import;

pub use export::export;
pub use import::{Import, Imported};
