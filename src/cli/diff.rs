use std::path::PathBuf;

use clap::ArgGroup;

use super::{
    attn_texts::ColumnFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::Json,
    output::{Bar, note},
};
use crate::jobs::{
    PairsInput, Progress, Texts, VerdictOptions,
    diff::{
        DiffInputs, DiffModel, DiffModels, DiffOptions, DiffPairOptions, RepairOptions, RowOptions,
        SkillInput, TestSetOptions, diff,
    },
};
use data::Result;
use interp::prompts::Columns;

const TEXT: &str = "Texts or pairs (pretrained models and runs on text)";

/// Compare a model before and after fine-tuning, and repair what it lost
///
/// The report says what changed, how much the model lost on an earlier skill, and which weights bring that
/// skill back. A skill is something that a model can do, as measured on your texts or pairs or on a run's
/// test set.
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("texts"),
    group = ArgGroup::new("new"),
    after_help = "Examples:\n  lego-interp diff hf:google-bert/bert-base-cased hf:dslim/bert-base-NER --pairs agreement\n  \
    lego-interp diff run7@after-1 run7@after-2\n  \
    lego-interp diff run7 --view snapshots.html"
)]
pub struct Arguments {
    /// The earlier model, then the later model. Each is a Hugging Face folder, hf:NAME[@REVISION], a LoRA
    /// adapter or RUN@SNAPSHOT. More than two models, a Trainer's output folder or a whole run are reported
    /// as a series of checkpoints
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    #[command(flatten)]
    repair: RepairOptions,
    /// Compare the features of this sparse dictionary instead of the weights: a folder, or
    /// hf:OWNER/REPOSITORY/FOLDER. The report says which features were silenced, strengthened or turned, and
    /// which ones restore the lost answers when they are patched back
    #[arg(long, value_name = "DIR")]
    dictionary: Option<PathBuf>,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,

    /// Texts that measure the earlier skill: one text per line, or a .jsonl or .csv file with `prompt` and
    /// `answer` columns
    #[arg(long, value_name = "FILE", group = "texts", help_heading = TEXT)]
    text_file: Option<PathBuf>,
    /// Pairs of prompts that measure the earlier skill: a file, or the built-in task ioi, greater-than or
    /// agreement
    #[arg(long, group = "texts", help_heading = TEXT)]
    pairs: Option<PathBuf>,
    #[command(flatten, next_help_heading = TEXT)]
    columns: ColumnFlags,
    /// Texts that measure the later model's new skill, to show how much a repair harms that skill
    #[arg(long, value_name = "FILE", group = "new", help_heading = TEXT)]
    new_text_file: Option<PathBuf>,
    /// Pairs of prompts that measure the later model's new skill
    #[arg(long, value_name = "PAIRS", group = "new", help_heading = TEXT)]
    new_pairs: Option<PathBuf>,
    /// Like --columns, for --new-text-file or --new-pairs
    #[arg(long, value_name = "NAME=KEY,...", requires = "new", help_heading = TEXT)]
    new_columns: Option<Columns>,
    #[command(flatten, next_help_heading = TEXT)]
    pair_options: DiffPairOptions,
    #[command(flatten, next_help_heading = TEXT)]
    checkpoint: CheckpointOptions,

    #[command(flatten, next_help_heading = "Testing whether a skill is erased or hidden")]
    verdict: VerdictOptions,
    #[command(flatten, next_help_heading = "Test sets (runs only)")]
    test_sets: TestSetOptions,
    #[command(flatten, next_help_heading = "A series of checkpoints")]
    row: RowOptions,
}

/// A line on standard error for each checkpoint of a row.
struct Notes;

impl Progress for Notes {
    fn report(&self, _: f64, message: &str) {
        note(message);
    }
}

fn read_skill(
    text_file: Option<PathBuf>,
    pairs: Option<PathBuf>,
    columns: &Columns,
) -> Result<Option<SkillInput>> {
    let texts = text_file.map(|file| Texts::read(&file, columns).map(SkillInput::Texts)).transpose()?;
    SkillInput::either(texts, pairs.map(|name| PairsInput::read(&name, columns)).transpose()?)
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let options = DiffOptions {
            repair: self.repair,
            pairs: self.pair_options,
            test_sets: self.test_sets,
            row: self.row,
            verdict: self.verdict,
            dictionary: self.dictionary,
        };
        let columns = self.columns.of_file(self.text_file.is_some() || self.pairs.is_some())?;
        let inputs = DiffInputs {
            skill: read_skill(self.text_file, self.pairs, &columns)?,
            new_skill: read_skill(self.new_text_file, self.new_pairs, &self.new_columns.unwrap_or_default())?,
            custom_objective: None,
        };
        let mut models = DiffModels::new(&Vec::from_iter(self.models.into_iter().map(DiffModel::Named)))?;
        let ends = [0, models.all.len() - 1].map(|index| models.all[index].short_name());
        let file = self.out.named_after(explicit, &["top", "threads", "view"], "diff", &ends.join("-to-"))?;
        options.check(&models, &inputs)?;
        self.out.check(options.most_panels(&models, &inputs))?;
        if inputs.skill.is_some() || models.all[0].is_run_on_text() {
            models.loading = Some(self.checkpoint.loading()?);
        } else {
            self.checkpoint.refuse()?;
        }
        let progress: &dyn Progress = if options.is_row(&models) { &Notes } else { &Bar::new() };
        let report = diff(&models, &inputs, &options, progress)?;
        Ok(Delivery {
            page_file: options.row.view,
            ..Delivery::with_figure(report.outcome(), file, "figure")
        })
    }
}
