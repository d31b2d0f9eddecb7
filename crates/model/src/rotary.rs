//! Rotary positions: the first features of each query and key are turned by an angle that grows with position.

use std::sync::Arc;

use tch::{Kind, Tensor};

use super::{Attention, Input, Model};
use data::Result;

/// One layer's rotary settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Rotary {
    /// One for each pair of turned features, in radians for each position.
    pub frequencies: Arc<[f32]>,
    /// The factor on the turned features. Only YaRN's is not 1.
    pub factor: f64,
}

impl Rotary {
    pub fn new(frequencies: &[f32]) -> Self {
        Self { frequencies: frequencies.into(), factor: 1.0 }
    }
}

/// The tables of one [`Rotary`] for one input.
#[derive(Debug)]
pub struct Rotation {
    /// `[input, 1, position, turned features]`.
    pub cosines: Tensor,
    pub sines: Tensor,
}

impl Rotation {
    /// For `positions`, `[input, position]`.
    fn new(Rotary { frequencies, factor }: &Rotary, positions: &Tensor) -> Result<Self> {
        let frequencies = Tensor::f_from_slice(frequencies)?.f_to_device(positions.device())?;
        let angles = positions.f_to_kind(Kind::Float)?.f_unsqueeze(1)?.f_unsqueeze(3)?.f_mul(&frequencies)?;
        let (cosines, sines) =
            (angles.f_cos()?.f_mul_scalar(*factor)?, angles.f_sin()?.f_mul_scalar(*factor)?);
        Ok(Self {
            cosines: Tensor::f_cat(&[&cosines, &cosines], 3)?,
            sines: Tensor::f_cat(&[&sines.f_neg()?, &sines], 3)?,
        })
    }
}

/// An input's tables for all layers. Layers with equal settings share theirs.
#[derive(Debug, Default)]
pub struct Rotations(Vec<(Rotary, Rotation)>);

impl Rotations {
    pub fn new(model: &Model, input: &Input) -> Result<Self> {
        let mut all = Vec::new();
        for rotary in model.blocks.iter().filter_map(|block| block.attention.rotary.as_ref()) {
            if all.iter().all(|(known, _)| known != rotary) {
                all.push((rotary.clone(), Rotation::new(rotary, &input.positions()?)?));
            }
        }
        Ok(Self(all))
    }

    /// One layer's tables, if it has rotary positions.
    pub(super) fn of(&self, attention: &Attention) -> Option<&Rotation> {
        self.0.iter().find(|(rotary, _)| attention.rotary.as_ref() == Some(rotary)).map(|(_, tables)| tables)
    }

    pub fn map(&self, change: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Self> {
        let changed = |(rotary, Rotation { cosines, sines }): &(Rotary, Rotation)| {
            Ok((rotary.clone(), Rotation { cosines: change(cosines)?, sines: change(sines)? }))
        };
        self.0.iter().map(changed).collect::<Result<_>>().map(Self)
    }

    /// Turns a layer's queries or keys, `[…, input, head, position, head width]`, if it has rotary positions.
    pub fn apply(&self, attention: &Attention, x: &Tensor) -> Result<Tensor> {
        let Some(Rotation { cosines, sines }) = self.of(attention) else { return Ok(x.shallow_clone()) };
        let (count, width) = (sines.size4()?.3, x.size()[x.dim() - 1]);
        let first = x.f_narrow(-1, 0, count)?;
        let turned = first.f_mul(cosines)?.f_addcmul(&first.f_roll(count / 2, -1)?, sines)?;
        Ok(if count == width {
            turned
        } else {
            Tensor::f_cat(&[turned, x.f_narrow(-1, count, width - count)?], -1)?
        })
    }
}
