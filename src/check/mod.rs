//! Guarding a model's behaviour and attention against drift.
//!
//! ```
//! use lego_interp::check::{Baseline, Conditions};
//!
//! let baseline = Baseline::measure("run7", &Conditions::default(), None)?;
//! assert!(baseline.check("run7", None)?.iter().all(|row| row.passed));
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod chains;
mod examples;
mod file;
mod fingerprint;
mod measure;
mod text;

use std::{collections::HashMap, path::Path};

pub use self::text::TextInputs;
pub(crate) use self::text::describe_texts;
pub use chains::Conditions;
use measure::{Measurement, Wanted, section_of};
use serde::Serialize;

use data::{
    Error, Result,
    error::{require, suggest, usage},
    options::{option, refuse},
};
use hub::{Checkpoint, Loading};
use interp::causal::Objective;
use interp::prompts::Texts;
use lego::runs::Run;

/// Processors differ in the sixth digit of a signature, and by a chain or so in a thousand.
const TOLERANCE: f64 = 0.01;
/// Format 2 can be about pairs and a start token, and holds losses, cosines and fingerprints.
const FORMAT: i64 = 2;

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
    /// The snapshot and the chains that the baseline is measured on.
    pub conditions: Conditions,
    /// The digest of the texts that the baseline is measured on, if any.
    texts: Option<String>,
    /// The digest of the pairs that the baseline is measured on, if any.
    pairs: Option<String>,
    /// Whether the model was given a start token that its tokenizer does not add.
    start_token: bool,
    /// Whether its texts were a user's messages in the chat template.
    chat: bool,
    format: i64,
    rules: Vec<Rule>,
}

/// One measure, set against its rule.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CheckRow {
    /// The measure's name in the baseline, such as `accuracy.a4` or `previous_clause_mass.layer4`.
    pub measure: String,
    /// The baseline's value; `None` if it gives only bounds.
    pub expected: Option<f64>,
    /// The lowest value that passes.
    pub min: Option<f64>,
    /// The highest value that passes.
    pub max: Option<f64>,
    /// What the weights give now; `None` if they give no finite number.
    pub found: Option<f64>,
    /// `found` minus `expected`; if nothing is expected, how far `found` lies outside the bounds.
    pub change: Option<f64>,
    /// Whether `found` lies within the bounds.
    pub passed: bool,
    /// Why nothing was found.
    pub problem: Option<String>,
}

impl Baseline {
    /// What a model gives now, each value with a tolerance of 0.01: a run on its test set or, given texts, a
    /// pretrained model on those.
    pub fn measure(
        model: impl AsRef<Path>,
        conditions: &Conditions,
        texts: Option<&[String]>,
    ) -> Result<Self> {
        if texts.is_some() || hub::text_run(&model).is_some() {
            let checkpoint = Checkpoint::open(model, Loading::default())?;
            let texts = texts.map(|texts| Texts::typed(texts.to_vec(), Vec::new()));
            return Self::of_checkpoint(
                &checkpoint,
                conditions,
                &TextInputs { texts: texts.as_ref(), ..Default::default() },
            );
        }
        Self::of_run(&Run::open(model)?, conditions)
    }

    /// Like [`Baseline::measure`], for a run that is already open.
    pub fn of_run(run: &Run, conditions: &Conditions) -> Result<Self> {
        let (conditions, values) = chains::measure(run, conditions, Wanted::Usual)?;
        Self::of_measurements(conditions, values)
    }

    /// Like [`Baseline::measure`], for a pretrained model that is already open. `conditions.inputs` records how many
    /// pairs were asked for. With no inputs, a snapshot of a run on text is measured on the run's test examples.
    pub fn of_checkpoint(
        checkpoint: &Checkpoint,
        conditions: &Conditions,
        inputs: &TextInputs<'_>,
    ) -> Result<Self> {
        let (conditions, values) = measure_text(checkpoint, conditions, inputs, Wanted::Usual)?;
        Ok(Self {
            texts: inputs.digest_of_texts(),
            pairs: inputs.digest_of_pairs(),
            start_token: checkpoint.start_token.is_some(),
            chat: checkpoint.chat,
            ..Self::of_measurements(conditions, values)?
        })
    }

