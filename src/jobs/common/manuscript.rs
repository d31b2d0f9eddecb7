//! The options that fit any figure to a manuscript.

use std::path::{Path, PathBuf};

use data::{
    Result,
    error::usage,
    store::{OutputKind, Outputs, write_table},
};
use figure::{ColorScale, Figure, Presentation, panel_index, panel_letter};

const HEADING: &str = "The figure";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Manuscript {
    /// Keep only these panels, such as A,C
    #[arg(long, value_name = "LETTERS", value_delimiter = ',', value_parser = panel, help_heading = HEADING)]
    pub panels: Vec<String>,
    /// Omit the title
    #[arg(long, help_heading = HEADING)]
    pub no_title: bool,
    /// Omit the caption
    #[arg(long, help_heading = HEADING)]
    pub no_caption: bool,
    /// The figure's width in inches, or with a unit as in 84mm or 8.4cm. The font size does not change
    #[arg(long, value_parser = inches, help_heading = HEADING)]
    pub width: Option<f64>,
    /// The colour range of heatmaps: shared for a common range, or two numbers such as 0,0.5
    #[arg(long, value_name = "RANGE", value_parser = color_scale, allow_hyphen_values = true, help_heading = HEADING)]
    pub color_scale: Option<ColorScale>,
    /// Omit special tokens, such as [CLS], from heatmaps
    #[arg(long, help_heading = HEADING)]
    pub hide_special: bool,
    /// Also write the plotted values to NAME.numbers.csv, beside the figure
    #[arg(long, help_heading = HEADING)]
    pub numbers: bool,
}

/// Where `--numbers` writes for a figure.
pub fn numbers_file(figure: &Path) -> PathBuf {
    figure.with_extension("numbers.csv")
}

fn panel(typed: &str) -> std::result::Result<String, String> {
    match panel_index(typed) {
        Some(_) => Ok(typed.to_owned()),
        None => Err("panels are named by letters; give some such as A,C".to_owned()),
    }
}

/// A width such as `3.3` or `84mm`.
pub fn inches(typed: &str) -> std::result::Result<f64, String> {
    let typed = typed.to_lowercase();
    let units = [("mm", 25.4), ("cm", 2.54), ("pt", 72.0), ("in", 1.0), ("", 1.0)];
    let read =
        |(unit, to_an_inch)| Some(typed.trim().strip_suffix(unit)?.trim().parse::<f64>().ok()? / to_an_inch);
    units
        .into_iter()
        .find_map(read)
        .ok_or_else(|| "give inches, such as 3.3, or a length in mm, cm or pt".to_owned())
}

pub fn color_scale(typed: &str) -> std::result::Result<ColorScale, String> {
    let ends = typed
        .split_once([',', ':'])
        .and_then(|(low, high)| low.trim().parse().ok().zip(high.trim().parse().ok()));
    match ends {
        Some((low, high)) => Ok(ColorScale::Fixed(low, high)),
        None if typed.trim().eq_ignore_ascii_case("shared") => Ok(ColorScale::Shared),
        None => Err("give shared, or two numbers such as 0,0.5".to_owned()),
    }
}

impl Manuscript {
    pub fn presentation(&self) -> Result<Presentation> {
        let presentation = Presentation {
            panels: self.panels.clone(),
            without_title: self.no_title,
            without_caption: self.no_caption,
            width: self.width,
            color_scale: self.color_scale,
            hide_special: self.hide_special,
        };
        presentation.check().map(|()| presentation)
    }

    /// Refuses a panel beyond the `most` that the figure can have.
    pub fn check_panels(&self, most: usize) -> Result<()> {
        let Some(beyond) = self.panels.iter().find(|letter| panel_index(letter) >= Some(most)) else {
            return Ok(());
        };
        let known = Vec::from_iter((0..most).map(panel_letter)).join(", ");
        Err(usage!("the figure has no panel `{beyond}`; choose from: {known}"))
    }

    pub fn is_given(&self) -> bool {
        self.numbers || self.presentation().is_ok_and(|presentation| presentation != Presentation::default())
    }

    /// The same flags without `--panels`, if that names a panel which the figure lacks.
    pub fn without_bad_panels(&self, figure: &Figure) -> Option<Self> {
        let chosen = Presentation { panels: self.panels.clone(), ..Presentation::default() };
        figure.presented(&chosen).is_err().then(|| Self { panels: Vec::new(), ..self.clone() })
    }

    /// Refuses flags that do not fit the figure, and files that may not be written.
    pub fn check(&self, figure: &Figure, path: &Path) -> Result<()> {
        figure.presented(&self.presentation()?)?;
        let mut outputs = Outputs::default();
        outputs.add(path, OutputKind::Figure)?;
        if self.numbers { outputs.add(numbers_file(path), OutputKind::Table) } else { Ok(()) }
    }

    /// Returns the files that were written, the figure's first, and any warning.
    pub fn save(&self, figure: &Figure, path: &Path) -> Result<(Vec<PathBuf>, Option<String>)> {
        self.check(figure, path)?;
        let (figure, mut files) = (figure.presented(&self.presentation()?)?, vec![path.to_owned()]);
        files.extend(self.numbers.then(|| numbers_file(path)));
        let warning = figure.save_with_warning(path)?;
        files[1..].iter().try_for_each(|numbers| write_table(numbers, &figure.numbers()))?;
        Ok((files, warning))
    }
}
