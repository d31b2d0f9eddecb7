//! Checking a sample of the pairs in f32, when a model runs in bfloat16.

use tch::Tensor;

use super::{Experiment, chunk::Chunk};
use crate::prompts::Corruption;
use data::Result;
use model::Prompts;

const SAMPLE: usize = 8;
/// Rounding gets a warning above this share of the gap between the two runs.
pub(super) const NOTICEABLE: f64 = 0.02;

impl Experiment<'_> {
    /// How far bfloat16 moves the objective on a sample of the prompts, on average, as a share of the gap between the
    /// clean and the corrupted ones. Without corrupted prompts, it is a share of the objective itself. `None` in f32.
    pub(super) fn rounding_error(&self) -> Result<Option<f64>> {
        if !self.model.is_bf16() {
            return Ok(None);
        }
        let all = &self.pairs.pairs;
        let sample = Vec::from_iter(all.iter().step_by(all.len().div_ceil(SAMPLE)));
        let both = Prompts::new(
            sample.iter().map(|pair| &pair.clean).chain(sample.iter().map(|pair| &pair.corrupted)),
        );
        let rounded = Chunk::new(self.model, sample, (self.objective, self.custom), &[])?;
        let exact = rounded.scorer.score(&self.model.unrounded_states(&self.model.input(&both)?)?)?; // [run, pair]
        let size = |values: Tensor| values.f_abs()?.f_mean(None)?.f_double_value(&[]);
        let (runs, clean) = (if all[0].corruption == Corruption::Prompt { 2 } else { 1 }, exact.f_get(0)?);
        let error = size(Tensor::f_cat(&rounded.scores, 0)?.f_sub(&exact)?.f_narrow(0, 0, runs)?)?;
        let gap = match all[0].corruption {
            Corruption::Prompt => size(clean.f_sub(&exact.f_get(1)?)?)?,
            Corruption::Noise(_) => size(clean.f_sub(&rounded.scores[1])?)?,
            Corruption::Missing => size(clean)?,
        };
        Ok((gap > 0.0).then(|| error / gap))
    }
}
