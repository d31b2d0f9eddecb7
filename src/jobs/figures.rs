//! Writing the figures of analysed runs and of studies.

use std::path::{Path, PathBuf};

use figure::Format;
use study::tables_folder;

use super::Manuscript;
use data::Result;
use lego::{config::Preset, paper::catalog::Selection};

#[derive(Clone, Debug, clap::Args)]
pub struct FiguresOptions {
    /// Figures, runs that were analysed, or studies [default: all whose tables are there]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// The folder to write to; unless it is given, each name ends with any flags that change the figure
    #[arg(long, value_name = "DIR", default_value = "figures")]
    pub out: PathBuf,
    /// svg, png or pdf; several may be joined by commas
    #[arg(long, value_delimiter = ',', default_value = "svg")]
    pub format: Vec<Format>,
    /// Use the tables that `study --preset` made at this size
    #[arg(long)]
    pub preset: Option<Preset>,
}

#[derive(Debug, Default)]
pub struct FiguresReport {
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
    /// Each figure that could not be drawn, and why. One study's damaged tables do not cost the other figures.
    pub failures: Vec<String>,
}

/// Every file's name ends with `suffix`. All files are checked before any is written.
pub fn figures(
    analyses: &Path,
    options: &FiguresOptions,
    manuscript: &Manuscript,
    suffix: &str,
) -> Result<FiguresReport> {
    manuscript.presentation()?;
    let selection = Selection::of(&options.names, analyses, options.preset)?;
    let mut report = FiguresReport { warnings: selection.outdated_runs(), ..FiguresReport::default() };
    let (drawn, mut planned) = (selection.draw()?, Vec::new());
    for (name, figure) in &drawn {
        let failed = |error| report.failures.push(format!("{name} is not drawn: {error}"));
        let Ok(figure) = figure.as_ref().map_err(failed) else { continue };
        for format in &options.format {
            let path = tables_folder(&options.out, options.preset).join(format!("{name}{suffix}.{format}"));
            manuscript.check(figure, &path)?;
            planned.push((figure, path));
        }
    }
    for (figure, path) in planned {
        let (mut written, warning) = manuscript.save(figure, &path)?;
        written.retain(|file| !report.files.contains(file));
        report.files.extend(written);
        report.warnings.extend(warning);
    }
    Ok(report)
}