    fn of_measurements(conditions: Conditions, mut values: Vec<Measurement>) -> Result<Self> {
        // Where a layer has several heads, their mean adds nothing to the heads themselves.
        values.retain(|found| !found.is_summary);
        if let Some(bad) = values.iter().find(|found| !found.value.is_finite()) {
            return Err(Error::Failed(format!(
                "{} is not a number, so this model can be no baseline",
                bad.name
            )));
        }
        let rule =
            |found: Measurement| Rule::around(found.name, (found.value * 1e4).round() / 1e4, TOLERANCE);
        let rules = values.into_iter().map(rule).collect();
        Ok(Self {
            conditions,
            texts: None,
            pairs: None,
            start_token: false,
            chat: false,
            format: FORMAT,
            rules,
        })
    }

    /// The name of each measure that the baseline guards, with its value unless it has only bounds.
    pub fn values(&self) -> impl Iterator<Item = (&str, Option<f64>)> {
        self.rules.iter().map(|rule| (rule.measure.as_str(), rule.value))
    }

    /// Switches to the snapshot that `conditions` name, if they name one. Any other condition is refused.
    pub(crate) fn choose_snapshot(&mut self, conditions: &Conditions) -> Result<()> {
        let Conditions { after, step, on, inputs, length, layers } = conditions;
        let given = [
            ("on", on.is_some()),
            ("inputs", inputs.is_some()),
            ("length", length.is_some()),
            ("layers", layers.is_some()),
        ];
        refuse(&given, "is for a new baseline, since a saved one has its own")?;
        if after.is_some() || step.is_some() {
            (self.conditions.after, self.conditions.step) = (*after, *step);
        }
        Ok(())
    }

    /// Whether the baseline has format 1 and is about texts. Such a file holds attention scores and nothing else.
    pub fn guards_only_attention(&self) -> bool {
        self.format == 1 && self.texts.is_some()
    }

    /// Measures a model from its weights, and gives a row for each rule. If a measure that no rule names is not a
    /// number, a further row fails for it.
    pub fn check(&self, model: impl AsRef<Path>, texts: Option<&[String]>) -> Result<Vec<CheckRow>> {
        if texts.is_some() || hub::text_run(&model).is_some() {
            let checkpoint = Checkpoint::open(model, Loading::default())?;
            let texts = texts.map(|texts| Texts::typed(texts.to_vec(), Vec::new()));
            return self
                .check_checkpoint(&checkpoint, &TextInputs { texts: texts.as_ref(), ..Default::default() });
        }
        self.check_run(&Run::open(model)?)
    }

    /// Like [`Baseline::check`], for a run that is already open.
    pub fn check_run(&self, run: &Run) -> Result<Vec<CheckRow>> {
        self.refuse_other_inputs(&TextInputs::default())?;
        let (_, values) = chains::measure(run, &self.conditions, Wanted::Named(&self.names()))?;
        Ok(self.rows(&values))
    }

    /// Like [`Baseline::check`], for a pretrained model that is already open.
    pub fn check_checkpoint(
        &self,
        checkpoint: &Checkpoint,
        inputs: &TextInputs<'_>,
    ) -> Result<Vec<CheckRow>> {
        let now = checkpoint.loading();
        for (name, saved, now) in
            [("start-token", self.start_token, now.start_token), ("chat", self.chat, now.chat)]
        {
            require!(
                saved == now,
                "the baseline was saved {} {}; run the model in the same way, or save a new baseline",
                if saved { "with" } else { "without" },
                option(name)
            );
        }
        self.refuse_other_inputs(inputs)?;
        Ok(self.rows(&measure_text(checkpoint, &self.conditions, inputs, Wanted::Named(&self.names()))?.1))
    }

    fn names(&self) -> Vec<&str> {
        self.rules.iter().map(|rule| rule.measure.as_str()).collect()
    }

