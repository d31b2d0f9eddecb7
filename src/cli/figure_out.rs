//! Where a command's figure goes, and what happens if it cannot be made.

use std::path::PathBuf;

use data::{Result, store::OutputKind};
use figure::Figure;

use super::{default_name::ExplicitFlags, output::note};
use crate::jobs::common::manuscript::Manuscript;

#[derive(clap::Args)]
pub struct FigureOut {
    /// Write the figure to this .svg, .png or .pdf file [default: an SVG in the command's folder under
    /// figures/]
    #[arg(long, value_name = "FIGURE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    manuscript: Manuscript,
}

impl FigureOut {
    pub fn is_asked_for(&self) -> bool {
        self.out.is_some() || self.manuscript.is_given()
    }

    /// Refuses flags that fit no figure of at most this many panels. Call it before the work.
    pub fn check(&self, most_panels: usize) -> Result<()> {
        self.manuscript.presentation().and_then(|_| self.manuscript.check_panels(most_panels))
    }

    /// By default `figures/COMMAND/NAME.svg`, with every argument that is not at its default added to the name.
    /// Call it before the work, so that a wrong flag costs no time.
    /// `flags` are those whose values the name already shows.
    pub fn named_after(
        &self,
        explicit: &ExplicitFlags,
        flags: &[&str],
        command: &str,
        name: &str,
    ) -> Result<FigureFile> {
        let default =
            |flags: &[&str]| format!("figures/{command}/{name}{}.svg", explicit.suffix(flags)).into();
        let defaults = [default(flags), default(&[flags, &["panels"]].concat())];
        figure_file(explicit, self.out.as_ref(), &self.manuscript, defaults)
    }
}

/// The file that a flag names, or else `default`. `whole_path` takes all panels if a chosen one does not exist.
pub fn figure_file(
    explicit: &ExplicitFlags,
    named: Option<&PathBuf>,
    manuscript: &Manuscript,
    [default, whole_path]: [PathBuf; 2],
) -> Result<FigureFile> {
    manuscript.presentation()?;
    let (path, was_asked_for) = (named.cloned().unwrap_or(default), named.is_some() || manuscript.is_given());
    if was_asked_for {
        explicit.paths.protecting_inputs().check(&path, OutputKind::Figure)?;
    }
    Ok(FigureFile { path, whole_path, was_asked_for, manuscript: manuscript.clone() })
}

pub struct FigureFile {
    path: PathBuf,
    /// Where all panels go if one that was chosen turns out not to exist.
    whole_path: PathBuf,
    was_asked_for: bool,
    manuscript: Manuscript,
}

impl FigureFile {
    pub fn path(&self) -> &std::path::Path {
        &self.path
    }

    /// Writes the figure, and returns its files. Unless a flag asked for it, a failure is only a warning, so that
    /// the command still gives its numbers.
    pub fn save(&self, figure: Result<Figure>) -> Result<Vec<PathBuf>> {
        if let Ok(figure) = &figure
            && let Some(whole) = self.manuscript.without_bad_panels(figure)
            && whole.save(figure, &self.whole_path).is_ok()
        {
            note(format!(
                "warning: --panels does not fit, so all panels are in {}",
                self.whole_path.display()
            ));
        }
        let (files, warning) = match figure.and_then(|figure| self.manuscript.save(&figure, &self.path)) {
            Err(error) if !self.was_asked_for => {
                (Vec::new(), Some(format!("no figure was written: {error}")))
            }
            saved => saved?,
        };
        warning.into_iter().for_each(|warning| note(format!("warning: {warning}")));
        Ok(files)
    }
}
