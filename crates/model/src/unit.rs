//! A part of a model that has a name: where its activation lies, and what it writes to the residual stream.

use std::{fmt, str::FromStr};

use tch::{Kind, Tensor};

use super::{Block, Detail, Model, Part, Site};
use data::{
    Error, Result,
    error::{require, usage},
};

/// A head, a neuron or a whole block. Its fields count from 1, and its name from 0: `L9H9` is head 10 of layer 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Unit {
    /// Such as `L9H9`.
    Head { layer: usize, head: usize },
    /// Such as `L11N2627`.
    Neuron { layer: usize, neuron: usize },
    /// All heads of a layer, with the output bias: `L3ATTN`.
    Attention { layer: usize },
    /// Such as `L3MLP`.
    FeedForward { layer: usize },
}

impl Unit {
    pub fn layer(self) -> usize {
        self.site().layer()
    }

    /// The site whose tensor holds the unit's activation.
    pub fn site(self) -> Site {
        match self {
            Self::Head { layer, .. } => Site::Layer(layer, Part::HeadOutputs),
            Self::Neuron { layer, .. } => Site::Detail(layer, Detail::Neurons),
            Self::Attention { layer } => Site::Layer(layer, Part::AttentionOutput),
            Self::FeedForward { layer } => Site::Layer(layer, Part::FeedForwardOutput),
        }
    }

    /// The block that the unit belongs to. At that block's site, the unit's directions are added to the stream.
    pub fn block(self) -> Self {
        match self {
            Self::Head { layer, .. } => Self::Attention { layer },
            Self::Neuron { layer, .. } => Self::FeedForward { layer },
            block => block,
        }
    }

    /// Refuses a unit that the model lacks.
    pub fn check(self, model: &Model) -> Result<()> {
        let in_layer = |layer, head, neuron| match self {
            Self::Head { .. } => Self::Head { layer, head },
            Self::Neuron { .. } => Self::Neuron { layer, neuron },
            Self::Attention { .. } => Self::Attention { layer },
            Self::FeedForward { .. } => Self::FeedForward { layer },
        };
        let is_in_layer = match self {
            Self::Head { head, .. } => (1..=model.heads()).contains(&head),
            Self::Neuron { neuron, .. } => (1..=model.neurons()).contains(&neuron),
            _ => true,
        };
        require!(
            is_in_layer && (1..=model.layers()).contains(&self.layer()),
            "the model has no {self}; names count from 0, and go from {} to {}",
            in_layer(1, 1, 1),
            in_layer(model.layers(), model.heads(), model.neurons())
        );
        Ok(())
    }

    /// The unit's part of its site's tensor, as `[input, position, feature]`. A neuron has one feature.
    pub fn activation(self, at_site: &Tensor) -> Result<Tensor> {
        Ok(match self {
            Self::Head { head, .. } => at_site.f_select(1, head as i64 - 1)?,
            Self::Neuron { neuron, .. } => at_site.f_narrow(2, neuron as i64 - 1, 1)?,
            _ => at_site.shallow_clone(),
        })
    }

    /// The site's tensor with another activation for this unit, which is broadcast to `[input, position, feature]`.
    pub fn with_activation(self, at_site: &Tensor, activation: &Tensor) -> Result<Tensor> {
        let activation = activation.f_expand_as(&self.activation(at_site)?)?;
        Ok(match self {
            Self::Head { head, .. } => at_site.f_select_scatter(&activation, 1, head as i64 - 1)?,
            Self::Neuron { neuron, .. } => {
                at_site.f_slice_scatter(&activation, 2, neuron as i64 - 1, neuron as i64, 1)?
            }
            _ => activation,
        })
    }

    /// The norm between the unit's activation and the stream. A whole block's activation has passed that norm.
    pub fn output_norm(self, model: &Model) -> Option<&super::Norm> {
        match self {
            Self::Head { layer, .. } => model.block(layer).attention.output_norm.as_ref(),
            Self::Neuron { layer, .. } => model.block(layer).feed_forward.output_norm.as_ref(),
            _ => None,
        }
    }

    /// What each feature of the activation adds to the residual stream, `[feature, width]`, in f32. The scale of any
    /// [output norm](Unit::output_norm) is held at 1.
    pub fn directions(self, model: &Model) -> Result<Tensor> {
        let unnormed = self.unnormed_directions(model)?;
        self.output_norm(model).into_iter().try_fold(unnormed, |directions, norm| norm.carry(&directions))
    }

