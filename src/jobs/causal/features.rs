//! The options that make features or directions the rows of `patch` and `ablate`.

use std::path::PathBuf;

use serde::Deserialize;

use super::{PairOptions, options::FOR_PAIRS};
use crate::jobs::InputKind;
use data::{Result, options::refuse};
use interp::{
    causal::{Method, Sweep, Unit},
    units::{Bases, UnitName},
};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
#[command(next_help_heading = PairOptions::HEADING)]
pub struct FeatureOptions {
    /// Take each feature of these sparse autoencoders or transcoders in turn, and the remainder that the features
    /// leave unexplained. Give folders, hf:OWNER/REPOSITORY/FOLDER, or saved directions
    #[arg(long, value_name = "DIR", num_args = 1..)]
    pub dictionary: Vec<PathBuf>,
    /// Take only these features or directions, separated by commas: DIR:123, which counts from 0, DIR:remainder,
    /// or the path of a saved direction
    #[arg(long, value_name = "UNIT", value_delimiter = ',')]
    pub feature: Vec<UnitName>,
}

impl FeatureOptions {
    pub(super) fn is_given(&self) -> bool {
        !self.dictionary.is_empty() || !self.feature.is_empty()
    }

    /// Refuses these options on chains. With them, it refuses those of `others` that were given.
    pub(super) fn check(&self, inputs: InputKind, others: &[(&str, bool)]) -> Result<()> {
        if inputs == InputKind::Chains {
            let given = [("dictionary", !self.dictionary.is_empty()), ("feature", !self.feature.is_empty())];
            return refuse(&given, FOR_PAIRS);
        }
        refuse(if self.is_given() { others } else { &[] }, "plays no part in a sweep of features")
    }

    /// What is taken one at a time, unless the user chose.
    pub(super) fn usual_unit(&self) -> Option<Unit> {
        self.is_given().then_some(Unit::Feature)
    }

    /// A whole dictionary has too many features to measure each one exactly.
    pub(super) fn usual_method(&self, by: Unit) -> Method {
        if by == Unit::Feature && !self.dictionary.is_empty() { Method::Attribution } else { Method::Exact }
    }

    /// Opens the features, and makes them the rows of a sweep.
    pub(super) fn apply(&self, sweep: Sweep, bases: &mut Bases<'_>) -> Result<Sweep> {
        sweep.of_features(&bases.open_all(&self.dictionary)?, &bases.units(&self.feature)?)
    }
}
