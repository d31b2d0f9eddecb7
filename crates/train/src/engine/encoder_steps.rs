//! An [`Encoder`]'s gradient by plain autograd: the reference for the fused engine. Released runs depend on the
//! order of this arithmetic.

use tch::{Device, Kind, Reduction, Tensor};

use super::{inputs::model_input, own_loss::own_loss};
use data::Result;
use kernels::{Batch, Loss, Prediction};
use model::{
    Encoder, Mode, Noise, Part, Recorder, Shape, Site,
    convert::{to_array, to_tensor},
};

/// A CPU takes a batch this many tokens at a time, which bounds the memory that autograd holds.
const CPU_TOKENS: usize = 2048;

pub(super) struct EncoderSteps {
    /// Over the engine's own weights.
    encoder: Encoder,
    /// The bfloat16 copy of the weights, if steps use one.
    pub rounded: Option<Tensor>,
    /// What steps differentiate.
    learner: Encoder,
}

impl EncoderSteps {
    pub fn new(shape: &Shape, values: &Tensor, in_bf16: bool) -> Result<Self> {
        let rounded = in_bf16.then(|| values.f_to_kind(Kind::BFloat16)).transpose()?;
        let learner = Encoder::over(shape, rounded.as_ref().unwrap_or(values))?;
        for parameter in learner.parameters() {
            drop(parameter.f_set_requires_grad(true)?);
        }
        Ok(Self { encoder: Encoder::over(shape, values)?, rounded, learner })
    }

    /// The gradient of any scalar that is computed from the encoder.
    pub fn gradient_of(&self, loss: impl FnOnce(&Encoder) -> Result<Tensor>) -> Result<Tensor> {
        self.differentiate(&loss(&self.learner)?)
    }

    fn differentiate(&self, loss: &Tensor) -> Result<Tensor> {
        let parameters = self.learner.parameters();
        let slopes = Tensor::f_run_backward(&[loss], parameters, false, false)?;
        let flat = |(slope, parameter): (Tensor, &Tensor)| {
            if slope.defined() { slope } else { parameter.f_zeros_like()? }.f_reshape([-1])
        };
        let slopes =
            slopes.into_iter().zip(parameters).map(flat).collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(Tensor::f_cat(&slopes, 0)?.f_to_kind(Kind::Float)?)
    }

    /// The batch in pieces, each with the index of its first input.
    fn pieces<'a>(&self, batch: &'a Batch) -> impl Iterator<Item = (usize, Batch)> + use<'a> {
        let size = match self.encoder.device() {
            Device::Cpu => (CPU_TOKENS / batch.positions()).max(1),
            _ => batch.inputs(),
        };
        let piece =
            move |first: usize| batch.select(&Vec::from_iter(first..batch.inputs().min(first + size)));
        (0..batch.inputs()).step_by(size).map(move |first| (first, piece(first)))
    }

    /// Overwrites the gradient. Returns the loss, and the logits as `[input, supervised read-out, class]`.
    pub fn backward(
        &self,
        batch: &Batch,
        supervised: usize,
        loss: Loss<'_>,
        noise: Noise,
        gradient: &mut Tensor,
    ) -> Result<(Tensor, Tensor)> {
        batch.check(self.encoder.shape(), supervised)?;
        let device = self.encoder.device();
        let (mut values, mut all_logits) = (Vec::new(), Vec::new());
        let decoys = batch.decoys(noise);
        for (first, piece) in self.pieces(batch) {
            let input = model_input(&piece, supervised, device)?;
            let carried = decoys.as_ref().map(|(decoys, noise)| {
                let _no_gradient = tch::no_grad_guard();
                let decoys = decoys.select(&Vec::from_iter(first..first + piece.inputs()));
                self.learner
                    .last_stream(&model_input(&decoys, supervised, device)?, Mode::Train(noise.skip(first)))
            });
            let logits = self.learner.logits(&input, Mode::Train(noise.skip(first)), carried.transpose()?)?;
            let (objective, value) =
                match own_loss(loss, &piece, first, supervised, &logits.f_flatten(0, 1)?)? {
                    Some(own) => own,
                    None => {
                        let labels = to_tensor(ndarray::aview1(&piece.target_labels(supervised)), device)?;
                        let log_probabilities = logits.f_flatten(0, 1)?.f_log_softmax(1, None)?;
                        let sum =
                            log_probabilities.f_nll_loss::<Tensor>(&labels, None, Reduction::Sum, -100)?;
                        let share = sum.f_div_scalar((batch.inputs() * supervised) as f64)?;
                        (share.shallow_clone(), share.f_detach()?)
                    }
                };
            match (first, self.differentiate(&objective)?) {
                (0, slopes) => gradient.f_copy_(&slopes)?,
                (_, slopes) => drop(gradient.f_add_(&slopes)?),
            }
            values.push(value);
            all_logits.push(logits.f_detach()?);
        }
        Ok((Tensor::f_stack(&values, 0)?.f_sum(None)?, Tensor::f_cat(&all_logits, 0)?))
    }

    pub fn predict(&self, batch: &Batch, patterns: bool) -> Result<Prediction> {
        batch.check(self.encoder.shape(), batch.readouts())?;
        let sites =
            Site::in_every_layer(Part::Pattern, if patterns { self.encoder.shape().model.layers } else { 0 });
        let (mut logits, mut recorders) = (Vec::new(), Vec::new());
        for (_, piece) in self.pieces(batch) {
            let (input, mut recorder) =
                (model_input(&piece, piece.readouts(), self.encoder.device())?, Recorder::new(&sites));
            logits.push(match patterns {
                true => self.encoder.forward(&input, Mode::Eval, &mut recorder)?,
                false => self.encoder.logits(&input, Mode::Eval, None)?,
            });
            recorders.push(recorder);
        }
        let joined = |&site: &Site| {
            let pieces = recorders.iter().map(|recorder| recorder.get(site)).collect::<Result<Vec<_>>>()?;
            to_array(&Tensor::f_cat(&pieces, 0)?)
        };
        let patterns = sites.iter().map(joined).collect::<Result<_>>()?;
        Ok(Prediction { logits: to_array(&Tensor::f_cat(&logits, 0)?)?, patterns })
    }
}
