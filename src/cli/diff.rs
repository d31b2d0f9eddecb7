use std::path::PathBuf;

use crate::inspect::Subject;
use clap::ArgGroup;
use data::{Error, Result};
use interp::{
    causal::{CustomObjective, Objective},
    diff::{Diff, Differences, EvalSet, Module, NamedModel, RepairMode},
};
use model::Model;

use super::{
    call::Call,
    checkpoint::{CheckpointOptions, short_name},
    diff_inputs::{Source, in_order, snapshot},
    diff_report::DiffReport,
    diff_row::RowOptions,
    figure_out::{FigureFile, FigureOut},
    options::Json,
    outcome::Outcome,
};

pub(super) const CHAINS: usize = 256;
const TEXT: &str = "Texts or pairs, on pretrained models";
const LEGO: &str = "Chains, on LEGO runs";

/// Find what fine-tuning changed, what that cost, and which weights bring it back
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("texts"),
    group = ArgGroup::new("new").requires("texts"),
    after_help = "Examples:\n  lego-interp diff hf:google-bert/bert-base-cased hf:dslim/bert-base-NER --pairs agreement\n  \
    lego-interp diff run7@after-1 run7@after-2\n  \
    lego-interp diff run7 --view snapshots.html"
)]
pub struct Arguments {
    /// The earlier model and the later one: Hugging Face folders, hf:NAME[@REVISION], LoRA adapters, or RUN@SNAPSHOT.
    /// More than two, a trainer's folder or a whole run are reported as a series
    #[arg(required = true, value_name = "MODEL")]
    models: Vec<PathBuf>,
    /// Use only this many inputs [default: all of a file, 64 of a task, or 256 chains]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    inputs: Option<u32>,
    /// Test these parts as the repair, such as L3MLP,embedding or feed_forward [default: a small set is searched for]
    #[arg(long, value_name = "PART", value_delimiter = ',', conflicts_with = "row")]
    restore: Vec<String>,
    /// Only restore weights: no activation patching, and no repair
    #[arg(long, conflicts_with_all = ["restore", "save", "row"])]
    quick: bool,
    /// Write the later model with the repair's parts restored to this new folder
    #[arg(long, value_name = "FOLDER", requires = "texts", conflicts_with = "row")]
    save: Option<PathBuf>,
    /// The parts to print; --json has all
    #[arg(long, value_name = "K", default_value_t = 12)]
    top: usize,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,

    /// The earlier model's skill, as one text on each line, or as a .jsonl or .csv file with `prompt` and `answer`
    #[arg(long, value_name = "FILE", group = "texts", help_heading = TEXT)]
    text_file: Option<PathBuf>,
    /// The earlier model's skill as a pairs file, or as ioi, greater-than or agreement
    #[arg(long, group = "texts", help_heading = TEXT)]
    pairs: Option<PathBuf>,
    /// The later model's new skill, as texts: what does restoring cost there?
    #[arg(long, value_name = "FILE", group = "new", conflicts_with = "row", help_heading = TEXT)]
    new_text_file: Option<PathBuf>,
    /// The later model's new skill, as pairs
    #[arg(long, value_name = "PAIRS", group = "new", conflicts_with = "row", help_heading = TEXT)]
    new_pairs: Option<PathBuf>,
    /// On pairs: logit-difference, probability-difference or log-probability [default: logit-difference]
    #[arg(long, requires = "texts", help_heading = TEXT)]
    objective: Option<Objective>,
    /// The seed of a built-in task's pairs [default: 1]
    #[arg(long, value_name = "N", requires = "pairs", help_heading = TEXT)]
    seed: Option<u64>,
    #[command(flatten, next_help_heading = TEXT)]
    pub(super) checkpoint: CheckpointOptions,

    /// The test set of the earlier skill [default: the experience of the first snapshot]
    #[arg(long, value_name = "SET", conflicts_with = "texts", help_heading = LEGO)]
    pub(super) on: Option<String>,
    /// The test set of the new skill [default: the experience of the later snapshot, if it is another]
    #[arg(long, value_name = "SET", conflicts_with_all = ["texts", "row"], help_heading = LEGO)]
    new_on: Option<String>,

