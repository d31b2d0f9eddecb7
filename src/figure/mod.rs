//! Tables in; SVG, PNG or PDF out. The font is built in, and the same tables give the same bytes.

pub(crate) mod attention;
pub(crate) mod axis;
pub(crate) mod canvas;
pub(crate) mod chart;
pub(crate) mod circuit;
mod diff;
mod effects;
mod export;
mod fonts;
pub(crate) mod grids;
pub(crate) mod heatmap;
mod numbers;
pub(crate) mod page;
pub(crate) mod pattern;
mod presentation;
pub(crate) mod run;
pub(crate) mod series;
mod side;
pub(crate) mod style;
pub(crate) mod text;
mod trajectory;
mod viewer;
pub(crate) mod wiring;

pub use attention::{AttentionPicture, attention_figure};
pub use circuit::circuit_figure;
pub use diff::diff_figure;
pub use effects::{effects_figure, place_label};
pub use export::Format;
pub use grids::{GridPanel, Scale, grids_figure};
pub use page::Figure;
pub(crate) use page::{panel_index, panel_letter};
pub use presentation::{ColorScale, Presentation};
pub use style::attention_color;
pub use trajectory::trajectory_figure;
pub use viewer::Viewer;
#[doc(hidden)]
pub use viewer::{Page, TextTimeline};

pub use crate::paper::catalog::{draw, names};
