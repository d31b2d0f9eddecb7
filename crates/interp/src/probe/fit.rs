//! Fitting linear classifiers to one site's vectors. Several are fitted at once, each to its own labels: the "draws".
//!
//! Tensors are in f64 and in main memory. K classes are told apart within a subspace of rank K - 1, so two by a direction.

use rand::{RngExt, distr::Open01, seq::SliceRandom};
use tch::{Kind, Tensor};

use super::{ProbeSet, Split, logistic, read::indices, ridge::FittedRidge};
use data::{
    Result,
    analysis::{Estimate, PromptEstimate},
    random::{Purpose, stream},
};

/// A coordinate whose deviation is below this share of the site's magnitude varies by rounding alone.
const ROUNDING: f64 = 1e-5;

/// Standard normal values, which `index` and the seed decide.
pub(super) fn gaussian(shape: [i64; 3], seed: u64, purpose: Purpose, index: [u64; 2]) -> Result<Tensor> {
    let mut random = stream(seed, purpose, index);
    let uniform = Vec::<f64>::from_iter((0..shape.iter().product::<i64>()).map(|_| random.sample(Open01)));
    Ok(Tensor::f_from_slice(&uniform)?.f_special_ndtri()?.f_view(shape)?)
}

/// Orthonormal rows that span the same space as the first `rank` dimensions of `rows`. Any that `rows` lack are 0.
pub(super) fn orthonormal(rows: &Tensor, rank: i64) -> Result<Tensor> {
    let (_, sizes, axes) = rows.f_svd(true, true)?;
    let is_real = sizes.f_gt_tensor(&sizes.f_amax(-1, true)?.f_mul_scalar(1e-9)?)?;
    Ok(axes.f_transpose(1, 2)?.f_mul(&is_real.f_unsqueeze(2)?)?.f_narrow(1, 0, rank)?)
}

/// Labellings of the training examples, `[draw, example, class]`. A class's examples share a weight of 1.
pub(super) struct Labellings(Tensor);

impl Labellings {
    /// The true labels `draws` times over, or as many shuffles of them.
    pub fn new(set: &ProbeSet, draws: usize, is_shuffled: bool) -> Result<Self> {
        let draw = |draw: usize| {
            let mut classes = set.classes_in(Split::Training);
            if is_shuffled {
                classes.shuffle(&mut stream(set.seed, Purpose::ProbeControls, [0, draw as u64]));
            }
            let members = indices(&classes)?.f_one_hot(set.labels.len() as i64)?.f_to_kind(Kind::Double)?;
            Ok(members.f_div(&members.f_sum_dim_intlist(0, true, None)?)?)
        };
        Ok(Self(Tensor::f_stack(&(0..draws).map(draw).collect::<Result<Vec<_>>>()?, 0)?))
    }

    /// The classes' means, `[draw, class, width]`.
    fn means(&self, vectors: &Tensor) -> Result<Tensor> {
        Ok(self.0.f_transpose(1, 2)?.f_contiguous()?.f_matmul(vectors)?)
    }
}

/// Linear classifiers of a site's centred vectors.
pub(super) struct Classifiers {
    /// `[draw, class, width]` and `[draw, class]`.
    weights: Tensor,
    biases: Tensor,
    /// Orthonormal rows that span what each classifier reads: `[draw, rank, width]`.
    pub subspaces: Tensor,
}

/// One site's vectors, ready for fitting.
pub(super) struct SiteData<'a> {
    set: &'a ProbeSet,
    /// The mean of the classes' means on the training split, `[width]`.
    pub centre: Tensor,
    /// Every item's vector minus the centre, `[item, width]`.
    pub centred: Tensor,
    training: Tensor,
    /// Each coordinate's standard deviation in training; 1 if it is constant.
    deviations: Tensor,
    /// How many coordinates a classifier may use, if not all.
    sparse: Option<usize>,
}

