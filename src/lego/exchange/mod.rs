//! Hugging Face's BERT and ALBERT in, and token classifiers out.

mod classifier;
mod export;
mod import;
mod names;
mod open;
mod probe;
mod settings;
mod shards;
mod text_model;

pub use export::export;
pub use import::{Import, Imported};
pub use open::{is_pretrained, open, open_after};
pub use text_model::TextModel;
