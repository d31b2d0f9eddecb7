use std::path::PathBuf;

use data::{Result, printable};
use lego::exchange::export;

use super::{
    options::{Json, SnapshotOptions},
    output::{note, print_files},
};

/// Write a snapshot of a `tokens` run as a Hugging Face token classifier, with its tokenizer
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp export --ckpt albert-tokens --after 1 --out exported")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// The folder to make; it must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let run = self.snapshot.run()?;
        let snapshot = run.snapshot(self.snapshot.pick())?;
        let files = export(&run, snapshot, &self.out)?;
        note(format!(
            "Exported {}, snapshot {} (step {}).",
            printable::line(run.name()),
            snapshot.label,
            snapshot.step
        ));
        print_files(&files, self.json.json)
    }
}
