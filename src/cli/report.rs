//! What every causal command ends with: tables or JSON, and a figure.

use crate::{
    figure::{GridPanel, Scale, grids_figure},
    inspect::{About, Subject},
    lego::causal::LEARNED,
    task::Change,
};
use data::{Result, analysis::Table};
use serde::Serialize;
use serde_json::json;

use super::{
    call::Call,
    figure_out::{FigureFile, FigureOut},
    options::Json,
    outcome::Outcome,
    output::{caption_warnings, grid, heading, merged, model, number},
};

/// The flags that the causal commands share.
#[derive(clap::Args)]
pub struct ReportOptions {
    /// The number of test chains, or of pairs
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub inputs: usize,
    #[command(flatten)]
    pub out: FigureOut,
    #[command(flatten)]
    json: Json,
}

pub struct Report {
    about: About,
    inputs: usize,
    file: FigureFile,
    chance: f64,
    /// The scale for accuracies, with the test set's chance level.
    pub accuracy: Scale,
    panels: Vec<GridPanel>,
    /// What limits the results' meaning.
    warnings: Vec<String>,
}

impl ReportOptions {
    /// `name` tells this command's figures of one snapshot apart.
    pub fn begin(&self, call: &Call<'_>, command: &str, name: &str, subject: &Subject<'_>) -> Result<Report> {
        let about = subject.about();
        let file = self.out.of_snapshot(call, command, &about, name)?;
        let chance = subject.chance()?;
        Ok(Report {
            about,
            inputs: self.inputs,
            file,
            chance,
            accuracy: Scale::Share(Some(chance)),
            panels: Vec::new(),
            warnings: Vec::new(),
        })
    }
}

impl Report {
    /// Warns if the untouched model does not answer a variable that the results are about.
    pub fn expect_answer(&mut self, subject: &Subject<'_>, position: usize) -> Result<()> {
        let accuracy = subject.score(&subject.test_inputs(self.inputs))?.accuracy();
        if let Some(accuracy) = accuracy.get(position.wrapping_sub(1)).filter(|&&accuracy| accuracy < LEARNED)
        {
            self.warnings.push(format!("Untouched, the model is right about a{position} on only {accuracy:.2} of these chains, so the results do not trace its answer."));
        }
        Ok(())
    }

    /// Warns if many chains have no partner, as on a joined graph, where the rest of a walk may fit only one start.
    pub fn expect_partners(&mut self, subject: &Subject<'_>, change: Change, clause: usize) -> Result<()> {
        let share = subject.test_chains()?.share_with_partner(change, clause)?;
        if share < 0.99 {
            self.warnings.push(format!("Only {share:.2} of this set's chains stay on its graph with another {change}; pairs are drawn from those alone."));
        }
        Ok(())
    }

    /// Adds a panel that spreads the third of some records' fields over the first two.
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

    /// The figure, `results` as JSON, and the panels and `summary` as text.
    pub fn finish(
        self,
        title: &str,
        method: &str,
        summary: &str,
        results: serde_json::Value,
    ) -> Result<Outcome> {
        let Self { about, inputs, warnings, .. } = &self;
        let lines = warnings
            .iter()
            .map(|warning| format!("Warning: {warning}"))
            .chain(summary.lines().map(String::from));
        let summary = lines.collect::<Vec<_>>().join("\n");
        let About { run, snapshot, step, tested_on, aids, length, .. } = about;
        let source = format!("{inputs} inputs of {length} clauses from test set {tested_on}");
        let has_accuracy = self.panels.iter().any(|panel| panel.2 == self.accuracy);
        let (method, arrow) = if has_accuracy {
            (
                format!("{method} Chance accuracy is {:.2}.", self.chance),
                " An arrow beside accuracy marks chance.",
            )
        } else {
            (method.to_owned(), "")
        };
        let caption = format!(
            "{summary} {method} Means over {source}; snapshot {snapshot} (step {step}); aids: {aids}.{arrow}{}",
            caption_warnings(&about.warnings)
        );
        let title = format!("{run} ({}): {title}", model(about));
        let figure = grids_figure(&title, caption.replace('\n', " ").trim(), &self.panels);
        let warnings = [&about.warnings[..], warnings].concat();
        let json = merged([
            json!(about),
            json!({ "inputs": inputs, "chance": self.chance, "warnings": warnings }),
            results,
        ]);
        let mut sections = vec![format!("{}\n{method}", heading(about, source))];
        for (title, table, _) in &self.panels {
            let prefix = if table.names[1] == "position" {
                "a"
            } else if table.columns[0].parse::<f64>().is_ok() {
                &format!("{} ", table.names[1])
            } else {
                ""
            };
            let header = [table.names[0].clone()]
                .into_iter()
                .chain(table.columns.iter().map(|label| format!("{prefix}{label}")));
            let rounded = |value: &Option<f64>| number(value.map(|value| (value * 1e3).round() / 1e3 + 0.0));
            let rows = table
                .rows
                .iter()
                .zip(table.values.outer_iter())
                .map(|(label, row)| [label.clone()].into_iter().chain(row.iter().map(rounded)).collect());
            sections.push(format!("{}\n{}", console::style(title).bold(), grid(header, rows)));
        }
        sections.push(summary);
        Ok(Outcome::new(sections.join("\n\n"), json).with_figure(Ok(figure), self.file, "figure"))
    }
}
