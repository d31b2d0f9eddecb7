//! How active each feature is in the two models, and the word for how it changed.

use std::collections::BTreeMap;

use serde::Serialize;
use tch::{Kind, Tensor};

use super::{PairedPass, directions::Turn};
use data::{Result, analysis::PromptEstimate, names::named_enum};
use model::{Basis, convert::to_vec};

/// A feature that is active at fewer tokens than this in both models gets no verdict.
const FEWEST_TOKENS: f32 = 5.0;
/// The factor by which a feature's total activation must fall or rise.
const STRENGTH_FACTOR: f32 = 2.0;
const LEAST_OVERLAP: f32 = 0.5;
/// The cosine of 45 degrees.
const LEAST_COSINE: f32 = std::f32::consts::FRAC_1_SQRT_2;
/// The directions of at most this many features are fitted, since that takes the cube of their number.
const MOST_DIRECTIONS: i64 = 2048;

named_enum! {
    /// What happened to a feature. The first that applies is taken.
    pub enum Change as "change" {
        /// It is active at too few tokens to tell.
        Rare = "rare",
        /// At its earlier tokens, the later model writes a direction that is over 45 degrees away, and at least half as long.
        Turned = "turned",
        /// Its total activation fell to less than half.
        Silenced = "silenced",
        /// Its total activation more than doubled.
        Strengthened = "strengthened",
        /// It is about as strong, but at other tokens.
        Moved = "moved",
        Kept = "kept",
    }
}

/// One feature in the earlier and in the later model.
#[derive(Clone, Debug, Serialize)]
pub struct FeatureChange {
    /// From 0.
    pub feature: usize,
    pub change: Change,
    /// The number of tokens at which it is active.
    pub tokens_before: usize,
    pub tokens_after: usize,
    /// The mean size of its activation over all tokens.
    pub activation_before: f32,
    pub activation_after: f32,
    /// The cosine between its earlier and its later activations, token by token.
    pub overlap: Option<f32>,
    /// The cosine between its direction and the one that the later model writes in its place.
    pub direction_cosine: Option<f32>,
    /// The length of that later direction, where its own is 1.
    pub direction_length: Option<f32>,
    /// The token at which it is most active: in the earlier model, or in the later one if it is new.
    pub token_id: u32,
    /// Its estimated share of the lost loss, on the inputs that choose the features.
    pub attribution: Option<f64>,
    /// The share of the lost loss that it brings back alone, on the held-out inputs.
    #[serde(skip)]
    pub recovery: Option<PromptEstimate>,
}

/// One model's sums over tokens, `[feature]`.
struct Sums {
    active: Tensor,
    sizes: Tensor,
    squares: Tensor,
    largest: Tensor,
    token_of_largest: Tensor,
}

pub(super) struct Activity {
    pub tokens: usize,
    sums: [Sums; 2],
    /// The sum of the products of the earlier and the later activation.
    products: Tensor,
}

impl Activity {
    pub fn new(basis: &dyn Basis) -> Result<Self> {
        let decoder = basis.decoder()?;
        let zeros = || Tensor::f_zeros([decoder.size2()?.0], (Kind::Double, decoder.device()));
        let sums = || -> Result<_> {
            Ok(Sums {
                active: zeros()?,
                sizes: zeros()?,
                squares: zeros()?,
                largest: zeros()?,
                token_of_largest: zeros()?,
            })
        };
        Ok(Self { tokens: 0, sums: [sums()?, sums()?], products: zeros()? })
    }

