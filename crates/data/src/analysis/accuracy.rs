//! Test accuracy over training: C(position, test set, epoch).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Measured;
use crate::{Result, error::require};

/// The last variable that the paper supervises, whose accuracy the metrics read.
pub(super) const TASK: usize = 4;

/// One row of `accuracy.csv`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AccuracyRow {
    /// The epoch just ended, counted across all experiences.
    pub epoch: usize,
    /// The steps taken so far.
    pub step: u64,
    /// The experience that the epoch belongs to.
    pub trained_on: usize,
    pub tested_on: String,
    /// The chain position of the variable.
    pub position: usize,
    /// The share of chains on which the model gets the variable right.
    pub accuracy: f64,
    /// The mean cross-entropy at this variable.
    pub loss: f64,
}

/// Accuracies by epoch, test set and chain position.
#[derive(Clone, Debug, Default)]
pub struct AccuracyLog {
    experience_of: BTreeMap<usize, usize>,
    values: BTreeMap<(String, usize), BTreeMap<usize, f64>>,
    /// Whether the log has one accuracy for each experience and test set, with no epochs or positions.
    has_only_ends: bool,
}

impl AccuracyLog {
    /// Adds one measurement, unless it contradicts an earlier one.
    pub fn add(
        &mut self,
        epoch: usize,
        trained_on: usize,
        tested_on: &str,
        position: usize,
        accuracy: f64,
    ) -> Result<()> {
        require!(
            (0.0..=1.0).contains(&accuracy),
            "accuracy {accuracy} is not a fraction from 0 to 1; write 95% as 0.95"
        );
        // Epoch 0 could be the first one or the state before it, and transfer depends on which.
        require!(
            epoch > 0 && trained_on > 0 && position > 0,
            "epoch, trained_on and position count from 1; add 1, or drop the rows from before training"
        );
        let before = self.experience_of.range(..=epoch).next_back().map_or(0, |(_, &experience)| experience);
        let after =
            self.experience_of.range(epoch..).next().map_or(usize::MAX, |(_, &experience)| experience);
        require!(
            (before..=after).contains(&trained_on),
            "epoch {epoch} is given to experience {trained_on}, out of order with other rows; \
             count epochs on across experiences, without starting again"
        );
        self.experience_of.insert(epoch, trained_on);
        let series = self.values.entry((tested_on.to_owned(), position)).or_default();
        require!(
            series.insert(epoch, accuracy).is_none(),
            "epoch {epoch}, test set {tested_on}, position {position} appears twice; give one run's table at a time"
        );
        Ok(())
    }

    /// Adds the accuracy at the end of an experience, from a table that has no epochs or positions.
    pub(crate) fn add_end(&mut self, trained_on: usize, tested_on: usize, accuracy: f64) -> Result<()> {
        self.has_only_ends = true;
        require!(
            self.at_end(trained_on, &tested_on.to_string(), TASK).is_err(),
            "this test set appears twice after this experience; give one run's results on one stream at a time"
        );
        self.add(trained_on, trained_on, &tested_on.to_string(), TASK, accuracy)
    }

    /// The number of the last experience.
    pub fn experiences(&self) -> usize {
        self.experience_of.values().last().copied().unwrap_or(0)
    }

    /// Every (test set, position) that has values.
    pub fn series(&self) -> impl Iterator<Item = (&str, usize)> {
        self.values.keys().map(|(set, position)| (set.as_str(), *position))
    }

    /// The accuracy after each epoch of one experience, first to last.
    pub(crate) fn during(
        &self,
        experience: usize,
        set: &str,
        position: usize,
    ) -> std::result::Result<Vec<f64>, String> {
        if self.has_only_ends {
            return Err("the table has only the end of each experience".to_owned());
        }
        let epochs: Vec<_> =
            self.experience_of.iter().filter(|pair| *pair.1 == experience).map(|pair| *pair.0).collect();
        let (Some(&first), Some(&last)) = (epochs.first(), epochs.last()) else {
            return Err(format!("there is no experience {experience}"));
        };
        // Windows and transfer count epochs, so a table that skips some would give other numbers.
        let start = self.experience_of.range(..first).next_back().map_or(1, |(epoch, _)| epoch + 1);
        let series = self.values.get(&(set.to_owned(), position));
        let value = |epoch| {
            let found = series.and_then(|series| series.get(&epoch)).copied();
            found.ok_or_else(|| format!("a{position} of test set {set} was not measured after epoch {epoch}"))
        };
        (start..=last).map(value).collect()
    }

    /// The mean over an experience's window: the last tenth of its epochs, rounded up.
    pub fn window(&self, experience: usize, set: &str, position: usize) -> Measured {
        let values = self.during(experience, set, position)?;
        let size = values.len().div_ceil(10);
        Ok(values[values.len() - size..].iter().sum::<f64>() / size as f64)
    }

    /// The accuracy after an experience's last epoch.
    pub fn at_end(&self, experience: usize, set: &str, position: usize) -> Measured {
        let last = self.experience_of.iter().rfind(|pair| *pair.1 == experience);
        let (epoch, _) = last.ok_or_else(|| format!("there is no experience {experience}"))?;
        let value = self.values.get(&(set.to_owned(), position)).and_then(|series| series.get(epoch));
        value.copied().ok_or_else(|| match self.has_only_ends {
            true => {
                format!("test set {set} was not measured after experience {experience}, counting both from 1")
            }
            false => format!("a{position} of test set {set} was not measured after epoch {epoch}"),
        })
    }
}
