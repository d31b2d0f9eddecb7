//! The studies' tables, as the figures read them.

use std::path::Path;

use study::{lacking_runs, read_results, tables_folder};

use crate::{config::Preset, studies::Measure};
use data::{
    Result,
    analysis::{Row, Table},
    store::{read_index, read_table},
};

/// The models in the paper's order.
pub(super) const MODELS: [&str; 2] = ["bert", "albert"];

pub(crate) struct Studies<'a> {
    pub analyses: &'a Path,
    pub preset: Option<Preset>,
}

impl Studies<'_> {
    fn path(&self, study: &str, table: &str) -> std::path::PathBuf {
        tables_folder(&self.analyses.join(study), self.preset).join(format!("{table}.csv"))
    }

    pub fn has(&self, study: &str) -> bool {
        self.path(study, "runs").exists()
    }

    pub(super) fn read(&self, study: &str, table: &str) -> Result<Table> {
        read_index(&self.path(study, "runs"))?;
        match table.parse::<Measure>() {
            Ok(measure) => read_results(&tables_folder(&self.analyses.join(study), self.preset), measure),
            Err(_) => read_table(&self.path(study, table)),
        }
    }

    /// For a caption: the seeds, size, encoding and aids of a study, and any runs that it lacks.
    pub(super) fn describe(&self, study: &str) -> Result<String> {
        let table = self.read(study, "runs")?;
        let (runs, first) = (table.rows(), table.rows().first()?);
        let precision = precision(first);
        let heads = match runs.distinct("heads")?[..] {
            ["1"] => ", 1 head".to_owned(),
            [heads] => format!(", {heads} heads"),
            _ => String::new(),
        };
        Ok(format!(
            "{} seeds, preset {}, width {}{heads}, {} encoding, {} epochs an experience{precision}, aids: {}{}",
            runs.distinct("seed")?.len(),
            first.text("preset")?,
            first.text("width")?,
            first.text("encoding")?,
            first.text("epochs")?.trim_matches(['[', ']']).replace(',', " then "),
            first.text("aids")?,
            lacking_runs(&table)?.map(|lacking| format!("; {lacking}")).unwrap_or_default()
        ))
    }
}

/// A note for a caption if the run trained in bf16, and otherwise an empty string.
pub(super) fn precision(run: Row<'_>) -> &'static str {
    if run.text("precision").is_ok_and(|name| name == "bf16") { ", bf16 products" } else { "" }
}