    /// Refuses inputs on which the baseline's numbers mean nothing, and pairs on which nothing would be checked.
    fn refuse_other_inputs(&self, inputs: &TextInputs<'_>) -> Result<()> {
        for (saved, given, noun, flag, otherwise) in [
            (&self.texts, inputs.digest_of_texts(), "texts", option("text-file"), ""),
            (&self.pairs, inputs.digest_of_pairs(), "pairs", option("pairs"), ", or with another tokenizer"),
        ] {
            require!(
                saved.is_none() || given.is_some(),
                "the baseline was saved on some {noun}; give those with {flag}"
            );
            require!(
                saved.is_none() || given == *saved,
                "the baseline was saved on other {noun}{otherwise}; give the same {flag}, or save a new baseline"
            );
        }
        let objectives = Vec::from_iter(Objective::ALL.iter().copied().map(text::section_of_objective));
        let is_of_pairs =
            |name: &&str| name.ends_with(".pairs") || objectives.iter().any(|own| own == section_of(name));
        require!(
            inputs.pairs.is_none() || inputs.texts.is_none() || self.names().iter().any(is_of_pairs),
            "the baseline has no measure on pairs, so they would go unchecked; save a new baseline with {}, or leave that out",
            option("pairs")
        );
        Ok(())
    }

    fn rows(&self, values: &[Measurement]) -> Vec<CheckRow> {
        let by_name: HashMap<_, _> = values.iter().map(|found| (found.name.as_str(), found.value)).collect();
        let broken = values.iter().find(|found| !found.value.is_finite());
        let row = |Rule { measure, value: expected, min, max }: Rule| {
            let found = by_name.get(measure.as_str()).copied();
            let problem = match (found, broken) {
                (Some(found), _) => (!found.is_finite()).then(|| "it is not a number".to_owned()),
                (None, Some(_)) => Some("not measured, since the model gives NaN or infinity".to_owned()),
                (None, None) => Some(format!("the model has no such measure; {}", nearest(&measure, values))),
            };
            let found = found.filter(|found| found.is_finite());
            let excess =
                found.map(|found| found - found.max(min.unwrap_or(found)).min(max.unwrap_or(f64::INFINITY)));
            let change = found.zip(expected).map(|(found, expected)| found - expected).or(excess);
            // A value exactly at its tolerance passes, whichever way the sum was rounded.
            let passed = excess.is_some_and(|excess| excess.abs() < 1e-12);
            CheckRow { measure, expected, min, max, found, change, passed, problem }
        };
        let is_named = |found: &&Measurement| self.rules.iter().any(|rule| rule.measure == found.name);
        let unnamed = broken.filter(|found| !is_named(found));
        let unnamed =
            unnamed.map(|found| Rule { measure: found.name.clone(), value: None, min: None, max: None });
        unnamed.into_iter().chain(self.rules.iter().cloned()).map(row).collect()
    }
}

/// The error for a pretrained model that is given neither texts nor pairs.
pub(crate) fn needs_inputs() -> Error {
    usage!("a pretrained model needs inputs; add {} or {}", option("text-file"), option("pairs"))
}

/// The conditions that a new baseline records, and the measures of a model that reads text.
fn measure_text(
    checkpoint: &Checkpoint,
    conditions: &Conditions,
    inputs: &TextInputs<'_>,
    wanted: Wanted<'_>,
) -> Result<(Conditions, Vec<Measurement>)> {
    if checkpoint.snapshot.is_some() && inputs.texts.is_none() && inputs.pairs.is_none() {
        return examples::measure(checkpoint, conditions, wanted);
    }
    require!(
        *conditions == Conditions { inputs: inputs.pairs.and(conditions.inputs), ..Default::default() },
        "a snapshot, test set, number of chains, length or depth is for a run; leave out either those or the texts and pairs"
    );
    Ok((conditions.clone(), text::measure(checkpoint, inputs, wanted)?))
}

/// The remedy for an unknown measure: a name in its section or, if that is unknown too, a section.
fn nearest(measure: &str, values: &[Measurement]) -> String {
    let (section, names) = (section_of(measure), values.iter().map(|found| found.name.as_str()));
    let beside = Vec::from_iter(names.clone().filter(|name| section_of(name) == section));
    if beside.is_empty() {
        let sections = std::collections::BTreeSet::from_iter(names.map(section_of));
        return suggest(section, &Vec::from_iter(sections));
    }
    suggest(measure, &beside)
}
