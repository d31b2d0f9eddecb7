//! What `diff --dictionary` prints and draws.

use serde_json::{Map, Value, json};

use super::{EvalSummary, report::grid_without_empty_columns};
use crate::{
    draw::features_figure,
    jobs::{
        Outcome,
        causal::estimate,
        common::text::{bold, grid, merged, number},
    },
};
use interp::{
    dictionary::{Fit, FitReport},
    diff::{Change, FeatureChange, FeatureDifferences, Patched, PatchedRow, PatchingBack},
};

pub struct FeatureReport {
    /// The earlier model's name, and the later one's.
    pub names: [String; 2],
    pub skill: EvalSummary,
    pub dictionary: FitReport,
    /// The dictionary's fit to the earlier and to the later model, on all inputs.
    pub fits: [Fit; 2],
    pub found: FeatureDifferences,
    /// For each of `found.features`, the token at which it is most active.
    pub tokens: Vec<String>,
    pub warnings: Vec<String>,
    /// The number of features that the text lists.
    pub top: usize,
}

/// What the paired intervals say of features against as many neurons.
fn against_neurons(found: &PatchingBack) -> String {
    let counts_where = |holds: fn(f64, f64) -> bool| {
        let leads = found.lead_over_neurons.iter();
        let clear =
            leads.filter(|(_, lead)| lead.low.zip(lead.high).is_some_and(|(low, high)| holds(low, high)));
        Vec::from_iter(clear.map(|(count, _)| count.to_string())).join(", ")
    };
    let (ahead, behind) = (counts_where(|low, _| low > 0.0), counts_where(|_, high| high < 0.0));
    match (ahead.is_empty(), behind.is_empty()) {
        _ if found.lead_over_neurons.iter().all(|(_, lead)| lead.low.is_none()) => {
            "There are too few held-out inputs or active features to compare features with neurons."
                .to_owned()
        }
        (true, true) => "Features and neurons do not differ clearly at any count.".to_owned(),
        (false, true) => format!("Features recover clearly more than as many neurons at counts of {ahead}."),
        (true, false) => format!("Neurons recover clearly more than as many features at counts of {behind}."),
        (false, false) => {
            format!(
                "Features recover clearly more than as many neurons at counts of {ahead}, and clearly less at {behind}."
            )
        }
    }
}

fn method(found: &PatchingBack) -> String {
    let layers = match found.neuron_layers {
        [first, last] if first == last => format!("L{last}"),
        [first, last] => format!("L{first} to L{last}"),
    };
    format!(
        "Units of the earlier model are patched into the later model. They are chosen on {} inputs, and scored on the \
         other {}.\nRecovery is the share of the lost loss that comes back. The neurons are those of {layers}. Intervals \
         are 95% bootstrap intervals over inputs.",
        found.choosing_inputs, found.held_out_inputs
    )
}

fn patching_section(found: &PatchingBack) -> String {
    let kinds = [Patched::Features, Patched::Neurons, Patched::Coordinates, Patched::RandomFeatures];
    let by_count = |heading: &str, cell: fn(&PatchedRow) -> Option<String>| {
        let row = |rows: &[PatchedRow]| {
            let cells = kinds.map(|kind| rows.iter().find(|row| row.patched == kind).and_then(cell));
            [rows[0].units.map(|units| units.to_string())].into_iter().chain(cells).collect()
        };
        let header = Vec::from_iter([heading].into_iter().chain(kinds.map(Patched::name)));
        grid_without_empty_columns(
            &header,
            found.by_count.chunk_by(|a, b| a.units == b.units).map(row).collect(),
        )
    };
    let group = |row: &PatchedRow| {
        let units = row.units.map(|units| units.to_string());
        vec![
            Some(row.patched.to_string()),
            units,
            row.recovery.map(estimate),
            row.accuracy.map(|accuracy| number(accuracy.mean)),
        ]
    };
    let mut sections = vec![method(found), by_count("recovery by", |row| row.recovery.map(estimate))];
    sections.extend(found.accuracy_before.zip(found.accuracy_after).map(|(before, after)| {
        let table = by_count("accuracy with", |row| row.accuracy.map(|accuracy| number(accuracy.mean)));
        format!(
            "On the held-out inputs, the accuracy went from {:.3} to {:.3}.\n{table}",
            before.mean, after.mean
        )
    }));
    sections.push(grid_without_empty_columns(
        &["patched back", "units", "recovery", "accuracy"],
        found.groups.iter().map(group).collect(),
    ));
    sections.push(against_neurons(found));
    sections.join("\n\n")
}

impl FeatureReport {
    fn count(&self, change: Change) -> usize {
        self.found.features.iter().filter(|row| row.change == change).count()
    }

