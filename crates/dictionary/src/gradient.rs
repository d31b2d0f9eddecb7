//! The gradient of the mean squared error on one batch, by the CPU's sparse kernels or by dense products.

use tch::Tensor;

use crate::{Engine, Parts, Vectors, Weights};
use data::Result;
use kernels::sparse_coder::{CoderBatch, CoderGradient, CoderOutcome, Matrix, Selection, coder_gradient};
use model::convert::{host_values, to_vec};

pub(crate) struct Step<'a> {
    pub weights: &'a Weights,
    pub batch: &'a Vectors,
    pub selection: Selection,
    pub is_decoder_frozen: bool,
}

impl Step<'_> {
    /// Fills `gradient`. Also returns each token's reconstruction minus its target.
    pub fn differentiate(&self, engine: Engine, gradient: &Weights) -> Result<(CoderOutcome, Tensor)> {
        match engine {
            Engine::Kernels => self.by_kernels(gradient.parts()?, true),
            Engine::FloatKernels => self.by_kernels(gradient.parts()?, false),
            Engine::Libtorch => self.by_products(gradient.parts()?),
        }
    }

    fn by_kernels(&self, mut slopes: Parts, may_use_integers: bool) -> Result<(CoderOutcome, Tensor)> {
        fn matrix(rows: &mut Tensor) -> Result<Matrix<'_>> {
            let width = rows.size2()?.1 as usize;
            Matrix::new(host_values(rows)?, width)
        }
        let (mut weights, mut errors) = (self.weights.parts()?, self.batch.targets().f_empty_like()?);
        let mut sites = Vec::from_iter(self.batch.matrices.iter().map(Tensor::shallow_clone));
        let sites = sites.iter_mut().map(matrix).collect::<Result<Vec<_>>>()?;
        let batch = CoderBatch {
            inputs: sites[0],
            targets: sites[sites.len() - 1],
            encoder: matrix(&mut weights.encoder)?,
            encoder_bias: host_values(&mut weights.encoder_bias)?,
            decoder: matrix(&mut weights.decoder)?,
            decoder_bias: host_values(&mut weights.decoder_bias)?,
            selection: self.selection,
            may_use_integers,
        };
        let gradient = CoderGradient {
            encoder: host_values(&mut slopes.encoder)?,
            encoder_bias: host_values(&mut slopes.encoder_bias)?,
            decoder: Some(host_values(&mut slopes.decoder)?).filter(|_| !self.is_decoder_frozen),
            decoder_bias: host_values(&mut slopes.decoder_bias)?,
            errors: host_values(&mut errors)?,
        };
        Ok((coder_gradient(batch, gradient)?, errors))
    }

    fn by_products(&self, mut slopes: Parts) -> Result<(CoderOutcome, Tensor)> {
        let Parts { encoder, encoder_bias, decoder_bias, decoder } = self.weights.parts()?;
        let (inputs, tokens) = (self.batch.inputs(), self.batch.count() as i64);
        let positive = inputs.f_linear(&encoder, Some(&encoder_bias))?.f_relu_()?;
        let (rivals, kept) = match self.selection {
            Selection::TopK(k) => (positive.shallow_clone(), k as i64),
            Selection::BatchTopK { k, .. } => (positive.f_view([1, -1])?, k as i64 * tokens),
        };
        let (values, places) = rivals.f_topk(kept, 1, true, false)?;
        let activations = rivals.f_zeros_like()?.f_scatter_(1, &places, &values)?.f_view_as(&positive)?;
        let is_active = activations.f_gt(0.0)?;
        let errors = decoder_bias.f_addmm(&activations, &decoder)?.f_sub_(self.batch.targets())?;

        let of_outputs = errors.f_mul_scalar(2.0 / tokens as f64)?;
        let of_activations = of_outputs.f_matmul(&decoder.f_tr()?)?.f_mul_(&is_active)?;
        let sum = |values: &Tensor, axis: i64| values.f_sum_dim_intlist(axis, false, None);
        slopes.encoder.f_copy_(&of_activations.f_tr()?.f_matmul(inputs)?)?;
        slopes.encoder_bias.f_copy_(&sum(&of_activations, 0)?)?;
        slopes.decoder_bias.f_copy_(&sum(&of_outputs, 0)?)?;
        if !self.is_decoder_frozen {
            let whole = activations.f_tr()?.f_matmul(&of_outputs)?;
            let along = sum(&whole.f_mul(&decoder)?, 1)?.f_unsqueeze(1)?;
            slopes.decoder.f_copy_(&whole.f_sub(&along.f_mul(&decoder)?)?)?;
        }
        let smallest = values.f_masked_fill(&values.f_eq(0.0)?, f64::INFINITY)?.f_min()?;
        let outcome = CoderOutcome {
            squared_errors: to_vec(&sum(&errors.f_square()?, 1)?)?,
            counts: to_vec(&sum(&is_active, 0)?)?.into_iter().map(|count| count as u32).collect(),
            smallest: smallest.f_double_value(&[])? as f32,
        };
        Ok((outcome, errors))
    }
}
