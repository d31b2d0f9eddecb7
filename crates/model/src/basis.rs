//! Units that a user brings to a model: a probe's direction, or the features of a dictionary.

use std::fmt::Debug;

use tch::{Kind, Tensor};

use super::Site;
use data::Result;

/// Maps a site's activation to units. Each unit adds its activation times its direction to the site that the basis
/// writes. Whatever the units and the bias leave unexplained is the remainder.
///
/// Tensors are in f32 on the model's device, with one vector for each token, as [`Site::by_token`] gives them.
pub trait Basis: Debug + Send + Sync {
    /// The path or address that the basis was opened from. A unit's name is this, a colon and its index from 0.
    fn name(&self) -> &str;

    fn reads(&self) -> Site;

    /// A transcoder writes a later site than it reads.
    fn writes(&self) -> Site {
        self.reads()
    }

    /// The units' activations, from `[…, width read]` to `[…, unit]`. No token's result may depend on another token.
    fn encode(&self, read: &Tensor) -> Result<Tensor>;

    /// `[unit, width read]`: the slope of each unit's activation, where the unit is active.
    fn encoder(&self) -> Result<Tensor>;

    /// `[unit, width written]`: each unit's direction.
    fn decoder(&self) -> Result<Tensor>;

    /// `[width written]`: the reconstruction when every activation is 0.
    fn bias(&self) -> Result<Tensor>;

    /// A number that tells this basis from another of the same name.
    fn checksum(&self) -> Result<f64> {
        Ok(self.decoder()?.f_sum(Kind::Double)?.f_double_value(&[])?)
    }

    /// Whether the basis was fitted on a decoder's first token too. If not, ablation leaves that token alone.
    fn covers_first_token(&self) -> bool {
        true
    }

    /// What a report that uses the basis must say, such as that the basis fits the model poorly.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }
}

impl dyn Basis + '_ {
    /// The number of units.
    pub fn size(&self) -> Result<usize> {
        Ok(self.decoder()?.size2()?.0 as usize)
    }

    /// The numbers that a job holds for each token: both runs' activations, and a few tensors made from them.
    pub fn floats_per_token(&self) -> Result<usize> {
        Ok(8 * self.size()?)
    }

    /// The sum of the units' directions, each times its amount: from `[…, unit]` to `[…, width written]`.
    pub fn along_directions(&self, amounts: &Tensor) -> Result<Tensor> {
        if amounts.requires_grad() {
            return Ok(amounts.f_matmul(&self.decoder()?)?);
        }
        // Most units of a dictionary are off, or unchanged.
        let is_used = amounts.f_ne(0)?.f_unsqueeze(0)?.f_flatten(0, -2)?.f_any_dim(0, false)?;
        let used = is_used.f_nonzero()?.f_squeeze_dim(1)?;
        Ok(amounts.f_index_select(-1, &used)?.f_matmul(&self.decoder()?.f_index_select(0, &used)?)?)
    }

    /// The part of the written site that some activations and the bias leave unexplained.
    pub fn remainder(&self, written: &Tensor, activations: &Tensor) -> Result<Tensor> {
        Ok(written.f_sub(&self.along_directions(activations)?)?.f_sub(&self.bias()?)?)
    }
}

impl Site {
    /// The site's tensor as one f32 vector for each token, `[…, position, width]`. Heads stand side by side.
    pub fn by_token(self, tensor: &Tensor) -> Result<Tensor> {
        let tensor = tensor.f_to_kind(Kind::Float)?;
        Ok(if self.has_heads() { tensor.f_transpose(-3, -2)?.f_flatten(-2, -1)? } else { tensor })
    }

    /// The reverse of [`Site::by_token`]: vectors in the layout and precision of `like`, a tensor of this site.
    pub fn laid_out(self, vectors: &Tensor, like: &Tensor) -> Result<Tensor> {
        let vectors = vectors.f_to_kind(like.kind())?;
        if !self.has_heads() {
            return Ok(vectors);
        }
        Ok(vectors.f_unflatten(-1, [like.size()[like.dim() - 3], -1])?.f_transpose(-3, -2)?)
    }
}
