//! Looking into a run on text: its attention through training, its tables and figures, and its page.

mod curves;
mod figures;
mod fourier;
mod shown;
mod subject;
mod tables;
mod test_sets;
mod timeline;
mod watched;

pub use figures::{FIGURES, draw};
pub use fourier::{fourier_table, fourier_top_table};
pub use subject::Subject;
pub use tables::{LayerCosine, analysis, cosine_table, layer_cosines, signatures_table};
pub use test_sets::TestSets;
pub use timeline::{Contents, page};
pub use watched::{Watched, with_usual_signatures};
