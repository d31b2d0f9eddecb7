//! Naming a neuron of a feed-forward block.

use std::{fmt, str::FromStr};

use super::Unit;
use data::{Error, Result, error::usage};

/// A neuron as a user types it. The fields count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub enum NeuronName {
    /// That neuron of every layer, typed as its number.
    Number(usize),
    /// Typed as the field names it: `L11N2627` counts from 0.
    Named { layer: usize, neuron: usize },
}

impl NeuronName {
    /// The number of the neuron that it stands for in a layer, if any.
    pub fn number_in(self, asked: usize) -> Option<usize> {
        match self {
            Self::Number(neuron) => Some(neuron),
            Self::Named { layer, neuron } => (layer == asked).then_some(neuron),
        }
    }
}

impl FromStr for NeuronName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match (text.trim().parse(), text.parse()) {
            (Ok(number), _) => Ok(Self::Number(number)),
            (_, Ok(Unit::Neuron { layer, neuron })) => Ok(Self::Named { layer, neuron }),
            _ => Err(usage!(
                "`{text}` is no neuron; give its number, from 1, or a name such as L11N2627, which counts from 0"
            )),
        }
    }
}

impl TryFrom<String> for NeuronName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for NeuronName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(neuron) => neuron.fmt(formatter),
            Self::Named { layer, neuron } => Unit::Neuron { layer, neuron }.fmt(formatter),
        }
    }
}
