use super::{
    attn_texts::TextFlags,
    checkpoint::CheckpointOptions,
    delivery::Delivery,
    options::{Json, SnapshotOptions},
    output::{Bar, note, print_piece},
};
use crate::jobs::{
    NoProgress,
    generate::{
        GenerateExtras, GenerateInput, GenerateOptions, GenerateReport, Judgement, NewText, generate,
    },
};
use data::{Result, error::usage};

/// Generate text or chat replies, optionally with ablation or steering
///
/// With --ablate or --steer, each text is shown both with and without the intervention.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    lego-interp generate --ckpt hf:openai-community/gpt2 --text \"The capital of France is\"\n  \
    lego-interp generate --ckpt hf:openai-community/gpt2 --text \"Mary met John, and John gave it to\" --ablate L9H9\n  \
    lego-interp generate --ckpt hf:HuggingFaceTB/SmolLM2-135M-Instruct --chat --text \"Name a city.\" --samples 3")]
#[command(group = clap::ArgGroup::new("texts").required(true))]
#[command(mut_arg("pair", |pair| pair.hide(true)))]
#[command(mut_arg("ckpt", |ckpt| ckpt.value_name("MODEL").help(
    "A Hugging Face folder, hf:NAME[@REVISION], or a run on text. \
     Add @after-K or @step-N to choose a snapshot of a run"
)))]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    texts: TextFlags,
    #[command(flatten)]
    options: GenerateOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    /// Without `--json`, it prints as it goes.
    pub fn run(mut self) -> Result<Option<Delivery>> {
        // A line end is hard to type in a shell.
        let with_line_ends = Vec::from_iter(self.options.stop.iter().map(|stop| stop.replace("\\n", "\n")));
        self.options.stop.extend(with_line_ends);
        let texts = self.texts.read()?.ok_or_else(|| usage!("give --text or --text-file"))?;
        self.options.decoding()?;
        let (checkpoint, input) =
            (self.checkpoint.open(&self.snapshot.name()?)?, GenerateInput::Texts(&texts));
        if self.json.json {
            let report = generate(&checkpoint, input, &self.options, GenerateExtras::default(), &Bar::new())?;
            return Ok(Some(report.outcome().into()));
        }
        let mut printer = Printer::default();
        let mut on_text = |new: NewText<'_>| printer.catch_up(new.report);
        let extras = GenerateExtras { on_text: Some(&mut on_text), ..Default::default() };
        let report = generate(&checkpoint, input, &self.options, extras, &NoProgress);
        let judged = report.as_ref().ok().and_then(|report| report.judgement.as_ref()).map(Judgement::text);
        let ended =
            if printer.has_begun { print_piece(&(judged.unwrap_or_default() + "\n")) } else { Ok(()) };
        report?.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
        ended.map(|()| None)
    }
}

/// Prints a report's text in order, as soon as each part of it is final.
#[derive(Default)]
struct Printer {
    has_begun: bool,
    /// The first row that is not wholly printed, and the bytes of it that are.
    row: usize,
    printed: usize,
}

impl Printer {
    fn catch_up(&mut self, report: &GenerateReport) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            print_piece(&report.heading())?;
        }
        while let Some(row) = report.rows.get(self.row) {
            let text = report.row_text(row);
            print_piece(&text[self.printed..])?;
            if row.generated.stop_reason.is_none() {
                self.printed = text.len();
                break;
            }
            (self.row, self.printed) = (self.row + 1, 0);
        }
        Ok(())
    }
}
