//! One HTML page that holds timelines and the code to explore them, and needs nothing else.

mod curves;
mod document;
mod scope;
mod shares;
mod timeline;

use std::path::Path;

pub use curves::CurveIndex;
pub use document::Document;
use plotters::style::RGBColor;
pub use scope::{MAX_MEGABYTES, PAGE_BYTES, Scope, Selection, Size, logged_points};
use serde_json::{Value, json};
pub use shares::Shares;
pub use timeline::{Input, InputSet, Point, Timeline};

use super::style::{
    BLUE, Color, Colors, FAINT, GREEN, GREY, INK, ORANGE, PURPLE, SKY, VERMILION, ink_on, position_color,
};
use data::{
    Result,
    store::{OutputKind, Outputs, write_file},
};

const PAGE: &str = include_str!("page.html");
const STYLE: &str = include_str!("page.css");
/// Plain scripts in one scope, since a module cannot import from inside its own page.
const SCRIPTS: &[&str] = &[
    include_str!("embedded.js"),
    include_str!("svg.js"),
    include_str!("wording.js"),
    include_str!("patterns.js"),
    include_str!("timeline.js"),
    include_str!("scales.js"),
    include_str!("views.js"),
    include_str!("pairing.js"),
    include_str!("ranking.js"),
    include_str!("inspection.js"),
    include_str!("heatmap.js"),
    include_str!("chart.js"),
    include_str!("overview.js"),
    include_str!("layout.js"),
    include_str!("tokens.js"),
    include_str!("address.js"),
    include_str!("export.js"),
    include_str!("side.js"),
    include_str!("panel.js"),
];
const MAIN: &str = include_str!("main.js");
/// An odd number, so that one shade stands for no difference.
const SHADES: u32 = 255;

/// The file that the interactive page goes to.
#[derive(Clone, Copy, Debug)]
pub struct Viewer<'a> {
    path: &'a Path,
}

impl<'a> Viewer<'a> {
    /// Checks the name, and that no file of another kind would be lost, so that a mistake costs no time.
    pub fn at(path: &'a Path) -> Result<Self> {
        Outputs::default().check(path, OutputKind::Page).map(|()| Self { path })
    }

    /// Writes the page, and returns its size in bytes.
    pub fn write(self, Page(html): &Page) -> Result<usize> {
        write_file(self.path, html.as_bytes()).map(|()| html.len())
    }
}

/// The viewer, with its data.
#[derive(Clone, Debug)]
pub struct Page(String);

impl Page {
    /// The page opens on the first two timelines, side by side. `script` may change `SOURCE` of `timeline.js`, to add
    /// curves and words of its own. Models on texts need no script.
    pub fn new(timelines: &[Timeline], script: &str) -> Self {
        let data = json!({ "runs": timelines, "colors": colors() });
        let scripts = [SCRIPTS, &[script, MAIN]].concat().join("\n");
        // With no `<` left, no text of a user's can end the element that holds it, or open a comment.
        let data = data.to_string().replace('<', "\\u003c");
        // The data goes in last, so that it is never searched for a marker.
        let page = PAGE.replacen("/* style */", STYLE, 1).replacen("/* scripts */", &scripts, 1);
        Self(page.replacen("/* data */", &data, 1))
    }

    /// A page of runs all through their training. `script` builds on `training.js`.
    pub fn of_training(timelines: &[Timeline], script: &str) -> Self {
        Self::new(timelines, &[include_str!("training.js"), script].join("\n"))
    }

    /// The page whose [`Page::html`] this is.
    pub fn from_html(html: String) -> Self {
        Self(html)
    }

    pub fn html(&self) -> &str {
        &self.0
    }
}

pub fn hex(RGBColor(red, green, blue): Color) -> String {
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
        "sets": ([BLUE, GREEN, PURPLE, SKY, VERMILION, INK].map(hex)), "training": hex(ORANGE),
        "report": hex(SKY), "ink": hex(INK), "grey": hex(GREY), "faint": hex(FAINT),
    })
}
