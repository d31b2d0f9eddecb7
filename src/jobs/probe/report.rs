//! The probes' results, for a reader and as JSON.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    draw::probe_figure,
    jobs::{
        Outcome,
        causal::{estimate, in_words, warning_lines},
        common::text::{bold, grid, merged},
    },
};
use data::{Error, Result, analysis::PromptEstimate, printable};
use interp::{
    causal::{Objective, part_name},
    probe::{Controlled, Effects, ProbeFindings, ProbeMethod, ProbeRow, ProbeSet, Split},
};
use model::{Detail, NamedSite, Site, Unit};

/// An effect below this share of the gap is not worth a sentence, however sure it is.
const LEAST_EFFECT: f64 = 0.05;
/// With fewer couples, a percentile interval is markedly too narrow.
const FEW_COUPLES: usize = 10;
/// The most labels or coordinates that the text lists.
const LISTED: usize = 12;

#[derive(Debug)]
pub struct ProbeReport {
    /// The model's name.
    pub source: String,
    pub set: ProbeSet,
    pub findings: ProbeFindings,
    /// The file of the chosen direction, or the reason that it could not be written.
    pub saved: Option<Result<PathBuf>>,
    pub(super) first_example: Option<String>,
}

fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    let more =
        if names.len() > LISTED { format!(" and {} more", names.len() - LISTED) } else { String::new() };
    Vec::from_iter(names.take(LISTED)).join(", ") + &more
}

fn beside_controls(measure: Controlled) -> String {
    let Controlled { found, shuffled, random } = measure;
    format!("{}; shuffled labels {shuffled:.3}, random directions {random:.3}", estimate(found))
        .replace("-0.000", "0.000")
}

/// A row's accuracy, and then any effects.
fn measures(row: &ProbeRow) -> Vec<(&'static str, Controlled)> {
    let effects =
        row.effects.iter().flat_map(|effects| [("swap", effects.swap), ("removal", effects.removal)]);
    [("accuracy", row.accuracy)].into_iter().chain(effects).collect()
}

fn coordinate_names(row: &ProbeRow) -> impl ExactSizeIterator<Item = String> {
    row.coordinates.iter().map(|&index| match row.site {
        Site::Detail(layer, Detail::Neurons) => {
            Unit::Neuron { layer, neuron: index as usize + 1 }.to_string()
        }
        _ => index.to_string(),
    })
}

fn row_json(row: &ProbeRow) -> Value {
    let place = json!({ "layer": row.site.layer(), "name": part_name(row.site), "site": NamedSite::ours(row.site).name });
    let measured = measures(row).into_iter().map(|(name, Controlled { found, shuffled, random })| {
        json!({
            name: found.mean, format!("{name}_low"): found.low, format!("{name}_high"): found.high,
            format!("shuffled_{name}"): shuffled, format!("random_{name}"): random,
        })
    });
    let mut rest = json!({
        "whole_swap": row.effects.map(|effects| effects.whole_swap.mean),
        "interchange_accuracy": row.effects.and_then(|effects| effects.interchange_accuracy),
        "validation_accuracy": row.validation_accuracy,
    });
    if !row.coordinates.is_empty() {
        rest["coordinates"] = coordinate_names(row).collect();
    }
    merged([place].into_iter().chain(measured).chain([rest]))
}

impl ProbeReport {
    pub(super) fn new(source: String, set: ProbeSet, findings: ProbeFindings) -> Self {
        Self { source, set, findings, saved: None, first_example: None }
    }

    pub fn chosen(&self) -> &ProbeRow {
        &self.findings.rows[self.findings.chosen]
    }

    pub fn chance(&self) -> f64 {
        1.0 / self.set.labels.len() as f64
    }

    /// Whether the chosen probe clearly beats both chance and the shuffled labels.
    pub fn reads_labels(&self) -> bool {
        let Controlled { found, shuffled, .. } = self.chosen().accuracy;
        found.low.is_some_and(|low| low > shuffled.max(self.chance()))
    }

    /// The gap, if the model's output clearly depends on the label.
    fn clear_gap(&self) -> Option<f64> {
        let (gap, _) = self.findings.gap.as_ref().ok()?;
        gap.low.filter(|&low| low > 0.0).map(|_| gap.mean)
    }

