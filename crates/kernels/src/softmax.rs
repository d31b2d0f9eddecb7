//! Cross-entropy over a whole vocabulary. Each row of logits is read from main memory once, and written once.

use super::{
    activation::exp,
    dispatch::{in_parallel, on_chosen_instructions},
    simd::{Isa, kernel},
};

/// A thread is worth starting for this many logits.
const LEAST_SHARE: usize = 1 << 20;
/// A row's length must be a multiple of this, which is the widest vector's.
pub const ROW_MULTIPLE: usize = 16;

/// How a model did on one target.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Verdict {
    /// The cross-entropy.
    pub loss: f32,
    /// Whether the target is the likeliest class; of equals, the first counts as that.
    pub is_right: bool,
    /// The same among the batch's choices alone; false if it has none.
    pub is_right_among_choices: bool,
}

kernel! {
    fn to_slopes(simd, row: &mut [f32], classes: usize, label: usize, share: f32, verdict: &mut Verdict) {
        let wanted = row[label];
        // A finite logit, which hides the end of the row from the maximum and from the test for NaN.
        row[classes..].fill(f32::MIN);
        let (mut largest, mut poison) = (simd.splat(f32::MIN), simd.splat(0.0));
        for &logits in S::as_simd_f32s(row).0 {
            largest = simd.max_f32s(largest, logits);
            poison = simd.fma(logits, simd.splat(0.0), poison);
        }
        let largest = simd.reduce_max_f32s(largest);
        verdict.is_right = wanted == largest && row[..label].iter().fold(true, |all, &other| all & (other < largest));
        let (vectors, mut sum) = (S::as_mut_simd_f32s(row).0, 0.0);
        // Summed in pieces, so that the largest term does not round the many small ones away.
        for piece in vectors.chunks_mut(64) {
            let mut sums = simd.splat(0.0);
            for logits in piece {
                *logits = exp(simd, simd.sub(*logits, simd.splat(largest)));
                sums = simd.add(sums, *logits);
            }
            sum += f64::from(simd.reduce_sum_f32s(sums));
        }
        let factor = simd.splat((f64::from(share) / sum) as f32);
        for odds in vectors {
            *odds = simd.mul(*odds, factor);
        }
        row[label] -= share;
        verdict.loss = largest - wanted + sum.ln() as f32 + simd.reduce_sum_f32s(poison);
    }
}

/// Replaces logits by the gradient of `share` times their summed cross-entropy, and judges each row. There is a row
/// for each label; it has `classes` logits, and then spare places up to a multiple of [`ROW_MULTIPLE`].
pub fn cross_entropy_in_place(
    threads: usize,
    logits: &mut [f32],
    classes: usize,
    labels: &[i64],
    share: f32,
) -> Vec<Verdict> {
    let (length, mut verdicts) =
        (classes.next_multiple_of(ROW_MULTIPLE), vec![Verdict::default(); labels.len()]);
    let rows = labels.len().div_ceil(threads).max(LEAST_SHARE.div_ceil(length));
    let jobs = logits.chunks_mut(rows * length).zip(labels.chunks(rows)).zip(verdicts.chunks_mut(rows));
    in_parallel(jobs, |((logits, labels), verdicts)| {
        let rows = logits.chunks_exact_mut(length).zip(labels).zip(verdicts);
        on_chosen_instructions!(simd => {
            rows.for_each(|((row, &label), verdict)| to_slopes(simd, row, classes, label as usize, share, verdict))
        })
    });
    verdicts
}

#[test]
fn it_gives_what_plain_arithmetic_does_and_passes_a_nan_on() {
    let (classes, labels) = (37, [0, 36, 5, 9, 3]);
    let mut logits = Vec::from_iter((0..5 * 48).map(|index| 9.0 * (index as f32 * 1.7).sin() - 100.0));
    // Classes 5 and 9 are the likeliest, and equal, in the rows with those labels.
    [2 * 48 + 5, 2 * 48 + 9, 3 * 48 + 5, 3 * 48 + 9].into_iter().for_each(|index| logits[index] = -80.0);
    (logits[40], logits[4 * 48 + 20]) = (f32::NAN, f32::NAN);
    let before = logits.clone();
    let verdicts = cross_entropy_in_place(2, &mut logits, classes, &labels, 0.25);
    for row in 0..4 {
        let (plain, mut slopes) = (&before[row * 48..][..classes], vec![0.0; classes]);
        let loss = crate::labelled_loss(ndarray::aview1(&labels[row..]), 1, 0.25, plain, &mut slopes);
        assert!((0.25 * verdicts[row].loss - loss).abs() < 1e-5);
        assert_eq!(verdicts[row].is_right, crate::predicted(plain) as i64 == labels[row]);
        assert!(slopes.iter().zip(&logits[row * 48..]).all(|(a, b)| (a - b).abs() < 1e-6));
    }
    assert!(verdicts[2].is_right && !verdicts[3].is_right && verdicts[4].loss.is_nan());
}
