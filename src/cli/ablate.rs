use crate::lego::causal::{Edge, EdgeRule, ablate, cut_edges, resample_edges, resamples_edges};
use data::{Error, Result};
use interp::causal::{Ablation, Unit};
use serde_json::json;

use super::{
    call::Call,
    options::SubjectOptions,
    outcome::Outcome,
    pairs::{PairsOptions, components},
    pairs_report::{Wording, in_words},
    report::ReportOptions,
    selection::SelectionOptions,
};

/// Ablate activations or attention edges, and measure what the model can still answer
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp ablate --ckpt run7 --site attention_output --with mean\n  \
    lego-interp ablate --ckpt run7 --keep own,previous\n  \
    lego-interp ablate --ckpt hf:openai-community/gpt2 --pairs ioi --head L9H9,L9H6,L10H0")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// embedding, queries, keys, values, scores, pattern, head_outputs, head_results, attention_output,
    /// residual_mid, neurons, feed_forward_output or residual
    #[arg(long, default_value = "head_outputs")]
    site: String,
    /// What replaces the activation: zero, mean or resample. Edges take zero or resample, and by default
    /// resample on five tokens a clause
    #[arg(long, default_value = "mean")]
    with: Ablation,
    /// Cut these edges instead: own, previous, next, first or back-K, joined by commas
    #[arg(long, value_name = "EDGES", value_delimiter = ',', conflicts_with_all = ["site", "keep", "pairs"])]
    cut: Vec<Edge>,
    /// Cut all edges but these
    #[arg(long, value_name = "EDGES", value_delimiter = ',', conflicts_with_all = ["site", "pairs"])]
    keep: Vec<Edge>,
    /// Also ablate each layer, clause, role or head alone; with --pairs, each layer, head, position, span or
    /// neuron, and by default what suits the site
    #[arg(long, default_value = "layer")]
    by: String,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    pairs: PairsOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        self.report.out.check(if self.pairs.are_given() { 2 } else { 1 })?;
        if self.pairs.are_given() {
            return self.on_pairs(call);
        }
        let (by, run) = (self.by.parse()?, self.subject.run()?);
        let (subject, inputs) = (self.subject.subject(&run)?, self.report.inputs);
        let rule = match (self.cut.is_empty(), self.keep.is_empty()) {
            (true, true) => None,
            (false, _) => Some(EdgeRule::Cut(self.cut)),
            (_, false) => Some(EdgeRule::Keep(self.keep)),
        };
        let selection =
            self.selection.of(if rule.is_some() { "scores" } else { &self.site }, subject.config())?;
        let resamples = match call.typed.has("with").then_some(self.with) {
            Some(Ablation::Mean) if rule.is_some() => {
                return Err(Error::Usage("an edge has no mean; give --with zero or --with resample".into()));
            }
            Some(with) => with == Ablation::Resample,
            None => resamples_edges(subject.config()),
        };
        let name = match &rule {
            Some(rule) if resamples => format!("{rule} by resampling"),
            Some(rule) => rule.to_string(),
            None => format!("{} {}", self.with, self.site.trim().to_lowercase()),
        };
        let mut report =
            self.report.begin(call, "ablate", &name.replace(',', "").replace(' ', "-"), &subject)?;
        let (rows, method) = match &rule {
            Some(rule) if resamples => (
                resample_edges(&subject, rule, &selection, Some(by), inputs)?,
                "A cut edge leads to a chain with the same letters and order, but other values. The control cuts as many from each clause, at random.",
            ),
            Some(rule) => (
                cut_edges(&subject, rule, &selection, Some(by), inputs)?,
                "Attention is renormalised over the edges that are left. The control cuts as many from each clause, at random.",
            ),
            None => {
                (ablate(&subject, &selection, self.with, by, inputs)?, "Each row ablates only what it names.")
            }
        };
        report.add("Accuracy", &rows, ["condition", "position", "accuracy"], report.accuracy)?;
        let method = format!("{method}{}", self.selection.describe());
        report.finish(&name, &method, "", json!({ "intervention": name, "results": rows }))
    }

    fn on_pairs(&self, call: &Call<'_>) -> Result<Outcome> {
        let by = call.typed.has("by").then_some(self.by.as_str());
        let is_by_neuron = by.is_some_and(|by| by.parse::<Unit>().is_ok_and(|by| by == Unit::Neuron));
        let site = (call.typed.has("site") || !is_by_neuron).then_some(self.site.as_str());
        let sweep = self.pairs.sweep(site, by, components(&self.selection.layer, &self.selection.head))?;
        let objective = in_words(self.pairs.objective());
        let replacement = match self.with {
            Ablation::Zero => "zero",
            Ablation::Mean => "its mean over all clean and corrupted prompts at the same position",
            _ => "its value on the corrupted prompt",
        };
        let wording = Wording {
            command: "ablate",
            name: format!("{} {} by {}", self.with, sweep.site, sweep.by),
            method: format!(
                "The effect is the change in the {objective} on the clean prompts when one part is replaced by {replacement}."
            ),
            unit: format!("change in {objective}"),
            sweep: &sweep,
            settings: json!({ "site": sweep.site, "with": self.with }),
        };
        self.pairs.run(call, (&self.subject.snapshot.ckpt, &self.report), wording, |experiment| {
            experiment.ablate(&sweep, self.with)
        })
    }
}
