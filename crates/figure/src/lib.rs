//! Tables and arrays in; SVG, PNG, PDF or the viewer's page out.
//!
//! A [`Figure`] is a page of panels, such as charts and heatmaps. The font is built in, so the same numbers give the
//! same bytes on every machine.

pub mod attention;
mod axis;
pub mod bars;
pub mod canvas;
pub mod chart;
mod export;
mod fonts;
pub mod grids;
pub mod heatmap;
pub mod numbers;
pub mod page;
mod pattern;
mod presentation;
pub mod series;
pub mod shaded;
pub mod side;
pub mod style;
pub mod tensorboard;
pub mod viewer;

pub use export::{Format, save_svg};
pub use grids::{GridPanel, Scale, grids_figure};
pub use page::{Figure, panel_index, panel_letter};
pub use presentation::{ColorScale, Presentation};
pub use style::attention_color;
pub use viewer::{Page, Viewer};
