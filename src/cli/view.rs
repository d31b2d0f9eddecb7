use std::path::PathBuf;

use super::{
    attn_texts::TextFlags, checkpoint::CheckpointOptions, default_name::ExplicitFlags, delivery::Delivery,
    options::Json,
};
use crate::jobs::{AnyModel, ViewOptions, lego_snapshot, short_name, view};
use data::{Result, error::require};
use figure::Viewer;

/// Write an offline HTML page to explore attention on a text or across training
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("texts"), after_help = "Examples:\n  lego-interp view --ckpt run7 --out run7.html\n  \
    lego-interp view --ckpt run7 run8 --on 1 --out both.html\n  \
    lego-interp view --ckpt hf:google-bert/bert-base-cased hf:dslim/bert-base-NER --text \"Ada left Paris.\"")]
pub struct Arguments {
    /// A run folder, a name under checkpoints/, or a shipped run such as run7. Add @after-K or @step-N to open the
    /// page at that snapshot. With texts, you can also give a Hugging Face folder or hf:NAME[@REVISION]. Give
    /// two models to compare them
    #[arg(long, value_name = "RUN", required = true, num_args = 1..=2)]
    ckpt: Vec<PathBuf>,
    /// Write the page to this .html file [default: a file under figures/view/]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    options: ViewOptions,
    #[command(flatten)]
    json: Json,
    #[command(flatten, next_help_heading = "Texts (pretrained models and runs on text)")]
    texts: TextFlags,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let texts = self.texts.read()?;
        if let Some(model) =
            self.ckpt.iter().find(|ckpt| hub::is_pretrained(ckpt) && hub::text_run(ckpt).is_none())
        {
            require!(
                texts.is_some(),
                "`{}` is a pretrained model, which is viewed on texts; add --text \"…\" or --text-file FILE",
                model.display()
            );
        }
        let reads_text = |ckpt: &&PathBuf| texts.is_some() || hub::text_run(ckpt).is_some();
        let (on_text, on_chains): (Vec<_>, Vec<_>) = self.ckpt.iter().partition(reads_text);
        let runs = on_chains.into_iter().map(|ckpt| lego_snapshot(ckpt)).collect::<Result<Vec<_>>>()?;
        let names = on_text.iter().map(|model| short_name(model));
        let mut names = Vec::from_iter(names.chain(runs.iter().map(|(run, _)| run.name().to_owned())));
        if on_text.is_empty() {
            self.checkpoint.refuse()?;
        }
        let default =
            || format!("figures/view/{}{}.html", names.join("-and-"), explicit.suffix(&["threads"]));
        let path = self.out.unwrap_or_else(|| default().into());
        Viewer::at(&path)?;

        let mut checkpoints = Vec::new();
        for ckpt in on_text {
            let opened = hub::Checkpoint::open_after(checkpoints.first(), ckpt, self.checkpoint.loading()?)?;
            checkpoints.push(opened);
        }
        if names.first() == names.get(1) {
            names = self.ckpt.iter().map(|model| model.display().to_string()).collect();
        }
        let pretrained = checkpoints.iter().map(AnyModel::Pretrained);
        let models = pretrained
            .chain(runs.iter().map(|(run, pick)| AnyModel::Snapshot(run, pick.unwrap_or_default())));
        let report = view(&Vec::from_iter(names.into_iter().zip(models)), texts.as_ref(), &self.options)?;
        Ok(Delivery { page_file: Some(path), ..report.outcome().into() })
    }
}
