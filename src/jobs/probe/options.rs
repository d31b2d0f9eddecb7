//! The options of `probe`, and their defaults.

use std::path::PathBuf;

use serde::Deserialize;

use crate::jobs::{ChainOptions, InputKind};
use data::{
    Result,
    error::require,
    options::{option_with, refuse},
};
use interp::{
    probe::{ProbeMethod, Selection},
    prompts::Columns,
};
use model::{Model, Part, Site};

const STEPS: usize = 60;
const MAX_STEPS: usize = 100_000;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ProbeOptions {
    /// How to find the direction: mean-difference, logistic, ridge, das (distributed alignment search), or random as
    /// a baseline [default: das with --pairs; otherwise mean-difference]
    #[arg(long)]
    pub method: Option<ProbeMethod>,
    /// The site to probe, such as residual, attention_output, feed_forward_output or neurons [default:
    /// residual]
    #[arg(long)]
    pub site: Option<String>,
    /// Probe only these layers, counted from 1 and separated by commas. Layer 0 of the residual stream is the
    /// embedding [default: all]
    #[arg(long, value_name = "L", value_delimiter = ',')]
    pub layer: Vec<usize>,
    /// Read the mean over this named span, and intervene on its tokens. The span `prompt` holds all the words
    /// of an example. NAME:first, NAME:middle and NAME:last select part of a span [default: the token at which
    /// the model answers]
    #[arg(long, value_name = "NAME")]
    pub span: Option<String>,
    /// Tell this label from all the others. The direction points to this label [default: tell all labels apart]
    #[arg(long, allow_hyphen_values = true)]
    pub label: Option<String>,
    /// Use only the K coordinates that separate the labels best. With --site neurons, these are the K best
    /// neurons
    #[arg(long, value_name = "K")]
    pub sparse: Option<usize>,
    /// The number of gradient steps of distributed alignment search [default: 60]
    #[arg(long, value_name = "N")]
    pub steps: Option<usize>,
    /// The number of examples or pairs to use [default: a whole file; 256 pairs of a built-in task; 512
    /// examples or pairs of a run]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// Keep the rows that agree in this column, such as a template, together in one split [default: the
    /// column `group`, if there is one]
    #[arg(long, value_name = "COLUMN")]
    pub group: Option<String>,
    /// The seed for the splits, the controls and the pairs of a built-in task [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Save the best layer's direction to this .safetensors file. Other commands accept the file as a unit
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// LEGO only: probe the value of the variable at this position of the chain [default: the last supervised
    /// variable]
    #[arg(long, value_name = "T")]
    pub target: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
}

impl ProbeOptions {
    pub(super) fn method(&self, has_pairs: bool) -> ProbeMethod {
        let is_searched = has_pairs && self.sparse.is_none();
        self.method.unwrap_or(if is_searched { ProbeMethod::Das } else { ProbeMethod::MeanDifference })
    }

    pub(super) fn steps(&self) -> usize {
        self.steps.unwrap_or(STEPS)
    }

    pub(super) fn selection(&self) -> Selection<'_> {
        Selection { span: self.span.as_deref(), label: self.label.as_deref(), seed: self.seed.unwrap_or(1) }
    }

    /// The user's map of a file of examples, with the column that holds the groups.
    pub fn example_columns(&self, mut columns: Columns) -> Columns {
        columns.0.extend(self.group.clone().map(|column| ("group".to_owned(), column)));
        columns
    }

    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, inputs: InputKind, has_pairs: bool) -> Result<()> {
        self.chains.check(inputs)?;
        let (method, das) = (self.method(has_pairs), ProbeMethod::Das);
        refuse(
            &[("steps", self.steps.is_some() && method != das)],
            &format!("is for {}", option_with("method", das)),
        )?;
        refuse(
            &[("sparse", self.sparse.is_some() && [das, ProbeMethod::Ridge].contains(&method))],
            &format!("cannot be used with {}", option_with("method", method)),
        )?;
        refuse(
            &[("group", self.group.is_some() && inputs != InputKind::Given)],
            "is for a file of examples or pairs",
        )?;
        let is_on_chains = inputs == InputKind::Chains;
        refuse(&[("target", self.target.is_some() && !is_on_chains)], "is for the chains of a LEGO run")?;
        refuse(
            &[("save", self.save.is_some() && is_on_chains)],
            "is for a pretrained model or a run on text",
        )?;
        require!(
            (1..=MAX_STEPS).contains(&self.steps()),
            "the number of steps must be from 1 to {MAX_STEPS}"
        );
        require!(self.inputs != Some(0), "the number of inputs must be at least 1");
        Ok(())
    }

    pub(super) fn sites(&self, model: &Model) -> Result<Vec<Site>> {
        let name = self.site.as_deref().unwrap_or(Part::Residual.name());
        model.check_kind(name, false)?;
        let mut sites = Site::all_named(name, model.layers())?;
        if sites[0] == Site::stream(1) {
            sites.insert(0, Site::Embedding);
        }
        let (first, last) = (sites[0].layer(), sites[sites.len() - 1].layer());
        for layer in &self.layer {
            require!(
                (first..=last).contains(layer),
                "the site {name} has no layer {layer}; choose from {first} to {last}"
            );
        }
        sites.retain(|site| self.layer.is_empty() || self.layer.contains(&site.layer()));
        Ok(sites)
    }
}
