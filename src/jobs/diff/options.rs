//! The options of `diff`, in the groups in which its help shows them.

use std::path::PathBuf;

use serde::Deserialize;

use super::{DiffInputs, DiffModel, DiffModels, SkillInput};
use crate::jobs::{VERDICT_PANELS, VerdictOptions, common::FOR_OWN_INPUTS};
use data::{
    Result,
    error::{require, usage},
    options::{option, refuse},
};
use interp::causal::Objective;
use model::HeadName;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct DiffOptions {
    #[serde(flatten)]
    pub repair: RepairOptions,
    #[serde(flatten)]
    pub pairs: DiffPairOptions,
    #[serde(flatten)]
    pub test_sets: TestSetOptions,
    #[serde(flatten)]
    pub row: RowOptions,
    #[serde(flatten)]
    pub verdict: VerdictOptions,
    /// The folder or hub address of a dictionary, whose features are compared.
    pub dictionary: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct RepairOptions {
    /// The number of inputs to use [default: all of a file, 64 from a built-in task, or 256 from a test set]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// How to repair the later model. Name the parts to restore, such as L3MLP,embedding or feed_forward. Or
    /// give a percentage, such as 40%, to move all weights that far back. Or name one method to fit: parts,
    /// interpolation or bias [default: the best of the three methods]
    #[arg(long, value_name = "REPAIR", value_delimiter = ',')]
    pub restore: Vec<String>,
    /// Only measure the effect of restoring weights. Skip activation patching, the repair and the verdict's
    /// slow tests
    #[arg(long)]
    pub quick: bool,
    /// Save the later model, with the best repair applied, to this new folder
    #[arg(long, value_name = "FOLDER")]
    pub save: Option<PathBuf>,
    /// The number of parts or features to print. --json always includes all of them [default: 12]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
}

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct DiffPairOptions {
    /// The metric on pairs: logit-difference, probability-difference or log-probability [default:
    /// logit-difference]
    #[arg(long)]
    pub objective: Option<Objective>,
    /// The seed for generating the pairs of a built-in task [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct TestSetOptions {
    /// The test set for the earlier skill [default: the first snapshot's experience]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// The test set for the new skill [default: the later snapshot's experience, if it differs]
    #[arg(long, value_name = "SET")]
    pub new_on: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Deserialize)]
#[serde(default)]
pub struct RowOptions {
    /// Report a series of checkpoints even if there are only two models
    #[arg(long)]
    pub follow: bool,
    /// The heads to show, such as L5H5 [default: the five heads whose score changes most]
    #[arg(long, value_name = "HEAD", value_delimiter = ',')]
    pub head: Vec<HeadName>,
    /// The head score to show, by its name in `attn` [default: a run's first signature, or else
    /// previous_token; induction with --repeated-tokens]
    #[arg(long)]
    pub score: Option<String>,
    /// Score the heads on N inputs that each repeat random tokens twice. These inputs reveal induction heads
    #[arg(long, value_name = "N")]
    pub repeated_tokens: Option<usize>,
    /// Also test this saved circuit at each checkpoint. The test uses --pairs, a run's own pairs, or pairs of
    /// LEGO chains that differ in their root
    #[arg(long, value_name = "FILE")]
    pub circuit: Option<PathBuf>,
    /// Also write an .html page with a slider over the checkpoints
    #[arg(long, value_name = "FILE")]
    pub view: Option<PathBuf>,
}

impl DiffOptions {
    pub fn is_row(&self, models: &DiffModels<'_>) -> bool {
        models.all.len() != 2 || self.row != RowOptions::default()
    }

    /// The earlier skill if none is given: a test set of the first model, if that is a run on text.
    pub(super) fn own_skill(&self, models: &DiffModels<'_>) -> Option<SkillInput> {
        models.all[0].is_run_on_text().then(|| SkillInput::OfRun(self.test_sets.on.clone()))
    }

    /// The most panels that the figure can have. On chains, only the snapshots tell whether there is a new skill.
    pub fn most_panels(&self, models: &DiffModels<'_>, inputs: &DiffInputs) -> usize {
        let has_costs = inputs.skill.is_none() || inputs.new_skill.is_some();
        match self.is_row(models) {
            _ if self.dictionary.is_some() => 4,
            true => 3 + usize::from(self.row.circuit.is_some()),
            false => 5 + VERDICT_PANELS + 2 * usize::from(!self.repair.quick) + 2 * usize::from(has_costs),
        }
    }

    /// Refuses options that conflict with one another, with the inputs, or with the number of models.
    pub fn check(&self, models: &DiffModels<'_>, inputs: &DiffInputs) -> Result<()> {
        let Self { repair, pairs, test_sets, row, verdict, dictionary } = self;
        let is_pairs = |input: &Option<SkillInput>| matches!(input, Some(SkillInput::Pairs(_)));
        let (restore, save) = (("restore", !repair.restore.is_empty()), ("save", repair.save.is_some()));
        let new_on = ("new-on", test_sets.new_on.is_some());
        let new_skill = (
            if is_pairs(&inputs.new_skill) { "new-pairs" } else { "new-text-file" },
            inputs.new_skill.is_some(),
        );
        let (control, skip) = (("control", verdict.control.is_some()), ("skip", !verdict.skip.is_empty()));
        if dictionary.is_some() {
            require!(
                !self.is_row(models),
                "{} compares two models, not a series of checkpoints; give just two, such as RUN@after-1 RUN@after-2",
                option("dictionary")
            );
            let given = [restore, save, ("quick", repair.quick), new_on, new_skill, control, skip];
            refuse(
                &given,
                &format!("is for comparing weights, and {} compares features", option("dictionary")),
            )?;
        }
        if is_pairs(&inputs.skill) {
            refuse(
                &[control, skip],
                &format!("is for the verdict, which needs examples; give {}", option("text-file")),
            )?;
        }
        require!(repair.inputs != Some(0), "{} must be at least 1", option("inputs"));
        if repair.quick {
            refuse(&[restore, save], &format!("needs a repair, which {} skips", option("quick")))?;
        }
        if self.is_row(models) {
            let given = [restore, save, ("quick", repair.quick), new_on, new_skill, control, skip];
            if let Some((name, _)) = given.into_iter().find(|(_, is_given)| *is_given) {
                return Err(usage!(
                    "{} is for two models, not for a row of checkpoints; give just two",
                    option(name)
                ));
            }
        }
        if inputs.skill.is_some() {
            refuse(&[("on", test_sets.on.is_some())], FOR_OWN_INPUTS)?;
            let has_run = models.all.last().is_some_and(DiffModel::is_run_on_text);
            refuse(&[("new-on", new_on.1 && !has_run)], FOR_OWN_INPUTS)?;
        } else if self.own_skill(models).is_none() {
            let given = [save, new_skill, ("repeated-tokens", row.repeated_tokens.is_some())];
            refuse(
                &given,
                &format!("needs a pretrained model, with {} or {}", option("text-file"), option("pairs")),
            )?;
        }
        refuse(&[("new-on", new_on.1 && new_skill.1)], FOR_OWN_INPUTS)?;
        if !is_pairs(&inputs.skill) {
            let has_objective = pairs.objective.is_some() || inputs.custom_objective.is_some();
            let given = [
                ("objective", has_objective && !is_pairs(&inputs.new_skill)),
                ("seed", pairs.seed.is_some()),
                ("circuit", row.circuit.is_some() && inputs.skill.is_some()),
            ];
            refuse(&given, &format!("needs {}", option("pairs")))?;
        }
        Ok(())
    }
}