    pub fn add(&mut self, pass: &PairedPass<'_>) -> Result<()> {
        let plus = |sum: &Tensor, values: &Tensor| {
            sum.f_add(&values.f_sum_dim_intlist([0, 1].as_slice(), false, None)?)
        };
        let tokens = pass.batch.input.tokens.f_select(2, 0)?.f_flatten(0, 1)?.f_to_kind(Kind::Double)?;
        for (sums, activations) in self.sums.iter_mut().zip(&pass.activations) {
            let sizes = activations.f_abs()?;
            sums.active = plus(&sums.active, &sizes.f_sign()?)?;
            (sums.sizes, sums.squares) =
                (plus(&sums.sizes, &sizes)?, plus(&sums.squares, &sizes.f_square()?)?);
            let (largest, rows) = sizes.f_flatten(0, 1)?.f_max_dim(0, false)?;
            let is_larger = largest.f_gt_tensor(&sums.largest)?;
            sums.token_of_largest = tokens.f_take(&rows)?.f_where_self(&is_larger, &sums.token_of_largest)?;
            sums.largest = sums.largest.f_maximum(&largest)?;
        }
        self.products = plus(&self.products, &pass.activations[0].f_mul(&pass.activations[1])?)?;
        self.tokens += pass.counted.f_sum(None)?.f_double_value(&[])? as usize;
        Ok(())
    }

    /// The indices of the features that are active most often in the earlier model.
    pub fn commonest(&self) -> Result<Tensor> {
        let active = &self.sums[0].active;
        let count =
            active.f_ge(f64::from(FEWEST_TOKENS))?.f_sum(None)?.f_int64_value(&[])?.min(MOST_DIRECTIONS);
        Ok(active.f_argsort_stable(true, 0, true)?.f_narrow(0, 0, count)?)
    }

    /// The features that are active in either model, in the order of how far their activations moved.
    pub fn changes(&self, turns: &BTreeMap<usize, Turn>) -> Result<Vec<FeatureChange>> {
        let both = |field: fn(&Sums) -> &Tensor| -> Result<_> {
            Ok([to_vec(field(&self.sums[0]))?, to_vec(field(&self.sums[1]))?])
        };
        let (active, sizes) = (both(|sums| &sums.active)?, both(|sums| &sums.sizes)?);
        let (squares, tokens) = (both(|sums| &sums.squares)?, both(|sums| &sums.token_of_largest)?);
        let products = to_vec(&self.products)?;
        let row = |feature: usize| {
            let of = |values: &[Vec<f32>; 2]| [values[0][feature], values[1][feature]];
            let (active, sizes, squares, turn) = (of(&active), of(&sizes), of(&squares), turns.get(&feature));
            let overlap = Some(products[feature] / (squares[0].sqrt() * squares[1].sqrt()))
                .filter(|cosine| cosine.is_finite());
            FeatureChange {
                feature,
                change: Change::of(active, sizes, overlap, turn),
                tokens_before: active[0] as usize,
                tokens_after: active[1] as usize,
                activation_before: sizes[0] / self.tokens as f32,
                activation_after: sizes[1] / self.tokens as f32,
                overlap,
                direction_cosine: turn.and_then(|turn| turn.cosine),
                direction_length: turn.map(|turn| turn.length),
                token_id: of(&tokens)[usize::from(active[0] == 0.0)] as u32,
                attribution: None,
                recovery: None,
            }
        };
        let moved = |&feature: &usize| squares[0][feature] + squares[1][feature] - 2.0 * products[feature];
        let mut features = Vec::from_iter(
            (0..products.len()).filter(|&feature| active[0][feature] + active[1][feature] > 0.0),
        );
        features.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
        Ok(features.into_iter().map(row).collect())
    }
}

impl Change {
    fn of(active: [f32; 2], [before, after]: [f32; 2], overlap: Option<f32>, turn: Option<&Turn>) -> Self {
        let has_turned =
            |turn: &Turn| turn.length >= 1.0 / STRENGTH_FACTOR && turn.cosine < Some(LEAST_COSINE);
        if active[0].max(active[1]) < FEWEST_TOKENS {
            Self::Rare
        } else if turn.is_some_and(has_turned) {
            Self::Turned
        } else if after * STRENGTH_FACTOR < before {
            Self::Silenced
        } else if after > before * STRENGTH_FACTOR {
            Self::Strengthened
        } else if overlap < Some(LEAST_OVERLAP) {
            Self::Moved
        } else {
            Self::Kept
        }
    }
}