impl<'a> SiteData<'a> {
    pub fn new(set: &'a ProbeSet, vectors: &Tensor, sparse: Option<usize>) -> Result<Self> {
        let (vectors, members) = (vectors.f_to_kind(Kind::Double)?, indices(&set.members(Split::Training))?);
        let raw = vectors.f_index_select(0, &members)?;
        let centre =
            Labellings::new(set, 1, false)?.means(&raw)?.f_mean_dim([0, 1].as_slice(), false, None)?;
        let deviations = raw.f_std_dim(0, false, false)?;
        let varies =
            deviations.f_gt_tensor(&raw.f_square()?.f_mean(None)?.f_sqrt()?.f_mul_scalar(ROUNDING)?)?;
        let centred = vectors.f_sub(&centre)?.f_mul(&varies)?;
        let deviations = deviations.f_masked_fill(&varies.f_logical_not()?, 1.0)?;
        Ok(Self { set, centre, training: centred.f_index_select(0, &members)?, centred, deviations, sparse })
    }

    /// The shape of `draws` subspaces.
    pub fn shape(&self, draws: usize) -> [i64; 3] {
        let width = self.centre.numel();
        [draws, (self.set.labels.len() - 1).min(width), width].map(|size| size as i64)
    }

    /// The classes' means around their own mean, `[draw, class, width]`.
    pub fn offsets(&self, labellings: &Labellings) -> Result<Tensor> {
        let means = labellings.means(&self.training)?;
        let offsets = means.f_sub(&means.f_mean_dim(1, true, None)?)?;
        // Equal means must give no direction, and not that of their rounding errors.
        Ok(offsets.f_mul(&offsets.f_abs()?.f_gt_tensor(&self.deviations.f_mul_scalar(ROUNDING)?)?)?)
    }

    /// How far apart the classes' means lie in each coordinate, in its standard deviations: `[draw, 1, width]`.
    pub fn separations(&self, labellings: &Labellings) -> Result<Tensor> {
        Ok(self.offsets(labellings)?.f_div(&self.deviations)?.f_square()?.f_mean_dim(1, true, None)?)
    }

    /// 1 at the coordinates that may be used, which are those of the highest `merits`, and 0 elsewhere.
    fn usable(&self, merits: &Tensor) -> Result<Tensor> {
        let Some(count) = self.sparse else { return Ok(merits.f_ones_like()?) };
        Ok(merits.f_zeros_like()?.f_scatter_value(2, &merits.f_topk(count as i64, 2, true, false)?.1, 1.0)?)
    }

    /// Gives each vector the class whose mean is nearest within a subspace.
    pub fn nearest_mean(&self, labellings: &Labellings, subspaces: Tensor) -> Result<Classifiers> {
        let within = labellings.means(&self.training)?.f_matmul(&subspaces.f_transpose(1, 2)?)?;
        let biases = within.f_square()?.f_sum_dim_intlist(2, false, None)?.f_div_scalar(-2.0)?;
        Ok(Classifiers { weights: within.f_matmul(&subspaces)?, biases, subspaces })
    }

    pub fn mean_difference(&self, labellings: &Labellings) -> Result<Classifiers> {
        let offsets = self.offsets(labellings)?.f_mul(&self.usable(&self.separations(labellings)?)?)?;
        self.nearest_mean(labellings, orthonormal(&offsets, self.shape(1)[1])?)
    }

    /// Regression on standardised coordinates, in which every class has the same weight.
    pub fn logistic(&self, labellings: &Labellings) -> Result<Classifiers> {
        let (_, examples, classes) = labellings.0.size3()?;
        let [weights, biases] = logistic::fit(
            &self.training.f_div(&self.deviations)?,
            &labellings.0.f_mul_scalar(examples as f64 / classes as f64)?,
            &self.usable(&self.separations(labellings)?)?,
        )?;
        let weights = weights.f_div(&self.deviations)?;
        Ok(Classifiers { subspaces: orthonormal(&weights, self.shape(1)[1])?, weights, biases })
    }

