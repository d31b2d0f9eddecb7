//! Intervals over prompts, by resampling them.

use std::collections::BTreeMap;

use ndarray::{Array2, ArrayView2, Axis};
use rand::RngExt;
use serde::Serialize;

use crate::random::{Purpose, stream};

const RESAMPLES: usize = 2000;
/// How many resamples are held in memory at once. Four times as many quantities are.
const BLOCK: usize = 250;

/// A mean or a ratio of means over prompts, with its 95% percentile bootstrap interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct PromptEstimate {
    /// The value on all prompts.
    pub mean: f64,
    /// The lower end of the interval. It is `None` for one prompt, and for a ratio whose denominator may be 0.
    pub low: Option<f64>,
    pub high: Option<f64>,
}

/// For each row of `values`, `[quantity, prompt]`, estimates the sum of the row divided by the sum of its weights.
/// `weight` takes a quantity and a prompt. All quantities use the same resamples.
pub fn bootstrap(values: ArrayView2<'_, f32>, weight: impl Fn(usize, usize) -> f64) -> Vec<PromptEstimate> {
    grouped_bootstrap(values, weight, &Vec::from_iter(0..values.ncols()))
}

/// Numbers the distinct keys from 0, in the order in which they first appear.
pub fn numbered_groups<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<usize> {
    let mut numbers = BTreeMap::new();
    let number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    keys.into_iter().map(number).collect()
}

/// [`bootstrap`] for prompts that are not independent, such as copies of one prompt: whole groups are resampled.
/// `groups` has each prompt's group, numbered from 0 without a gap.
pub fn grouped_bootstrap(
    values: ArrayView2<'_, f32>,
    weight: impl Fn(usize, usize) -> f64,
    groups: &[usize],
) -> Vec<PromptEstimate> {
    let group_count = groups.iter().max().map_or(0, |last| last + 1);
    let sum_by_group = |rows: usize, value: &dyn Fn(usize, usize) -> f64| {
        let mut sums = Array2::<f64>::zeros((rows, group_count));
        for (row, mut sums) in sums.outer_iter_mut().enumerate() {
            groups.iter().enumerate().for_each(|(prompt, &group)| sums[group] += value(row, prompt));
        }
        sums
    };
    let counts = |first: usize| {
        let mut counts = Array2::<f64>::zeros((BLOCK, group_count));
        for (mut counts, resample) in counts.outer_iter_mut().zip(first as u64..) {
            let mut random = stream(0, Purpose::Resample, [resample, 0]);
            (0..group_count).for_each(|_| counts[random.random_range(0..group_count)] += 1.0);
        }
        counts.reversed_axes()
    };
    let mut estimates = Vec::new();
    for block in values.axis_chunks_iter(Axis(0), BLOCK * 4) {
        let weights =
            sum_by_group(block.nrows(), &|quantity, prompt| weight(estimates.len() + quantity, prompt));
        let block = sum_by_group(block.nrows(), &|quantity, prompt| block[[quantity, prompt]].into());
        let (totals, sums) = (weights.sum_axis(Axis(1)), block.sum_axis(Axis(1)));
        let mut ratios = vec![Vec::new(); block.nrows()];
        let mut crossings = vec![0; block.nrows()];
        for counts in (0..RESAMPLES).step_by(BLOCK).map(counts) {
            let (numerators, denominators) = (block.dot(&counts), weights.dot(&counts));
            for ((quantity, resample), &denominator) in denominators.indexed_iter() {
                match denominator * totals[quantity] > 0.0 {
                    true => ratios[quantity].push(numerators[[quantity, resample]] / denominator),
                    false => crossings[quantity] += 1,
                }
            }
        }
        for (quantity, ratios) in ratios.iter_mut().enumerate() {
            let is_bounded = group_count > 1 && crossings[quantity] < RESAMPLES / 40;
            let mut quantile = |share: f64| {
                let rank = ((ratios.len() - 1) as f64 * share).round() as usize;
                *ratios.select_nth_unstable_by(rank, f64::total_cmp).1
            };
            let [low, high] = [0.025, 0.975].map(|share| is_bounded.then(|| quantile(share)));
            estimates.push(PromptEstimate { mean: sums[quantity] / totals[quantity], low, high });
        }
    }
    estimates
}

#[test]
fn a_mean_has_the_interval_of_theory_and_an_unsure_denominator_none() {
    let values = Array2::from_shape_fn((2, 400), |(quantity, prompt)| (quantity * (prompt % 2)) as f32);
    let [nothing, coin] = bootstrap(values.view(), |_, _| 1.0)[..] else { panic!() };
    assert_eq!(nothing, PromptEstimate { mean: 0.0, low: Some(0.0), high: Some(0.0) });
    // 1.96 times 0.5 over the root of 400.
    assert!((coin.low.unwrap() - 0.451).abs() < 0.005 && (coin.high.unwrap() - 0.549).abs() < 0.005);
    assert_eq!(bootstrap(values.view(), |_, prompt| [1.0, -0.99][prompt % 2])[1].low, None);
    assert_eq!(bootstrap(values.slice(ndarray::s![.., ..1]), |_, _| 1.0)[1].low, None);
}

#[test]
fn copies_of_a_prompt_do_not_narrow_its_interval() {
    let repeated = Array2::from_shape_fn((1, 90), |(_, prompt)| [-1.0, 1.0, 2.0][prompt % 3]);
    let groups = Vec::from_iter((0..90).map(|prompt| prompt % 3));
    let once = bootstrap(repeated.slice(ndarray::s![.., ..3]), |_, _| 1.0);
    assert_eq!(grouped_bootstrap(repeated.view(), |_, _| 1.0, &groups), once);
    assert!(once[0].low.unwrap() < 0.0);
}
