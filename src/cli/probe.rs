use std::path::PathBuf;

use super::{
    attn_texts::ColumnFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    output::Bar,
};
use crate::jobs::{
    AnyModel, InputKind, PairsInput, Texts,
    probe::{ProbeInput, ProbeOptions, lack_of_input, probe},
};
use data::Result;

const PANELS: usize = 3;

/// Find a direction that separates labels, and test whether the model uses it
///
/// At each layer, the command reports a linear probe's held-out accuracy and the causal effect of swapping or
/// removing its direction. Shuffled labels and random directions are the controls. Without --examples or
/// --pairs, a run is probed for the answers to its own test set.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    lego-interp probe --ckpt hf:openai-community/gpt2 --examples examples/sentiment.csv --save sentiment.safetensors\n  \
    lego-interp probe --ckpt hf:openai-community/gpt2 --pairs agreement --layer 9\n  \
    lego-interp probe --ckpt run7 --after 1")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// A CSV or JSON file with the columns text and label, or prompt and answer
    #[arg(long, value_name = "FILE")]
    examples: Option<PathBuf>,
    /// Pairs of prompts: a file, or the built-in task ioi, greater-than or agreement
    #[arg(long, conflicts_with = "examples")]
    pairs: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    #[command(flatten)]
    options: ProbeOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    out: FigureOut,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let file = self.examples.as_ref().or(self.pairs.as_ref());
        let (columns, kind) =
            (self.columns.of_file(file.is_some())?, self.snapshot.input_kind(file.is_some()));
        if kind == InputKind::Chains && hub::is_pretrained(&self.snapshot.ckpt) {
            return Err(lack_of_input(&self.snapshot.ckpt.to_string_lossy()));
        }
        self.options.check(kind, self.pairs.is_some())?;
        self.out.check(PANELS)?;
        let input = match (&self.examples, &self.pairs) {
            (Some(path), _) => {
                Some(ProbeInput::Examples(Texts::read(path, &self.options.example_columns(columns))?))
            }
            (_, pairs) => pairs
                .as_ref()
                .map(|pairs| PairsInput::read(pairs, &columns))
                .transpose()?
                .map(ProbeInput::Pairs),
        };
        let run = |model: AnyModel<'_>| {
            let stem = file.and_then(|file| file.file_stem()).map(|stem| format!("-{}", stem.display()));
            let name = self.snapshot.short_name(model) + &stem.unwrap_or_default();
            let is_task = matches!(input, Some(ProbeInput::Pairs(PairsInput::Task(_))));
            let in_name = Vec::from_iter(["threads"].into_iter().chain(is_task.then_some("pairs")));
            let figure = self.out.named_after(explicit, &in_name, "probe", &name)?;
            let report = probe(model, input.as_ref(), &self.options, &Bar::new())?;
            Ok(Delivery::with_figure(report.outcome(), figure, "figure"))
        };
        if kind != InputKind::Chains {
            return run(AnyModel::Pretrained(&self.checkpoint.open(&self.snapshot.name()?)?));
        }
        let (lego, pick) = self.snapshot.lego()?;
        self.checkpoint.refuse()?;
        run(AnyModel::Snapshot(&lego, pick))
    }
}
