//! The arithmetic of a sparse autoencoder or a transcoder. Names and shapes are those of SAELens.

use tch::{Device, Kind, Tensor};

use data::Result;

/// What SAELens adds to the standard deviation that it divides by.
const LAYER_NORM_EPSILON: f64 = 1e-5;

/// How the encoder's outputs become sparse activations.
#[derive(Debug)]
pub enum Sparsity {
    Relu,
    /// The k largest, if they are positive.
    TopK(usize),
    /// The k of the largest size, with their signs.
    AbsTopK(usize),
    /// The largest in each of k groups of neighbours, if it is positive.
    GroupMax(usize),
    /// Those above their own threshold, `[feature]`. A BatchTopK dictionary is used in this form.
    JumpRelu(Tensor),
    /// The encoder's output says whether a feature is on. Another scale and bias, `[feature]`, give its size.
    Gated {
        r_mag: Tensor,
        b_mag: Tensor,
    },
}

/// How each token's input is scaled before the encoder. The decoder's output is scaled back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Normalization {
    None,
    /// To a mean of 0 and a standard deviation of 1.
    LayerNorm,
    /// To a length of the square root of its width.
    ConstantNorm,
}

/// All tensors are f32. Inputs are `[.., input width]` and activations `[.., feature]`, with any leading axes.
#[derive(Debug)]
pub struct SparseCoder {
    /// `[input width, feature]`.
    pub w_enc: Tensor,
    pub b_enc: Tensor,
    /// `[feature, output width]`.
    pub w_dec: Tensor,
    pub b_dec: Tensor,
    /// A linear path beside the features, `[output width, input width]`.
    pub w_skip: Option<Tensor>,
    pub sparsity: Sparsity,
    /// Whether `b_dec` is subtracted from the input.
    pub subtracts_decoder_bias: bool,
    /// Whether each token's mean over the width is taken off the input, and added to the output.
    pub is_centred: bool,
    pub normalization: Normalization,
}

impl SparseCoder {
    /// A coder that reads its input as it is.
    pub fn new(w_enc: Tensor, b_enc: Tensor, w_dec: Tensor, b_dec: Tensor, sparsity: Sparsity) -> Self {
        Self {
            w_enc,
            b_enc,
            w_dec,
            b_dec,
            w_skip: None,
            sparsity,
            subtracts_decoder_bias: false,
            is_centred: false,
            normalization: Normalization::None,
        }
    }

    /// A number that changes with the sparsity, with any feature's weights, and with the order of the features.
    pub(super) fn checksum(&self) -> Result<f64> {
        let (k, mut vectors) = match &self.sparsity {
            Sparsity::Relu => (0, vec![]),
            Sparsity::TopK(k) | Sparsity::AbsTopK(k) | Sparsity::GroupMax(k) => (*k, vec![]),
            Sparsity::JumpRelu(thresholds) => (0, vec![thresholds]),
            Sparsity::Gated { r_mag, b_mag } => (0, vec![r_mag, b_mag]),
        };
        let (encoder, decoder) = (self.w_enc.f_select(0, 0)?, self.w_dec.f_select(1, 0)?);
        vectors.extend([&encoder, &decoder, &self.b_enc, &self.b_dec]);
        let values = Tensor::f_cat(&vectors, 0)?.f_to_device(Device::Cpu)?.f_to_kind(Kind::Double)?;
        let weights = Tensor::f_arange(values.size1()?, (Kind::Double, Device::Cpu))?.f_cos()?;
        Ok(k as f64 + values.f_dot(&weights)?.f_double_value(&[])?)
    }

    pub fn features(&self) -> usize {
        self.w_dec.size()[0] as usize
    }

    /// The widths of the input and of the output.
    pub fn widths(&self) -> [usize; 2] {
        [self.w_enc.size()[0] as usize, self.w_dec.size()[1] as usize]
    }

    /// The same coder on a device. Tensors that are there already are shared.
    pub fn to_device(&self, device: Device) -> Result<Self> {
        let moved = |tensor: &Tensor| tensor.f_to_device(device);
        let sparsity = match &self.sparsity {
            Sparsity::Relu => Sparsity::Relu,
            &Sparsity::TopK(k) => Sparsity::TopK(k),
            &Sparsity::AbsTopK(k) => Sparsity::AbsTopK(k),
            &Sparsity::GroupMax(k) => Sparsity::GroupMax(k),
            Sparsity::JumpRelu(thresholds) => Sparsity::JumpRelu(moved(thresholds)?),
            Sparsity::Gated { r_mag, b_mag } => {
                Sparsity::Gated { r_mag: moved(r_mag)?, b_mag: moved(b_mag)? }
            }
        };
        Ok(Self {
            w_enc: moved(&self.w_enc)?,
            b_enc: moved(&self.b_enc)?,
            w_dec: moved(&self.w_dec)?,
            b_dec: moved(&self.b_dec)?,
            w_skip: self.w_skip.as_ref().map(moved).transpose()?,
            sparsity,
            ..*self
        })
    }

