//! Comparing a converted model with its source, on a few tokens.

use tch::Tensor;

use data::{Error, Result};
use model::{Input, Model, Site};

/// The two models do the same arithmetic, but for the order of a few sums.
const TOLERANCE: f64 = 1e-3;
const TOKENS: usize = 16;

/// Token ids from all over a vocabulary, as many as fit.
pub fn sample_tokens(vocabulary: usize, positions: usize) -> Vec<u32> {
    (1..=TOKENS.min(positions)).map(|index| (index * (vocabulary - 1) / TOKENS) as u32).collect()
}

/// What a model computes from some tokens.
pub struct Outputs {
    /// The last layer's output.
    pub stream: Tensor,
    /// `[1, position, class]`, if the model has a head.
    pub logits: Option<Tensor>,
}

impl Outputs {
    pub fn of(model: &Model, tokens: &[u32]) -> Result<Self> {
        let ids = Tensor::f_from_slice(&Vec::from_iter(tokens.iter().map(|&id| i64::from(id))))?;
        let stream =
            model.trace(&Input::new(ids.f_view([1, -1, 1])?), &[Site::stream(model.layers())])?.remove(0);
        Ok(Self { logits: model.head.is_ok().then(|| model.logits(&stream)).transpose()?, stream })
    }

    /// Refuses a copy that does not compute what its source does.
    pub fn check_copy(&self, copy: &Self, source: &str) -> Result<()> {
        let is_near = |own: &Tensor, copy: &Tensor| {
            let largest = own.f_abs()?.f_max()?.f_double_value(&[])?.max(1.0);
            Ok::<_, Error>(own.size() == copy.size() && copy.f_allclose(own, 0.0, TOLERANCE * largest, true)?)
        };
        let heads_agree = match (&self.logits, &copy.logits) {
            (Some(own), Some(copy)) => is_near(own, copy)?,
            (own, copy) => own.is_none() && copy.is_none(),
        };
        if heads_agree && is_near(&self.stream, &copy.stream)? {
            return Ok(());
        }
        Err(Error::Failed(format!(
            "the copy of {source} does not compute what {source} does, so no folder was written; use the model as it is, \
             and report this as a fault of lego-interp"
        )))
    }
}