    /// What the unit adds to the stream at each token, `[input, position, width]`, from its site's tensor. Any output norm
    /// divides by the scale of the whole block's output.
    pub fn written(self, model: &Model, at_site: &Tensor) -> Result<Tensor> {
        let written = self.activation(at_site)?.f_matmul(&self.directions(model)?)?;
        let Some(norm) = self.output_norm(model) else { return Ok(written) };
        let Block { attention, feed_forward, .. } = model.block(self.layer());
        let whole = match self {
            Self::Head { .. } => attention.output.apply(&attention.merge_heads(at_site)?)?,
            _ => feed_forward.down.apply(at_site)?,
        };
        Ok(written.f_mul(&norm.variance(&norm.centred(&whole)?)?.f_rsqrt()?)?)
    }

    /// [`Unit::directions`] before any output norm.
    pub fn unnormed_directions(self, model: &Model) -> Result<Tensor> {
        self.check(model)?;
        let Block { attention, feed_forward, .. } = model.block(self.layer());
        let columns = match self {
            Self::Head { head, .. } => {
                attention.output.inputs((head as i64 - 1) * attention.head_width, attention.head_width)?
            }
            Self::Neuron { neuron, .. } => feed_forward.down.inputs(neuron as i64 - 1, 1)?,
            _ => return Ok(Tensor::f_eye(model.width() as i64, (Kind::Float, model.device()))?),
        };
        Ok(columns.merged()?.weight.f_to_kind(Kind::Float)?.f_tr()?)
    }
}

impl FromStr for Unit {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let typed = text.trim().to_uppercase();
        let from_zero = |digits: &str| Some(digits.parse::<u32>().ok()? as usize + 1);
        let parsed = || {
            let rest = typed.strip_prefix('L')?;
            let (layer, part) = rest.split_at(rest.find(|letter: char| !letter.is_ascii_digit())?);
            let layer = from_zero(layer)?;
            Some(match part {
                "ATTN" => Self::Attention { layer },
                "MLP" => Self::FeedForward { layer },
                _ => match part.split_at_checked(1)? {
                    ("H", head) => Self::Head { layer, head: from_zero(head)? },
                    ("N", neuron) => Self::Neuron { layer, neuron: from_zero(neuron)? },
                    _ => return None,
                },
            })
        };
        parsed().ok_or_else(|| {
            usage!(
                "`{text}` names no part of a model; write a head as L9H9, a neuron as L11N2627, or a block as L3ATTN \
                 or L3MLP, counting from 0"
            )
        })
    }
}

impl TryFrom<String> for Unit {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Unit> for String {
    fn from(unit: Unit) -> Self {
        unit.to_string()
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "L{}", self.layer().wrapping_sub(1))?;
        match self {
            Self::Head { head, .. } => write!(formatter, "H{}", head.wrapping_sub(1)),
            Self::Neuron { neuron, .. } => write!(formatter, "N{}", neuron.wrapping_sub(1)),
            Self::Attention { .. } => write!(formatter, "ATTN"),
            Self::FeedForward { .. } => write!(formatter, "MLP"),
        }
    }
}

#[test]
fn names_count_from_zero_in_any_letter_case() {
    for (name, unit) in [
        ("L9H0", Unit::Head { layer: 10, head: 1 }),
        ("L11N2627", Unit::Neuron { layer: 12, neuron: 2628 }),
        ("L3ATTN", Unit::Attention { layer: 4 }),
        ("L0MLP", Unit::FeedForward { layer: 1 }),
    ] {
        assert_eq!(format!(" {}", name.to_lowercase()).parse::<Unit>().unwrap(), unit);
        assert_eq!(unit.to_string(), name);
    }
    for wrong in ["", "L", "L3", "LH1", "L3H", "L3H-1", "9.9", "L3é1", "L99999999999H1"] {
        assert!(wrong.parse::<Unit>().is_err(), "{wrong}");
    }
}

#[test]
fn a_new_activation_changes_only_its_own_unit() {
    let cases = [("L0H1", vec![2, 3, 4, 5], 40), ("L0N2", vec![2, 4, 5], 8), ("L0MLP", vec![2, 4, 5], 40)];
    for (name, shape, changed) in cases {
        let (unit, at_site) = (name.parse::<Unit>().unwrap(), Tensor::zeros(shape, tch::kind::FLOAT_CPU));
        let replaced = unit.with_activation(&at_site, &Tensor::from(1_f32)).unwrap();
        assert_eq!(replaced.sum(None).int64_value(&[]), changed);
        assert_eq!(unit.activation(&replaced).unwrap().sum(None).int64_value(&[]), changed);
        assert_eq!(at_site.sum(None).int64_value(&[]), 0);
    }
}
