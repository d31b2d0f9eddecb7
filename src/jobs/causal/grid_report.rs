//! The report of an intervention on chains: grids of numbers, which are printed as tables and drawn as heatmaps.

use serde::Serialize;
use serde_json::json;

use crate::jobs::{
    Outcome,
    common::text::{bold, caption_warnings, grid, heading, merged, model, number},
};
use data::{Result, analysis::Table};
use figure::{GridPanel, Scale, grids_figure};
use lego::{
    causal::LEARNED,
    inspect::{About, Subject},
    task::Change,
};

pub struct GridReport<T> {
    /// What was done, in a few words.
    pub title: String,
    /// What the numbers mean.
    pub method: String,
    /// What was found, with a sentence on each line.
    pub summary: String,
    pub grids: Grids,
    pub results: T,
}

/// A report's panels, and what they were measured on.
pub struct Grids {
    pub about: About,
    /// The number of chains, or of pairs of chains.
    pub inputs: usize,
    /// Tells one job's reports on one snapshot apart, in a file's name.
    pub name: String,
    pub chance: f64,
    /// The scale for accuracies, which marks the chance level.
    pub accuracy: Scale,
    panels: Vec<GridPanel>,
    /// What limits the results' meaning, besides the warnings in `about`.
    pub warnings: Vec<String>,
}

impl Grids {
    pub fn new(subject: &Subject<'_>, inputs: usize, name: &str) -> Result<Self> {
        let (about, name, chance) = (subject.about(), name.to_owned(), subject.chance()?);
        let accuracy = Scale::Share(Some(chance));
        Ok(Self { about, inputs, name, chance, accuracy, panels: Vec::new(), warnings: Vec::new() })
    }

    /// Warns if the untouched model does not answer a variable that the results are about.
    pub fn warn_unless_answered(&mut self, subject: &Subject<'_>, position: usize) -> Result<()> {
        let accuracy = subject.score(&subject.test_inputs(self.inputs))?.accuracy();
        if let Some(accuracy) = accuracy.get(position.wrapping_sub(1)).filter(|&&accuracy| accuracy < LEARNED)
        {
            self.warnings.push(format!("Untouched, the model is right about a{position} on only {accuracy:.2} of these chains, so the results do not trace its answer."));
        }
        Ok(())
    }

    /// Warns if many chains have no partner, as on a joined graph, where the rest of a walk may fit only one start.
    pub fn warn_of_missing_partners(
        &mut self,
        subject: &Subject<'_>,
        change: Change,
        clause: usize,
    ) -> Result<()> {
        let share = subject.test_chains()?.share_with_partner(change, clause)?;
        if share < 0.99 {
            self.warnings.push(format!("Only {share:.2} of this set's chains stay on its graph with another {change}; pairs are drawn from those alone."));
        }
        Ok(())
    }

    /// Adds a panel that shows the field `value` of some records, by their fields `row` and `column`.
    pub fn add<T: Serialize>(
        &mut self,
        title: impl Into<String>,
        records: impl IntoIterator<Item = T>,
        [row, column, value]: [&str; 3],
        scale: Scale,
    ) -> Result<()> {
        let table = Table::of(records);
        if !table.cells().is_empty() {
            self.panels.push((title.into(), table.rows().grid(row, column, value)?, scale));
        }
        Ok(())
    }
}

impl<T: Serialize> GridReport<T> {
    pub fn outcome(&self) -> Outcome {
        let Grids { about, inputs, chance, accuracy, panels, warnings, .. } = &self.grids;
        let About { run, snapshot, step, tested_on, aids, length, .. } = about;
        let lines = warnings.iter().map(|warning| format!("Warning: {warning}"));
        let summary = Vec::from_iter(lines.chain(self.summary.lines().map(String::from))).join("\n");
        let source = format!("{inputs} inputs of {length} clauses from test set {tested_on}");
        let (mut method, mut arrow) = (self.method.clone(), "");
        if panels.iter().any(|(_, _, scale)| scale == accuracy) {
            method += &format!(" Chance accuracy is {chance:.2}.");
            arrow = " An arrow beside accuracy marks chance.";
        }
        let caption = format!(
            "{summary} {method} Means over {source}; snapshot {snapshot} (step {step}); aids: {aids}.{arrow}{}",
            caption_warnings(&about.warnings)
        );
        let title = format!("{run} ({}): {}", model(about), self.title);
        let figure = grids_figure(&title, caption.replace('\n', " ").trim(), panels);

        let warnings = [&about.warnings[..], warnings].concat();
        let measured_on = json!({ "inputs": inputs, "chance": chance, "warnings": warnings });
        let json = merged([json!(about), measured_on, json!(self.results)]);
        let mut sections = vec![format!("{}\n{method}", heading(about, source))];
        sections.extend(panels.iter().map(panel_as_text).chain([summary]));
        Outcome { figure: Some(Ok(figure)), ..Outcome::new(sections.join("\n\n"), json) }
    }
}

fn panel_as_text((title, table, _): &GridPanel) -> String {
    let [row_name, column_name, _] = &table.names;
    let prefix = match column_name.as_str() {
        "position" => "a".to_owned(),
        _ if table.columns[0].parse::<f64>().is_ok() => format!("{column_name} "),
        _ => String::new(),
    };
    let columns = table.columns.iter().map(|label| format!("{prefix}{label}"));
    // Adding 0 turns a negative zero into a plain one.
    let rounded = |value: &Option<f64>| number(value.map(|value| (value * 1e3).round() / 1e3 + 0.0));
    let rows = table.rows.iter().zip(table.values.outer_iter());
    let rows = rows.map(|(label, row)| [label.clone()].into_iter().chain(row.iter().map(rounded)).collect());
    format!("{}\n{}", bold(title), grid([row_name.clone()].into_iter().chain(columns), rows))
}
