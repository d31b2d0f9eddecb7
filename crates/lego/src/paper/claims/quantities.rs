//! The quantities that several claims test.

use study::Measure as _;

use super::sample::{Sample, Studies};
use crate::studies::Measure;
use data::{
    Result,
    analysis::range::{NOT_NEGATIVE, SHARE},
};

/// A variable counts as learned above this, the level that forward transfer uses.
pub(super) const LEARNED: f64 = 0.9;
const LATER_LAYERS: [usize; 3] = [4, 5, 6];

impl Studies<'_> {
    /// Accuracy over the last tenth of an experience, on a test set.
    pub fn window(
        &self,
        study: &'static str,
        filter: &str,
        (trained, tested): (usize, &str),
        position: &str,
    ) -> Result<Sample> {
        let filter = format!("{filter} trained_on={trained} tested_on={tested} position={position}");
        self.sample(study, Measure::Windows, &filter, "accuracy")
    }

    pub fn metric(&self, study: &'static str, filter: &str, metric: &str) -> Result<Sample> {
        let sample = self.sample(study, Measure::Metrics, &format!("{filter} metric={metric}"), "value")?;
        Ok(Sample { range: Measure::Metrics.range(metric), ..sample })
    }

    /// A signature in each later layer, after an experience and on its own test set.
    pub fn later_layers(
        &self,
        study: &'static str,
        model: &str,
        after: usize,
        column: &str,
    ) -> Result<Vec<Sample>> {
        let filter =
            |layer| format!("{model} snapshot=after-{after} tested_on={after} role=all layer={layer}");
        LATER_LAYERS
            .iter()
            .map(|layer| self.sample(study, Measure::Signatures, &filter(layer), column))
            .collect()
    }

    pub fn previous_clause(&self, study: &'static str, model: &str, after: usize) -> Result<Sample> {
        Ok(Sample::combine(
            &self.later_layers(study, model, after, "previous_clause_mass")?,
            SHARE,
            data::analysis::mean,
        ))
    }

    /// The highest first-clause concentration among the later layers, divided by the uniform level.
    pub fn shortcut(&self, study: &'static str, model: &str, after: usize) -> Result<Sample> {
        let peak = |column| {
            let layers = self.later_layers(study, model, after, column);
            layers.map(|layers| {
                Sample::combine(&layers, SHARE, |values| values.iter().copied().reduce(f64::max))
            })
        };
        let pair = [peak("first_clause_concentration")?, peak("uniform_concentration")?];
        Ok(Sample::combine(&pair, NOT_NEGATIVE, |pair| Some(pair[0] / pair[1])))
    }

    /// One of `explain`'s skills after an experience. A model that has not learned runs no algorithm, so its seed is
    /// left out. The seed of a failed run still counts as missing.
    pub fn skill(&self, study: &'static str, model: &str, after: usize, column: &str) -> Result<Sample> {
        let sample =
            |column| self.sample(study, Measure::Explain, &format!("{model} snapshot=after-{after}"), column);
        let (mut skill, accuracy) = (sample(column)?, sample("accuracy")?);
        skill.by_seed.retain(|seed, _| accuracy.by_seed[seed].is_none_or(|accuracy| accuracy >= LEARNED));
        Ok(skill)
    }

    /// 1 for a seed that learns a4 in experience 1 and fails to in a later one, and otherwise 0.
    pub fn collapses(&self, study: &'static str, filter: &str) -> Result<Sample> {
        let a4 = |experience: usize| self.window(study, filter, (experience, &experience.to_string()), "4");
        Ok(Sample::combine(&[a4(1)?, a4(2)?, a4(3)?], SHARE, |a4| {
            Some(f64::from(a4[0] > LEARNED && a4[1].min(a4[2]) < LEARNED))
        }))
    }

    /// a5 on the full task at the end of training.
    pub fn full_task(&self, study: &'static str, model: &str, condition: &str) -> Result<Sample> {
        let last = if condition == "full" { 1 } else { 2 };
        self.window(study, &format!("{model} condition={condition}"), (last, "full"), "5")
    }
}
