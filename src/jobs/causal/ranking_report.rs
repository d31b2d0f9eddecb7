//! The report of an intervention on pairs of prompts: its rows by rank, with their intervals.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    PairOptions,
    wording::{describe_untouched, first_pair, interval, only, warning_lines},
};
use crate::{
    draw::{effects_figure, place_label},
    jobs::{
        AnyModel, Outcome, PairsInput, Progress,
        common::text::{bold, caption_warnings, grid, merged, number},
    },
};
use data::{
    Result,
    error::require,
    store::{OutputKind, Outputs, write_file},
};
use figure::Figure;
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Direction, Effect, Experiment, Findings, Objective, Sweep},
    prompts::{PairSet, SharedPosition, tokenize_pairs},
};
use model::Model;

/// The number of pairs that a built-in task gives, unless `inputs` says otherwise.
const GENERATED_PAIRS: usize = 32;
const PRINTED_AT_EACH_END: usize = 8;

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
    /// How many rows the text shows from each end of a ranking.
    pub top: usize,
}

pub(super) fn experiment<'a>(
    model: &'a Model,
    pairs: &'a PairSet,
    objective: Objective,
    custom: Option<&'a CustomObjective>,
) -> Experiment<'a> {
    Experiment { custom, ..Experiment::new(model, pairs, objective) }
}

/// Never replaces other pairs, which may be a user's own.
fn save_pairs(path: &Path, lines: &str) -> Result<()> {
    Outputs::default().check(path, OutputKind::Pairs)?;
    require!(
        !std::fs::read(path).is_ok_and(|old| old != lines.as_bytes()),
        "{} exists, and is left alone; choose another file",
        path.display()
    );
    write_file(path, lines.as_bytes())
}

impl<'a> RankingReport<'a> {
    /// Tokenises the first `count` pairs for the model, and runs `measure` on them with the description's sweep.
    pub(super) fn measure(
        model: AnyModel<'a>,
        pairs: &PairsInput,
        count: Option<usize>,
        options: &PairOptions,
        progress: &dyn Progress,
        description: Description,
        measure: impl FnOnce(&Experiment<'_>, &Sweep) -> Result<Findings>,
    ) -> Result<Self> {
        let (checkpoint, objective) = (model.pretrained()?, options.objective());
        let texts = pairs.texts(checkpoint, count, options.seed, GENERATED_PAIRS)?;
        options.save_pairs.iter().try_for_each(|path| save_pairs(path, &texts.to_json_lines()))?;
        let pairs = tokenize_pairs(checkpoint, &texts)?;
        let experiment = experiment(checkpoint.model(), &pairs, objective, options.custom_objective.as_ref());
        let mut findings =
            measure(&experiment.with_progress(&|share| progress.report(share, "")), &description.sweep)?;
        findings.warnings.splice(0..0, checkpoint.warnings().iter().cloned());
        let top = options.top.unwrap_or(PRINTED_AT_EACH_END);
        Ok(Self { checkpoint, pairs, objective, description, findings, top })
    }

    pub fn outcome(&self) -> Outcome {
        Outcome { figure: Some(Ok(self.figure())), ..Outcome::new(self.text(), self.json()) }
    }

    /// For each position, a label that is true of all the prompts that reach it, and whether it is a special token.
    fn position_labels(&self) -> (Vec<String>, Vec<bool>) {
        let (tokens, shared) = self.pairs.shared_positions();
        let label = |((token, is_special), at): ((String, bool), SharedPosition<'_>)| {
            let label = if at.has_one_token { token } else { format!("<{}>", at.span.unwrap_or("varies")) };
            let count =
                if at.pairs < self.pairs.pairs.len() { format!(" (n={})", at.pairs) } else { String::new() };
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
        let Sweep { components, positions, spans, neurons, .. } = &self.description.sweep;
        let chosen = [
            only("layers", &components.layers),
            only("heads", &components.heads),
            only("positions", positions),
            only("spans", spans),
            only("neurons", neurons),
        ];
        let is_partial = |row: &Effect| row.pairs.is_some_and(|count| count < self.pairs.pairs.len());
        let partial = self.findings.results.iter().any(is_partial).then(|| {
            " Where only n of the pairs reach a position, its effect is their mean, and its rank is weighted by n.".to_owned()
        });
        format!(
            "{}{} Intervals are 95% bootstrap intervals over the {} distinct pairs.",
            self.description.method,
            String::from_iter(chosen.into_iter().chain(partial)),
            self.pairs.distinct()
        )
    }

    fn figure(&self) -> Figure {
        let caption = format!(
            "{} Means over {} pairs of {}. Names count from 0. {}{}",
            self.method(),
            self.pairs.pairs.len(),
            self.pairs.source,
            self.untouched(),
            caption_warnings(&self.findings.warnings)
        );
        let title =
            format!("{}: {}, {}", self.checkpoint.source(), self.description.job, self.description.name);
        let (labels, special) = self.position_labels();
        effects_figure(
            &title,
            &caption,
            &self.description.unit,
            &self.findings.results,
            [&labels, &self.pairs.spans],
            &special,
        )
    }

    fn json(&self) -> Value {
        let (longest, shared) = self.pairs.shared_positions();
        let tokens = self.checkpoint.tokens(longest);
        let row = |row: &Effect| {
            let token = row.place.position.map(|position| json!({ "token": shared[position - 1].has_one_token.then(|| &tokens[position - 1]) }));
            let top = row.top_id.map(|id| json!({ "top_token": self.checkpoint.class_name(id) }));
            merged([json!(row)].into_iter().chain(token).chain(top))
        };
        let Findings { untouched, warnings, results, together, .. } = &self.findings;
        let about = json!({
            "source": self.checkpoint.source(), "pairs": self.pairs.source, "inputs": self.pairs.pairs.len(),
            "distinct_pairs": self.pairs.distinct(), "objective": self.objective, "by": self.description.sweep.by,
        });
        let found = json!({
            "first_pair": first_pair(self.checkpoint, &self.pairs).1, "untouched": untouched,
            "intervals": "95% bootstrap over prompts", "warnings": warnings,
            "results": Vec::from_iter(results.iter().map(row)), "together": together,
        });
        merged([about, self.description.settings.clone(), found])
    }

    fn text(&self) -> String {
        let heading = format!(
            "{}: {}, on {} pairs of {}",
            self.checkpoint.source(),
            self.description.name,
            self.pairs.pairs.len(),
            self.pairs.source
        );
        let mut lines = vec![format!(
            "{}\n{}\n{}\n{}",
            bold(heading),
            first_pair(self.checkpoint, &self.pairs).0,
            self.untouched(),
            self.method()
        )];
        for rows in self.findings.results.chunk_by(|a, b| a.direction == b.direction) {
            let title = match rows[0].direction {
                Some(Direction::Denoise) => {
                    "denoise: the clean run's activation is patched into the corrupted run\n"
                }
                Some(Direction::Noise) => {
                    "noise: the corrupted run's activation is patched into the clean run\n"
                }
                None => "",
            };
            lines.push(format!("\n{}{}", bold(title), self.table(rows)));
            for all in self.findings.together.iter().filter(|all| all.direction == rows[0].direction) {
                lines.push(format!("All together: {:.3} {}", all.effect, interval(all.low, all.high)));
            }
        }
        lines.push(warning_lines(&self.findings.warnings));
        lines.join("\n")
    }

    /// Both ends of a ranking, or all of anything else. A column that no row has is left out.
    fn table(&self, rows: &[Effect]) -> String {
        let top = self.top;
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
