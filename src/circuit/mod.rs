//! Circuits: the few edges between a model's parts that carry a behaviour, found by attribution and then tested by
//! exact intervention on other pairs.
//!
//! ```
//! use lego_interp::{causal::*, circuit::*, inspect::Subject, store::{Pick, Run}, task::Change};
//!
//! let run = Run::open("run7")?;
//! let subject = Subject::new(&run, Pick::After(1), None)?;
//! let pairs = Pairs::new(&subject, Change::Root, 32).prompts(&subject)?;
//! let experiment = Experiment::new(subject.encoder().model(), &pairs, Objective::LogitDifference);
//! let circuit = experiment.find_circuit(&Search::new(Size::Edges(20)))?;
//! println!("{:.2}", experiment.test_circuit(&circuit)?.faithfulness.mean);
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod batch;
mod behaviour;
mod compare;
mod faithfulness;
pub(crate) mod graph;
mod pass;
mod prune;
mod saved;
mod scores;
mod search;
pub(crate) mod select;
mod stream;

pub use behaviour::Behaviour;
pub use compare::Comparison;
pub(crate) use compare::overlap;
pub use faithfulness::{CircuitTest, SizeRow};
pub use saved::{Circuit, Edge};
pub use search::{Ranking, Search, Size};
