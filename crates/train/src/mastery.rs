//! When an experience is mastered: the judged read-out is right on 90% of its last 256 training examples.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

const WINDOW: usize = 256;
const SHARE: f64 = 0.9;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mastery {
    recent: VecDeque<bool>,
    /// The steps into the experience at which it was mastered.
    pub steps: Option<u64>,
}

impl Mastery {
    /// Records whether each of one step's examples was answered correctly, before the update.
    pub fn observe(&mut self, steps: u64, verdicts: impl Iterator<Item = bool>) {
        self.recent.extend(verdicts);
        self.recent.drain(..self.recent.len().saturating_sub(WINDOW));
        let right = self.recent.iter().filter(|&&right| right).count();
        if self.recent.len() == WINDOW && right as f64 >= SHARE * WINDOW as f64 {
            self.steps.get_or_insert(steps);
        }
    }
}

#[test]
fn mastery_needs_a_full_window_with_231_right() {
    let mut mastery = Mastery::default();
    mastery.observe(1, [true; 230].into_iter());
    mastery.observe(2, [false; 26].into_iter());
    assert_eq!(mastery.steps, None);
    mastery.observe(3, [true; 230].into_iter());
    assert_eq!(mastery.steps, None);
    mastery.observe(4, [true].into_iter());
    mastery.observe(5, [true].into_iter());
    assert_eq!(mastery.steps, Some(4));
}
