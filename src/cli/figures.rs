use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{
    config::Preset,
    figure::{self, Format},
    inspect::analysis_is_outdated,
    lego::runs::Run,
    study::{Study, definition::tables_folder},
};
use data::{Error, Result};

use super::{
    call::Call,
    manuscript::Manuscript,
    options::{Analyses, Json},
    output::{note, print_files},
};

/// Draw figures from the tables under analyses/; nothing is trained or measured
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp figures fig4 run7 --format pdf\n  \
    lego-interp figures fig4 --panels G,H --no-title --no-caption --width 120mm --out paper")]
pub struct Arguments {
    /// Figures, runs that were analysed, or studies [default: all whose tables are there]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The folder to write to; unless it is given, each name ends with any flags that change the figure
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
    #[command(flatten)]
    manuscript: Manuscript,
}

impl Arguments {
    /// The figures of a name, and the study that it names. One of our own figures outranks a study of its name.
    fn expand(&self, name: &String, known: &[String]) -> Result<(Vec<String>, Option<Study>)> {
        let is_its =
            |known: &&String| known.rsplit_once('-').is_some_and(|(run, _)| run == name) || *known == name;
        let (figures, analyses) =
            (Vec::from_iter(known.iter().filter(is_its).cloned()), &self.analyses.analyses);
        let is_study = !known.contains(name)
            && (Study::known_names(analyses).contains(name)
                || name.ends_with(".toml")
                || Path::new(name).join("study.toml").exists());
        let study = is_study.then(|| Study::open(name.as_ref(), analyses, self.preset)).transpose()?;
        Ok(match study {
            Some(study) if figures.is_empty() || study.has_tables() => (figures, Some(study)),
            _ if figures.is_empty() => (vec![name.clone()], None),
            _ => (figures, None),
        })
    }

    pub fn run(self, call: &Call<'_>) -> Result<()> {
        let (analyses, _) = (&self.analyses.analyses, self.manuscript.presentation()?);
        let known = figure::names(analyses, self.preset);
        let (mut names, mut studies) = (Vec::new(), Vec::new());
        for name in &self.names {
            let (figures, study) = self.expand(name, &known)?;
            names.extend(figures);
            studies.extend(study);
        }
        if self.names.is_empty() {
            let own = Study::known_names(analyses).into_iter().filter(|name| !Study::is_built_in(name));
            studies.extend(
                own.filter_map(|name| Study::named(&name, analyses, self.preset).ok())
                    .filter(Study::has_tables),
            );
            names = known;
        }
        self.analyses.warn_of_stale_tables(self.preset);
        warn_of_outdated_runs(&names, analyses);
        let mut drawn = Vec::new();
        for name in names {
            match figure::draw(&name, analyses, self.preset) {
                Err(error @ Error::Usage(_)) => return Err(error),
                figure => drawn.push((name, figure)),
            }
        }
        for study in studies {
            drawn.extend(study.usual_figures()?);
        }
        // A cropped figure, or one of other tables, must not replace the usual one unasked.
        let suffix = if call.typed.has("out") {
            String::new()
        } else {
            call.typed.suffix(&["names", "format", "preset"])
        };
        let (mut planned, mut failures) = (Vec::new(), Vec::new());
        for (name, figure) in drawn {
            // One study's damaged tables should not cost the other figures.
            let Ok(figure) =
                figure.inspect_err(|error| failures.push(format!("{name} is not drawn: {error}")))
            else {
                continue;
            };
            for format in &self.format {
                let path = tables_folder(&self.out, self.preset).join(format!("{name}{suffix}.{format}"));
                self.manuscript.check(&figure, &path)?;
                planned.push((figure.clone(), path));
            }
        }
        let mut files = Vec::new();
        for (figure, path) in planned {
            let (written, warning) = self.manuscript.save(&figure, &path)?;
            warning.into_iter().for_each(|warning| note(format!("warning: {warning}")));
            files.extend(Vec::from_iter(written.into_iter().filter(|file| !files.contains(file))));
        }
        print_files(&files, self.json.json)?;
        if failures.is_empty() { Ok(()) } else { Err(Error::Failed(failures.join("\n  "))) }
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
