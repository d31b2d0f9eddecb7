//! The options that several causal jobs share.

use std::path::PathBuf;

use serde::Deserialize;

use super::wording::only;
use crate::jobs::ChainOptions;
use data::{
    Result,
    error::{require, usage},
    options::{option, option_with, refuse},
};
use interp::causal::{Components, CustomObjective, Objective, Sweep, Unit};
use lego::{
    causal::{ChainPairs, Selection},
    config::Config,
    inspect::Subject,
    task::Change,
};
use model::{Detail, HeadName, NeuronName};

/// The number of test chains, unless `inputs` says otherwise.
pub const CHAINS: usize = 256;
pub(super) const FOR_CHAINS: &str = "is for the chains of a LEGO run";
pub(super) const FOR_PAIRS: &str = "is for pairs of prompts on a pretrained model or a run on text";

/// The options of `explain` and `interchange`.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ChainTestOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// The number of test chains or pairs of chains [default: 256]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
}

/// How pairs of chains are made.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ChangeOptions {
    /// LEGO only: what differs between the clean and the corrupted chain. Choose root (the first clause's
    /// value), relation, letters or order [default: root]
    #[arg(long)]
    pub change: Option<Change>,
    /// With --change relation, the clause whose relation differs [default: 2]
    #[arg(long, value_name = "T")]
    pub at: Option<usize>,
    /// LEGO only: read the logits of the variable at this position of the chain [default: the last supervised
    /// variable]
    #[arg(long, value_name = "T")]
    pub target: Option<usize>,
}

impl ChangeOptions {
    pub(super) fn pairs(&self, subject: &Subject<'_>, count: usize) -> Result<ChainPairs> {
        require!(
            self.at.is_none() || self.change == Some(Change::Relation),
            "{} names the clause whose relation changes; add {}",
            option("at"),
            option_with("change", Change::Relation)
        );
        let usual = ChainPairs::new(subject, self.change.unwrap_or(Change::Root), count);
        let (clause, target) = (self.at.unwrap_or(usual.clause), self.target.unwrap_or(usual.target));
        Ok(ChainPairs { clause, target, ..usual })
    }

    /// Refuses these options, for a job that is running on pairs of prompts.
    pub(super) fn refuse(&self) -> Result<()> {
        let Self { change, at, target } = self;
        refuse(
            &[("change", change.is_some()), ("at", at.is_some()), ("target", target.is_some())],
            FOR_CHAINS,
        )
    }
}

/// The part of the forward pass to intervene on.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct PartOptions {
    /// Use only these layers, separated by commas [default: all]
    #[arg(long, value_name = "L", value_delimiter = ',')]
    pub layer: Vec<usize>,
    /// Use only these heads: numbers counted from 1, or names such as L9H9, which count from 0 [default: all]
    #[arg(long, value_name = "H", value_delimiter = ',')]
    pub head: Vec<HeadName>,
    /// LEGO only: use only the positions of these clauses, numbered in chain order [default: all]
    #[arg(long, value_name = "T", value_delimiter = ',')]
    pub clause: Vec<usize>,
    /// LEGO only: use only the tokens with these roles. Choose from variable, equals, relation, operand and
    /// comma [default: all]
    #[arg(long, value_delimiter = ',')]
    pub role: Vec<String>,
}

impl PartOptions {
    pub(super) fn components(&self) -> Components {
        Components { layers: self.layer.clone(), heads: self.head.clone() }
    }

    pub(super) fn refuse_clauses_and_roles(&self, reason: &str) -> Result<()> {
        refuse(&[("clause", !self.clause.is_empty()), ("role", !self.role.is_empty())], reason)
    }

    pub(super) fn selection(&self, site: &str, config: &Config) -> Result<Selection> {
        let (encoding, roles) = (config.task.encoding, config.task.encoding.roles());
        let role_number = |name: &String| {
            let index = roles.iter().position(|role| role.eq_ignore_ascii_case(name.trim()));
            index.map(|index| index + 1).ok_or_else(|| {
                usage!("the {encoding} encoding has no role `{name}`; choose from: {}", roles.join(", "))
            })
        };
        let [layers, heads] = layers_and_heads(&self.layer, &self.head)?;
        let whole = Selection::named(site, &layers, config)?;
        let roles = self.role.iter().map(role_number).collect::<Result<_>>()?;
        Ok(Selection { heads, clauses: self.clause.clone(), roles, ..whole })
    }