    /// Least squares on standardised coordinates. All classes score alike at the centre, however common they are.
    pub fn ridge(&self, labellings: &Labellings) -> Result<Classifiers> {
        let (draws, _, classes) = labellings.0.size3()?;
        let features =
            self.training.f_sub(&self.training.f_mean_dim(0, true, None)?)?.f_div(&self.deviations)?;
        let fitted =
            FittedRidge::of_standardised(&features, &labellings.0.f_transpose(0, 1)?.f_flatten(1, 2)?)?;
        let weights = fitted.weights()?.f_div(&self.deviations)?.f_reshape([draws, classes, -1])?;
        let weights = weights.f_sub(&weights.f_mean_dim(1, true, None)?)?;
        let biases = weights.f_select(2, 0)?.f_zeros_like()?;
        Ok(Classifiers { subspaces: orthonormal(&weights, self.shape(1)[1])?, weights, biases })
    }

    /// Random subspaces, within which the true labels are told apart as well as they can be. `index` tells uses apart.
    pub fn random(&self, draws: usize, index: u64) -> Result<Classifiers> {
        let ([count, rank, width], seed) = (self.shape(draws), self.set.seed);
        let values = gaussian([count, rank + 1, width], seed, Purpose::ProbeControls, [1, index])?;
        let rows = values.f_narrow(1, 1, rank)?.f_mul(&self.usable(&values.f_narrow(1, 0, 1)?)?)?;
        self.nearest_mean(&Labellings::new(self.set, draws, false)?, orthonormal(&rows, rank)?)
    }

    /// The scores of a split's items, `[draw, item, class]`, and their classes, `[draw, item, 1]`.
    fn scores(&self, classifiers: &Classifiers, split: Split) -> Result<[Tensor; 2]> {
        let vectors = self.centred.f_index_select(0, &indices(&self.set.members(split))?)?;
        let scores =
            classifiers.weights.f_matmul(&vectors.f_tr()?)?.f_add(&classifiers.biases.f_unsqueeze(2)?)?;
        let classes = indices(&self.set.classes_in(split))?.f_view([1, -1, 1])?;
        Ok([scores.f_transpose(1, 2)?, classes.f_expand([scores.size3()?.0, -1, -1], false)?])
    }

    /// The mean over classes of the share that is classified rightly, averaged over the draws. Wilson's interval counts
    /// each group of items once, and allows for the weight of rare classes.
    pub fn balanced_accuracy(&self, classifiers: &Classifiers, split: Split) -> Result<PromptEstimate> {
        let [scores, classes] = self.scores(classifiers, split)?;
        let is_right = scores.f_argmax(2, true)?.f_eq_tensor(&classes)?.f_to_kind(Kind::Double)?;
        let shares = Vec::<f64>::try_from(is_right.f_mean_dim([0, 2].as_slice(), false, None)?)?;
        let (set, mut by_class) = (self.set, vec![(0.0, 0.0); self.set.labels.len()]);
        for (class, share) in set.classes_in(split).into_iter().zip(shares) {
            by_class[class] = (by_class[class].0 + share, by_class[class].1 + 1.0);
        }
        let accuracy =
            by_class.iter().map(|(right, count)| right / count).sum::<f64>() / by_class.len() as f64;
        let mut group_weights = std::collections::BTreeMap::<u64, f64>::new();
        for item in set.members(split) {
            *group_weights.entry(set.items[item].group).or_default() += 1.0 / by_class[set.classes[item]].1;
        }
        let effective = (by_class.len() as f64).powi(2)
            / group_weights.values().map(|weight| weight * weight).sum::<f64>();
        let Estimate { low, high, .. } = Estimate::share(accuracy, effective.round() as usize);
        Ok(PromptEstimate { mean: accuracy, low: Some(low), high: Some(high) })
    }

    /// The mean lead of the right class over the best other one, in standard deviations of that lead.
    pub fn margin(&self, classifiers: &Classifiers, split: Split) -> Result<f64> {
        let [scores, classes] = self.scores(classifiers, split)?;
        let best_other = scores.f_scatter_value(2, &classes, f64::NEG_INFINITY)?.f_amax(2, true)?;
        let leads = scores.f_gather(2, &classes, false)?.f_sub(&best_other)?;
        Ok(leads
            .f_mean(None)?
            .f_div(&leads.f_std(false)?.f_clamp_min(f64::MIN_POSITIVE)?)?
            .f_double_value(&[])?)
    }
}