    /// Every feature's activation. Most are 0.
    pub fn encode(&self, input: &Tensor) -> Result<Tensor> {
        let mut read = self.centred(input)?;
        if let Some(scale) = self.output_scale(input)? {
            let epsilon =
                if self.normalization == Normalization::LayerNorm { LAYER_NORM_EPSILON } else { 0.0 };
            read = read.f_div(&scale.f_add_scalar(epsilon)?)?;
        }
        if self.subtracts_decoder_bias {
            read = read.f_sub(&self.b_dec)?;
        }
        let outputs = read.f_linear(&self.w_enc.f_tr()?, Some(&self.b_enc))?;
        let keep = |all: &Tensor, ranked_by: &Tensor, k: usize| {
            let (_, kept) = ranked_by.f_topk(k as i64, -1, true, false)?;
            all.f_zeros_like()?.f_scatter(-1, &kept, &all.f_gather(-1, &kept, false)?)
        };
        Ok(match &self.sparsity {
            Sparsity::Relu => outputs.f_relu()?,
            &Sparsity::TopK(k) => keep(&outputs, &outputs, k)?.f_relu()?,
            &Sparsity::AbsTopK(k) => keep(&outputs, &outputs.f_abs()?, k)?,
            &Sparsity::GroupMax(k) => {
                let groups = outputs.f_unflatten(-1, [k as i64, -1])?;
                keep(&groups, &groups, 1)?.f_flatten(-2, -1)?.f_relu()?
            }
            Sparsity::JumpRelu(thresholds) => outputs.f_relu()?.f_mul(&outputs.f_gt_tensor(thresholds)?)?,
            Sparsity::Gated { r_mag, b_mag } => {
                let sizes = outputs.f_sub(&self.b_enc)?.f_mul(&r_mag.f_exp()?)?.f_add(b_mag)?;
                sizes.f_relu()?.f_mul(&outputs.f_gt(0.0)?)?
            }
        })
    }

    /// `[feature, input width]`: the slope of each activation where the feature is active, at a fixed scale.
    pub fn slopes(&self) -> Result<Tensor> {
        let slopes = match &self.sparsity {
            Sparsity::Gated { r_mag, .. } => self.w_enc.f_mul(&r_mag.f_exp()?)?,
            _ => self.w_enc.shallow_clone(),
        };
        self.centred(&slopes.f_tr()?)
    }

    /// The output for some activations. `input` supplies what bypasses the features: its scale, mean and skip path.
    pub fn decode(&self, activations: &Tensor, input: &Tensor) -> Result<Tensor> {
        let mut output = activations.f_linear(&self.w_dec.f_tr()?, Some(&self.b_dec))?;
        if let Some(scale) = self.output_scale(input)? {
            output = output.f_mul(&scale)?;
        }
        if let Some(mean) = self.mean(input)? {
            output = output.f_add(&mean)?;
        }
        if let Some(w_skip) = &self.w_skip {
            output = output.f_add(&input.f_matmul(&w_skip.f_tr()?)?)?;
        }
        Ok(output)
    }

    pub fn reconstruct(&self, input: &Tensor) -> Result<Tensor> {
        self.decode(&self.encode(input)?, input)
    }

    /// What the decoder's output is multiplied by at each token, `[.., 1]`; `None` if that is always 1.
    pub fn output_scale(&self, input: &Tensor) -> Result<Option<Tensor>> {
        Ok(match self.normalization {
            Normalization::None => None,
            Normalization::LayerNorm => Some(input.f_std_dim(-1, true, true)?),
            Normalization::ConstantNorm => {
                let mean_square = self.centred(input)?.f_square()?.f_mean_dim(-1, true, None)?;
                Some(mean_square.f_masked_fill(&mean_square.f_eq(0.0)?, 1.0)?.f_sqrt()?)
            }
        })
    }

    fn mean(&self, input: &Tensor) -> Result<Option<Tensor>> {
        let is_centred = self.is_centred || self.normalization == Normalization::LayerNorm;
        Ok(is_centred.then(|| input.f_mean_dim(-1, true, None)).transpose()?)
    }

    fn centred(&self, input: &Tensor) -> Result<Tensor> {
        Ok(self.mean(input)?.map_or_else(|| Ok(input.shallow_clone()), |mean| input.f_sub(&mean))?)
    }
}
