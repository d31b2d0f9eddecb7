//! What each head attends to in any text, and attention rollout.

use std::collections::BTreeMap;

use ndarray::{Array2, ArrayView2, ArrayView3, Axis};
use serde::Serialize;

use super::Links;

/// One head's attention scores. Each is a mean over an input's queries, then over the inputs on which it is defined.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct HeadScores {
    /// The attention from one named span to another, by the signature's name.
    #[serde(flatten)]
    pub signatures: BTreeMap<String, Option<f64>>,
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

impl HeadScores {
    /// The names of the scores that have a value.
    pub fn defined(&self) -> Vec<String> {
        let scores = serde_json::json!(self);
        let defined = scores.as_object().into_iter().flatten().filter(|(_, value)| value.is_number());
        defined.map(|(name, _)| name.clone()).collect()
    }
}

/// What each of a head's scores looks at in one input. All heads share it.
#[derive(Clone, Debug)]
pub struct ScoredLinks {
    /// The general scores in the order of [`HeadScores`], and then the signatures.
    links: Vec<Links>,
    positions: usize,
    causal: bool,
}

impl ScoredLinks {
    /// With `causal`, the tokens after a query do not count as its keys.
    pub fn new(tokens: &[u32], separator: Option<u32>, causal: bool, signatures: Vec<Links>) -> Self {
        let positions = tokens.len();
        let each_query = |is_key: &dyn Fn(usize, usize) -> bool| {
            let keys = |query| (0..positions).filter(|&key| is_key(query, key)).collect();
            Links::new((0..positions).map(|query| (vec![query], keys(query))), causal)
        };
        let general = [
            each_query(&|query, key| key + 1 == query),
            each_query(&|query, key| key == query + 1),
            each_query(&|query, key| key != query && tokens[key] == tokens[query]),
            each_query(&|query, key| (1..=query).contains(&key) && tokens[key - 1] == tokens[query]),
            each_query(&|_, key| key == 0),
            each_query(&|_, key| Some(tokens[key]) == separator),
        ];
        Self { links: general.into_iter().chain(signatures).collect(), positions, causal }
    }
}

/// [`HeadScores`] summed over inputs.
#[derive(Clone, Debug, Default)]
pub struct HeadSums {
    /// The entropy and then each of the links, with the number of inputs on which it is defined.
    sums: Vec<(f64, usize)>,
}

impl HeadSums {
    /// Adds an input on which each query attends equally to every key that it sees.
    pub fn add_uniform(&mut self, input: &ScoredLinks, window: Option<usize>) {
        let &ScoredLinks { positions, causal, .. } = input;
        let entropy = (0..positions)
            .map(|query| (super::visible_keys(query, positions, causal, window).len() as f64).ln());
        let masses = input.links.iter().map(|links| links.uniform_mass_within(positions, window));
        self.count(entropy.sum::<f64>() / positions as f64, masses);
    }

    /// Adds one input's pattern, `[query, key]`, without padding.
    pub fn add(&mut self, pattern: ArrayView2<'_, f32>, input: &ScoredLinks) {
        let terms = pattern.iter().filter(|&&share| share != 0.0).map(|&share| f64::from(share));
        let entropy = terms.map(|share| -share * share.ln()).sum::<f64>() / input.positions as f64;
        let masses = input.links.iter().map(|links| links.mass(|query, key| pattern[[query, key]].into()));
        self.count(entropy, masses);
    }

    fn count(&mut self, entropy: f64, masses: impl ExactSizeIterator<Item = Option<f64>>) {
        self.sums.resize(masses.len() + 1, (0.0, 0));
        for ((sum, count), score) in self.sums.iter_mut().zip([Some(entropy)].into_iter().chain(masses)) {
            *sum += score.unwrap_or(0.0);
            *count += usize::from(score.is_some());
        }
    }

    /// The means. `signatures` names those that were given to [`ScoredLinks::new`].
    pub fn scores(&self, signatures: &[String]) -> HeadScores {
        let mut means = self.sums.iter().map(|&(sum, count)| (count > 0).then(|| sum / count as f64));
        let mut next = || means.next().flatten();
        let [entropy, previous_token, next_token, duplicate_token, induction, first_token, separator] =
            [(); 7].map(|()| next());
        HeadScores {
            signatures: signatures.iter().map(|name| (name.clone(), next())).collect(),
            previous_token,
            next_token,
            duplicate_token,
            induction,
            first_token,
            separator,
            entropy,
        }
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
    let (mut sums, ends) = (HeadSums::default(), Links::new([(vec![1, 3], vec![0])], false));
    sums.add(pattern.view(), &ScoredLinks::new(&[1, 7, 7, 2], Some(2), false, vec![ends]));
    let expected = HeadScores {
        signatures: [("ends".to_owned(), Some(0.75))].into(),
        previous_token: Some(1.0 / 3.0),
        next_token: Some(2.0 / 3.0),
        duplicate_token: Some(0.5),
        induction: Some(0.0),
        first_token: Some(0.375),
        separator: Some(0.125),
        entropy: Some(2f64.ln() / 2.0),
    };
    assert_eq!(sums.scores(&["ends".to_owned()]), expected);

    // The second 7 sees three keys, of which one is the first 7 and one follows it.
    let mut causal = HeadSums::default();
    causal.add_uniform(&ScoredLinks::new(&[7, 1, 7], None, true, Vec::new()), None);
    let (third, scores) = (Some(1.0 / 3.0), causal.scores(&[]));
    assert_eq!([scores.duplicate_token, scores.induction, scores.next_token], [third, third, None]);

    // Token 2 reads token 1 in the first layer, and token 1 reads token 2 in the second.
    let layers = [ndarray::array![[[1.0, 0.0], [1.0, 0.0]]], ndarray::array![[[0.0, 1.0], [0.0, 1.0]]]];
    assert_eq!(
        rollout(2, layers.iter().map(|layer| layer.view())),
        ndarray::array![[0.75, 0.25], [0.5, 0.5]]
    );
}
