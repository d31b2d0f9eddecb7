use std::{path::PathBuf, sync::atomic::Ordering::SeqCst};

use super::{
    attn_texts::ColumnFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::figure_file,
    options::{Json, SnapshotOptions},
    output::Bar,
    signals::stop_flag,
};
use crate::jobs::{
    AnyModel, Manuscript,
    dictionary::{DictionaryOptions, DictionaryReport, check_out, dictionary},
};
use data::{Result, interrupt::interruptible};
use interp::prompts::Corpus;

/// Train a sparse autoencoder or a transcoder on a model's activations
///
/// The dictionary is saved in SAELens's format. The report gives the variance that it explains and the loss that it
/// adds on held-out text, beside neurons, PCA and a frozen random decoder. If training is stopped, the same command
/// continues it.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    lego-interp dictionary --ckpt hf:EleutherAI/pythia-70m --layer 4 --text-file examples/sentences.txt --tokens 5000 --out sae\n  \
    lego-interp dictionary --ckpt run7 --after 1 --layer 3 --transcoder --tokens 5000 --out transcoder")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    /// The texts to train on, of any size: a file with one text per line, or a .jsonl, .json or .csv file with a `text`,
    /// `prompt` or `messages` column [default: a run's own examples or chains]
    #[arg(long, value_name = "FILE")]
    text_file: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// The folder for the dictionary. It must be new or empty, or hold an unfinished training of the same command
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    options: DictionaryOptions,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
    /// Write the figure to this .svg, .png or .pdf file [default: report.svg in the dictionary's folder]
    #[arg(long, value_name = "FIGURE")]
    figure: Option<PathBuf>,
    #[command(flatten)]
    manuscript: Manuscript,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        self.options.check(self.text_file.is_some())?;
        check_out(&self.out)?;
        self.manuscript.check_panels(DictionaryReport::MOST_PANELS)?;
        let usual = self.out.join("report.svg");
        let file = figure_file(explicit, self.figure.as_ref(), &self.manuscript, [usual.clone(), usual])?;
        let columns = self.columns.of_file(self.text_file.is_some())?;
        let texts = self.text_file.as_ref().map(|file| Corpus::open(file, &columns)).transpose()?;
        let stop = stop_flag()?;
        let report = interruptible(move || stop.load(SeqCst), || self.train(texts))?;
        Ok(Delivery::with_figure(report.outcome(), file, "figure"))
    }

    fn train(&self, texts: Option<Corpus>) -> Result<DictionaryReport> {
        let name = self.snapshot.name()?;
        if texts.is_some() || self.snapshot.is_run_on_text() || hub::is_pretrained(&name) {
            let checkpoint = self.checkpoint.open(&name)?;
            return dictionary(
                AnyModel::Pretrained(&checkpoint),
                texts,
                &self.out,
                &self.options,
                &Bar::new(),
            );
        }
        self.checkpoint.refuse_all_but_threads()?;
        let (run, pick) = self.snapshot.lego()?;
        dictionary(AnyModel::Snapshot(&run, pick), None, &self.out, &self.options, &Bar::new())
    }
}
