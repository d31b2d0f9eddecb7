use std::path::PathBuf;

use super::{
    attn_texts::TextFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    output::Bar,
};
use crate::draw::short_unit;
use crate::jobs::{
    AnyModel, PairsInput,
    inspect::{InspectInputs, InspectOptions, InspectReport, inspect, refusal_of_chains},
};
use data::Result;
use interp::units::UnitName;

/// Show what one head, neuron, direction or feature does
///
/// The report lists the tokens that the unit promotes, where it activates, and what it contributes
/// to an answer.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp inspect --ckpt hf:openai-community/gpt2 L9H9 --pairs ioi\n  \
    lego-interp inspect --ckpt hf:openai-community/gpt2 L11N7 --text-file examples/sentences.txt"
)]
#[command(group = clap::ArgGroup::new("texts"), mut_arg("pair", |pair| pair.hide(true)))]
#[command(mut_arg("ckpt", |ckpt| ckpt.value_name("MODEL").help(
    "A Hugging Face folder, hf:NAME[@REVISION], an imported model, or a run on text. \
     Add @after-K or @step-N to choose a snapshot of a run"
)))]
pub struct Arguments {
    /// A head such as L9H9, a neuron such as L11N2627, a saved direction's path, or DIR:123 or DIR:remainder of a
    /// dictionary. These names count from 0
    unit: UnitName,
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    texts: TextFlags,
    /// Pairs of prompts: a file, or the built-in task ioi, greater-than or agreement
    #[arg(long)]
    pairs: Option<PathBuf>,
    #[command(flatten)]
    options: InspectOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    /// Write the report's page to this .html file [default: beside the figure, unless --out is given]
    #[arg(long, value_name = "FILE")]
    view: Option<PathBuf>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    out: FigureOut,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let (texts, pairs) = match &self.pairs {
            Some(pairs) => {
                let (texts, columns) = self.texts.corpus_beside_pairs()?;
                (texts, Some(PairsInput::read(pairs, &columns)?))
            }
            None => (self.texts.corpus()?, None),
        };
        let (inputs, name) = (InspectInputs { texts, pairs }, self.snapshot.name()?);
        self.options.check(&self.unit, &inputs, self.snapshot.is_run_on_text())?;
        self.out.check(InspectReport::MOST_PANELS)?;
        // An import may open as a LEGO run too, so that is tried second.
        let checkpoint = self.checkpoint.open(&name).map_err(|error| match self.snapshot.lego() {
            Ok((run, _)) if !hub::is_pretrained(&name) => refusal_of_chains(run.name()),
            _ => error,
        })?;
        let model = AnyModel::Pretrained(&checkpoint);
        let unit = short_unit(&self.unit.to_string()).replace(':', "-");
        let stem = format!("{}-{unit}", self.snapshot.short_name(model));
        // Two dictionaries may have one name in different folders.
        let of_model = matches!(self.unit, UnitName::Own(_)).then_some("unit");
        let in_name = Vec::from_iter(["threads", "view", "after", "step"].into_iter().chain(of_model));
        let file = self.out.named_after(explicit, &in_name, "inspect", &stem)?;
        let report = inspect(model, &self.unit, inputs, &self.options, &Bar::new())?;
        let beside =
            (self.view.is_none() && !explicit.has("out")).then(|| file.path().with_extension("html"));
        Ok(Delivery {
            is_page_optional: beside.is_some(),
            page_file: self.view.or(beside),
            ..Delivery::with_figure(report.outcome(), file, "figure")
        })
    }
}
