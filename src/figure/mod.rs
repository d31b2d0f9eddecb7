//! Tables in; SVG, PNG or PDF out. The font is built in, and the same tables give the same bytes.

mod attention;
mod axis;
mod canvas;
mod catalog;
mod chart;
mod export;
mod grids;
mod heatmap;
mod page;
mod paper;
mod run;
mod series;
mod style;
mod text;
mod viewer;

pub use attention::{AttentionPicture, attention_figure};
pub use catalog::{draw, names};
pub use export::Format;
pub use grids::{GridPanel, Scale, grids_figure};
pub use page::Figure;
pub use style::attention_color;
pub use text::{overview_figure, text_figure};
pub use viewer::Viewer;
