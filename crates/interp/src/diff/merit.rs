//! Which of several repairs is the best.

use super::search::TARGET_RECOVERY;

/// A repair that regains less is chosen only if all do, since leaving a model alone would keep its new skill best.
pub(super) const LEAST_RECOVERY: f64 = 0.5;

/// Larger is better, compared in this order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Merit {
    restores: bool,
    /// By the skills' own metrics, and then by their losses, since accuracies on few inputs are often equal.
    values: [f64; 2],
    nearness: f64,
}

/// The shares of the old skill, and of any new one, that a repaired model has.
type Shares = (f64, Option<f64>);

impl Merit {
    /// Without a new skill to measure, the cost of a repair is taken to be its `distance`.
    pub fn new(shares: Shares, in_loss: Shares, distance: f64) -> Self {
        let value = |(regained, retained): Shares| match retained {
            Some(retained) => regained.min(1.0) + retained.min(1.0),
            None => regained.min(TARGET_RECOVERY),
        };
        let least = if shares.1.is_some() { LEAST_RECOVERY } else { TARGET_RECOVERY };
        Self { restores: shares.0 >= least, values: [shares, in_loss].map(value), nearness: -distance }
    }
}

/// The key of the greatest merit; of equals, the first.
pub(super) fn best<K>(merits: impl IntoIterator<Item = (K, Merit)>) -> Option<K> {
    merits.into_iter().reduce(|best, other| if other.1 > best.1 { other } else { best }).map(|best| best.0)
}

#[test]
fn the_best_repair_restores_first_and_then_costs_least() {
    let chosen = |rows: &[(f64, Option<f64>, f64)]| {
        best(
            rows.iter()
                .map(|&(regained, retained, distance)| {
                    Merit::new((regained, retained), (0.0, None), distance)
                })
                .enumerate(),
        )
    };
    // Doing nearly nothing keeps the most of the two skills together, but it is no repair.
    assert_eq!(chosen(&[(0.1, Some(1.0), 0.1), (1.0, Some(0.0), 0.9), (0.7, Some(0.35), 0.5)]), Some(2));
    // Beating the earlier model does not pay for losing the new skill.
    assert_eq!(chosen(&[(6.0, Some(0.2), 0.1), (0.9, Some(0.9), 0.9)]), Some(1));
    assert_eq!(chosen(&[(1.0, None, 0.9), (0.92, None, 0.4), (0.8, None, 0.1)]), Some(1));
    assert_eq!(chosen(&[(0.3, None, 0.1), (0.8, None, 0.9)]), Some(1));
}
