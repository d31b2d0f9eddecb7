//! The length curriculum: experience 1 begins with two clauses and gains one whenever it is learned.

use serde::{Deserialize, Serialize};

const FIRST_LENGTH: usize = 2;
const SMOOTHING: f64 = 0.97;
const LEARNED: f64 = 0.9;
/// Where the running accuracy starts for each length: chance on a flip-flop.
const UNLEARNED: f64 = 0.5;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Curriculum {
    pub clauses: usize,
    running_accuracy: f64,
}

impl Default for Curriculum {
    fn default() -> Self {
        Self { clauses: FIRST_LENGTH, running_accuracy: UNLEARNED }
    }
}

impl Curriculum {
    /// Takes one step's accuracy on each supervised variable.
    pub fn observe(&mut self, accuracy: &[f64]) {
        let worst = accuracy.iter().copied().fold(1.0, f64::min);
        self.running_accuracy = SMOOTHING * self.running_accuracy + (1.0 - SMOOTHING) * worst;
        if self.running_accuracy > LEARNED {
            *self = Self { clauses: self.clauses + 1, ..Self::default() };
        }
    }
}
