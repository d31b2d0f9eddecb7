use lego_interp::{
    Result,
    causal::{Ablation, By, Edge, EdgeRule, ablate, cut_edges},
};
use serde_json::json;

use super::{options::SubjectOptions, report::ReportOptions, selection::SelectionOptions};

/// Take away a site's values, or edges of attention, and measure what is still answered
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp ablate --ckpt run7 --site attention_output --with mean\n  \
    lego-interp ablate --ckpt run7 --keep own,previous")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// embedding, queries, keys, values, scores, pattern, head_outputs, attention_output, feed_forward_output
    /// or residual
    #[arg(long, default_value = "head_outputs")]
    site: String,
    /// What takes its place: zero, mean or resample
    #[arg(long, default_value = "mean")]
    with: Ablation,
    /// Cut these edges instead: own, previous, next, first or back-K, joined by commas
    #[arg(long, value_name = "EDGES", value_delimiter = ',', conflicts_with_all = ["site", "with", "keep"])]
    cut: Vec<Edge>,
    /// Cut all edges but these
    #[arg(long, value_name = "EDGES", value_delimiter = ',', conflicts_with_all = ["site", "with"])]
    keep: Vec<Edge>,
    /// Also do it to each layer, clause, role or head alone
    #[arg(long, default_value = "layer")]
    by: By,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    report: ReportOptions,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let run = self.subject.run()?;
        let (subject, inputs) = (self.subject.subject(&run)?, self.report.inputs);
        let rule = match (self.cut.is_empty(), self.keep.is_empty()) {
            (true, true) => None,
            (false, _) => Some(EdgeRule::Cut(self.cut)),
            (_, false) => Some(EdgeRule::Keep(self.keep)),
        };
        let selection =
            self.selection.of(if rule.is_some() { "scores" } else { &self.site }, subject.config())?;
        let name = rule.as_ref().map_or_else(
            || format!("{} {}", self.with, self.site.trim().to_lowercase()),
            EdgeRule::to_string,
        );
        let mut report = self.report.begin("ablate", &name.replace(',', "").replace(' ', "-"), &subject)?;
        let (rows, method) = match &rule {
            Some(rule) => (
                cut_edges(&subject, rule, &selection, Some(self.by), inputs)?,
                "Attention is renormalised over the edges that are left. The control cuts as many from each clause, at random.",
            ),
            None => (
                ablate(&subject, &selection, self.with, self.by, inputs)?,
                "Each row ablates only what it names.",
            ),
        };
        report.add("Accuracy", &rows, ["condition", "position", "accuracy"], report.accuracy)?;
        let method = format!("{method}{}", self.selection.describe());
        report.finish(&name, &method, "", json!({ "intervention": name, "results": rows }))
    }
}
