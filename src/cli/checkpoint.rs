//! The flags that say how a pretrained model is run.

use std::path::Path;

use super::call::{Call, IN_MEMORY, Opened};
use crate::config::{DeviceName, Precision};
use data::Result;
use hub::{Checkpoint, Loading};

/// Each needs an argument of the group `texts`, which every command with these flags defines.
#[derive(clap::Args)]
pub struct CheckpointOptions {
    /// Put the start token before every text, if the tokenizer does not
    #[arg(long, requires = "texts")]
    start_token: bool,
    /// Where to run: cpu or cuda [default: cpu]
    #[arg(long, requires = "texts")]
    device: Option<DeviceName>,
    /// The number format of the layers' matrix products: f32 or bf16 [default: f32]
    #[arg(long, requires = "texts")]
    precision: Option<Precision>,
    /// CPU threads [default: one on each core]
    #[arg(long, value_name = "N", requires = "texts")]
    threads: Option<u16>,
}

impl CheckpointOptions {
    pub fn open<'a>(&self, call: &Call<'a>, ckpt: &Path) -> Result<Opened<'a>> {
        let loading = self.loading()?;
        call.checkpoint(ckpt, || crate::lego::exchange::open(ckpt, loading))
    }

    /// One of several checkpoints of a model. If some are in memory, the others are run as the first of those is:
    /// another precision, device or start token would show as a difference between the models.
    pub fn open_after<'a>(
        &self,
        call: &Call<'a>,
        earlier: Option<&Checkpoint>,
        ckpt: &Path,
    ) -> Result<Opened<'a>> {
        let asked = self.loading()?;
        let loading = call.supplied.checkpoints.first().map_or(asked, |(_, open)| loading_of(open));
        call.checkpoint(ckpt, || crate::lego::exchange::open_after(earlier, ckpt, loading))
    }

    /// Also sets the number of threads.
    fn loading(&self) -> Result<Loading> {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
        tch::set_num_threads(self.threads.filter(|&threads| threads > 0).map_or_else(cores, i32::from));
        let mut loading = Loading::default();
        (loading.start_token, loading.bf16) = (self.start_token, self.precision == Some(Precision::Bf16));
        loading.device = self.device.unwrap_or(DeviceName::Cpu).open()?;
        Ok(loading)
    }
}

fn loading_of(checkpoint: &Checkpoint) -> Loading {
    let model = checkpoint.model();
    Loading { device: model.device(), bf16: model.is_bf16(), start_token: checkpoint.start_token.is_some() }
}

/// `gpt2` for `hf:openai-community/gpt2`; a folder's own name.
pub fn short_name(ckpt: &Path) -> String {
    let ckpt = ckpt.to_str().and_then(|name| name.strip_prefix(IN_MEMORY)).map_or(ckpt, Path::new);
    let whole =
        ckpt.canonicalize().ok().filter(|_| ckpt.file_name().is_none()).unwrap_or_else(|| ckpt.to_owned());
    whole.file_name().unwrap_or_default().to_string_lossy().trim_start_matches("hf:").to_owned()
}

// MOVED: super::checkpoint::quoted=crate::jobs::common::text::quoted
pub use crate::jobs::common::text::quoted;
