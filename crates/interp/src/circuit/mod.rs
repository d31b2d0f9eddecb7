//! Circuits: the few edges between a model's parts that carry a behaviour, found by attribution and then tested by
//! exact intervention on other pairs.

mod batch;
mod behaviour;
mod budget;
mod compare;
mod controls;
mod dictionary;
mod faithfulness;
mod features;
mod gates;
pub mod graph;
mod hooks;
mod judge;
mod necessity;
mod neurons;
mod pass;
mod prune;
mod saved;
mod scores;
mod search;
pub mod select;
mod stream;

pub use behaviour::{Behaviour, behaviours};
pub use compare::{Comparison, overlap};
pub use controls::{Control, ControlName};
pub use dictionary::DictionaryNodes;
pub use faithfulness::{CircuitTest, Extent, SizeRow};
pub use necessity::NodeRow;
pub use saved::{Circuit, Edge};
pub use search::{Ranking, Search, Size};
