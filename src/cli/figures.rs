use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use lego_interp::{
    Error, Result,
    config::Preset,
    figure::{self, Format},
    inspect::analysis_is_outdated,
    store::{Run, tables_folder},
};

use super::{
    options::{Analyses, Json},
    output::{note, print_files},
};

/// Draw figures from the tables under analyses/; nothing is trained or measured
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp figures fig4 run7 --format pdf")]
pub struct Arguments {
    /// Figures, or runs that were analysed [default: all whose tables are there]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The folder to write to
    #[arg(long, value_name = "DIR", default_value = "figures")]
    out: PathBuf,
    /// svg, png or pdf; several may be joined by commas
    #[arg(long, value_delimiter = ',', default_value = "svg")]
    format: Vec<Format>,
    /// Use the tables that `study --preset` made at this size
    #[arg(long)]
    preset: Option<Preset>,
    #[command(flatten)]
    analyses: Analyses,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let analyses = &self.analyses.analyses;
        let known = figure::names(analyses, self.preset);
        let expand = |name: &String| {
            let of_run: Vec<_> = known
                .iter()
                .filter(|known| known.rsplit_once('-').is_some_and(|(run, _)| run == name) || *known == name)
                .cloned()
                .collect();
            if of_run.is_empty() { vec![name.clone()] } else { of_run }
        };
        let names =
            if self.names.is_empty() { known.clone() } else { self.names.iter().flat_map(expand).collect() };
        self.analyses.warn_of_stale_tables(self.preset);
        warn_of_outdated_runs(&names, analyses);
        let (mut files, mut failures) = (Vec::new(), Vec::new());
        for name in names {
            let figure = match figure::draw(&name, analyses, self.preset) {
                Ok(figure) => figure,
                Err(error @ Error::Usage(_)) => return Err(error),
                // One study's damaged tables should not cost the other figures.
                Err(error) => {
                    failures.push(format!("{name} is not drawn: {error}"));
                    continue;
                }
            };
            for format in &self.format {
                let path = tables_folder(&self.out, self.preset).join(format!("{name}.{format}"));
                figure.save(&path)?;
                files.push(path);
            }
        }
        print_files(&files, self.json.json)?;
        if failures.is_empty() { Ok(()) } else { Err(Error::Failed(failures.join("\n"))) }
    }
}

/// Warns of each run that is drawn, and at hand, if its weights no longer give its tables.
fn warn_of_outdated_runs(figures: &[String], analyses: &Path) {
    for name in BTreeSet::from_iter(figures.iter().filter_map(|figure| Some(figure.rsplit_once('-')?.0))) {
        let folder = analyses.join("runs").join(name);
        if let Ok(run) = Run::open(name)
            && analysis_is_outdated(&run, &folder).unwrap_or(false)
        {
            let (folder, run) = (folder.display(), run.location());
            note(format!(
                "warning: the tables in {folder} are not of the weights now in {}; run `analyze` again",
                run.display()
            ));
        }
    }
}