    fn summary(&self) -> String {
        let (found, skill) = (&self.found, &self.skill);
        let accuracy = found.accuracy_before.zip(found.accuracy_after);
        let accuracy = accuracy.map(|(before, after)| {
            format!(" The accuracy goes from {:.3} to {:.3}.", before.mean, after.mean)
        });
        format!(
            "On {} inputs of {}, the {} goes from {} to {}.{}\n{} has {} features at {}.",
            skill.inputs,
            skill.source,
            skill.measure,
            estimate(found.before),
            estimate(found.after),
            accuracy.unwrap_or_default(),
            self.dictionary.name,
            self.dictionary.features,
            self.dictionary.site
        )
    }

    fn unit(&self, row: &FeatureChange) -> String {
        format!("{}:{}", self.dictionary.name, row.feature)
    }

    fn features_section(&self) -> String {
        let features = &self.found.features;
        let counts = Change::ALL.iter().rev().map(|&change| format!("{} {change}", self.count(change)));
        let cells = |(row, token): (&FeatureChange, &String)| {
            vec![
                Some(self.unit(row)),
                Some(row.change.to_string()),
                Some(format!("{token:?}")),
                Some(format!("{} to {}", row.tokens_before, row.tokens_after)),
                (row.activation_before > 0.0)
                    .then(|| format!("{:.2}", row.activation_after / row.activation_before)),
                row.direction_cosine.map(|cosine| format!("{cosine:.2}")),
                row.recovery.map(estimate),
            ]
        };
        let header = [
            "feature",
            "change",
            "top token",
            "active tokens",
            "later strength",
            "direction cosine",
            "recovery alone",
        ];
        let order = match self.found.patching_back {
            Some(_) => "These features bring back most on the choosing inputs",
            None => "These features' activations changed most",
        };
        format!(
            "On {} tokens, {} features are active in either model: {}.\n{order}; --json has all.\n{}",
            self.found.tokens,
            features.len(),
            Vec::from_iter(counts).join(", "),
            grid_without_empty_columns(
                &header,
                features.iter().zip(&self.tokens).take(self.top).map(cells).collect()
            )
        )
    }

    fn json(&self) -> Value {
        let row = |(row, token): (&FeatureChange, &String)| {
            let recovery = json!({
                "token": token,
                "recovery": row.recovery.map(|recovery| recovery.mean),
                "low": row.recovery.and_then(|recovery| recovery.low),
                "high": row.recovery.and_then(|recovery| recovery.high),
            });
            merged([json!({ "name": self.unit(row) }), json!(row), recovery])
        };
        let FitReport { name, site, features, .. } = &self.dictionary;
        let counts = Change::ALL.iter().map(|&change| (change.to_string(), json!(self.count(change))));
        merged([
            json!({ "earlier": self.names[0], "later": self.names[1] }),
            json!(self.skill),
            json!({ "dictionary": name, "site": site, "features": features }),
            json!({ "fit_before": self.fits[0], "fit_after": self.fits[1], "intervals": "95% bootstrap over inputs" }),
            json!(self.found),
            json!({
                "changes": Map::from_iter(counts),
                "results": Vec::from_iter(self.found.features.iter().zip(&self.tokens).map(row)),
                "warnings": self.warnings,
            }),
        ])
    }

    pub(super) fn outcome(&self) -> Outcome {
        let (found, title) = (&self.found, format!("Features from {} to {}", self.names[0], self.names[1]));
        let fit = |(model, fit): (&str, &Fit)| {
            vec![
                model.to_owned(),
                number(fit.variance_explained),
                estimate(fit.added_loss),
                format!("{:.1}", fit.active),
            ]
        };
        let fits = ["earlier model", "later model"].into_iter().zip(&self.fits).map(fit);
        let undefined =
            "Nothing is patched back, since the later model is not worse on both halves of the inputs.";
        let sections = [
            format!("{}\n{}", bold(&title), self.summary()),
            grid(["fit to the", "variance explained", "added loss", "active features"], fits),
            self.features_section(),
            found.patching_back.as_ref().map_or(undefined.to_owned(), patching_section),
        ];
        let warnings = self.warnings.iter().map(|warning| format!("\nWarning: {warning}"));
        let caption = format!(
            "{} It explains {:.2} of the variance in the earlier model, and {:.2} in the later model. {}",
            self.summary(),
            self.fits[0].variance_explained,
            self.fits[1].variance_explained,
            found.patching_back.as_ref().map_or(undefined.to_owned(), method)
        );
        Outcome {
            figure: Some(Ok(features_figure(&title, &caption.replace('\n', " "), found))),
            ..Outcome::new(sections.join("\n\n") + &String::from_iter(warnings), self.json())
        }
    }
}
