//! One HTML page that holds timelines and the code to explore them, and needs nothing else.

mod checkpoints;

use std::{fs::File, io::Read, path::Path};

pub use checkpoints::CheckpointsPage;
use plotters::style::RGBColor;
use serde_json::{Value, json};

use super::{
    attention::general_labels,
    style::{Color, Colors, FAINT, GREY, INK, ink_on, layer_color, position_color},
};
use crate::{
    Error, Result,
    error::require,
    lego::{
        inspect::{Contents, Timeline},
        signatures::Order,
    },
    store::write_file,
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// Plain scripts in one scope, since a module cannot import from inside its own page.
const SCRIPTS: [&str; 9] = [
    include_str!("embedded.js"),
    include_str!("data.js"),
    include_str!("svg.js"),
    include_str!("wording.js"),
    include_str!("heatmap.js"),
    include_str!("chart.js"),
    include_str!("export.js"),
    include_str!("panel.js"),
    include_str!("main.js"),
];
const SHADES: u32 = 256;

/// The file that the interactive page goes to.
///
/// ```no_run
/// use lego_interp::{figure::Viewer, inspect::{Scope, Timeline}, store::Run};
///
/// let viewer = Viewer::at("run7.html".as_ref())?;
/// viewer.save(&Timeline::gather(&[Run::open("run7")?], &Scope::default())?)?;
/// # Ok::<(), lego_interp::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Viewer<'a> {
    path: &'a Path,
}

impl<'a> Viewer<'a> {
    /// Checks the name, and that no file of another kind would be lost, so that a mistake costs no time.
    pub fn at(path: &'a Path) -> Result<Self> {
        let named = |ending| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending));
        require!(named("html") || named("htm"), "{}: a page's name must end in .html", path.display());
        require!(
            !path.exists() || (path.is_file() && is_empty_or_html(path)?),
            "{} exists and is not HTML, so it is left alone; choose another file",
            path.display()
        );
        Ok(Self { path })
    }

    /// Writes the page, which opens on the first two timelines side by side, and returns its size in bytes.
    pub fn save(self, timelines: &[Timeline]) -> Result<usize> {
        require!(!timelines.is_empty(), "a page needs at least one run");
        let looks: Vec<_> = timelines.iter().map(|timeline| look(timeline.contents())).collect();
        self.write(PAGE, &SCRIPTS, &json!({ "runs": timelines, "looks": looks, "colors": colors() }))
    }

    fn write(self, page: &str, scripts: &[&str], data: &Value) -> Result<usize> {
        // With no `<` left, no text of a user's can end the element that holds it, or open a comment.
        let data = data.to_string().replace('<', "\\u003c");
        // The data goes in last, so that it is never searched for a marker.
        let page = page
            .replacen("/* style */", STYLE, 1)
            .replacen("/* scripts */", &scripts.join("\n"), 1)
            .replacen("/* data */", &data, 1);
        write_file(self.path, page.as_bytes()).map(|()| page.len())
    }
}

fn is_empty_or_html(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start)).map_err(Error::io(path))?;
    let text = String::from_utf8_lossy(&start).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    Ok(start.is_empty() || text.starts_with("<!doctype html") || text.starts_with("<html"))
}

fn hex(RGBColor(red, green, blue): Color) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn colors() -> Value {
    let shades = || (0..SHADES).map(|shade| Colors::Sequential.at(f64::from(shade) / f64::from(SHADES - 1)));
    json!({
        "shades": Vec::from_iter(shades().map(hex)), "ink_on_shades": Vec::from_iter(shades().map(ink_on).map(hex)),
        "positions": Vec::from_iter((4..=6).map(position_color).map(hex)),
        "ink": hex(INK), "grey": hex(GREY), "faint": hex(FAINT),
    })
}

/// The colours of a run's layers, and the labels of a mean over its chains.
fn look(&Contents { encoding, clauses, layers, .. }: &Contents) -> Value {
    json!({
        "layer_colors": Vec::from_iter((1..=layers).map(|layer| hex(layer_color(layer, layers)))),
        "mean_labels": {
            "chain": general_labels(encoding, clauses, Order::Chain),
            "shown": general_labels(encoding, clauses, Order::Shown),
        },
    })
}
