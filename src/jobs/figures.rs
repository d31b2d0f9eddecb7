//! Writing the figures of analysed runs and of studies.

use std::path::{Path, PathBuf};

use figure::{Figure, Format};
use study::{AnalysedRun, tables_folder};
use text::watch;

use super::{AnyStudy, Manuscript};
use data::{Result, store::names_in};
use lego::{config::Preset, paper::catalog::Selection};

#[derive(Clone, Debug, clap::Args)]
pub struct FiguresOptions {
    /// The figures, analysed runs or studies to draw [default: everything whose tables exist]
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// The output folder. Without this flag, each file name ends with any flags that change the figure
    #[arg(long, value_name = "DIR", default_value = "figures")]
    pub out: PathBuf,
    /// The file formats, separated by commas: svg, png or pdf
    #[arg(long, value_delimiter = ',', default_value = "svg")]
    pub format: Vec<Format>,
    /// Use the tables that `study --preset` wrote for this preset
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

/// The figures that are asked for of runs on text, by `RUN` or `RUN-KIND`; and the names that stand for none of those.
fn of_runs_on_text(
    analyses: &Path,
    options: &FiguresOptions,
) -> (Vec<(String, Result<Figure>)>, Vec<String>) {
    let (runs, mut drawn, mut others) = (analyses.join("runs"), Vec::new(), options.names.clone());
    for run in names_in(&runs).unwrap_or_default().into_iter().filter(|_| options.preset.is_none()) {
        let folder = runs.join(&run);
        for (kind, table) in watch::FIGURES {
            let name = format!("{run}-{kind}");
            let is_asked =
                options.names.is_empty() || options.names.contains(&run) || options.names.contains(&name);
            if is_asked && folder.join(table).exists() && AnalysedRun::is_on_text(&folder) {
                others.retain(|other| *other != run && *other != name);
                drawn.push((name, watch::draw(&folder, kind)));
            }
        }
    }
    (drawn, others)
}

/// Every file's name ends with `suffix`. All files are checked before any is written.
pub fn figures(
    analyses: &Path,
    options: &FiguresOptions,
    manuscript: &Manuscript,
    suffix: &str,
) -> Result<FiguresReport> {
    manuscript.presentation()?;
    let (mut report, mut planned) = (FiguresReport::default(), Vec::new());
    let (mut drawn, mut others) = of_runs_on_text(analyses, options);
    let is_of_text = |name: &String| AnyStudy::is_of_text(name.as_ref(), analyses);
    for name in others.extract_if(.., |name| is_of_text(name)) {
        drawn.extend(AnyStudy::open(name.as_ref(), analyses, options.preset)?.usual_figures()?);
    }
    let all = names_in(analyses)
        .unwrap_or_default()
        .into_iter()
        .filter(|name| options.names.is_empty() && options.preset.is_none() && !AnyStudy::is_built_in(name));
    for name in all.filter(|name| analyses.join(name).join(study::RUNS).exists() && is_of_text(name)) {
        match AnyStudy::open(&analyses.join(&name), analyses, None).and_then(|study| study.usual_figures()) {
            Ok(figures) => drawn.extend(figures),
            Err(error) => drawn.push((name, Err(error))),
        }
    }
    if options.names.is_empty() || !others.is_empty() {
        let selection = Selection::of(&others, analyses, options.preset)?;
        report.warnings = selection.outdated_runs();
        drawn.extend(selection.draw()?);
    }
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
