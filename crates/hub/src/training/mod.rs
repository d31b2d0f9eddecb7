//! A checkpoint as the start of training: random weights, a new head or a LoRA; and saving what was trained.

mod architecture;
mod export;
mod lora;
mod only_words;
mod save;
mod start;

pub use architecture::Architecture;
pub use export::Exported;
pub use lora::LoraConfig;

use crate::{Checkpoint, Origin};
use data::{Error, Result, error::usage};

fn is_import(source: &str) -> Error {
    usage!(
        "this model was imported from {source}, and an import is for LEGO runs; give that folder or hub name itself"
    )
}

impl Checkpoint {
    fn stored(&self) -> Result<&Origin> {
        self.origin.as_ref().ok_or_else(|| is_import(&self.source))
    }

    fn take_stored(&mut self) -> Result<Origin> {
        self.origin.take().ok_or_else(|| is_import(&self.source))
    }
}
