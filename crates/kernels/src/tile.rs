//! The sequences that go through the model together.

use std::ops::Range;

use super::{
    dropout::{Places, drop_out},
    prepared::Prepared,
    rows::Rows,
    simd::Isa,
};
use crate::Batch;
use model::{DropoutMask, DropoutSite, ModelConfig, Noise};

/// Up to one input for each lane, and what they are run through.
pub(super) struct Tile<'a> {
    pub model: &'a Prepared,
    pub batch: &'a Batch,
    pub inputs: Range<usize>,
    /// Set when training.
    pub noise: Option<Noise>,
}

impl<'a> Tile<'a> {
    /// Cuts a range of inputs into tiles.
    pub fn over<S: Isa>(
        model: &'a Prepared,
        batch: &'a Batch,
        range: Range<usize>,
        noise: Option<Noise>,
    ) -> impl Iterator<Item = Self> {
        range.clone().step_by(S::LANES).map(move |first| Self {
            model,
            batch,
            inputs: first..range.end.min(first + S::LANES),
            noise: noise.map(|noise| noise.skip(first)),
        })
    }

    /// The input in a lane. Spare lanes repeat the last one, and get no gradient.
    #[inline(always)]
    pub fn input(&self, lane: usize) -> usize {
        (self.inputs.start + lane).min(self.inputs.end - 1)
    }

    pub fn config(&self) -> &'a ModelConfig {
        &self.model.weights().shape().model
    }

    /// The depth, which in training may be the step's own.
    pub fn layers(&self) -> usize {
        self.noise.map_or(self.config().layers, |noise| noise.layers(self.config()))
    }

    pub fn mask(&self, site: DropoutSite) -> Option<DropoutMask> {
        self.noise?.mask(self.config(), site)
    }

    pub fn places<'b>(&self, chosen: Option<&'b [usize]>) -> Places<'b> {
        Places { positions: self.batch.positions(), chosen }
    }

    /// Applies a site's dropout in place, if it has any.
    pub fn drop_out<S: Isa>(
        &self,
        simd: S,
        site: DropoutSite,
        chosen: Option<&[usize]>,
        values: &mut Rows<S>,
    ) {
        if let Some(mask) = self.mask(site) {
            drop_out(simd, mask, self.places(chosen), values);
        }
    }
}
