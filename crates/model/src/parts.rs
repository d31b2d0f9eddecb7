//! The weights of a transformer's parts, and their arithmetic.

use std::{fmt::Debug, sync::Arc};

use cpu::{Activation, LinearMap};
use tch::{Kind, Tensor};

use super::{LowRank, NamedTensor, matmul};
use data::Result;

/// The rules by which autograd goes back through a pass. The forward values are the same under both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backward {
    /// The true gradient.
    Gradient,
    /// Relevance patching (RelP, arXiv 2508.21258): a norm's scale and a non-linearity's gate count as constants, and
    /// each factor of a gated product gets half of the gradient. A change too large for the gradient still shows.
    Relevance,
}

/// Where a matrix that was rounded to bfloat16 can be read again.
pub trait Unrounded: Debug + Send + Sync {
    /// The matrix in f32, `[out, in]`.
    fn read(&self) -> Result<Tensor>;
}

/// A faster way to apply a matrix and its bias, which gives no gradient.
pub trait PackedProduct: Debug + Send + Sync {
    fn apply(&self, x: &Tensor) -> Result<Tensor>;
}

/// A matrix, `[out, in]`, with or without a bias.
#[derive(Clone, Debug)]
pub struct Linear {
    /// In f32, or in the half-precision format of its file. Widen a slice of it before any other arithmetic.
    pub weight: NamedTensor,
    /// Always in f32.
    pub bias: Option<NamedTensor>,
    /// Whether the input is rounded to meet a bfloat16 matrix. Otherwise the matrix is widened to meet the input.
    pub rounds_input: bool,
    pub unrounded: Option<Arc<dyn Unrounded>>,
    /// A LoRA in training. `weight` does not include it; [`Linear::merged`] does.
    pub low_rank: Option<LowRank>,
    /// Set by [`Linear::prepare_for_tuning`].
    pub is_tuned: bool,
    /// Takes the place of `weight` and `bias` in products. Only a model that is kept for generation has one.
    pub packed: Option<Arc<dyn PackedProduct>>,
}

impl Linear {
    pub fn new(weight: NamedTensor, bias: Option<NamedTensor>) -> Self {
        Self {
            weight,
            bias,
            rounds_input: false,
            unrounded: None,
            low_rank: None,
            is_tuned: false,
            packed: None,
        }
    }

    /// A copy of this map in f32, with the weights as they were before any rounding to bfloat16.
    pub fn in_f32(&self) -> Result<Self> {
        let weight = self
            .unrounded
            .as_ref()
            .map_or_else(|| Ok(self.weight.f_to_kind(Kind::Float)?), |source| source.read())?;
        Ok(Self { weight: self.weight.with_values(weight), unrounded: None, ..self.clone() })
    }

    /// The number format in which products with an f32 input are taken.
    pub fn matmul_dtype(&self) -> Kind {
        if self.rounds_input && self.weight.kind() == Kind::BFloat16 { Kind::BFloat16 } else { Kind::Float }
    }

