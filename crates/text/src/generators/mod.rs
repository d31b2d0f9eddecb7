//! Built-in tasks. Each example is a pure function of the seed and its index.

mod chains;
mod facts;
mod induction;
mod modular;
mod writer;

pub(crate) use chains::ChainTexts;
pub use chains::Chains;
pub use facts::Facts;
pub use induction::Induction;
pub use modular::{Modular, Operation};

use std::{fmt::Debug, ops::RangeInclusive, sync::Arc};

use rand_chacha::ChaCha8Rng;
use serde::Serialize;

use data::{Result, error::require, names::named_enum};
use interp::{observe::Signature, prompts::TextExample};
use lego::task::Split;

const MAX_EXAMPLES: usize = 10_000_000;

named_enum! {
    pub(crate) enum TaskName as "task" {
        Modular = "modular",
        Induction = "induction",
        Facts = "facts",
        Lego = "lego",
    }
}

/// An experience's `task`, with that task's keys.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "task", rename_all = "lowercase")]
pub enum Generator {
    Modular(Modular),
    Induction(Induction),
    Facts(Facts),
    Lego(Chains),
}

/// A generator with its seed.
pub(crate) trait Generate: Debug + Send + Sync {
    fn count(&self, split: Split) -> usize;

    fn example(&self, split: Split, index: usize) -> TextExample;

    /// An example like those of the test, and the same with one thing changed that changes the answer. Each span in them
    /// has one piece. A draw may find none.
    fn pair(&self, random: &mut ChaCha8Rng) -> Option<[TextExample; 2]>;
}

fn check_range(key: &str, value: usize, range: RangeInclusive<usize>) -> Result<()> {
    require!(range.contains(&value), "`{key}` must be {} to {}, not {value}", range.start(), range.end());
    Ok(())
}

impl Generator {
    pub(crate) fn usual_name(&self) -> &'static str {
        match self {
            Self::Modular(task) => task.operation.name(),
            Self::Induction(_) => TaskName::Induction.name(),
            Self::Facts(_) => TaskName::Facts.name(),
            Self::Lego(_) => TaskName::Lego.name(),
        }
    }

    /// Fills in the keys whose defaults follow on from the earlier experiences, and checks all keys.
    pub(crate) fn resolve<'a>(&mut self, earlier: impl Iterator<Item = &'a Self>) -> Result<()> {
        match self {
            Self::Modular(task) => task.check(),
            Self::Induction(task) => task.check(),
            Self::Facts(task) => task.resolve(earlier.filter_map(|other| match other {
                Self::Facts(other) => Some(other),
                _ => None,
            })),
            Self::Lego(task) => task.resolve(earlier.filter_map(|other| match other {
                Self::Lego(other) => Some(other),
                _ => None,
            })),
        }
    }

    pub(crate) fn open(&self, seed: u64) -> Result<Arc<dyn Generate>> {
        Ok(match self {
            Self::Modular(task) => Arc::new(task.open(seed)),
            Self::Induction(task) => Arc::new(task.open(seed)),
            Self::Facts(task) => Arc::new(task.open(seed)),
            Self::Lego(task) => Arc::new(task.open(seed)?),
        })
    }

    /// The signatures that a run records unless its config names others.
    pub fn signatures(&self) -> Vec<Signature> {
        match self {
            Self::Modular(_) => Modular::signatures(),
            Self::Induction(_) => Induction::signatures(),
            Self::Facts(_) => Facts::signatures(),
            Self::Lego(_) => Chains::signatures(),
        }
    }
}
