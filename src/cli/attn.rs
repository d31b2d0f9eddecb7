use super::{
    attn_texts::TextFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    report::snapshot_figure,
};
use crate::jobs::{AnyModel, AttentionOptions, Findings, InputKind, TextOptions, Texts, attention};
use data::{Result, options::refuse};

/// Score what each head attends to, and draw one layer's attention
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp attn --ckpt run7 --layer 4\n  \
    lego-interp attn --ckpt run7 --layer 2 --after 1 --input \"b = a * val, a = spin, c = b * reflect\"\n  \
    lego-interp attn --ckpt hf:google-bert/bert-base-uncased --layer 5 --text \"The cat sat on the mat.\"")]
#[command(group = clap::ArgGroup::new("texts").conflicts_with("input"))]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// LEGO only: use this chain instead of test chains, such as "a = spin, b = a * reflect"
    #[arg(long, value_name = "CHAIN")]
    input: Option<String>,
    #[command(flatten)]
    options: AttentionOptions,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
    #[command(flatten, next_help_heading = "Texts (pretrained models and runs on text)")]
    texts: TextFlags,
    #[command(flatten)]
    on_texts: TextOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        self.out.check(usize::MAX)?;
        let options = AttentionOptions { on_texts: self.on_texts, ..self.options };
        let texts = self.texts.read()?;
        let is_given = texts.is_some() || options.on_texts.repeated_tokens.is_some();
        let report = if self.snapshot.input_kind(is_given) != InputKind::Chains {
            refuse(
                &[("input", self.input.is_some())],
                "is a chain for a LEGO run; give this run a text with --text",
            )?;
            let checkpoint = self.checkpoint.open(&self.snapshot.name()?)?;
            let model = AnyModel::Pretrained(&checkpoint);
            attention(model, &self.snapshot.short_name(model), texts.as_ref(), &options)?
        } else {
            let (run, pick) = self.snapshot.lego()?;
            self.checkpoint.refuse()?;
            let chain = self.input.map(|chain| Texts::typed(vec![chain], Vec::new()));
            attention(AnyModel::Snapshot(&run, pick), run.name(), chain.as_ref(), &options)?
        };
        let (file, noun) = match &report.findings {
            Findings::Texts(found) => (
                self.out.named_after(
                    explicit,
                    &["layer", "head", "draw", "after", "step", "on", "threads"],
                    "attn",
                    &found.figure_name(report.focus),
                )?,
                "figure",
            ),
            Findings::Chains(found) => (
                snapshot_figure(
                    explicit,
                    &self.out,
                    "attn",
                    &["layer", "head", "order"],
                    &found.about,
                    &found.figure_name(report.focus),
                )?,
                "heatmap",
            ),
        };
        Ok(Delivery::with_figure(report.outcome(), file, noun))
    }
}
