use std::path::PathBuf;

use crate::study::{Standing, Study, league};
use data::Result;
use lego::config::Preset;

use super::{
    options::{Analyses, Json},
    output::{print, print_json, warn_of},
};
use crate::jobs::{
    AnyStudy,
    common::text::{grid, markdown_table},
};

/// Compare the continual-learning strategies of a study in one table
///
/// The table gives each strategy's accuracy, performance maintenance, forward transfer, memory, time,
/// attention and mechanism.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp league")]
pub struct Arguments {
    /// A study that has been run and that writes the table `league`
    #[arg(default_value = "league")]
    study: PathBuf,
    /// Use the tables that `study --preset` wrote for this preset
    #[arg(long)]
    preset: Option<Preset>,
    /// Print Markdown instead of text
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

/// Each column's title and key.
const RESULTS: [(&str, &str); 6] = [
    ("final accuracy", "final_accuracy"),
    ("maintenance", "performance_maintenance"),
    ("transfer", "forward_transfer"),
    ("full task", "full_task_accuracy"),
    ("full task, one further", "full_generalization_accuracy"),
    ("centred cosine", "attention_cosine_centered"),
];
const OTHERS: [&str; 4] = ["memory (kB)", "time", "verdict on the first", "verdict on the last"];

impl Arguments {
    pub fn run(self) -> Result<()> {
        let shipped = AnyStudy::shipped_analyses(&self.study, &self.analyses.analyses, self.preset);
        let analyses = self.analyses.or_shipped(shipped, &self.study.to_string_lossy());
        let study = Study::open(&self.study, &analyses, self.preset)?;
        let standings = league(&study, &self.study)?;
        self.analyses.warn_of_stale_tables(self.preset);
        let warnings = warn_of(study.configs());
        if self.json.json {
            return print_json(
                &serde_json::json!({ "study": study.name, "standings": standings, "warnings": warnings }),
            );
        }
        let header = ["", "seeds"].into_iter().chain(RESULTS.map(|column| column.0)).chain(OTHERS);
        let rows = standings.iter().map(cells);
        print(if self.markdown { markdown_table(header, rows) } else { grid(header, rows) })?;
        for Standing { condition, no_transfer_because, .. } in &standings {
            no_transfer_because
                .iter()
                .try_for_each(|reason| print(format!("{condition} has no transfer: {reason}")))?;
        }
        print(
            "\nMeans over seeds, with 95% intervals; in round brackets, how many seeds have a value if not all do.",
        )
    }
}

fn cells(Standing { condition, seeds, measures, verdicts, .. }: &Standing) -> Vec<String> {
    let found = |key: &str| measures.get(key).copied().flatten();
    let interval = |(_, key): (&str, &str)| {
        found(key).map_or("-".to_owned(), |value| {
            let count = if value.seeds < *seeds { format!(" ({})", value.seeds) } else { String::new() };
            format!("{value:.2}{count}").replace("-0.00", "0.00")
        })
    };
    let costs = [
        found("memory_kb").map(|memory| format!("{:.1}", memory.mean)),
        found("relative_time").map(|ratio| format!("{:.1}×", ratio.mean)),
    ];
    let tallies = verdicts.values().map(|counts| {
        counts.iter().map(|(verdict, count)| format!("{count} {verdict}")).collect::<Vec<_>>().join(", ")
    });
    let labels = [condition.clone(), seeds.to_string()].into_iter();
    labels.chain(RESULTS.map(interval)).chain(costs.map(Option::unwrap_or_default)).chain(tallies).collect()
}
