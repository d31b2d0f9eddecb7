//! Any column of a study's tables, of a run's logs or of a CSV file, against the other columns.

use std::path::{Path, PathBuf};

use serde_json::json;
use study::{PlotRow, Plotted};
use train::runs::Log;

use super::{
    AnyRun, AnyStudy, Outcome,
    causal::interval,
    common::text::{bold, grid, number},
};
use data::{
    Result,
    options::refuse,
    store::{RUN_MANIFEST, places, shipped, tables::MAX_TABLE_BYTES},
    text_file::read_text,
};
use lego::{config::Preset, inspect::Logs, runs::Run, studies::Lego};

/// The rows that the text shows.
const ROWS: usize = 60;

pub type PlotOptions = study::Plot;

/// What a plot is of.
pub enum PlotInput {
    /// With a note if its tables are the shipped ones.
    Study(AnyStudy, Option<String>),
    Run(AnyRun),
    /// The text of a CSV file, and the path that messages name it by.
    Csv {
        path: PathBuf,
        text: String,
    },
}

impl PlotInput {
    /// A file is a table unless its name ends in `.toml`. Of a study and a run with one name, the study is meant.
    pub fn open(name: &Path, analyses: &Path, preset: Option<Preset>) -> Result<Self> {
        let has_ending = |endings: &[&str]| {
            name.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
        };
        let is_table =
            has_ending(&["csv", "tsv"]) || name.exists() && !name.is_dir() && !has_ending(&["toml"]);
        let is_study = study::find_file(name, analyses).is_some() && !name.ends_with(RUN_MANIFEST)
            || name.to_str().is_some_and(AnyStudy::is_built_in);
        let is_run = name.ends_with(RUN_MANIFEST)
            || places(name).iter().any(|folder| folder.join(RUN_MANIFEST).exists())
            || Run::known_names().iter().any(|run| name == Path::new(run))
            || shipped::RUNS.iter().any(|run| name == Path::new(run));
        if !is_table && (is_study || !is_run) {
            return AnyStudy::open_tables(name, analyses, preset)
                .map(|(study, note)| Self::Study(study, note));
        }
        refuse(&[("preset", preset.is_some())], "is for a study")?;
        Ok(match is_table {
            true => Self::Csv { path: name.to_owned(), text: read_text(name, MAX_TABLE_BYTES)? },
            false => Self::Run(AnyRun::open(name)?),
        })
    }

    pub fn name(&self) -> String {
        match self {
            Self::Study(study, _) => study.name().to_owned(),
            Self::Run(run) => run.name().to_owned(),
            Self::Csv { path, .. } => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        }
    }
}

#[derive(Debug)]
pub struct PlotReport {
    pub plotted: Plotted,
    /// Says that the tables are the shipped ones. It stays out of the figure's caption.
    pub origin: Option<String>,
}

pub fn plot(input: &PlotInput, options: &PlotOptions) -> Result<PlotReport> {
    let plotted = match input {
        PlotInput::Study(study, _) => study.plot(options)?,
        PlotInput::Csv { path, text } => options.of_csv(path, text)?,
        PlotInput::Run(AnyRun::Text(run)) => {
            let tables = vec![
                ("accuracy", run.accuracy()?),
                ("signatures", run.signatures()?),
                ("measures", run.log(Log::Measures)?),
            ];
            options.of_logs::<text::studies::Text>(run.name(), run.config(), tables)?
        }
        PlotInput::Run(AnyRun::Lego(run)) => {
            let logs = Logs::of(run)?;
            let tables = vec![
                ("accuracy", logs.accuracy()?),
                ("signatures", logs.signatures()?),
                ("measures", run.log(Log::Measures)?),
                ("mastery", run.log(Log::Mastery)?),
            ];
            let mut plotted = options.of_logs::<Lego>(run.name(), run.config(), tables)?;
            plotted.warnings.extend(logs.warning());
            plotted
        }
    };
    let origin = if let PlotInput::Study(_, note) = input { note.clone() } else { None };
    Ok(PlotReport { plotted, origin })
}

impl PlotReport {
    pub fn outcome(&self) -> Outcome {
        let plotted = &self.plotted;
        let columns = plotted.results[0].labels.keys().map(String::as_str);
        let shown = if plotted.has_repeats() { 3 } else { 1 };
        let cells = |row: &PlotRow| {
            let labels = row.labels.values().map(|label| label.as_str().unwrap_or_default().to_owned());
            let numbers = [number(row.mean), interval(row.low, row.high), row.seeds.to_string()];
            [row.y.clone()].into_iter().chain(labels).chain(numbers.into_iter().take(shown)).collect()
        };
        let value = match &plotted.against {
            Some(_) => "difference",
            None if plotted.has_repeats() => "mean",
            None => "value",
        };
        let header =
            ["y"].into_iter().chain(columns).chain([value, "95% interval", "seeds"].into_iter().take(shown));
        let mut lines = vec![
            bold(&plotted.title),
            format!("{}\n", plotted.method),
            grid(header, plotted.results.iter().take(ROWS).map(cells)),
        ];
        let more = plotted.results.len().saturating_sub(ROWS);
        lines.extend((more > 0).then(|| format!("{more} more rows are not shown; --json has all.")));
        lines.extend(plotted.warnings.iter().map(|warning| format!("Warning: {warning}")));
        lines.extend(self.origin.clone());
        let mut json = json!(plotted);
        json["warnings"] = json!(Vec::from_iter(plotted.warnings.iter().chain(&self.origin)));
        Outcome { figure: Some(Ok(plotted.figure())), ..Outcome::new(lines.join("\n"), json) }
    }
}
