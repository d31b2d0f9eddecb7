//! The sequences that go through the model together.

use std::ops::Range;

use super::{
    dropout::drop_out,
    network::Network,
    prepared::Prepared,
    rows::Rows,
    simd::{Isa, MAX_LANES},
};
use crate::Batch;
use model::{DropoutMask, DropoutSite, Noise};

/// Up to one input for each lane, and what they are run through.
#[derive(Clone)]
pub(super) struct Tile<'a> {
    pub model: &'a Prepared,
    pub batch: &'a Batch,
    /// Indices into the batch.
    pub inputs: &'a [usize],
    /// The positions that are computed in all.
    pub length: usize,
    /// The positions that are being computed now.
    pub span: Range<usize>,
    /// Set when training.
    pub noise: Option<Noise>,
}

impl<'a> Tile<'a> {
    /// A tile whose one span has all of the batch's positions.
    pub fn whole(model: &'a Prepared, batch: &'a Batch, inputs: &'a [usize], noise: Option<Noise>) -> Self {
        Self { model, batch, inputs, length: batch.positions(), span: 0..batch.positions(), noise }
    }

    /// The input in a lane. Spare lanes repeat the last one, and get no gradient.
    #[inline(always)]
    pub fn input(&self, lane: usize) -> usize {
        self.inputs[lane.min(self.inputs.len() - 1)]
    }

    /// A position's row in the table of positions, or its rotary angle's multiple.
    #[inline(always)]
    pub fn position_id(&self, lane: usize, position: usize) -> usize {
        self.batch.position_ids.as_ref().map_or(position, |ids| ids[[self.input(lane), position]] as usize)
    }

    #[inline(always)]
    pub fn network(&self) -> &'a Network {
        self.model.network()
    }

    /// The depth, which in training may be the step's own.
    pub fn layers(&self) -> usize {
        let network = self.network();
        self.noise
            .zip(network.encoder.as_ref())
            .map_or(network.block_of.len(), |(noise, config)| noise.layers(config))
    }

    pub fn mask(&self, site: DropoutSite) -> Option<DropoutMask> {
        self.noise?.mask(self.network().dropout, site)
    }

    pub fn places<'b>(&'b self, chosen: Option<&'b [usize]>) -> Places<'b> {
        Places { tile: self, chosen }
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

/// Where a matrix's rows are in the whole sequences.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub tile: &'a Tile<'a>,
    /// The place of each row within the span, `[row, lane]`, if the rows are not simply the whole span.
    pub chosen: Option<&'a [usize]>,
}

impl Places<'_> {
    /// The head that a row belongs to, and its position in each lane. A pattern has all its rows once for each head.
    #[inline(always)]
    pub fn of<S: Isa>(self, row: usize) -> (usize, [usize; MAX_LANES]) {
        let span = &self.tile.span;
        let each = self.chosen.map_or(span.len(), |chosen| chosen.len() / S::LANES);
        let mut positions = [span.start + row % each; MAX_LANES];
        if let Some(chosen) = self.chosen {
            for (position, within) in positions.iter_mut().zip(&chosen[row % each * S::LANES..][..S::LANES]) {
                *position = span.start + within;
            }
        }
        (row / each, positions)
    }
}
