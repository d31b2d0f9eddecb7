//! Where a command's figure goes, and what happens if it cannot be made.

use std::path::PathBuf;

use lego_interp::{
    Result,
    figure::{Figure, Format},
    inspect::About,
};

use super::{
    default_name,
    output::{note, print},
};

#[derive(clap::Args)]
pub struct FigureOut {
    /// The figure's file, ending in .svg, .png or .pdf [default: an SVG in the command's folder under figures/]
    #[arg(long, value_name = "FIGURE")]
    out: Option<PathBuf>,
}

impl FigureOut {
    /// By default `figures/COMMAND/NAME.svg`, with every argument that is not at its default added to the name.
    /// Call it before the work, so that a wrong `--out` costs no time.
    /// `flags` are those whose values the name already shows.
    pub fn named_after(&self, flags: &[&str], command: &str, name: &str) -> Result<FigureFile> {
        let default = || format!("figures/{command}/{name}{}.svg", default_name::suffix(flags)).into();
        let path = self.out.clone().unwrap_or_else(default);
        Format::of(&path).map(|_| FigureFile { path, was_asked_for: self.out.is_some() })
    }

    /// [`FigureOut::named_after`] for a run's snapshot, whose name comes first.
    pub fn of_snapshot(&self, command: &str, about: &About, name: &str) -> Result<FigureFile> {
        let size = if about.is_stretched {
            format!("-{}-clauses-{}-layers", about.length, about.layers)
        } else {
            String::new()
        };
        let in_name: &[&str] = match command {
            "attn" => &["layer", "head", "order"],
            "ablate" => &["site", "with", "cut", "keep"],
            "patch" if name.contains("-by-") => &["change", "site", "by"],
            "patch" => &["change", "path-to"],
            "circuit" => &["change", "top", "dot"],
            "forgetting" => &["from", "from-step"],
            _ => &[],
        };
        let flags = [in_name, &["after", "step", "on", "length", "layers"]].concat();
        let name = format!("{}-{}-on-{}-{name}{size}", about.run, about.snapshot, about.tested_on);
        self.named_after(&flags, command, &name)
    }
}

pub struct FigureFile {
    path: PathBuf,
    was_asked_for: bool,
}

impl FigureFile {
    /// Draws and writes the figure. Unless `--out` asked for it, a failure is only a warning, so that the
    /// command still gives its numbers.
    pub fn save(&self, draw: impl FnOnce() -> Result<Figure>) -> Result<SavedFigure> {
        match draw().and_then(|figure| figure.save(&self.path)) {
            Ok(()) => Ok(SavedFigure(Some(self.path.to_string_lossy().into_owned()))),
            Err(error) if self.was_asked_for => Err(error),
            Err(error) => {
                note(format!("warning: no figure was written: {error}"));
                Ok(SavedFigure(None))
            }
        }
    }
}

/// In JSON the figure's path, or null if there is none.
#[derive(serde::Serialize)]
pub struct SavedFigure(Option<String>);

impl SavedFigure {
    /// Prints "Wrote the `noun` to …", if it was written.
    pub fn announce(&self, noun: &str) -> Result<()> {
        self.0.iter().try_for_each(|path| print(format!("Wrote the {noun} to {path}")))
    }
}
