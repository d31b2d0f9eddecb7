//! Public paths of items that live in a higher folder. Code within the crate names their own folders.

pub mod analysis {
    pub use crate::lego::signatures::{AttentionSummary, Order, Queries, Signatures};
}

pub mod causal {
    pub use crate::lego::causal::*;
}

pub mod figure {
    pub use crate::paper::catalog::{draw, names};
}

pub mod store {
    pub use crate::{
        lego::{
            exchange::{Import, Imported, TextModel, export},
            runs::{Capture, CaptureInfo, NUMERICS, Pick, Provenance, Run, Snapshot},
        },
        study::definition::tables_folder,
    };
}

pub mod study {
    pub use crate::paper::claims::{Claim, Evidence, Finding, Verdict, judge_claims};
}
