//! The flags that say how a pretrained model is run.

use std::path::Path;

use data::Result;
use hub::{Checkpoint, Loading};
use lego::config::{DeviceName, Precision};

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
    pub fn open(&self, ckpt: &Path) -> Result<Checkpoint> {
        Checkpoint::open(ckpt, self.loading()?)
    }

    /// Also sets the number of threads.
    pub fn loading(&self) -> Result<Loading> {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
        tch::set_num_threads(self.threads.filter(|&threads| threads > 0).map_or_else(cores, i32::from));
        let mut loading = Loading::default();
        (loading.start_token, loading.bf16) = (self.start_token, self.precision == Some(Precision::Bf16));
        loading.device = self.device.unwrap_or(DeviceName::Cpu).open()?;
        Ok(loading)
    }
}