    /// The result is in the number format of `x`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let output = self.apply_matrix(x)?;
        self.low_rank.iter().try_fold(output, |output, factors| Ok(output.f_add(&factors.apply(x)?)?))
    }

    /// A non-linearity of this map's result. Our own kernel applies it while the result is in cache.
    pub fn activated(&self, x: &Tensor, nonlinearity: Nonlinearity, backward: Backward) -> Result<Tensor> {
        let activation =
            nonlinearity.in_kernel().filter(|_| self.low_rank.is_none() && self.packed.is_none());
        let own = activation.map(|activation| self.own_product(x, Some(activation))).transpose()?.flatten();
        own.map_or_else(|| nonlinearity.apply(self.apply(x)?, backward), Ok)
    }

    fn own_product(&self, x: &Tensor, activation: Option<Activation>) -> Result<Option<Tensor>> {
        let rounds_input = self.matmul_dtype() == Kind::BFloat16;
        matmul::own_product(
            LinearMap { weight: &self.weight, bias: self.bias.as_deref(), activation, rounds_input },
            x,
        )
    }

    /// Lets the fastest library take this map's products even when they need a gradient, which changes the last bits.
    pub fn prepare_for_tuning(&mut self) -> Result<()> {
        self.is_tuned = true;
        if matmul::prefers_onednn(&self.weight) {
            // oneDNN would otherwise copy a transposed matrix for every product.
            self.weight = self.weight.with_values(self.weight.f_contiguous()?);
        }
        Ok(())
    }

    fn apply_matrix(&self, x: &Tensor) -> Result<Tensor> {
        if let Some(packed) = &self.packed {
            return packed.apply(x);
        } else if let Some(product) = self.own_product(x, None)? {
            return Ok(product);
        } else if self.weight.kind() == x.kind() || self.matmul_dtype() == Kind::Float {
            return matmul::linear(x, &self.weight, self.bias.as_deref(), self.is_tuned);
        }
        // A large bias, such as Pythia has, would round the product away if it were added in bfloat16.
        let product = matmul::linear(&x.f_to_kind(self.weight.kind())?, &self.weight, None, false)?
            .f_to_kind(x.kind())?;
        Ok(self.bias.iter().try_fold(product, |mut sum, bias| sum.f_add_(bias))?)
    }

    /// The map to `count` outputs, from `first` on. Nothing is copied.
    pub fn outputs(&self, first: i64, count: i64) -> Result<Self> {
        let rows = |all: &NamedTensor| all.f_narrow(0, first, count).map(|rows| all.with_values(rows));
        let low_rank =
            self.low_rank.clone().map(|factors| rows(&factors.b).map(|b| LowRank { b, ..factors }));
        let plain = Self::new(rows(&self.weight)?, self.bias.as_ref().map(rows).transpose()?);
        Ok(Self { low_rank: low_rank.transpose()?, rounds_input: self.rounds_input, ..plain })
    }

    /// The map from `count` inputs, from `first` on, without the bias. Nothing is copied.
    pub(super) fn inputs(&self, first: i64, count: i64) -> Result<Self> {
        let columns =
            |all: &NamedTensor| all.f_narrow(1, first, count).map(|columns| all.with_values(columns));
        let low_rank =
            self.low_rank.clone().map(|factors| columns(&factors.a).map(|a| LowRank { a, ..factors }));
        let plain = Self::new(columns(&self.weight)?, None);
        Ok(Self { low_rank: low_rank.transpose()?, rounds_input: self.rounds_input, ..plain })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nonlinearity {
    Gelu,
    /// GELU's tanh approximation, by libtorch's own kernel, on which training's last bits depend.
    GeluTanh,
    /// GELU's tanh approximation by way of a sigmoid, which a CPU computes several times as fast.
    GeluSigmoid,
    Relu,
    Silu,
    Tanh,
}

impl Nonlinearity {
    fn in_kernel(self) -> Option<Activation> {
        match self {
            Self::Gelu => Some(Activation::Gelu),
            Self::GeluTanh | Self::GeluSigmoid => Some(Activation::GeluTanh),
            Self::Relu => Some(Activation::Relu),
            Self::Silu => Some(Activation::Silu),
            Self::Tanh => None,
        }
    }

    pub fn apply(self, x: Tensor, backward: Backward) -> Result<Tensor> {
        if backward == Backward::Relevance {
            // The product makes a copy, which GELU may overwrite.
            let output = self.apply(x.f_detach()?.f_mul_scalar(1.0)?, Backward::Gradient)?;
            return Ok(x.f_mul(&output.f_div(&x.f_detach()?)?.f_nan_to_num(0.0, 0.0, 0.0)?)?);
        }
        Ok(match self {
            Self::Gelu => x.f_gelu("none")?,
            Self::GeluSigmoid if x.device() == tch::Device::Cpu && !x.requires_grad() => gelu_in_place(x)?,
            Self::GeluTanh | Self::GeluSigmoid => x.f_gelu("tanh")?,
            Self::Relu => x.f_relu()?,
            Self::Silu => x.f_silu()?,
            Self::Tanh => x.f_tanh()?,
        })
    }
}

/// (1 + tanh u) / 2 is the sigmoid of 2u. Pieces that fit the cache make the five passes cost little more than one.
fn gelu_in_place(x: Tensor) -> Result<Tensor> {
    let slope = 2.0 * (2.0 / std::f64::consts::PI).sqrt();
    for mut piece in x.f_view([-1])?.f_split(i64::from(tch::get_num_threads()) << 15, 0)? {
        let mut gate = piece.f_mul(&piece)?.f_mul_scalar_(0.044715 * slope)?.f_add_scalar_(slope)?;
        drop(piece.f_mul_(&gate.f_mul_(&piece)?.f_sigmoid_()?)?);
    }
    Ok(x)
}

/// Squeezes values smoothly into the range from `-cap` to `cap`, if there is a cap.
pub(super) fn soft_capped(x: Tensor, cap: Option<f64>, backward: Backward) -> Result<Tensor> {
    let Some(cap) = cap else { return Ok(x) };
    Ok(Nonlinearity::Tanh.apply(x.f_div_scalar(cap)?, backward)?.f_mul_scalar(cap)?)
}

#[test]
fn the_two_ways_to_approximate_gelu_agree() {
    let x = Tensor::linspace(-30, 30, 100_001, (Kind::Float, tch::Device::Cpu));
    let [fast, usual] = [Nonlinearity::GeluSigmoid, Nonlinearity::GeluTanh]
        .map(|nonlinearity| nonlinearity.apply(x.copy(), Backward::Gradient).unwrap());
    assert!((fast - usual).abs().max().double_value(&[]) < 2e-6);
}
