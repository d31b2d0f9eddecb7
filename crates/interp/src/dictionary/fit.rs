//! How well a coder stands in for its site: the variance that it explains, and the loss that it adds.

use ndarray::Array2;
use serde::Serialize;
use tch::{Kind, Tensor};

use super::SparseCoder;
use crate::diff::{EvalSet, Metric};
use data::{Result, analysis::PromptEstimate, error::usage};
use model::{Hook, Model, Pass, Prompts, Site, convert::to_tensor};

/// The most activations of features that are held at once.
const ACTIVATIONS: usize = 1 << 23;

/// The number of tokens at a prompt's start that dictionaries are neither trained nor measured on. A decoder's first
/// activation is often so large that it would make up most of the variance. An encoder may read its answer there.
pub fn skipped_tokens(model: &Model) -> usize {
    usize::from(model.is_causal())
}

/// Every figure leaves out the [`skipped_tokens`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Fit {
    /// The tokens that were reconstructed.
    pub tokens: usize,
    /// 1 minus the squared error over the squared distance from the mean. It is NaN if the site does not vary.
    pub variance_explained: f64,
    /// The untouched model's loss, in nats. It is NaN if there is nothing to predict.
    pub loss: f64,
    /// What the loss rises by when the reconstruction takes the site's place.
    pub added_loss: PromptEstimate,
    /// The mean number of features that are active at a token.
    pub active: f64,
    /// The share of the features that are active at no token.
    pub dead_share: f64,
}

/// Measures coders that read one site and write another, or the same one. The loss is that of the evaluation set.
pub fn measure_fits(
    model: &Model,
    eval_set: &EvalSet,
    sites: [Site; 2],
    coders: &[&SparseCoder],
) -> Result<Vec<Fit>> {
    let untouched = eval_set.score(model)?;
    let measure = |coder: &&SparseCoder| {
        let mut splice = Splice::new(coder, sites)?;
        let scores = eval_set.score_by(model, |prompts, input| {
            Pass::new(model, input, splice.for_batch(model, prompts)?)?.run()
        })?;
        let fit = splice.fit()?;
        Ok(Fit {
            loss: untouched.mean(Metric::Loss).map_or(fit.loss, |loss| loss.mean),
            added_loss: scores.gain_over(&untouched, Metric::Loss).unwrap_or(fit.added_loss),
            ..fit
        })
    };
    coders.iter().map(measure).collect()
}

/// `[input, position]`: 1 at every real token that is not skipped, and 0 elsewhere.
pub(crate) fn counted_tokens(model: &Model, prompts: &Prompts) -> Result<Tensor> {
    let skipped = skipped_tokens(model);
    let counted = Array2::from_shape_fn(prompts.mask.dim(), |(input, column)| {
        f32::from(prompts.mask[[input, column]] == 1 && column >= prompts.starts[input] + skipped)
    });
    to_tensor(counted.view(), model.device())
}

/// The hook that puts a coder's reconstruction in its site's place, and keeps the sums that a [`Fit`] is made of.
pub(super) struct Splice<'a> {
    coder: &'a SparseCoder,
    sites: [Site; 2],
    /// The batch's tokens that count, as indices into all of its columns.
    rows: Tensor,
    input: Option<Tensor>,
    tokens: usize,
    /// The sum of the site's vectors.
    sum: Tensor,
    sum_of_squares: f64,
    squared_error: f64,
    /// For each feature, the tokens at which it was active.
    counts: Tensor,
}

impl<'a> Splice<'a> {
    pub fn new(coder: &'a SparseCoder, sites: [Site; 2]) -> Result<Self> {
        let zeros = |length: usize| Tensor::f_zeros([length as i64], (Kind::Double, coder.w_dec.device()));
        Ok(Self {
            coder,
            sites,
            rows: Tensor::new(),
            input: None,
            tokens: 0,
            sum: zeros(coder.widths()[1])?,
            sum_of_squares: 0.0,
            squared_error: 0.0,
            counts: zeros(coder.features())?,
        })
    }

    pub fn for_batch(&mut self, model: &Model, prompts: &Prompts) -> Result<&mut Self> {
        self.rows = counted_tokens(model, prompts)?.f_flatten(0, 1)?.f_nonzero()?.f_squeeze_dim(1)?;
        Ok(self)
    }

    /// All but the loss.
    pub fn fit(&self) -> Result<Fit> {
        let (tokens, total) = (self.tokens as f64, |values: Tensor| values.f_sum(None)?.f_double_value(&[]));
        let variance = self.sum_of_squares - total(self.sum.f_square()?)? / tokens;
        let varies = variance > 1e-9 * self.sum_of_squares;
        Ok(Fit {
            tokens: self.tokens,
            variance_explained: if varies { 1.0 - self.squared_error / variance } else { f64::NAN },
            loss: f64::NAN,
            added_loss: PromptEstimate { mean: f64::NAN, low: None, high: None },
            active: total(self.counts.shallow_clone())? / tokens,
            dead_share: total(self.counts.f_eq(0.0)?)? / self.coder.features() as f64,
        })
    }

    fn reconstruct(&mut self, input: &Tensor, target: &Tensor) -> Result<Tensor> {
        let squares =
            |values: &Tensor| values.f_to_kind(Kind::Double)?.f_square()?.f_sum(None)?.f_double_value(&[]);
        let mut pieces = Vec::new();
        for input in input.f_split((ACTIVATIONS / self.coder.features()).max(1) as i64, 0)? {
            let activations = self.coder.encode(&input)?;
            self.counts = self.counts.f_add(&activations.f_count_nonzero(0)?)?;
            pieces.push(self.coder.decode(&activations, &input)?);
        }
        let reconstruction = Tensor::f_cat(&pieces, 0)?;
        self.tokens += target.size2()?.0 as usize;
        self.sum = self.sum.f_add(&target.f_sum_dim_intlist(0, false, Kind::Double)?)?;
        self.sum_of_squares += squares(target)?;
        self.squared_error += squares(&target.f_sub(&reconstruction)?)?;
        Ok(reconstruction)
    }
}

impl Hook for Splice<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        let vectors = site.by_token(&tensor)?;
        let all = vectors.f_flatten(0, 1)?;
        let counted = all.f_index_select(0, &self.rows)?;
        if site == self.sites[0] {
            self.input = Some(counted.shallow_clone());
        }
        if site != self.sites[1] {
            return Ok(tensor);
        }
        let input =
            self.input.take().ok_or_else(|| usage!("{} does not come before {site}", self.sites[0]))?;
        let reconstruction = self.reconstruct(&input, &counted)?;
        site.laid_out(&all.f_index_copy(0, &self.rows, &reconstruction)?.f_view_as(&vectors)?, &tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.sites.contains(&site)
    }
}
