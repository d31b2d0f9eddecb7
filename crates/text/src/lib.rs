//! Training any model family on experiences of text, and measuring those runs.

mod experience;
pub mod generators;

pub use experience::{
    ExampleFiles, ExampleSet, Experience, ExperienceConfig, ExperienceSource, Experiences, FileDigest,
    Tokenized,
};
