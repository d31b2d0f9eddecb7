use std::path::PathBuf;

use data::{Result, printable};
use lego::{
    config::ConfigBuilder,
    exchange::Import,
    inspect::Subject,
    runs::{Pick, Run},
};
use serde_json::json;

use super::{
    options::Json,
    output::{note, print, print_json},
};
use crate::jobs::{
    Settings,
    common::text::{accuracy_grid, merged},
};

/// Import a Hugging Face BERT or ALBERT from a folder or the hub
///
/// You can train the imported model with `train --init`. You need no import to study a model on text: pass
/// the model to --ckpt directly.
///
/// A token classifier for LEGO chains with five tokens per clause is imported as a run, which every other
/// command can open. Describe its task with --config and --set.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  lego-interp import google-bert/bert-base-uncased --out checkpoints/bert-base"
)]
pub struct Arguments {
    /// A folder, or [hf:]NAME[@REVISION] on the hub. Several sources are read as one LEGO classifier after
    /// experiences 1, 2 and so on
    #[arg(value_name = "SOURCE", required = true)]
    sources: Vec<String>,
    /// The output folder, which must be new or empty
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Take the tokenizer from this folder or hub model [default: the last source]
    #[arg(long, value_name = "SOURCE")]
    tokenizer: Option<String>,
    /// The group element of each class, in order and separated by commas [default: the model's own labels]
    #[arg(long, value_name = "ELEMENTS", value_delimiter = ',')]
    labels: Vec<String>,
    /// Map a word of the LEGO task (OURS) to the word that the tokenizer uses (THEIRS). May be repeated
    #[arg(long, num_args = 2, value_names = ["OURS", "THEIRS"], allow_hyphen_values = true)]
    word: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    json: Json,
}

/// The chains of each test set on which a classifier is tried.
const TEST_CHAINS: usize = 128;

impl Arguments {
    pub fn run(self) -> Result<()> {
        let mut import = Import::default();
        (import.sources, import.tokenizer, import.labels) = (self.sources, self.tokenizer, self.labels);
        import.words = self.word.chunks_exact(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect();
        import.task =
            self.settings.are_given().then(|| self.settings.over(ConfigBuilder::new(), [])).transpose()?;
        let imported = import.run(&self.out)?;
        imported.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        let mut accuracy = Vec::new();
        if imported.is_run {
            let run = Run::open(&self.out)?;
            for set in run.config().story().test_sets {
                let subject = Subject::new(&run, Pick::Last, Some(&set.name))?;
                accuracy.push((set.name, subject.score(&subject.test_inputs(TEST_CHAINS))?.accuracy()));
            }
            if accuracy.iter().all(|(_, accuracy)| accuracy[0] < lego::causal::LEARNED) {
                note(
                    "warning: it does not even answer a1; if it should, check its labels, and that it was trained on chains \
                     like those of `lego-interp sample --encoding tokens`",
                );
            }
        }
        if self.json.json {
            let results = json!({ "folder": self.out.to_string_lossy(), "accuracy_by_set": serde_json::Value::from_iter(accuracy) });
            return print_json(&merged([results, json!(imported)]));
        }
        let model = &imported.model;
        print(format!(
            "{} (layers {}, heads {}, width {})",
            model.arch.name().to_uppercase(),
            model.layers,
            model.heads,
            model.width
        ))?;
        imported.commit.iter().try_for_each(|commit| print(format!("From commit {commit}")))?;
        for (what, unused) in [("tensors", &imported.unused_tensors), ("labels", &imported.unused_labels)] {
            if !unused.is_empty() {
                print(format!("Unused {what}: {}", printable::line(unused.join(", "))))?;
            }
        }
        match imported.is_run {
            true => print(format!(
                "As a LEGO classifier, on {TEST_CHAINS} chains of each set:\n{}",
                accuracy_grid(accuracy)
            ))?,
            false if imported.unused_labels.is_empty() => {}
            false => note(
                "Its labels name no elements, so it takes only text; if it is a LEGO classifier, give --labels.",
            ),
        }
        print(format!("Saved in {}", printable::line(self.out.display())))
    }
}
