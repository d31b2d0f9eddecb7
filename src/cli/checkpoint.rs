//! The flags that say how a model that reads text is run.

use std::path::Path;

use data::{Result, options::refuse};
use hub::{Checkpoint, Loading};
use lego::config::{DeviceName, Precision};

#[derive(clap::Args)]
pub struct CheckpointOptions {
    /// Prepend the start (BOS) token to every text, if the tokenizer does not add it
    #[arg(long)]
    start_token: bool,
    /// Wrap every text in the model's chat template, as a user message
    #[arg(long)]
    chat: bool,
    /// The device to run on: cpu or cuda [default: cpu]
    #[arg(long)]
    device: Option<DeviceName>,
    /// The precision of the layers' matrix multiplications: f32 or bf16 [default: f32]
    #[arg(long)]
    precision: Option<Precision>,
    /// The number of CPU threads [default: one per core]
    #[arg(long, value_name = "N")]
    threads: Option<u16>,
}

impl CheckpointOptions {
    pub fn open(&self, ckpt: &Path) -> Result<Checkpoint> {
        Checkpoint::open(ckpt, self.loading()?)
    }

    /// Refuses these flags, for a command that is running on a LEGO run.
    pub fn refuse(&self) -> Result<()> {
        let given = [
            ("start-token", self.start_token),
            ("chat", self.chat),
            ("device", self.device.is_some()),
            ("precision", self.precision.is_some()),
            ("threads", self.threads.is_some()),
        ];
        refuse(&given, "is for a pretrained model or a run on text")
    }

    /// The same, for a command that uses several threads on a LEGO run too. It sets their number.
    pub fn refuse_all_but_threads(&self) -> Result<()> {
        Self { threads: None, ..*self }.refuse().and_then(|()| self.loading()).map(drop)
    }

    /// Also sets the number of threads.
    pub fn loading(&self) -> Result<Loading> {
        let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as i32);
        tch::set_num_threads(self.threads.filter(|&threads| threads > 0).map_or_else(cores, i32::from));
        let mut loading = Loading::default();
        (loading.start_token, loading.bf16) = (self.start_token, self.precision == Some(Precision::Bf16));
        loading.chat = self.chat;
        loading.device = self.device.unwrap_or(DeviceName::Cpu).open()?;
        Ok(loading)
    }
}
