//! Which figures a folder of analyses can give.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use figure::Figure;
use study::AnalysedRun;

use super::figures;
use crate::{config::Preset, figures::run, inspect::analysis_is_outdated, runs::Run, studies::Study};
use data::{
    Error, Result,
    error::{suggest, usage},
    store::{names_in, shipped},
};

fn analysed_runs(analyses: &Path) -> Vec<String> {
    let names = names_in(&analyses.join("runs")).unwrap_or_default().into_iter();
    let is_lego = |folder: PathBuf| folder.join("run.csv").exists() && !AnalysedRun::is_on_text(&folder);
    names.filter(|name| is_lego(analyses.join("runs").join(name))).collect()
}

/// The figures whose tables are there: `RUN-heatmaps`, `RUN-signatures` and `RUN-accuracy` for each
/// analysed run, and those of the studies. With a preset, only those of the studies at that size.
pub fn names(analyses: &Path, preset: Option<Preset>) -> Vec<String> {
    let studies = figures::Studies { analyses, preset };
    let runs = if preset.is_none() { analysed_runs(analyses) } else { Vec::new() };
    let of_runs = runs.into_iter().flat_map(|name| {
        let folder = analyses.join("runs").join(&name);
        run::KINDS
            .into_iter()
            .filter(move |(_, table, _)| folder.join(table).exists())
            .map(move |(kind, ..)| format!("{name}-{kind}"))
    });
    let ready =
        figures::FIGURES.iter().filter(|figure| figure.studies.iter().all(|study| studies.has(study)));
    of_runs.chain(ready.map(|figure| figure.name.to_owned())).collect()
}

/// The subfolders of a folder of analyses that the name of a figure or of a run may read.
pub fn subfolders(name: &str) -> Vec<PathBuf> {
    let named = figures::FIGURES.iter().filter(|figure| figure.name.eq_ignore_ascii_case(name));
    let runs = [name].into_iter().chain(run_of(name)).map(|run| Path::new("runs").join(run));
    runs.chain(named.flat_map(|figure| figure.studies).map(PathBuf::from)).collect()
}

/// The figures of our own studies that a folder of analyses cannot give.
pub fn lacking(analyses: &Path, preset: Option<Preset>) -> Vec<&'static str> {
    let known = names(analyses, preset);
    figures::FIGURES
        .iter()
        .map(|figure| figure.name)
        .filter(|name| !known.iter().any(|own| own == name))
        .collect()
}

/// Whether one of our figures needs this study's tables.
pub fn is_needed(study: &str) -> bool {
    figures::FIGURES.iter().any(|figure| figure.studies.contains(&study))
}

/// Draws one figure by name.
pub fn draw(name: &str, analyses: &Path, preset: Option<Preset>) -> Result<Figure> {
    if let Some(figure) = figures::FIGURES.iter().find(|figure| figure.name.eq_ignore_ascii_case(name)) {
        let studies = figures::Studies { analyses, preset };
        return match figure.studies.iter().find(|study| !studies.has(study)) {
            Some(study) => Err(Error::Failed(format!(
                "{name} needs the tables of a study; run `lego-interp study {study}`"
            ))),
            None => (figure.draw)(&studies),
        };
    }
    let (run, kind) = name.rsplit_once('-').unwrap_or_default();
    match run::KINDS.iter().find(|(known, ..)| *known == kind) {
        Some((.., draw)) if analysed_runs(analyses).iter().any(|known| known == run) => {
            draw(&run::Tables::open(&analyses.join("runs").join(run))?)
        }
        _ => {
            let mut known = BTreeSet::from_iter(names(analyses, preset));
            known.extend(shipped::analyses(analyses).iter().flat_map(|shipped| names(shipped, preset)));
            Err(usage!(
                "there is no figure `{name}`, and a run has figures only after `analyze`; {}",
                suggest(name, &Vec::from_iter(known))
            ))
        }
    }
}

/// The figures that some names stand for. A name is that of a figure, of an analysed run or of a study.
pub struct Selection<'a> {
    analyses: &'a Path,
    preset: Option<Preset>,
    figures: Vec<String>,
    /// Each of these gets the usual plots of its tables.
    studies: Vec<Study>,
}

impl<'a> Selection<'a> {
    /// An empty list of names selects every figure of [`names`].
    pub fn of(asked: &[String], analyses: &'a Path, preset: Option<Preset>) -> Result<Self> {
        let known = names(analyses, preset);
        if asked.is_empty() {
            return Ok(Self { analyses, preset, figures: known, studies: Vec::new() });
        }
        let mut selection = Self { analyses, preset, figures: Vec::new(), studies: Vec::new() };
        asked.iter().try_for_each(|name| selection.add(name, &known))?;
        Ok(selection)
    }

    /// If a built-in figure and a study have the same name, the figure is chosen.
    fn add(&mut self, name: &String, known: &[String]) -> Result<()> {
        let is_meant = |figure: &&String| *figure == name || run_of(figure) == Some(name);
        let figures = Vec::from_iter(known.iter().filter(is_meant).cloned());
        let is_study = !known.contains(name)
            && (Study::known_names(self.analyses).contains(name)
                || name.ends_with(".toml")
                || Path::new(name).join("study.toml").exists());
        match is_study.then(|| Study::open(name.as_ref(), self.analyses, self.preset)).transpose()? {
            Some(study) if figures.is_empty() || study.has_tables() => self.studies.push(study),
            // Drawing it gives the error, with a suggestion.
            None if figures.is_empty() => self.figures.push(name.clone()),
            _ => {}
        }
        self.figures.extend(figures);
        Ok(())
    }

    /// A warning for each selected run that can be opened and whose weights do not match its tables.
    pub fn outdated_runs(&self) -> Vec<String> {
        let warning = |name: &str| {
            let (run, folder) = (Run::open(name).ok()?, self.analyses.join("runs").join(name));
            analysis_is_outdated(&run, &folder).ok()?.then(|| {
                format!(
                    "the tables in {} are not of the weights now in {}; run `analyze` again",
                    folder.display(),
                    run.location().display()
                )
            })
        };
        let runs = BTreeSet::from_iter(self.figures.iter().filter_map(|figure| run_of(figure)));
        runs.into_iter().filter_map(warning).collect()
    }

    /// Each figure's name, with the figure or the error from drawing it. Only a usage error, such as a wrong name,
    /// fails the whole call.
    pub fn draw(&self) -> Result<Vec<(String, Result<Figure>)>> {
        let mut drawn = Vec::new();
        for name in &self.figures {
            match draw(name, self.analyses, self.preset) {
                Err(error @ Error::Usage(_)) => return Err(error),
                figure => drawn.push((name.clone(), figure)),
            }
        }
        for study in &self.studies {
            drawn.extend(study.usual_figures()?);
        }
        Ok(drawn)
    }
}

/// The run that a figure belongs to: `run7` for `run7-accuracy`.
fn run_of(figure: &str) -> Option<&str> {
    Some(figure.rsplit_once('-')?.0)
}
