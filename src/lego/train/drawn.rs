//! A chain of a training batch, and where it came from.

use super::place::Place;
use crate::lego::task::Chain;

/// Where a chain is among the training sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Origin {
    pub experience: usize,
    pub index: usize,
}

/// A chain of a batch. One that a strategy put in has no origin.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Drawn {
    pub origin: Option<Origin>,
    pub chain: Chain,
}

impl Drawn {
    /// Whether it comes straight from the experience being trained.
    pub fn is_new_in(&self, place: Place) -> bool {
        self.origin.is_some_and(|origin| origin.experience == place.experience)
    }
}
