//! What each head attends to in any text, and attention rollout.

use ndarray::{Array2, ArrayView2, ArrayView3, Axis};
use serde::Serialize;

/// One head's attention scores. Each is a mean over an input's queries, then over the inputs on which it is defined.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct HeadScores {
    /// The attention on the token before.
    pub previous_token: Option<f64>,
    /// The attention on the token after.
    pub next_token: Option<f64>,
    /// The attention on other copies of the query's token, among the queries that have one.
    pub duplicate_token: Option<f64>,
    /// The attention on the tokens that follow earlier copies of the query's token, among the queries that have one.
    pub induction: Option<f64>,
    /// The attention on the first token.
    pub first_token: Option<f64>,
    /// The attention on the separators.
    pub separator: Option<f64>,
    /// The entropy of a query's attention, in nats.
    pub entropy: Option<f64>,
}

/// [`HeadScores`] summed over inputs.
#[derive(Clone, Debug)]
pub struct HeadSums {
    sums: [(f64, usize); 7],
    separator: Option<u32>,
    causal: bool,
}

impl HeadSums {
    /// With `causal`, the tokens after a query do not count as its keys.
    pub fn new(separator: Option<u32>, causal: bool) -> Self {
        Self { sums: Default::default(), separator, causal }
    }

    /// Adds an input on which each query attends equally to every key.
    pub fn add_uniform(&mut self, tokens: &[u32]) {
        let share = |(query, key): (usize, usize)| match self.causal {
            true => f32::from(key <= query) / (query + 1) as f32,
            false => 1.0 / tokens.len() as f32,
        };
        self.add(Array2::from_shape_fn((tokens.len(), tokens.len()), share).view(), tokens);
    }

    /// Adds one input's pattern, `[query, key]`, without padding.
    pub fn add(&mut self, pattern: ArrayView2<'_, f32>, tokens: &[u32]) {
        let over_queries = |values: &mut dyn Iterator<Item = f64>| super::mean(&Vec::from_iter(values));
        // A query with no such key is left out.
        let mass = |is_key: &dyn Fn(usize, usize) -> bool| {
            over_queries(&mut (0..tokens.len()).filter_map(|query| {
                let keys =
                    (0..if self.causal { query + 1 } else { tokens.len() }).filter(|&key| is_key(query, key));
                keys.map(|key| f64::from(pattern[[query, key]])).reduce(|a, b| a + b)
            }))
        };
        let entropy_term =
            |&share: &f32| if share > 0.0 { -f64::from(share) * f64::from(share).ln() } else { 0.0 };
        let scores = [
            mass(&|query, key| key + 1 == query),
            mass(&|query, key| key == query + 1),
            mass(&|query, key| key != query && tokens[key] == tokens[query]),
            mass(&|query, key| (1..=query).contains(&key) && tokens[key - 1] == tokens[query]),
            mass(&|_, key| key == 0),
            mass(&|_, key| Some(tokens[key]) == self.separator),
            over_queries(&mut pattern.outer_iter().map(|row| row.iter().map(entropy_term).sum())),
        ];
        for ((sum, count), score) in self.sums.iter_mut().zip(scores) {
            *sum += score.unwrap_or(0.0);
            *count += usize::from(score.is_some());
        }
    }

    pub fn scores(&self) -> HeadScores {
        let [previous_token, next_token, duplicate_token, induction, first_token, separator, entropy] =
            self.sums.map(|(sum, count)| (count > 0).then(|| sum / count as f64));
        HeadScores { previous_token, next_token, duplicate_token, induction, first_token, separator, entropy }
    }
}

/// Attention rollout (Abnar and Zuidema, 2020) of one input, `[query, key]`: the product over layers of half
/// the identity and half the mean of the layer's patterns, `[head, query, key]`.
pub fn rollout<'a>(positions: usize, layers: impl IntoIterator<Item = ArrayView3<'a, f32>>) -> Array2<f32> {
    layers.into_iter().fold(Array2::eye(positions), |flow, heads| {
        ((heads.sum_axis(Axis(0)) / heads.dim().0 as f32).dot(&flow) + flow) / 2.0
    })
}

#[test]
fn scores_and_rollout_are_those_worked_by_hand() {
    let pattern = ndarray::array![
        [0.0, 1.0, 0.0, 0.0],
        [0.5, 0.0, 0.5, 0.0],
        [0.0, 0.5, 0.0, 0.5],
        [1.0, 0.0, 0.0, 0.0]
    ];
    let mut sums = HeadSums::new(Some(2), false);
    sums.add(pattern.view(), &[1, 7, 7, 2]);
    let expected = HeadScores {
        previous_token: Some(1.0 / 3.0),
        next_token: Some(2.0 / 3.0),
        duplicate_token: Some(0.5),
        induction: Some(0.0),
        first_token: Some(0.375),
        separator: Some(0.125),
        entropy: Some(2f64.ln() / 2.0),
    };
    assert_eq!(sums.scores(), expected);

    // The second 7 sees three keys, of which one is the first 7 and one follows it.
    let mut causal = HeadSums::new(None, true);
    causal.add_uniform(&[7, 1, 7]);
    let (third, scores) = (Some(f64::from(1f32 / 3.0)), causal.scores());
    assert_eq!([scores.duplicate_token, scores.induction, scores.next_token], [third, third, None]);

    // Token 2 reads token 1 in the first layer, and token 1 reads token 2 in the second.
    let layers = [ndarray::array![[[1.0, 0.0], [1.0, 0.0]]], ndarray::array![[[0.0, 1.0], [0.0, 1.0]]]];
    assert_eq!(
        rollout(2, layers.iter().map(|layer| layer.view())),
        ndarray::array![[0.75, 0.25], [0.5, 0.5]]
    );
}
