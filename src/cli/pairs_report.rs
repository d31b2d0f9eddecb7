//! What an experiment on pairs of prompts ends with: a ranking or JSON, and a figure.

use crate::figure::{Figure, effects_figure, place_label};
use data::analysis::PromptEstimate;
use hub::Checkpoint;
use interp::{
    causal::{Effect, Findings, Objective, Sweep, Untouched},
    prompts::{PairSet, SharedPosition},
};
use serde_json::{Value, json};

use super::{
    checkpoint::quoted,
    output::{grid, merged, number},
};

/// How a command describes what it measured.
pub struct Wording<'a> {
    pub command: &'static str,
    /// What was done, such as `head_outputs by head`.
    pub name: String,
    /// What the numbers mean, as a sentence.
    pub method: String,
    /// The same in a few words, for an axis.
    pub unit: String,
    pub sweep: &'a Sweep,
    /// The command's own settings, for JSON.
    pub settings: Value,
}

pub struct PairsReport<'a> {
    pub checkpoint: &'a Checkpoint,
    pub pairs: &'a PairSet,
    pub source: &'a str,
    pub objective: Objective,
    pub wording: Wording<'a>,
    pub findings: Findings,
}

/// An objective as it reads in a sentence.
pub fn in_words(objective: Objective) -> String {
    match objective {
        Objective::Kl => "KL divergence from the clean run".to_owned(),
        Objective::Custom => "custom objective".to_owned(),
        Objective::LogProbability => "log-probability".to_owned(),
        other => other.name().replace('-', " "),
    }
}

pub fn interval(low: Option<f64>, high: Option<f64>) -> String {
    low.zip(high).map_or("-".to_owned(), |(low, high)| format!("[{low:.3}, {high:.3}]"))
}

/// A value, with its interval if it has one.
pub fn estimate(PromptEstimate { mean, low, high, .. }: PromptEstimate) -> String {
    format!("{mean:.3} {}", interval(low, high)).trim_end_matches(" -").replace("-0.000", "0.000")
}

pub fn describe_untouched(objective: Objective, untouched: &Untouched) -> String {
    format!(
        "Untouched, the {} is {} on clean prompts and {} on corrupted ones; the correct answer is preferred on {:.0}% and {:.0}%.",
        in_words(objective),
        estimate(untouched.clean),
        estimate(untouched.corrupted),
        100.0 * untouched.accuracy,
        100.0 * untouched.corrupted_accuracy
    )
}

/// The first pair's tokens and answers, as lines of text and for JSON.
pub fn first_pair(checkpoint: &Checkpoint, pairs: &PairSet) -> (String, Value) {
    let first = &pairs.pairs()[0];
    let [clean, corrupted] = [first.clean().tokens(), first.corrupted().tokens()];
    let [correct, incorrect] =
        first.first_answers().map(|ids| Vec::from_iter(ids.into_iter().map(|id| checkpoint.class_name(id))));
    let joined =
        |tokens: &[String]| Vec::from_iter(tokens.iter().map(|token| format!("{token:?}"))).join(" ");
    let text = format!(
        "The first pair:\n  clean      {}\n  corrupted  {}\n  correct {}, incorrect {}",
        quoted(checkpoint, clean),
        quoted(checkpoint, corrupted),
        joined(&correct),
        joined(&incorrect)
    );
    let [clean, corrupted] = [clean, corrupted].map(|ids| checkpoint.tokens(ids));
    (text, json!({ "clean": clean, "corrupted": corrupted, "correct": correct, "incorrect": incorrect }))
}

