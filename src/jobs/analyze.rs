//! Writing runs' tidy tables, and the figures of runs on text.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use super::{AnyRun, Manuscript};
use data::{Result, store::remove};
use study::AnalysedRun;
use text::watch;
use train::{config::RunConfig, runs::Run};

#[derive(Debug, Default)]
pub struct AnalyzeReport {
    pub files: Vec<PathBuf>,
    /// What limits the meaning of the tables.
    pub warnings: BTreeSet<String>,
}

fn about<C: RunConfig>(run: &Run<C>) -> AnalysedRun {
    AnalysedRun { name: run.name().to_owned(), location: run.location(), is_finished: run.is_finished() }
}

/// Writes each run's tables into `runs/NAME` under a folder of analyses. A run on text gets its figures there too.
pub fn analyze(runs: &[AnyRun], analyses: &Path) -> Result<AnalyzeReport> {
    let places = Vec::from_iter(runs.iter().map(|run| match run {
        AnyRun::Lego(run) => about(run),
        AnyRun::Text(run) => about(run),
    }));
    AnalysedRun::check_all(&places)?;
    let mut report = AnalyzeReport::default();
    for (run, place) in runs.iter().zip(places) {
        let (tables, warnings) = match run {
            AnyRun::Lego(run) => lego::studies::analysis(run)?,
            AnyRun::Text(run) => watch::analysis(run)?,
        };
        report.files.extend(place.write(tables, analyses)?);
        report.warnings.extend(warnings);
        if let AnyRun::Text(_) = run {
            draw_beside_tables(&place.folder(analyses), &mut report)?;
        }
    }
    Ok(report)
}

fn draw_beside_tables(folder: &Path, report: &mut AnalyzeReport) -> Result<()> {
    for (kind, table) in watch::FIGURES {
        let path = folder.join(format!("{kind}.svg"));
        if folder.join(table).exists() {
            let (files, warning) = Manuscript::default().save(&watch::draw(folder, kind)?, &path)?;
            report.files.extend(files);
            report.warnings.extend(warning);
        } else {
            remove(&path)?;
        }
    }
    Ok(())
}
