//! The report of an intervention on pairs of prompts: its rows by rank, with their intervals.

use serde_json::{Value, json};

use super::{
    PairOptions,
    wording::{describe_untouched, first_pair, only},
};
use crate::{
    draw::{effects_figure, trace_figure},
    jobs::{
        Outcome,
        common::text::{caption_warnings, merged},
    },
};
use figure::Figure;
use hub::Checkpoint;
use interp::{
    causal::{Effect, Findings, Objective, Sweep, Unit},
    dictionary::FitReport,
    prompts::{Corruption, PairSet, SharedPosition},
};

/// How a job describes what it measured.
pub struct Description {
    pub job: &'static str,
    /// What was done, such as `head_outputs by head`.
    pub name: String,
    /// What the numbers mean, as a sentence.
    pub method: String,
    /// What the numbers mean in a few words, for an axis.
    pub unit: String,
    pub sweep: Sweep,
    /// The job's own settings, for JSON.
    pub settings: Value,
}

pub struct RankingReport<'a> {
    pub checkpoint: &'a Checkpoint,
    pub pairs: PairSet,
    pub objective: Objective,
    pub description: Description,
    pub findings: Findings,
    /// How well each dictionary fits the model on these prompts.
    pub fits: Vec<FitReport>,
    /// How many rows the text shows from each end of a ranking.
    pub top: usize,
    pub options: PairOptions,
}

