//! Which figures a folder of analyses can give.

use std::path::Path;

use super::figures;
use crate::{
    figure::{Figure, run},
    lego::config::Preset,
};
use data::{
    Result,
    error::{suggest, usage},
    store::names_in,
};

fn analysed_runs(analyses: &Path) -> Vec<String> {
    let names = names_in(&analyses.join("runs")).unwrap_or_default().into_iter();
    names.filter(|name| analyses.join("runs").join(name).join("run.csv").exists()).collect()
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

/// Draws one figure by name.
pub fn draw(name: &str, analyses: &Path, preset: Option<Preset>) -> Result<Figure> {
    if let Some(figure) = figures::FIGURES.iter().find(|figure| figure.name.eq_ignore_ascii_case(name)) {
        let studies = figures::Studies { analyses, preset };
        return match figure.studies.iter().find(|study| !studies.has(study)) {
            Some(study) => Err(data::Error::Failed(format!(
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
        _ => Err(usage!("there is no figure `{name}`; {}", suggest(name, &names(analyses, preset)))),
    }
}
