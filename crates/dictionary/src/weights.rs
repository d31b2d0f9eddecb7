//! A dictionary's weights during training: one flat tensor, as the optimiser takes it.

use tch::{Device, Kind, Tensor};

use crate::vectors::{Scaling, padded};
use data::Result;
use interp::dictionary::{SparseCoder, Sparsity};

/// The decoder comes last, so that a frozen decoder is left out by cutting the end off.
#[derive(Debug)]
pub struct Weights {
    pub(crate) flat: Tensor,
    pub(crate) features: usize,
    pub(crate) widths: [usize; 2],
}

/// Views of the weights, with padded widths.
#[derive(Debug)]
pub struct Parts {
    /// `[feature, input width]`.
    pub encoder: Tensor,
    pub encoder_bias: Tensor,
    pub decoder_bias: Tensor,
    /// `[feature, output width]`. Each row has length 1.
    pub decoder: Tensor,
}

/// Rows of length 1. A row of zeros stays as it is.
pub(crate) fn unit_rows(rows: &Tensor) -> Result<Tensor> {
    Ok(rows.f_div(&row_lengths(rows)?)?)
}

/// `[row, 1]`, and never 0.
pub(crate) fn row_lengths(rows: &Tensor) -> Result<Tensor> {
    Ok(rows.f_norm_scalaropt_dim(2, 1, true)?.f_clamp_min(1e-12)?)
}

impl Weights {
    pub(crate) fn zeros(features: usize, widths: [usize; 2], device: Device) -> Result<Self> {
        let count: i64 = Self::sizes(features, widths).iter().sum();
        Ok(Self { flat: Tensor::f_zeros([count], (Kind::Float, device))?, features, widths })
    }

    /// The encoder's bias is padded too, so that every row starts on a cache line.
    fn sizes(features: usize, widths: [usize; 2]) -> [i64; 4] {
        let [input, output] = widths.map(padded);
        [features as i64 * input, padded(features), output, features as i64 * output]
    }

    /// The same layout over another tensor, such as one of Adam's averages.
    pub(crate) fn over(&self, flat: Tensor) -> Self {
        Self { flat, ..*self }
    }

    /// The weights that are trained.
    pub(crate) fn trained(&self, is_decoder_frozen: bool) -> Result<Tensor> {
        let parts = if is_decoder_frozen { 3 } else { 4 };
        Ok(self.flat.f_narrow(0, 0, Self::sizes(self.features, self.widths)[..parts].iter().sum())?)
    }

    pub fn parts(&self) -> Result<Parts> {
        let pieces = self.flat.f_split_with_sizes(Self::sizes(self.features, self.widths), 0)?;
        let features = self.features as i64;
        Ok(Parts {
            encoder: pieces[0].f_view([features, -1])?,
            encoder_bias: pieces[1].f_narrow(0, 0, features)?,
            decoder_bias: pieces[2].shallow_clone(),
            decoder: pieces[3].f_view([features, -1])?,
        })
    }

    /// A coder of the unscaled activations. Its decoder keeps rows of length 1, so a feature's activation is the length
    /// that the feature adds to the site. `sparsity` is given the factor by which activations grow.
    pub(crate) fn to_coder(
        &self,
        [input, output]: [&Scaling; 2],
        sparsity: impl FnOnce(f64) -> Result<Sparsity>,
    ) -> Result<SparseCoder> {
        let Parts { encoder, encoder_bias, decoder_bias, decoder } = self.parts()?;
        let encoder = encoder.f_mul_scalar(output.spread / input.spread)?;
        let encoder_bias = encoder_bias.f_mul_scalar(output.spread)?.f_sub(&encoder.f_mv(&input.mean)?)?;
        let decoder_bias = decoder_bias.f_mul_scalar(output.spread)?.f_add(&output.mean)?;
        let unpadded = |tensor: &Tensor, side: usize| tensor.f_narrow(-1, 0, self.widths[side] as i64);
        Ok(SparseCoder::new(
            unpadded(&encoder, 0)?.f_tr()?.f_contiguous()?,
            encoder_bias,
            unit_rows(&unpadded(&decoder, 1)?)?,
            unpadded(&decoder_bias, 1)?,
            sparsity(output.spread)?,
        ))
    }
}
