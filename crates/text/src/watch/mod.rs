//! Looking into a run on text: its attention through training, its tables, and its page.

mod watched;

pub use watched::{Watched, with_usual_signatures};
