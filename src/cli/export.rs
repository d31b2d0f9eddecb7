use std::path::PathBuf;

use data::{Result, printable};
use hub::RunSnapshot;
use lego::exchange::export;

use super::{
    options::{Json, SnapshotOptions},
    output::{note, print_files},
};

/// Export a snapshot and its tokenizer for transformers or peft
///
/// A run on text is exported as a whole model, or as an adapter if it was trained with LoRA. A LEGO run with
/// the `tokens` encoding is exported as a token classifier.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp export --ckpt albert-tokens --after 1 --out exported")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// The output folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if let Some(snapshot) = RunSnapshot::find(self.snapshot.name()?)? {
            let exported = snapshot.export(&self.out)?;
            let kind = exported.base.map(|base| format!(", as an adapter on {base}")).unwrap_or_default();
            note(printable::line(format!("Exported {} (step {}){kind}.", snapshot.name, snapshot.step)));
            return print_files(&exported.files, self.json.json);
        }
        let (run, pick) = self.snapshot.lego()?;
        let snapshot = run.snapshot(pick)?;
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