    /// Whether swapping the chosen direction clearly moves the output, and by more than both controls do.
    pub fn is_causal(&self) -> Option<bool> {
        let (Controlled { found, shuffled, random }, gap) = (self.chosen().effects?.swap, self.clear_gap()?);
        Some(
            found.mean >= LEAST_EFFECT * gap
                && found.low.is_some_and(|low| low > shuffled.max(random).max(0.0)),
        )
    }

    fn objective(&self) -> Option<String> {
        Some(match *self.set.objective.as_ref().ok()? {
            Objective::Custom => "label contrast".to_owned(),
            objective => in_words(objective),
        })
    }

    fn warnings(&self) -> Vec<String> {
        let own = match &self.findings.gap {
            Err(reason) => Some(format!("No causal effect was measured, because {reason}.")),
            Ok(_) if self.set.independent_couples() < FEW_COUPLES => Some(format!(
                "The effects rest on fewer than {FEW_COUPLES} independent pairs of test prompts, so their intervals are too narrow; give more examples."
            )),
            Ok(_) => None,
        };
        let exceeds_site = |row: &&ProbeRow| {
            row.effects.zip(self.clear_gap()).is_some_and(|(Effects { swap, whole_swap, .. }, gap)| {
                swap.found.low > whole_swap.high && swap.found.mean - whole_swap.mean >= LEAST_EFFECT * gap
            })
        };
        let names =
            Vec::from_iter(self.findings.rows.iter().filter(exceeds_site).map(|row| part_name(row.site)));
        let excess = (!names.is_empty()).then(|| {
            format!(
                "At {}, swapping the direction does more than swapping the whole site. The excess shows that the \
                 direction can steer the model, and not that the model uses it.",
                listed(names.into_iter())
            )
        });
        self.set.warnings.iter().cloned().chain(own).chain(excess).collect()
    }

    fn method(&self) -> String {
        let [training, validation, test] = Split::ALL.map(|split| self.set.count(split));
        let mut sentences = format!(
            "The probes read {}. They are fitted on {training} prompts, the layer is chosen on {validation}, and all numbers \
             are from {test} others. Accuracy is balanced over the labels, and chance is {:.3}.",
            self.set.read_at,
            self.chance()
        );
        if self.set.groups() < training + validation + test {
            sentences += &format!(
                " The prompts form {} groups, and each group stays in one split.",
                self.set.groups()
            );
        }
        if let (Ok((gap, couples)), Some(objective)) = (&self.findings.gap, self.objective()) {
            let pairs = if *couples == 1 { "pair" } else { "pairs" };
            sentences += &format!(
                " Effects are changes in the {objective}, on {couples} {pairs} of prompts with different labels."
            );
            if self.set.objective == Ok(Objective::Custom) {
                sentences += " The label contrast is the logit difference between the tokens that the model predicts after one label and after the other.";
            }
            sentences += &format!(
                " The gap within a pair, which a complete effect would equal, is {}.",
                estimate(*gap)
            );
        }
        sentences
    }

    /// What the chosen layer's numbers show.
    fn verdict(&self) -> String {
        let reading = match self.reads_labels() {
            true => "The probe reads the labels.",
            false => "The probe does not read the labels clearly better than chance and shuffled labels.",
        };
        let share = self
            .chosen()
            .effects
            .zip(self.clear_gap())
            .map(|(effects, gap)| 100.0 * effects.swap.found.mean / gap);
        let effect = match self.is_causal().zip(share) {
            Some((true, share)) => {
                format!(" Swapping the direction moves the model's output by {share:.0}% of the gap.")
            }
            Some((false, _)) => format!(
                " The effect of a swap is within the controls' range or under {:.0}% of the gap, so it does not show that the model uses the direction.",
                100.0 * LEAST_EFFECT
            ),
            None if self.findings.gap.is_ok() => {
                " The model's output does not clearly depend on the label, so there is no effect to explain."
                    .to_owned()
            }
            None => String::new(),
        };
        format!("{reading}{effect}")
    }

