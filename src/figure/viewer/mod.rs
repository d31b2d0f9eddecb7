//! One HTML page that holds timelines and the code to explore them, and needs nothing else.

mod texts;

use std::path::Path;

use plotters::style::RGBColor;
use serde_json::{Value, json};
pub use texts::TextTimeline;

use super::{
    attention::general_labels,
    style::{Color, Colors, FAINT, GREY, INK, ink_on, layer_color, position_color},
};
use crate::lego::{
    inspect::{Contents, Timeline},
    signatures::Order,
};
use data::{
    Result,
    error::require,
    store::{OutputKind, Outputs, write_file},
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// Plain scripts in one scope, since a module cannot import from inside its own page.
const SCRIPTS: [&str; 15] = [
    include_str!("embedded.js"),
    include_str!("svg.js"),
    include_str!("wording.js"),
    include_str!("patterns.js"),
    include_str!("runs.js"),
    include_str!("texts.js"),
    include_str!("views.js"),
    include_str!("heatmap.js"),
    include_str!("chart.js"),
    include_str!("overview.js"),
    include_str!("tokens.js"),
    include_str!("export.js"),
    include_str!("side.js"),
    include_str!("panel.js"),
    include_str!("main.js"),
];
/// An odd number, so that one shade stands for no difference.
const SHADES: u32 = 255;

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
        Outputs::default().check(path, OutputKind::Page).map(|()| Self { path })
    }

    /// Writes the page, which opens on the first two timelines side by side, and returns its size in bytes.
    pub fn save(self, timelines: &[Timeline]) -> Result<usize> {
        self.write(&Page::of_runs(timelines)?)
    }

    /// Writes any page, and returns its size in bytes.
    #[doc(hidden)]
    pub fn write(self, Page(html): &Page) -> Result<usize> {
        write_file(self.path, html.as_bytes()).map(|()| html.len())
    }
}

/// The viewer, with its data.
#[derive(Clone, Debug)]
pub struct Page(String);

impl Page {
    /// Of LEGO runs over their training.
    pub fn of_runs(timelines: &[Timeline]) -> Result<Self> {
        require!(!timelines.is_empty(), "a page needs at least one run");
        let looks: Vec<_> = timelines.iter().map(|timeline| look(timeline.contents())).collect();
        Ok(Self::new(json!({ "kind": "runs", "runs": timelines, "looks": looks })))
    }

    /// Of any models on some texts.
    pub fn of_texts(timelines: &[TextTimeline]) -> Self {
        Self::new(json!({ "kind": "texts", "runs": timelines }))
    }

    fn new(mut data: Value) -> Self {
        data["colors"] = colors();
        // With no `<` left, no text of a user's can end the element that holds it, or open a comment.
        let data = data.to_string().replace('<', "\\u003c");
        // The data goes in last, so that it is never searched for a marker.
        let page = PAGE.replacen("/* style */", STYLE, 1).replacen("/* scripts */", &SCRIPTS.join("\n"), 1);
        Self(page.replacen("/* data */", &data, 1))
    }

    /// The whole document.
    pub fn html(&self) -> &str {
        &self.0
    }
}

fn hex(RGBColor(red, green, blue): Color) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn colors() -> Value {
    let scale = |colors: Colors| {
        let shades = || (0..SHADES).map(|shade| colors.at(f64::from(shade) / f64::from(SHADES - 1)));
        json!({ "shades": Vec::from_iter(shades().map(hex)), "inks": Vec::from_iter(shades().map(ink_on).map(hex)) })
    };
    json!({
        "sequential": scale(Colors::Sequential), "diverging": scale(Colors::Diverging),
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
