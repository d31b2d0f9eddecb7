//! Guarding a model's signatures and accuracies against drift.
//!
//! ```
//! use lego_interp::check::{Baseline, Conditions};
//!
//! let baseline = Baseline::measure("run7", &Conditions::default(), None)?;
//! assert!(baseline.check("run7", None)?.iter().all(|row| row.passed));
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod file;
mod measure;

use std::path::Path;

pub use measure::Conditions;
use measure::{Measures, measure};
use serde::Serialize;

use crate::{
    Error, Result,
    error::{require, suggest},
};

/// Processors differ in the sixth digit of a signature, and by a chain or so in a thousand.
const TOLERANCE: f64 = 0.01;

/// Where one measure must lie.
#[derive(Clone, Debug, PartialEq)]
struct Rule {
    measure: String,
    value: Option<f64>,
    min: Option<f64>,
    max: Option<f64>,
}

impl Rule {
    fn around(measure: String, value: f64, tolerance: f64) -> Self {
        Self { measure, value: Some(value), min: Some(value - tolerance), max: Some(value + tolerance) }
    }
}

/// What a model's measures must be. It always holds at least one rule that can fail.
#[derive(Clone, Debug, PartialEq)]
pub struct Baseline {
    /// The snapshot and the chains that it is about.
    pub conditions: Conditions,
    /// The digest of the texts that it is about, if any.
    texts: Option<String>,
    rules: Vec<Rule>,
}

/// One measure, set against its rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CheckRow {
    /// Its name in the baseline, such as `accuracy.a4` or `previous_clause_mass.layer4`.
    pub measure: String,
    /// The baseline's value; `None` if it gives only bounds.
    pub expected: Option<f64>,
    /// The least that passes.
    pub min: Option<f64>,
    /// The most that passes.
    pub max: Option<f64>,
    /// What the weights give now; `None` if they give no finite number.
    pub found: Option<f64>,
    /// `found` minus `expected`; without that, how far `found` lies outside the bounds.
    pub change: Option<f64>,
    /// Whether `found` lies within the bounds.
    pub passed: bool,
    /// Why nothing was found.
    pub problem: Option<String>,
}

impl Baseline {
    /// What a model gives now, each value with a tolerance of 0.01: a run's accuracies and signatures or, given
    /// texts, an imported model's head scores.
    pub fn measure(
        model: impl AsRef<Path>,
        conditions: &Conditions,
        texts: Option<&[String]>,
    ) -> Result<Self> {
        let Measures { conditions, mut values } = measure(model.as_ref(), conditions, texts)?;
        // Where a layer has several heads, their mean adds nothing to the heads themselves.
        values.retain(|found| !found.is_summary);
        if let Some(bad) = values.iter().find(|found| !found.value.is_finite()) {
            return Err(Error::Failed(format!(
                "{} is not a number, so this model can be no baseline",
                bad.name
            )));
        }
        let rule =
            |found: measure::Found| Rule::around(found.name, (found.value * 1e4).round() / 1e4, TOLERANCE);
        Ok(Self {
            conditions,
            texts: texts.map(measure::digest),
            rules: values.into_iter().map(rule).collect(),
        })
    }

    /// The name of each measure that it guards, with its value unless it has only bounds.
    pub fn values(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        self.rules.iter().map(|rule| (rule.measure.as_str(), rule.value))
    }

    /// Measures a model from its weights, and gives a row for each rule.
    pub fn check(&self, model: impl AsRef<Path>, texts: Option<&[String]>) -> Result<Vec<CheckRow>> {
        if let Some(digest) = &self.texts {
            require!(
                texts.is_some(),
                "the baseline is of head scores on some texts; give those with --text-file"
            );
            require!(
                texts.map(measure::digest).as_ref() == Some(digest),
                "the baseline was saved on other texts; give the same --text-file, or save a new baseline"
            );
        }
        let values = measure(model.as_ref(), &self.conditions, texts)?.values;
        let names = Vec::from_iter(values.iter().map(|found| found.name.as_str()));
        let row = |Rule { measure, value: expected, min, max }: Rule| {
            let found = values.iter().find(|found| found.name == measure).map(|found| found.value);
            let problem = match found {
                None => Some(format!("the model has no such measure; {}", suggest(&measure, &names))),
                Some(found) => (!found.is_finite()).then(|| "it is not a number".to_owned()),
            };
            let found = found.filter(|found| found.is_finite());
            let excess =
                found.map(|found| found - found.max(min.unwrap_or(found)).min(max.unwrap_or(f64::INFINITY)));
            let change = found.zip(expected).map(|(found, expected)| found - expected).or(excess);
            // A value exactly at its tolerance passes, whichever way the sum was rounded.
            let passed = excess.is_some_and(|excess| excess.abs() < 1e-12);
            CheckRow { measure, expected, min, max, found, change, passed, problem }
        };
        Ok(self.rules.iter().cloned().map(row).collect())
    }
}
