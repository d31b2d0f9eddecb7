//! Switching units off, or pushing them, at every position of a pass.

use tch::Tensor;

use data::{
    Error, Result,
    error::{require, usage},
};
use model::{Hook, Model, Site, Unit};

/// `UNIT=SCALE`, which adds `scale` times what the unit writes. For a neuron that is its output direction, so its
/// activation rises by `scale`. A head or a block has no one direction, so its output is multiplied by `1 + scale`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Steer {
    pub unit: Unit,
    pub scale: f64,
}

impl std::str::FromStr for Steer {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (unit, scale) = text.rsplit_once('=').unwrap_or((text, ""));
        let scale = scale.trim().parse().ok().filter(|&scale: &f64| (scale as f32).is_finite());
        let scale =
            scale.ok_or_else(|| usage!("`{text}` is no unit with a scale; write it as L11N2627=5"))?;
        Ok(Self { unit: unit.parse()?, scale })
    }
}

impl TryFrom<String> for Steer {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl Steer {
    fn apply(&self, activation: &Tensor) -> Result<Tensor> {
        Ok(match self.unit {
            Unit::Neuron { .. } => activation.f_add_scalar(self.scale)?,
            _ => activation.f_mul_scalar(1.0 + self.scale)?,
        })
    }

    fn describe(&self) -> String {
        match self.unit {
            Unit::Neuron { .. } => format!("{:+} on the activation of {}", self.scale, self.unit),
            _ => format!("the output of {} times {}", self.unit, (1.0 + self.scale) as f32),
        }
    }
}

/// The hook that sets some units to zero, and steers others.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct Steering {
    ablated: Vec<Unit>,
    steered: Vec<Steer>,
}

impl Steering {
    /// Refuses units that the model lacks, and changes that could not show.
    pub fn new(model: &Model, ablated: &[Unit], steered: &[Steer]) -> Result<Self> {
        let steering = Self { ablated: ablated.to_vec(), steered: steered.to_vec() };
        for (index, unit) in steering.units().enumerate() {
            unit.check(model)?;
            require!(
                !steering.units().take(index).any(|other| other == unit),
                "{unit} is changed twice; name it once"
            );
        }
        for Steer { unit, .. } in steered {
            let block = unit.block();
            require!(
                !ablated.contains(&block),
                "{unit} is part of {block}, which is ablated; leave one of them out"
            );
        }
        Ok(steering)
    }

    fn units(&self) -> impl Iterator<Item = Unit> {
        self.ablated.iter().copied().chain(self.steered.iter().map(|steer| steer.unit))
    }

    pub fn is_empty(&self) -> bool {
        self.units().next().is_none()
    }

    /// Each change in words.
    pub fn describe(&self) -> Vec<String> {
        let ablated = self.ablated.iter().map(|unit| format!("{unit} set to zero"));
        ablated.chain(self.steered.iter().map(Steer::describe)).collect()
    }
}

impl Hook for Steering {
    fn visit(&mut self, site: Site, mut tensor: Tensor) -> Result<Tensor> {
        for unit in self.ablated.iter().filter(|unit| unit.site() == site) {
            tensor = unit.with_activation(&tensor, &unit.activation(&tensor)?.f_zeros_like()?)?;
        }
        for steer in self.steered.iter().filter(|steer| steer.unit.site() == site) {
            tensor = steer.unit.with_activation(&tensor, &steer.apply(&steer.unit.activation(&tensor)?)?)?;
        }
        Ok(tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.units().any(|unit| unit.site() == site)
    }
}