impl RankingReport<'_> {
    /// Also writes any table of each pair's results.
    pub fn outcome(&self) -> Outcome {
        let failure = self.options.per_pair.as_ref().and_then(|path| self.save_per_pair(path).err());
        Outcome { figure: Some(Ok(self.figure())), failure, ..Outcome::new(self.text(), self.json()) }
    }

    /// Whether the rows are shown as a causal trace, by token and layer.
    pub(super) fn is_trace(&self) -> bool {
        self.description.sweep.by == Unit::Token || self.findings.results[0].site.is_some()
    }

    fn noun(&self) -> &'static str {
        if self.findings.untouched.corruption == Corruption::Prompt { "pairs" } else { "prompts" }
    }

    /// Such as `32 pairs of ioi`.
    pub(super) fn inputs(&self) -> String {
        let count = self.pairs.count();
        let noun = if count == 1 { self.noun().trim_end_matches('s') } else { self.noun() };
        format!("{count} {noun} of {}", self.pairs.source)
    }

    /// For each position, a label that is true of all the prompts that reach it, and whether it is a special token.
    pub(super) fn position_labels(&self) -> (Vec<String>, Vec<bool>) {
        let ((tokens, shared), all) = (self.pairs.shared_positions(), self.pairs.count());
        let noised = self.pairs.noise().map(|noise| self.pairs.spans[noise.span].as_str());
        let label = |((token, is_special), at): ((String, bool), SharedPosition<'_>)| {
            let label = if at.has_one_token { token } else { format!("<{}>", at.span.unwrap_or("varies")) };
            let count = if at.pairs < all { format!(" (n={})", at.pairs) } else { String::new() };
            let star = if noised.is_some() && at.span == noised { "*" } else { "" };
            (label + star + &count, is_special && at.has_one_token)
        };
        self.checkpoint
            .labels(tokens)
            .into_iter()
            .zip(self.checkpoint.special(tokens))
            .zip(shared)
            .map(label)
            .unzip()
    }

    pub(super) fn untouched(&self) -> String {
        describe_untouched(self.objective, &self.findings.untouched)
    }

    /// What the numbers mean, and what was chosen if not everything.
    pub(super) fn method(&self) -> String {
        let Sweep { components, positions, spans, neurons, .. } = &self.description.sweep;
        let chosen = [
            only("layers", &components.layers),
            only("heads", &components.heads),
            only("positions", positions),
            only("spans", spans),
            only("neurons", neurons),
        ];
        let (all, remark) =
            (self.pairs.count(), |is_true: bool, words: &str| is_true.then(|| words.to_owned()));
        let aligned = self.pairs.pairs.iter().filter(|pair| pair.alignment.is_some()).count();
        let remarks = [
            remark(
                self.description.sweep.omits_unchanged_features(),
                " Features whose activation does not change have no effect, and are not listed.",
            ),
            remark(
                self.pairs.noise().is_some() && self.description.sweep.by == Unit::Position,
                " A * marks the noised tokens.",
            ),
            remark(
                self.description.sweep.by == Unit::Token,
                " Each token is taken alone, and a row is the mean over a prompt's tokens in that place.",
            ),
            remark(
                aligned > 0,
                &format!(" In {aligned} pairs the tokens are aligned by their spans and common words."),
            ),
            remark(
                self.findings.results.iter().any(|row| row.pairs.is_some_and(|count| count < all)),
                &format!(
                    " Where only n of the {} have a row's tokens, its effect is their mean, and its rank is weighted by n.",
                    self.noun()
                ),
            ),
        ];
        let resampled = match &self.options.group {
            Some(column) => format!("{} groups of `{column}`", self.findings.groups.len()),
            None => format!("{} distinct {}", self.pairs.distinct(), self.noun()),
        };
        let has_intervals = self.findings.untouched.clean.low.is_some();
        let intervals = if has_intervals {
            format!(" Intervals are 95% bootstrap intervals over the {resampled}.")
        } else {
            String::new()
        };
        let fits = String::from_iter(self.fits.iter().map(|fit| format!(" {}", fit.sentence())));
        format!(
            "{}{}{intervals}{fits}",
            self.description.method,
            String::from_iter(chosen.into_iter().chain(remarks.into_iter().flatten())),
        )
    }

    fn figure(&self) -> Figure {
        let Description { job, name, unit, sweep, .. } = &self.description;
        let scales = if self.is_trace() { "Each heatmap has its own scale." } else { "Names count from 0." };
        let caption = format!(
            "{} Means over {}. {scales} {}{}",
            self.method(),
            self.inputs(),
            self.untouched(),
            caption_warnings(&self.findings.warnings)
        );
        let figure = Figure::new(format!("{}: {job}, {name}", self.checkpoint.source()), caption);
        let ((labels, special), rows) = (self.position_labels(), &self.findings.results);
        if self.is_trace() {
            trace_figure(figure, unit, rows, &sweep.site, &labels)
        } else {
            effects_figure(figure, unit, rows, self.pairs.count(), (&labels, &special))
        }
    }

    fn json(&self) -> Value {
        let (longest, shared) = self.pairs.shared_positions();
        let tokens = self.checkpoint.readable(longest);
        let row = |row: &Effect| {
            let token = row.place.position.map(|position| json!({ "token": shared[position - 1].has_one_token.then(|| &tokens[position - 1]) }));
            let top = row.top_id.map(|id| json!({ "top_token": self.checkpoint.class_name(id) }));
            merged([json!(row)].into_iter().chain(token).chain(top))
        };
        let Findings { untouched, warnings, results, together, groups, .. } = &self.findings;
        let mut untouched = json!(untouched);
        if let Some(fields) = untouched.as_object_mut().filter(|_| !self.pairs.has_corruption()) {
            fields.retain(|name, _| !name.starts_with("corrupted"));
        }
        let grouped = self
            .options
            .group
            .as_ref()
            .map(|column| json!({ "group": column, "untouched_by_group": groups }));
        let per_pair = self
            .options
            .keeps_each_pair
            .then(|| json!({ "per_pair": Vec::from_iter(self.per_pair().flatten()) }));
        let resampled = if grouped.is_some() { "groups" } else { "prompts" };
        let about = json!({
            "source": self.checkpoint.source(), "pairs": self.pairs.source, "inputs": self.pairs.count(),
            "distinct_pairs": self.pairs.distinct(), "objective": self.objective, "by": self.description.sweep.by,
        });
        let found = json!({
            "first_pair": first_pair(self.checkpoint, &self.pairs).1, "untouched": untouched,
            "intervals": format!("95% bootstrap over {resampled}"), "left_out": self.pairs.left_out, "warnings": warnings,
            "results": Vec::from_iter(results.iter().map(row)), "together": together,
        });
        let fits = (!self.fits.is_empty()).then(|| json!({ "dictionaries": self.fits }));
        let all = [about, self.description.settings.clone(), found];
        merged(all.into_iter().chain(fits).chain(grouped).chain(per_pair))
    }
}
