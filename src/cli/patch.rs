use crate::{
    figure::Scale,
    inspect::Subject,
    lego::causal::{By, Pairs, Paths, patch, patch_paths},
    task::Change,
};
use data::{Error, Result};
use interp::causal::{Direction, Method, Receivers, Unit};
use model::{HeadName, Part, Site};
use serde_json::json;

use super::{
    call::Call,
    options::SubjectOptions,
    outcome::Outcome,
    pairs::{PairsOptions, components},
    pairs_report::{Wording, in_words},
    report::{Report, ReportOptions},
    selection::SelectionOptions,
};

/// Patch activations between a clean and a corrupted input, to find where a change travels
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp patch --ckpt run7 --change root\n  \
    lego-interp patch --ckpt run7 --path-to values --layer 1,2\n  \
    lego-interp patch --ckpt hf:openai-community/gpt2 --pairs ioi --site head_outputs --by head")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// What differs within a pair: root, relation, letters or order
    #[arg(long, default_value = "root", conflicts_with = "pairs")]
    change: Change,
    /// With --change relation, the clause whose relation differs [default: 2]
    #[arg(long, value_name = "T", conflicts_with = "pairs")]
    at: Option<usize>,
    /// The chain position of the variable whose logits are read [default: the last supervised one]
    #[arg(long, value_name = "T", conflicts_with = "pairs")]
    target: Option<usize>,
    /// denoise (the clean run's activation is patched into the corrupted run) or noise [default: both]
    #[arg(long)]
    direction: Option<Direction>,
    /// The site, as in `ablate`; with no --layer, residual includes the embedding as layer 0
    #[arg(long, default_value = "residual")]
    site: String,
    /// Sweep each layer by clause, role or head; with --pairs, by head, position, span or neuron; or by layer alone
    /// [default: clause; for paths, layer; with --pairs, what suits the site]
    #[arg(long)]
    by: Option<String>,
    /// exact, attribution (a quick estimate, after which the top rows are measured), or both, with the estimate's error;
    /// --by neuron with no --neuron takes attribution, unless this is given
    #[arg(long, default_value = "exact")]
    method: Method,
    #[command(flatten)]
    selection: SelectionOptions,
    #[command(flatten)]
    report: ReportOptions,
    /// Patch only the direct path from each sender (--layer, --head) to later queries, keys or values; or,
    /// with --pairs, to the logits
    #[arg(long, value_name = "SITE", conflicts_with_all = ["site", "method", "clause", "role"], help_heading = "Paths")]
    path_to: Option<String>,
    /// Only receivers in these layers
    #[arg(long, value_name = "L", value_delimiter = ',', requires = "path_to", help_heading = "Paths")]
    to_layer: Vec<usize>,
    /// Only these receiving heads; --by head takes each in turn
    #[arg(long, value_name = "H", value_delimiter = ',', requires = "path_to", help_heading = "Paths")]
    to_head: Vec<HeadName>,
    #[command(flatten)]
    pairs: PairsOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let panels_each = if self.pairs.are_given() || self.method == Method::Both { 2 } else { 1 };
        self.report.out.check(panels_each * self.directions().len())?;
        if self.pairs.are_given() {
            return self.on_pairs(call);
        }
        let by: Option<By> = self.by.as_deref().map(str::parse).transpose()?;
        if self.at.is_some() && self.change != Change::Relation {
            return Err(Error::Usage(
                "--at names the clause whose relation changes; add --change relation".into(),
            ));
        } else if self.path_to.is_some() && matches!(by, Some(By::Clause | By::Role)) {
            return Err(Error::Usage("paths are swept by layer or by head, over all positions".into()));
        }
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut pairs = Pairs::new(&subject, self.change, self.report.inputs);
        (pairs.clause, pairs.target) = (self.at.unwrap_or(pairs.clause), self.target.unwrap_or(pairs.target));
        pairs.directions = self.directions();
        match &self.path_to {
            Some(input) => self.paths(call, &subject, &pairs, input.parse()?, by),
            None => self.sweep(call, &subject, &pairs, by.unwrap_or(By::Clause)),
        }
    }

    fn directions(&self) -> Vec<Direction> {
        self.direction.map_or(Direction::ALL.to_vec(), |direction| vec![direction])
    }

    fn on_pairs(&self, call: &Call<'_>) -> Result<Outcome> {
        let (input, directions) = ((self.subject.snapshot.ckpt.as_path(), &self.report), self.directions());
        let senders = components(&self.selection.layer, &self.selection.head);
        let by = self.by.as_deref().or(self.path_to.as_ref().map(|_| Unit::Head.name()));
        let sweep = self.pairs.sweep(call.typed.has("site").then_some(&self.site), by, senders)?;
        let is_every_neuron = sweep.by == Unit::Neuron && sweep.neurons.is_empty();
        let method =
            if is_every_neuron && !call.typed.has("method") { Method::Attribution } else { self.method };
        let estimated = if method == Method::Attribution {
            " Effects are estimated by attribution under RelP's rules; the highest and the lowest are then measured exactly."
        } else {
            ""
        };
        let wording = |name: String, settings| Wording {
            command: "patch",
            name: format!("{name} by {}", sweep.by),
            method: format!(
                "The effect is the change in the {} as a share of the gap between the two runs: 0 is no change, and 1 is the other run's value.{estimated}",
                in_words(self.pairs.objective())
            ),
            unit: "share of the gap".to_owned(),
            sweep: &sweep,
            settings,
        };
        let Some(end) = self.path_to.as_ref().map(|end| end.trim().to_lowercase()) else {
            let wording = wording(sweep.site.clone(), json!({ "site": sweep.site, "method": method }));
            return self
                .pairs
                .run(call, input, wording, |experiment| experiment.patch(&sweep, &directions, method));
        };
        let receivers = match (end.as_str(), self.to_layer.is_empty() && self.to_head.is_empty()) {
            ("logits", true) => Receivers::Logits,
            ("logits", false) => {
                return Err(Error::Usage(
                    "the logits are in no layer or head; leave --to-layer and --to-head out".into(),
                ));
            }
            _ => Receivers::Heads {
                input: end.parse()?,
                components: components(&self.to_layer, &self.to_head),
                by: sweep.by,
            },
        };
        let wording = wording(format!("direct paths to {end}"), json!({ "path_to": end }));
        self.pairs
            .run(call, input, wording, |experiment| experiment.patch_paths(&sweep, &receivers, &directions))
    }

    fn begin(&self, call: &Call<'_>, name: &str, subject: &Subject<'_>, pairs: &Pairs) -> Result<Report> {
        let mut report = self.report.begin(call, "patch", &format!("{}-{name}", self.change), subject)?;
        report.expect_answer(subject, pairs.target)?;
        report.expect_partners(subject, pairs.change, pairs.clause)?;
        Ok(report)
    }

    fn method(&self, Pairs { change, clause, target, .. }: &Pairs) -> String {
        let (difference, whole) = match change {
            Change::Root => ("the root's value".to_owned(), "the other chain's answer"),
            Change::Relation => (format!("the relation of clause {clause}"), "the other chain's answer"),
            _ => (format!("their {change}, and so in no answer"), "a wrong answer held as firmly"),
        };
        let chosen = self.selection.describe();
        format!(
            "Pairs differ in {difference}. The effect is the normalised logit difference of a{target}: 0 is no change, and 1 is {whole}.{chosen}"
        )
    }

    fn sweep(&self, call: &Call<'_>, subject: &Subject<'_>, pairs: &Pairs, by: By) -> Result<Outcome> {
        let mut selection = self.selection.of(&self.site, subject.config())?;
        if self.selection.layer.is_empty() && selection.sites[0] == Site::Layer(1, Part::Residual) {
            selection.sites.insert(0, Site::Embedding);
        }
        let site = self.site.trim().to_lowercase();
        let mut report = self.begin(call, &format!("{site}-by-{by}"), subject, pairs)?;
        let rows = patch(subject, pairs, &selection, by, self.method)?;
        let shown = [
            ("effect", "Exact", Method::Attribution),
            ("attribution", "Estimated by attribution", Method::Exact),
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
        let (mean, worst) = (data::analysis::mean(&errors), errors.into_iter().reduce(f64::max));
        let measured =
            if self.method == Method::Both { "all rows" } else { "the highest and the lowest rows" };
        let summary = mean.zip(worst).map(|(mean, worst)| {
            format!("In {measured}, measured exactly, the estimate is off by {mean:.3} on average, and by {worst:.3} at worst.")
        });
        let results = json!({ "change": self.change, "target": pairs.target, "site": site, "results": rows, "mean_error": mean, "largest_error": worst });
        report.finish(&format!("patching {site}"), &self.method(pairs), &summary.unwrap_or_default(), results)
    }

    fn paths(
        &self,
        call: &Call<'_>,
        subject: &Subject<'_>,
        pairs: &Pairs,
        input: Part,
        by: Option<By>,
    ) -> Result<Outcome> {
        let mut paths = Paths::to(input);
        paths.senders = components(&self.selection.layer, &self.selection.head);
        paths.receivers = components(&self.to_layer, &self.to_head);
        paths.by_head = by == Some(By::Head);
        let mut report = self.begin(call, &format!("paths-to-{input}"), subject, pairs)?;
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
