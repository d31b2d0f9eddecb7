use lego_interp::{
    Error, Result,
    causal::{By, Direction, Method, Pairs, Paths, patch, patch_paths},
    figure::Scale,
    inspect::Subject,
    model::{Part, Site},
    task::Change,
};
use serde_json::json;

use super::{
    options::SubjectOptions,
    report::{Report, ReportOptions},
    selection::SelectionOptions,
};

/// Patch activations between minimal pairs of chains, to find where a change travels
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp patch --ckpt run7 --change root\n  \
    lego-interp patch --ckpt run7 --path-to values --layer 1,2")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// What differs within a pair: root, relation, letters or order
    #[arg(long, default_value = "root")]
    change: Change,
    /// With --change relation, the clause whose relation differs [default: 2]
    #[arg(long, value_name = "T")]
    at: Option<usize>,
    /// The chain position of the variable whose logits are read [default: the last supervised one]
    #[arg(long, value_name = "T")]
    target: Option<usize>,
    /// denoise (the original gives to the changed chain) or noise [default: both]
    #[arg(long)]
    direction: Option<Direction>,
    /// The site, as in `ablate`; with no --layer, residual includes the embedding as layer 0
    #[arg(long, default_value = "residual")]
    site: String,
    /// Sweep each layer by clause, role or head; or by layer alone [default: clause; for paths, layer]
    #[arg(long)]
    by: Option<By>,
    /// exact, attribution (the gradient's quick estimate), or both, with the estimate's error
    #[arg(long, default_value = "exact")]
    method: Method,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    report: ReportOptions,
    /// Patch only the direct path from each sender (--layer, --head) to later queries, keys or values
    #[arg(long, value_name = "SITE", conflicts_with_all = ["site", "method", "clause", "role"], help_heading = "Paths")]
    path_to: Option<Part>,
    /// Only receivers in these layers
    #[arg(long, value_name = "L", value_delimiter = ',', requires = "path_to", help_heading = "Paths")]
    to_layer: Vec<usize>,
    /// Only these receiving heads; --by head takes each in turn
    #[arg(long, value_name = "H", value_delimiter = ',', requires = "path_to", help_heading = "Paths")]
    to_head: Vec<usize>,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        if self.at.is_some() && self.change != Change::Relation {
            return Err(Error::Usage(
                "--at names the clause whose relation changes; add --change relation".into(),
            ));
        } else if self.path_to.is_some() && matches!(self.by, Some(By::Clause | By::Role)) {
            return Err(Error::Usage("paths are swept by layer or by head, over all positions".into()));
        }
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut pairs = Pairs::new(&subject, self.change, self.report.inputs);
        (pairs.clause, pairs.target) = (self.at.unwrap_or(pairs.clause), self.target.unwrap_or(pairs.target));
        pairs.directions.retain(|&direction| self.direction.is_none_or(|chosen| chosen == direction));
        match self.path_to {
            Some(input) => self.paths(&subject, &pairs, input),
            None => self.sweep(&subject, &pairs),
        }
    }

    fn begin(&self, name: &str, subject: &Subject<'_>, pairs: &Pairs) -> Result<Report> {
        let mut report = self.report.begin("patch", &format!("{}-{name}", self.change), subject)?;
        report.expect_answer(subject, pairs.target)?;
        report.expect_partners(subject, pairs.change, pairs.clause)?;
        Ok(report)
    }

    fn method(&self, Pairs { change, clause, target, .. }: &Pairs) -> String {
        let (difference, whole) = match change {
            Change::Root => ("the root's value".to_owned(), "the donor's answer"),
            Change::Relation => (format!("the relation of clause {clause}"), "the donor's answer"),
            _ => (format!("their {change}, and so in no answer"), "a wrong answer held as firmly"),
        };
        let chosen = self.selection.describe();
        format!(
            "Pairs differ in {difference}. The effect is the normalised logit difference of a{target}: 0 is no change, and 1 is {whole}.{chosen}"
        )
    }

    fn sweep(&self, subject: &Subject<'_>, pairs: &Pairs) -> Result<()> {
        let mut selection = self.selection.of(&self.site, subject.config())?;
        if self.selection.layer.is_empty() && selection.sites[0] == Site::Layer(1, Part::Residual) {
            selection.sites.insert(0, Site::Embedding);
        }
        let (site, by) = (self.site.trim().to_lowercase(), self.by.unwrap_or(By::Clause));
        let mut report = self.begin(&format!("{site}-by-{by}"), subject, pairs)?;
        let rows = patch(subject, pairs, &selection, by, self.method)?;
        let shown = [
            ("effect", "Exact", Method::Attribution),
            ("attribution", "Estimated by the gradient", Method::Exact),
        ];
        for (column, title, _) in shown.into_iter().filter(|shown| shown.2 != self.method) {
            for direction in &pairs.directions {
                let rows = rows.iter().filter(|row| row.direction == *direction);
                report.add(
                    format!("{title}, {direction}"),
                    rows,
                    ["layer", "patched", column],
                    Scale::Effect,
                )?;
            }
        }
        let errors: Vec<f64> = rows.iter().filter_map(|row| row.error.map(f64::abs)).collect();
        let (mean, worst) = (lego_interp::analysis::mean(&errors), errors.into_iter().reduce(f64::max));
        let summary = mean.zip(worst).map(|(mean, worst)| {
            format!("The estimate is off by {mean:.3} on average, and by {worst:.3} at worst.")
        });
        let results = json!({ "change": self.change, "target": pairs.target, "site": site, "results": rows, "mean_error": mean, "largest_error": worst });
        report.finish(&format!("patching {site}"), &self.method(pairs), &summary.unwrap_or_default(), results)
    }

    fn paths(&self, subject: &Subject<'_>, pairs: &Pairs, input: Part) -> Result<()> {
        let mut paths = Paths::to(input);
        (paths.from_layers, paths.from_heads) = (self.selection.layer.clone(), self.selection.head.clone());
        (paths.to_layers, paths.to_heads, paths.by_head) =
            (self.to_layer.clone(), self.to_head.clone(), self.by == Some(By::Head));
        let mut report = self.begin(&format!("paths-to-{input}"), subject, pairs)?;
        let rows = patch_paths(subject, pairs, &paths)?;
        for direction in &pairs.directions {
            let rows = rows.iter().filter(|row| row.direction == *direction);
            report.add(
                format!("Into {input}, {direction}"),
                rows,
                ["sender", "receiver", "effect"],
                Scale::Effect,
            )?;
        }
        let results =
            json!({ "change": self.change, "target": pairs.target, "path_to": input, "results": rows });
        report.finish(&format!("direct paths into {input}"), &self.method(pairs), "", results)
    }
}
