//! The ways in which a later model can be changed to bring an earlier skill back.

use std::fmt;

use super::{HeadBias, Module};
use data::{Result, error::require, names::named_enum};
use model::Model;

named_enum! {
    pub enum RepairMethod as "method of repair" {
        /// Some modules get their earlier weights back.
        Parts = "parts",
        /// Every weight moves part of the way back.
        Interpolation = "interpolation",
        /// A constant is added to each logit.
        Bias = "bias",
    }
}

/// One change to the later model.
#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    Parts(Vec<Module>),
    /// By this many percent of each weight's change.
    Interpolation(f64),
    Bias(HeadBias),
}

impl Remedy {
    pub fn method(&self) -> RepairMethod {
        match self {
            Self::Parts(_) => RepairMethod::Parts,
            Self::Interpolation(_) => RepairMethod::Interpolation,
            Self::Bias(_) => RepairMethod::Bias,
        }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parts(modules) => {
                formatter.write_str(&Vec::from_iter(modules.iter().map(Module::to_string)).join(", "))
            }
            Self::Interpolation(percent) => write!(formatter, "all weights {percent}% back"),
            Self::Bias(bias) if bias.is_shared => formatter.write_str("one bias for the old answers"),
            Self::Bias(_) => formatter.write_str("a bias for each output"),
        }
    }
}

/// Which repairs a [`Diff`](super::Diff) tests.
#[derive(Clone, Debug, PartialEq)]
pub enum RepairMode {
    /// No repair and no activation patching, which makes a diff three times as quick.
    Skip,
    /// Fit each method on half of the inputs, and choose the best on the other half.
    Search,
    /// The same for one method.
    Only(RepairMethod),
    /// Test this one on all inputs, beside plain interpolation.
    Given(Remedy),
}

impl RepairMode {
    /// From names of parts, the name of one method, or a share of the way back, such as `40%`.
    pub fn named(names: &[String], model: &Model) -> Result<Self> {
        let whole =
            names.iter().find(|name| name.trim().ends_with('%') || name.parse::<RepairMethod>().is_ok());
        let Some(name) = whole else {
            return Ok(match names {
                [] => Self::Search,
                _ => Self::Given(Remedy::Parts(Module::named(names, model).map_err(|error| {
                    data::error::usage!(
                        "{error}; or else a share such as 40%, or parts, interpolation or bias"
                    )
                })?)),
            });
        };
        require!(
            names.len() == 1,
            "`{name}` is a whole repair, and cannot be combined with others; give it alone"
        );
        let Some(number) = name.trim().strip_suffix('%') else { return name.parse().map(Self::Only) };
        let percent = number.trim().parse().unwrap_or(f64::NAN);
        require!(
            percent > 0.0 && percent <= 100.0,
            "`{name}` is no share of the way back; give one above 0% and up to 100%, such as 40%"
        );
        Ok(Self::Given(Remedy::Interpolation(percent)))
    }
}