    fn table(&self) -> String {
        let names = measures(self.chosen()).into_iter().flat_map(|(name, _)| [name, "shuffled", "random"]);
        let cells = |row: &ProbeRow| {
            let values =
                measures(row).into_iter().flat_map(|(_, one)| [one.found.mean, one.shuffled, one.random]);
            let values = values.chain(row.effects.map(|effects| effects.whole_swap.mean));
            let name = part_name(row.site) + if row.site == self.chosen().site { " *" } else { "" };
            [name]
                .into_iter()
                .chain(values.map(|value| format!("{value:.3}").replace("-0.000", "0.000")))
                .collect()
        };
        let whole = self.chosen().effects.map(|_| "whole swap");
        grid(["layer"].into_iter().chain(names).chain(whole), self.findings.rows.iter().map(cells))
    }

    fn chosen_lines(&self) -> String {
        let row = self.chosen();
        let mut lines = vec![format!(
            "* {} does best on the validation prompts. With 95% intervals:",
            part_name(row.site)
        )];
        lines.extend(
            measures(row)
                .into_iter()
                .map(|(name, measure)| format!("  {name:9}{}", beside_controls(measure))),
        );
        lines.extend(row.effects.and_then(|effects| effects.interchange_accuracy).map(|share| {
            format!("  Interchange accuracy: {:.0}% of the swaps make the model prefer the other prompt's answer.", 100.0 * share)
        }));
        lines.extend(
            (!row.coordinates.is_empty())
                .then(|| format!("  The direction uses only {}.", listed(coordinate_names(row)))),
        );
        lines.join("\n")
    }

    pub fn outcome(&self) -> Outcome {
        let (ProbeFindings { method, rows, gap, .. }, set, warnings) =
            (&self.findings, &self.set, self.warnings());
        let method_name = match method {
            ProbeMethod::MeanDifference => "a difference of means",
            ProbeMethod::Logistic => "logistic regression",
            ProbeMethod::Ridge => "ridge regression",
            ProbeMethod::Das => "distributed alignment search",
            ProbeMethod::Random => "a random draw",
        };
        let site = rows[rows.len() - 1].site.name();
        let title = format!("{}: probes of the site {site} by {method_name}, on {}", self.source, set.source);
        let labels =
            format!("The labels are {}.", listed(set.labels.iter().map(|label| format!("{label:?}"))));
        let saved = self.saved.as_ref().and_then(|saved| saved.as_ref().ok());
        let mut lines =
            vec![bold(printable::line(&title)), printable::line(format!("{labels} {}", self.method()))];
        lines.extend(self.first_example.clone());
        lines.extend([self.table(), self.chosen_lines(), self.verdict() + &warning_lines(&warnings)]);
        lines.extend(saved.map(|path| {
            printable::line(format!(
                "Wrote the direction, which points to {:?}, to {}",
                set.labels[1],
                path.display()
            ))
        }));

        let gap: Option<&(PromptEstimate, usize)> = gap.as_ref().ok();
        let json = json!({
            "source": self.source, "inputs": set.source, "method": method, "site": site, "labels": set.labels,
            "read_at": set.read_at, "groups": set.groups(), "seed": set.seed, "chance": self.chance(),
            "split_sizes": { "training": set.count(Split::Training), "validation": set.count(Split::Validation), "test": set.count(Split::Test) },
            "objective": gap.and(self.objective()), "gap": gap.map(|gap| gap.0), "swapped_pairs": gap.map(|gap| gap.1),
            "best": row_json(self.chosen()), "reads_labels": self.reads_labels(), "is_causal": self.is_causal(),
            "saved": saved.map(|path| path.to_string_lossy()), "left_out": set.left_out, "warnings": warnings,
            "prompts": Vec::from_iter(set.rows().map(|(row, label, split)| json!({ "row": row, "label": label, "split": split }))),
            "results": Vec::from_iter(rows.iter().map(row_json)),
        });
        let caption = format!(
            "{labels} {} Bands are 95% intervals. The upright line marks the chosen layer.",
            self.method()
        );
        let figure = probe_figure(
            [&title, &caption],
            &self.findings,
            self.chance(),
            &self.objective().unwrap_or_default(),
        );
        let failure = self
            .saved
            .as_ref()
            .and_then(|saved| saved.as_ref().err())
            .map(|error| Error::Failed(error.to_string()));
        Outcome { figure: Some(Ok(figure)), failure, ..Outcome::new(lines.join("\n"), json) }
    }
}
