//! A pass over inputs of unequal length that spends no work on padding. Their tokens stand in one row, and only
//! attention lays them out input by input.
//!
//! Shapes: B inputs, N positions of the longest, T tokens in all, H heads, E head width.

use ndarray::aview1;
use tch::{Device, Kind, Tensor};

use super::Pass;
use crate::{Dropout, DropoutSite, Input, Model, NoHook, Noise, convert::to_tensor, gather};
use data::Result;

/// A batch without its padding.
#[derive(Debug)]
pub struct Packed {
    /// One input of T tokens.
    pub row: Input,
    padded: Input,
    /// Each token's index among the B × N places, and each place's token; `None` if there is no padding.
    moves: Option<(Tensor, Tensor)>,
}

impl Packed {
    /// `padded` has its padding on the right, after `lengths` tokens. Each read-out is an input and a position in it.
    pub fn new(padded: Input, lengths: &[usize], readouts: impl Iterator<Item = [usize; 2]>) -> Result<Self> {
        let (positions, device) = (padded.tokens.size3()?.1 as usize, padded.tokens.device());
        let places =
            lengths.iter().enumerate().flat_map(|(input, &length)| (input * positions..).take(length));
        let places = Vec::from_iter(places);
        // Padding reads the first token, and what it makes of that is never used.
        let mut token_at = vec![0; lengths.len() * positions];
        places.iter().zip(0..).for_each(|(&place, token)| token_at[place] = token);
        let readouts =
            Vec::from_iter(readouts.map(|[input, position]| token_at[input * positions + position]));
        let places =
            to_tensor(aview1(&Vec::from_iter(places.into_iter().map(|place| place as i64))), device)?;
        let pack = |by_input: &Tensor| by_input.f_flatten(0, 1)?.f_index_select(0, &places)?.f_unsqueeze(0);
        let row = Input {
            positions: Some(pack(&padded.positions()?)?),
            types: padded.types.as_ref().map(pack).transpose()?,
            ..Input::new(pack(&padded.tokens)?)
                .with_readout(to_tensor(aview1(&readouts), device)?.f_unsqueeze(0)?)
        };
        let moves =
            (places.numel() < token_at.len()).then(|| to_tensor(aview1(&token_at), device)).transpose()?;
        Ok(Self { row, padded, moves: moves.map(|token_at| (places, token_at)) })
    }

    /// `[B, N]`.
    pub(super) fn shape(&self) -> Result<[i64; 2]> {
        let (inputs, positions, _) = self.padded.tokens.size3()?;
        Ok([inputs, positions])
    }

    /// `[B, N, …]` to `[1, T, …]`.
    pub(super) fn pack(&self, by_input: &Tensor) -> Result<Tensor> {
        let all = by_input.f_flatten(0, 1)?;
        Ok(self
            .moves
            .iter()
            .try_fold(all, |all, (places, _)| all.f_index_select(0, places))?
            .f_unsqueeze(0)?)
    }

    /// `[1, T, …]` to `[B, N, …]`.
    fn spread(&self, row: &Tensor) -> Result<Tensor> {
        let tokens = row.f_flatten(0, 1)?;
        let all =
            self.moves.iter().try_fold(tokens, |tokens, (_, token_at)| tokens.f_index_select(0, token_at))?;
        Ok(all.f_unflatten(0, self.shape()?)?)
    }

    /// [`Model::final_states`] of a stream `[1, T, D]`, for a head that reads the mean of each input's own tokens.
    pub(super) fn mean_states(
        &self,
        model: &Model,
        stream: &Tensor,
        normalise: impl FnOnce(&Tensor) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let means =
            model.final_states(&self.spread(stream)?, [None, self.padded.mask.as_ref()], normalise)?;
        self.row.readout.iter().try_fold(self.pack(&means)?, |all, readout| gather(&all, readout))
    }
}

impl Model {
    /// The final states at the read-outs of a packed batch, `[read-out, width]`, with a training step's noise if any.
    pub fn packed_states(&self, packed: &Packed, noise: Option<(Noise, Dropout)>) -> Result<Tensor> {
        let mut hook = NoHook;
        // The mask and the rotation are those of the padded batch.
        let mut pass = Pass::new(self, &packed.padded, &mut hook)?;
        pass.readout = packed.row.readout.as_ref().map(Tensor::shallow_clone);
        (pass.input, pass.packed, pass.noise) = (&packed.row, Some(packed), noise);
        Ok(pass.run()?.f_flatten(0, 1)?)
    }
}

impl Pass<'_> {
    /// From queries, keys and values to the heads' outputs, all `[1, H, T, E]`.
    pub(super) fn attend_packed(&self, layer: usize, packed: &Packed, parts: [Tensor; 3]) -> Result<Tensor> {
        let attention = &self.block(layer).attention;
        let spread =
            |part: &Tensor| Ok::<_, data::Error>(packed.spread(&part.f_transpose(1, 2)?)?.f_transpose(1, 2)?);
        let turned = |part: &Tensor| self.rotations.apply(attention, &spread(part)?);
        let (queries, keys, values) = (turned(&parts[0])?, turned(&parts[1])?, spread(&parts[2])?); // [B, H, N, E]
        let dropped = DropoutSite::Pattern(layer - 1);
        // A GPU's fused attention sums its gradient in no fixed order, so a run would not resume to the same bytes.
        let is_plain = attention.soft_cap.is_none() && self.attention_mask.windowed(attention).is_none();
        let can_fuse = queries.device() == Device::Cpu && self.mask(dropped).is_none();
        let heads = if can_fuse && is_plain {
            // A causal mask already hides padding on the right.
            let mask = packed.padded.mask.as_ref().filter(|_| !attention.causal);
            let mask =
                mask.map(|mask| mask.f_to_kind(Kind::Bool)?.f_unsqueeze(1)?.f_unsqueeze(1)).transpose()?;
            let (causal, scale) = (attention.causal, attention.scale);
            Tensor::f_scaled_dot_product_attention(&queries, &keys, &values, mask, 0.0, causal, scale, false)?
        } else if can_fuse {
            attention.fused([&queries, &keys, &values], &self.attention_mask)?
        } else {
            let scores = self.attention_mask.apply(attention, attention.scores(&queries, &keys, None)?)?;
            attention.mix(&self.dropout(dropped, attention.pattern(&scores)?)?, &values, None)?
        };
        Ok(packed.pack(&heads.f_transpose(1, 2)?)?.f_transpose(1, 2)?)
    }
}