impl PairsReport<'_> {
    /// For each position, a label that is true of all the prompts that reach it, and whether it is a special token.
    fn position_labels(&self) -> (Vec<String>, Vec<bool>) {
        let (tokens, shared) = self.pairs.shared_positions();
        let label = |((token, is_special), at): ((String, bool), SharedPosition<'_>)| {
            let label = if at.has_one_token { token } else { format!("<{}>", at.span.unwrap_or("varies")) };
            let count = if at.pairs < self.pairs.pairs().len() {
                format!(" (n={})", at.pairs)
            } else {
                String::new()
            };
            (label + &count, is_special && at.has_one_token)
        };
        self.checkpoint
            .labels(tokens)
            .into_iter()
            .zip(self.checkpoint.special(tokens))
            .zip(shared)
            .map(label)
            .unzip()
    }

    fn untouched(&self) -> String {
        describe_untouched(self.objective, &self.findings.untouched)
    }

    /// What the numbers mean, and what was chosen if not everything.
    fn method(&self) -> String {
        fn only<T: ToString>(name: &str, list: &[T]) -> Option<String> {
            (!list.is_empty()).then(|| {
                format!(" Only {name} {}.", Vec::from_iter(list.iter().map(T::to_string)).join(", "))
            })
        }
        let Sweep { components, positions, spans, neurons, .. } = self.wording.sweep;
        let chosen = [
            only("layers", &components.layers),
            only("heads", &components.heads),
            only("positions", positions),
            only("spans", spans),
            only("neurons", neurons),
        ];
        let is_partial = |row: &Effect| row.pairs.is_some_and(|count| count < self.pairs.pairs().len());
        let partial = self.findings.results.iter().any(is_partial).then(|| {
            " Where only n of the pairs reach a position, its effect is their mean, and its rank is weighted by n.".to_owned()
        });
        format!(
            "{}{} Intervals are 95% bootstrap intervals over the {} distinct pairs.",
            self.wording.method,
            String::from_iter(chosen.into_iter().chain([partial]).flatten()),
            self.pairs.distinct()
        )
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        self.findings.warnings.iter().map(|warning| format!("Warning: {warning}"))
    }

    pub fn figure(&self) -> Figure {
        let about =
            format!("Means over {} pairs of {}. Names count from 0.", self.pairs.pairs().len(), self.source);
        let caption =
            Vec::from_iter([self.method(), about, self.untouched()].into_iter().chain(self.warnings()))
                .join(" ");
        let title = format!("{}: {}, {}", self.checkpoint.source(), self.wording.command, self.wording.name);
        let (labels, special) = self.position_labels();
        effects_figure(
            &title,
            &caption,
            &self.wording.unit,
            &self.findings.results,
            [&labels, self.pairs.spans()],
            &special,
        )
    }

    pub fn json(&self) -> Value {
        let (longest, shared) = self.pairs.shared_positions();
        let tokens = self.checkpoint.tokens(longest);
        let row = |row: &Effect| {
            let token = row.place.position.map(|position| json!({ "token": shared[position - 1].has_one_token.then(|| &tokens[position - 1]) }));
            let top = row.top_id.map(|id| json!({ "top_token": self.checkpoint.class_name(id) }));
            merged([json!(row)].into_iter().chain(token).chain(top))
        };
        let Findings { untouched, warnings, results, together, .. } = &self.findings;
        merged([
            json!({ "source": self.checkpoint.source(), "pairs": self.source, "inputs": self.pairs.pairs().len(), "distinct_pairs": self.pairs.distinct(), "objective": self.objective, "by": self.wording.sweep.by }),
            self.wording.settings.clone(),
            json!({
                            "first_pair": first_pair(self.checkpoint, self.pairs).1,
                            "untouched": untouched, "intervals": "95% bootstrap over prompts", "warnings": warnings,
                            "results": Vec::from_iter(results.iter().map(row)), "together": together,
            }),
        ])
    }

    pub fn text(&self, top: usize) -> String {
        let heading = format!(
            "{}: {}, on {} pairs of {}",
            self.checkpoint.source(),
            self.wording.name,
            self.pairs.pairs().len(),
            self.source
        );
        let mut lines = vec![format!(
            "{}\n{}\n{}\n{}",
            console::style(heading).bold(),
            first_pair(self.checkpoint, self.pairs).0,
            self.untouched(),
            self.method()
        )];
        for rows in self.findings.results.chunk_by(|a, b| a.direction == b.direction) {
            let title = match rows[0].direction.map(|direction| direction.name()) {
                Some("denoise") => "denoise: the clean run's activation is patched into the corrupted run\n",
                Some(_) => "noise: the corrupted run's activation is patched into the clean run\n",
                None => "",
            };
            lines.push(format!("\n{}{}", console::style(title).bold(), self.table(rows, top)));
            for all in self.findings.together.iter().filter(|all| all.direction == rows[0].direction) {
                lines.push(format!("All together: {:.3} {}", all.effect, interval(all.low, all.high)));
            }
        }
        lines.push(String::from_iter(self.warnings().map(|warning| format!("\n{warning}"))));
        lines.join("\n")
    }

    /// Both ends of a ranking, or all of anything else. A column that no row has is left out.
    fn table(&self, rows: &[Effect], top: usize) -> String {
        let (tokens, count) =
            (self.position_labels().0, |value: Option<usize>| value.map(|value| value.to_string()));
        let cells = |row: &Effect| {
            let [name, within] = place_label(&row.place, &tokens);
            [
                ("rank", count(row.rank)),
                ("name", Some(name)),
                ("layer", count(Some(row.place.layer).filter(|&layer| layer > 0))),
                ("head", count(row.place.head)),
                ("neuron", count(row.place.neuron)),
                (
                    if row.place.receiver.is_some() { "receiver" } else { "tokens" },
                    Some(within).filter(|within| !within.is_empty()),
                ),
                (if rows[0].rank.is_some() { "effect" } else { "value" }, Some(format!("{:.3}", row.effect))),
                ("95% interval", Some(interval(row.low, row.high))),
                ("attribution", row.attribution.map(number)),
                ("error", row.attribution.map(|_| row.error.map_or("not measured".to_owned(), number))),
                (
                    "likeliest on the first prompt",
                    row.top_id.map(|id| format!("{:?}", self.checkpoint.class_name(id))),
                ),
            ]
        };
        let hidden =
            if rows[0].rank.is_some() { rows.len().saturating_sub(top.saturating_mul(2)) } else { 0 };
        let ends = rows.iter().enumerate().filter(|(index, _)| *index < top || *index - top >= hidden);
        let shown = Vec::from_iter(ends.map(|(_, row)| cells(row)));
        let columns = Vec::from_iter(
            (0..cells(&rows[0]).len()).filter(|&column| shown.iter().any(|row| row[column].1.is_some())),
        );
        let body = shown.iter().map(|row| {
            columns.iter().map(|&column| row[column].1.clone().unwrap_or("-".to_owned())).collect()
        });
        let table = grid(columns.iter().map(|&column| cells(&rows[0])[column].0), body);
        if hidden == 0 {
            table
        } else {
            format!("{table}\n{hidden} rows between are not shown; --json has all.")
        }
    }
}
