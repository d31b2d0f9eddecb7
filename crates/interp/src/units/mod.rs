//! Any unit that a tool takes: a head, a neuron or a block of the model; a saved direction; or a dictionary's feature.

mod bases;
mod name;

use std::{fmt, sync::Arc};

use tch::Tensor;

pub use bases::Bases;
pub use name::{Member, UnitName};

use data::{Result, error::usage};
use model::{Basis, Unit, View};

/// A unit that is ready for use on one model. [`Bases::unit`] makes it of a name.
#[derive(Clone, Debug)]
pub enum AnyUnit {
    Own(Unit),
    /// A basis's unit, by its index from 0. A saved direction is the one unit of its basis.
    Feature(Arc<dyn Basis>, usize),
    /// What the units of a basis leave unexplained.
    Remainder(Arc<dyn Basis>),
}

impl AnyUnit {
    /// Refuses a member that the basis lacks. A basis of one unit needs no member.
    pub fn in_basis(basis: Arc<dyn Basis>, member: Option<Member>) -> Result<Self> {
        let (source, last) = (basis.name(), basis.size()? - 1);
        let problem = match member {
            Some(Member::Remainder) => return Ok(Self::Remainder(basis)),
            Some(Member::Feature(index)) if index <= last => return Ok(Self::Feature(basis, index)),
            Some(Member::Feature(index)) => format!("{source} has no feature {index}"),
            None if last == 0 => return Ok(Self::Feature(basis, 0)),
            None => format!("{source} is a whole dictionary"),
        };
        Err(usage!(
            "{problem}; name one of its features, from {source}:0 to {source}:{last}, or {source}:remainder"
        ))
    }

    /// The coordinates that hold the unit's activation.
    pub fn view(&self) -> View {
        match self {
            Self::Own(unit) => View::Site(unit.site()),
            Self::Feature(basis, _) => View::Features(basis.clone()),
            Self::Remainder(basis) => View::Remainder(basis.clone()),
        }
    }

    /// What a report calls this kind of unit.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Own(Unit::Head { .. }) => "head",
            Self::Own(Unit::Neuron { .. }) => "neuron",
            Self::Own(_) => "block",
            Self::Feature(..) if self.is_direction() => "direction",
            Self::Feature(..) => "feature",
            Self::Remainder(_) => "remainder",
        }
    }

    /// Whether it is the only unit of its basis.
    pub fn is_direction(&self) -> bool {
        matches!(self, Self::Feature(basis, _) if basis.size().is_ok_and(|size| size == 1))
    }

    /// Whether the activation is one number at each token, which scales one direction.
    pub fn has_one_direction(&self) -> bool {
        matches!(self, Self::Own(Unit::Neuron { .. }) | Self::Feature(..))
    }

    /// The unit's part of its view's values, `[input, position, value]`.
    pub fn activation(&self, values: &Tensor) -> Result<Tensor> {
        match self {
            Self::Own(unit) => unit.activation(values),
            Self::Feature(_, index) => Ok(values.f_narrow(2, *index as i64, 1)?),
            Self::Remainder(_) => Ok(values.shallow_clone()),
        }
    }

    /// The view's values with another activation for this unit.
    pub fn with_activation(&self, values: &Tensor, activation: &Tensor) -> Result<Tensor> {
        match self {
            Self::Own(unit) => unit.with_activation(values, activation),
            &Self::Feature(_, index) => {
                Ok(values.f_slice_scatter(activation, 2, index as i64, index as i64 + 1, 1)?)
            }
            Self::Remainder(_) => Ok(activation.shallow_clone()),
        }
    }
}

impl From<Unit> for AnyUnit {
    fn from(unit: Unit) -> Self {
        Self::Own(unit)
    }
}

impl PartialEq for AnyUnit {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

/// The name that [`UnitName`] reads.
impl fmt::Display for AnyUnit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(unit) => unit.fmt(formatter),
            Self::Feature(basis, _) if self.is_direction() => formatter.write_str(basis.name()),
            Self::Feature(basis, index) => write!(formatter, "{}:{index}", basis.name()),
            Self::Remainder(basis) => write!(formatter, "{}:{}", basis.name(), Member::Remainder),
        }
    }
}

impl serde::Serialize for AnyUnit {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