    #[command(flatten)]
    pub(super) row: RowOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        if self.objective.is_some() && self.pairs.is_none() && self.new_pairs.is_none() {
            return Err(Error::Usage(
                "texts are measured by their loss; leave --objective out, or give --pairs".into(),
            ));
        }
        let (models, count) = (in_order(&self.models), self.count());
        let old = Source::read(call, [&self.text_file, &self.pairs], count, self.seed)?;
        let names = Vec::from_iter([&models[0], &models[models.len() - 1]].map(|model| short_name(model)));
        let file = self.out.named_after(call, &["top", "threads", "view"], "diff", &names.join("-to-"))?;
        if models.len() == 2 && !self.row.are_given() {
            // On chains, the snapshots tell whether there is a new skill.
            let has_costs = old.is_none() || self.new_text_file.is_some() || self.new_pairs.is_some();
            self.out.check(5 + usize::from(!self.quick) + 2 * usize::from(has_costs))?;
            return match old {
                Some(old) => self.on_text(call, [&models[0], &models[1]], old, file),
                None => self.on_chains(call, [&models[0], &models[1]], file),
            };
        }
        let is_repair_asked =
            self.quick || !self.restore.is_empty() || self.save.is_some() || self.new_on.is_some();
        if is_repair_asked || self.new_text_file.is_some() || self.new_pairs.is_some() {
            return Err(Error::Usage(
                "weights are restored between two models, not along a row; give just two".into(),
            ));
        }
        self.out.check(3 + usize::from(self.row.circuit.is_some()))?;
        self.follow(call, &models, old, file)
    }

    pub(super) fn count(&self) -> Option<usize> {
        self.inputs.map(|count| count as usize)
    }

    pub(super) fn objective<'a>(&self, call: &'a Call<'_>) -> (Objective, Option<&'a CustomObjective>) {
        (self.objective.unwrap_or(Objective::LogitDifference), call.supplied.objective.as_ref())
    }

    fn measure<'a>(
        &self,
        call: &Call<'_>,
        diff: Diff<'a>,
        later: &Model,
        new: Option<&'a EvalSet>,
    ) -> Result<Differences> {
        let mode = match &self.restore[..] {
            [] if self.quick => RepairMode::Skip,
            [] => RepairMode::Search,
            names => RepairMode::Given(Module::named(names, later)?),
        };
        let diff = new.into_iter().try_fold(diff, Diff::with_new_skill)?;
        call.with_progress("", |progress| diff.with_progress(progress).measure(&mode))
    }

    fn on_text(
        &self,
        call: &Call<'_>,
        [earlier, later]: [&PathBuf; 2],
        old: Source,
        file: FigureFile,
    ) -> Result<Outcome> {
        let new = Source::read(call, [&self.new_text_file, &self.new_pairs], self.count(), None)?;
        let before = self.checkpoint.open_after(call, None, earlier)?;
        let after = self.checkpoint.open_after(call, Some(&before), later)?;
        self.save.iter().try_for_each(|folder| interp::diff::check_can_save(&after, &before, folder))?;
        let old = old.inputs(&before, self.objective(call))?;
        let diff = Diff::new((&*before).into(), (&*after).into(), &old.eval_set)?;
        interp::diff::check_same_tokens(&before, &after, old.texts.iter().map(String::as_str))?;
        let new =
            new.map(|new| new.inputs(&after, self.objective(call)).map(|new| new.eval_set)).transpose()?;
        let mut found = self.measure(call, diff, after.model(), new.as_ref())?;
        found.warnings.splice(0..0, [before.warnings(), after.warnings()].concat());
        let saved = self.save.as_ref().map(|folder| match &found.repair {
            Some(repair) => call
                .unwinding_on_stop(|| interp::diff::save_restored(&after, &before, &repair.modules, folder)),
            None => Err(Error::Failed(format!(
                "no repair was chosen, so {} was not written; name parts with --restore",
                folder.display()
            ))),
        });
        let outcome = DiffReport {
            names: [before.source(), after.source()].map(String::from),
            skills: (&old.eval_set, new.as_ref()),
            class_name: &|id| before.class_name(id),
            saved: self.save.as_deref().filter(|_| matches!(saved, Some(Ok(())))),
            found,
        }
        .finish(file, self.top);
        Ok(Outcome { failure: saved.and_then(Result::err), ..outcome })
    }

    fn on_chains(&self, call: &Call<'_>, models: [&PathBuf; 2], file: FigureFile) -> Result<Outcome> {
        let [(old_run, earlier), (new_run, later)] = [snapshot(call, models[0])?, snapshot(call, models[1])?];
        let before = Subject::new(&old_run, earlier.unwrap_or_default(), self.on.as_deref())?;
        let after = Subject::new(&new_run, later.unwrap_or_default(), self.new_on.as_deref())?;
        before.check_same_tokens(&after)?;
        let (abouts, count) = ([before.about(), after.about()], self.count().unwrap_or(CHAINS));
        let is_new = self.new_on.is_some() || abouts[0].tested_on != abouts[1].tested_on;
        let (old, new) = (before.eval_set(count)?, is_new.then(|| after.eval_set(count)).transpose()?);
        let names = abouts.each_ref().map(|about| format!("{}@{}", about.run, about.snapshot));
        let diff = Diff::new(
            NamedModel::new(&names[0], before.encoder().model()),
            NamedModel::new(&names[1], after.encoder().model()),
            &old,
        )?;
        let mut found = self.measure(call, diff, after.encoder().model(), new.as_ref())?;
        found.warnings.splice(0..0, abouts[0].warnings.clone());
        let group = before.config().story().group;
        Ok(DiffReport {
            names,
            skills: (&old, new.as_ref()),
            class_name: &|id| group.name(id as usize).to_owned(),
            saved: None,
            found,
        }
        .finish(file, self.top))
    }
}