    /// For a caption: what was chosen, if not everything.
    pub(super) fn describe(&self) -> String {
        let Self { layer, head, clause, role } = self;
        [only("layers", layer), only("heads", head), only("clauses", clause), only("roles", role)].concat()
    }
}

/// On chains, the same heads are taken in every chosen layer. So named heads must all be of one layer.
fn layers_and_heads(layers: &[usize], heads: &[HeadName]) -> Result<[Vec<usize>; 2]> {
    let named = heads.iter().find_map(|name| name.layer);
    require!(
        named.is_none()
            || heads.iter().all(|name| name.layer == named)
                && layers.iter().all(|&layer| Some(layer) == named),
        "here the named heads must all be in one layer, and no other layer chosen; give numbers instead"
    );
    Ok([named.map_or(layers.to_vec(), |layer| vec![layer]), heads.iter().map(|name| name.head).collect()])
}

/// The options that only pairs of prompts have.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[command(next_help_heading = PairOptions::HEADING)]
pub struct PairOptions {
    /// The metric: logit-difference, probability-difference, log-probability, probability or kl [default:
    /// logit-difference; log-probability if there is no incorrect answer; probability with --noise]
    #[arg(long)]
    pub objective: Option<Objective>,
    /// A function to measure in place of `objective`.
    #[arg(skip)]
    #[serde(skip)]
    pub custom_objective: Option<CustomObjective>,
    /// Use only these token positions, counted from 1
    #[arg(long, value_name = "P", value_delimiter = ',')]
    pub position: Vec<usize>,
    /// Use only the tokens of these named spans. NAME:first, NAME:middle and NAME:last select part of a span
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub span: Vec<String>,
    /// Use only these neurons: numbers counted from 1, or names such as L11N2627, which count from 0. Implies
    /// --site neurons
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub neuron: Vec<NeuronName>,
    /// The seed for generating the pairs of a built-in task or a run, and for any noise [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Also save the pairs to this new JSON Lines file
    #[arg(long, value_name = "FILE")]
    pub save_pairs: Option<PathBuf>,
    /// Also write the results of every pair to this CSV file
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    pub per_pair: Option<PathBuf>,
    /// Whether the report's JSON has each result for each pair, under `per_pair`.
    #[arg(skip)]
    #[serde(rename = "per_pair")]
    pub keeps_each_pair: bool,
    /// Group the pairs by this column, such as a template. The report adds each group's mean, and confidence
    /// intervals resample whole groups
    #[arg(long, value_name = "COLUMN")]
    pub group: Option<String>,
    /// The number of rows to print from each end of the ranking. --json always includes all rows [default: 8]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
}

impl PairOptions {
    pub const HEADING: &str = "Pairs of prompts (pretrained models and runs on text)";

    pub(super) fn sweep(
        &self,
        site: Option<&str>,
        by: Option<Unit>,
        components: Components,
    ) -> Result<Sweep> {
        let site = site.or((!self.neuron.is_empty()).then_some(Detail::Neurons.name()));
        let mut sweep = Sweep::new(site, by)?;
        (sweep.components, sweep.neurons) = (components, self.neuron.clone());
        (sweep.positions, sweep.spans) = (self.position.clone(), self.span.clone());
        Ok(sweep)
    }

    /// Refuses these options, for a job that is running on chains.
    pub(super) fn refuse(&self) -> Result<()> {
        let given = [
            ("objective", self.objective.is_some() || self.custom_objective.is_some()),
            ("position", !self.position.is_empty()),
            ("span", !self.span.is_empty()),
            ("neuron", !self.neuron.is_empty()),
            ("seed", self.seed.is_some()),
            ("save-pairs", self.save_pairs.is_some()),
            ("per-pair", self.per_pair.is_some() || self.keeps_each_pair),
            ("group", self.group.is_some()),
            ("top", self.top.is_some()),
        ];
        refuse(&given, FOR_PAIRS)
    }
}
