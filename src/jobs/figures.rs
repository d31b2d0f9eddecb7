//! Writing the figures of analysed runs and of studies.

use std::path::{Path, PathBuf};

use figure::{Figure, Format};
use study::{AnalysedRun, tables_folder};
use text::watch;

use super::{AnyStudy, Manuscript};
use data::{
    Result,
    store::{names_in, shipped},
};
use lego::{
    config::Preset,
    paper::catalog::{self, Selection},
};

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

/// Each figure's name, with the figure or the reason that it could not be drawn.
type Drawn = Vec<(String, Result<Figure>)>;

/// The figures that are asked for of runs on text, by `RUN` or `RUN-KIND`; and the names that stand for none of those.
fn of_runs_on_text(analyses: &Path, names: &[String], preset: Option<Preset>) -> (Drawn, Vec<String>) {
    let (runs, mut drawn, mut others) = (analyses.join("runs"), Vec::new(), names.to_vec());
    for run in names_in(&runs).unwrap_or_default().into_iter().filter(|_| preset.is_none()) {
        let folder = runs.join(&run);
        for (kind, table) in watch::FIGURES {
            let name = format!("{run}-{kind}");
            let is_asked = names.is_empty() || names.contains(&run) || names.contains(&name);
            if is_asked && folder.join(table).exists() && AnalysedRun::is_on_text(&folder) {
                others.retain(|other| *other != run && *other != name);
                drawn.push((name, watch::draw(&folder, kind)));
            }
        }
    }
    (drawn, others)
}

/// The usual plots of each study that the user wrote. Warnings name the studies that are not drawn.
fn of_own_studies(analyses: &Path, preset: Option<Preset>, warnings: &mut Vec<String>) -> Drawn {
    let has_tables = |name: &str| tables_folder(&analyses.join(name), preset).join(study::RUNS).exists();
    let (mut built_in, own): (Vec<_>, Vec<_>) =
        AnyStudy::known_names(analyses).into_iter().partition(|name| AnyStudy::is_built_in(name));
    built_in.retain(|name| has_tables(name) && !catalog::is_needed(name));
    warnings.extend((!built_in.is_empty()).then(|| {
        format!("these built-in studies are plotted only if you name them: {}", built_in.join(", "))
    }));
    let mut drawn = Vec::new();
    for name in own {
        let folder = analyses.join(&name);
        if !has_tables(&name) {
            warnings
                .push(format!("{name} has no tables, so it is not drawn; run `lego-interp study {name}`"));
            continue;
        }
        match AnyStudy::open(&folder, analyses, preset).and_then(|study| study.usual_figures()) {
            Ok(figures) => drawn.extend(figures),
            Err(error) => drawn.push((name, Err(error))),
        }
    }
    drawn
}

/// Draws from one folder of analyses. With no names, it draws all that it can, and warns of the rest.
fn draw(
    analyses: &Path,
    names: &[String],
    preset: Option<Preset>,
    warnings: &mut Vec<String>,
) -> Result<Drawn> {
    let (mut drawn, mut others) = of_runs_on_text(analyses, names, preset);
    for name in others.extract_if(.., |name| AnyStudy::is_of_text(name.as_ref(), analyses)) {
        drawn.extend(AnyStudy::open(name.as_ref(), analyses, preset)?.usual_figures()?);
    }
    if names.is_empty() {
        drawn.extend(of_own_studies(analyses, preset, warnings));
        let lacking = catalog::lacking(analyses, preset);
        warnings.extend((!lacking.is_empty()).then(|| {
            format!(
                "{} lacks the tables for these figures, so they are not drawn: {}. Name a figure to draw it from the \
                 shipped tables, or to see which study it needs",
                analyses.display(),
                lacking.join(", ")
            )
        }));
    }
    if names.is_empty() || !others.is_empty() {
        let selection = Selection::of(&others, analyses, preset)?;
        warnings.extend(selection.outdated_runs());
        drawn.extend(selection.draw()?);
    }
    Ok(drawn)
}

/// Draws each name from the user's tables or, if the user has none for it, from the shipped ones.
fn draw_own_or_shipped(
    analyses: &Path,
    options: &FiguresOptions,
    warnings: &mut Vec<String>,
) -> Result<Drawn> {
    let (names, preset) = (&options.names, options.preset);
    if names.is_empty() {
        let shipped = shipped::analyses(analyses).filter(|_| preset.is_none() && !analyses.exists());
        warnings.extend(shipped.as_ref().map(|_| shipped::tables_note("all figures")));
        return draw(shipped.as_deref().unwrap_or(analyses), names, preset, warnings);
    }
    let (mut drawn, mut from_shipped) = (Vec::new(), Vec::new());
    for name in names {
        let is_own_study = study::find_file(name.as_ref(), analyses).is_some();
        let mut subfolders = catalog::subfolders(name);
        subfolders.extend(AnyStudy::is_built_in(name).then(|| name.into()));
        let shipped =
            shipped::analyses_for(analyses, &subfolders).filter(|_| preset.is_none() && !is_own_study);
        from_shipped.extend(shipped.as_ref().map(|_| name.as_str()));
        drawn.extend(draw(
            shipped.as_deref().unwrap_or(analyses),
            std::slice::from_ref(name),
            preset,
            warnings,
        )?);
    }
    warnings.extend((!from_shipped.is_empty()).then(|| shipped::tables_note(&from_shipped.join(", "))));
    Ok(drawn)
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
    let drawn = draw_own_or_shipped(analyses, options, &mut report.warnings)?;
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
