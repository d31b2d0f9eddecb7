//! The `[strategy]` section.

use serde::{Deserialize, Serialize};
use toml::Table;

use super::check_range;
use data::{Result, error::require, names::named_enum};

const MAX_EXAMPLES: usize = 10_000_000;

named_enum! {
    /// A way to learn one experience after another.
    pub enum StrategyName as "strategy" {
        /// Plain fine-tuning, with any `train.replay`.
        None = "none",
        /// All experiences mixed from the start: the upper bound.
        Joint = "joint",
        /// Replay from a buffer of fixed size.
        Reservoir = "reservoir",
        /// Learning without forgetting: hold the old model's answers on the new examples.
        Lwf = "lwf",
        /// DER++: replay both the logits and the labels of a buffer.
        Der = "der",
        /// Online elastic weight consolidation.
        Ewc = "ewc",
        /// Hold the old model's attention on the new examples.
        Attention = "attention",
        /// Replay examples from a generator that was learned from earlier ones. A decoder is its own generator.
        Generative = "generative",
        /// The caller's own, which is handed to training as an object.
        Custom = "custom",
    }
}

impl StrategyName {
    /// The keys of the `[strategy]` section that this strategy reads.
    fn keys(self, on_text: bool) -> &'static [&'static str] {
        match self {
            Self::None | Self::Joint => &[],
            Self::Reservoir => &["share", "memory"],
            Self::Lwf => &["weight", "temperature"],
            Self::Der => &["share", "memory", "weight", "label_weight"],
            Self::Ewc => &["weight", "decay", "samples"],
            Self::Attention => &["weight"],
            Self::Generative if on_text => &["share", "weight"],
            Self::Generative => &["share", "samples"],
            Self::Custom => &["custom"],
        }
    }

    /// The default weight on LEGO: the best in the study `weights` for EWC and LwF, and in `tuning` for the others.
    pub fn usual_weight(self) -> f64 {
        match self {
            Self::Der => 0.1,
            Self::Lwf => 0.3,
            Self::Ewc => 50.0,
            Self::Attention => 10.0,
            _ => 0.0,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StrategyConfig {
    pub name: StrategyName,
    /// The part of each batch, from experience 2 on, that is replayed or generated. A decoder's own samples are added.
    pub share: f64,
    /// The examples that a buffer holds.
    pub memory: usize,
    /// The examples of each experience that EWC's importances, or the generator, are learned from.
    pub samples: usize,
    /// The weight of the added loss.
    pub weight: f64,
    /// DER++'s weight on the replayed labels.
    pub label_weight: f64,
    /// LwF's softmax temperature.
    pub temperature: f64,
    /// What EWC multiplies its earlier importances by at the end of an experience.
    pub decay: f64,
    /// What tells one custom strategy from another, such as a class's name and a hash of its code.
    #[serde(default)]
    pub custom: String,
}

impl Default for StrategyConfig {
    fn default() -> Self {
        Self {
            name: StrategyName::None,
            share: 0.5,
            memory: 600,
            samples: 512,
            weight: 0.0,
            label_weight: 0.5,
            temperature: 2.0,
            decay: 1.0,
            custom: String::new(),
        }
    }
}

impl StrategyConfig {
    /// A strategy with its defaults for a run on text.
    pub fn usual_on_text(name: StrategyName) -> Self {
        let usual = Self { name, weight: name.usual_weight(), ..Self::default() };
        match name {
            StrategyName::Lwf => Self { weight: 1.0, ..usual },
            StrategyName::Ewc => Self { weight: 1.0, samples: 128, ..usual },
            StrategyName::Generative => Self { share: 0.25, weight: 1.0, ..usual },
            _ => usual,
        }
    }

    /// Refuses a custom strategy that training was not handed, and one that the run would not record.
    pub(crate) fn check_handed_in(&self, is_handed_in: bool) -> Result<()> {
        let is_custom = self.name == StrategyName::Custom;
        require!(
            is_handed_in || !is_custom,
            "this run has the custom strategy `{}`, whose code it does not hold; train or resume it from Python, and pass \
             that strategy as strategy=",
            self.custom
        );
        require!(
            is_custom || !is_handed_in,
            "a strategy was handed in, but the run would record `{}`; set strategy.name = \"custom\", and name it in \
             strategy.custom",
            self.name
        );
        Ok(())
    }

    /// How many of a batch's examples are replaced by replayed or generated ones.
    pub fn replaced(&self, batch: usize) -> usize {
        (self.share * batch as f64).round() as usize
    }

    pub(super) fn check(&self, batch: usize, on_text: bool) -> Result<()> {
        require!(
            self.name != StrategyName::Custom || !self.custom.is_empty(),
            "the strategy `custom` is code of your own; subclass lego_interp.Strategy in Python, and pass it as strategy="
        );
        let keys = self.name.keys(on_text);
        check_range("strategy.memory", self.memory, 1, MAX_EXAMPLES)?;
        check_range("strategy.samples", self.samples, 1, MAX_EXAMPLES)?;
        require!(
            self.share > 0.0 && self.share < 1.0,
            "strategy.share is a fraction above 0 and below 1, not {}",
            self.share
        );
        require!(
            !keys.contains(&"share") || (1..batch).contains(&self.replaced(batch)),
            "strategy.share = {} of a batch of {batch} is none of it, or all; change one of them",
            self.share
        );
        for (key, value, least, most) in [
            ("weight", self.weight, 0.0, 1e12),
            ("label_weight", self.label_weight, 0.0, 1e12),
            ("temperature", self.temperature, 0.01, 100.0),
            ("decay", self.decay, 0.0, 1.0),
        ] {
            require!(
                (least..=most).contains(&value),
                "strategy.{key} must be {least} to {most}, not {value}"
            );
        }
        let usual = Table::try_from(Self::default()).unwrap_or_default();
        for (key, value) in Table::try_from(self).unwrap_or_default() {
            require!(
                key == "name" || value == usual[&key] || keys.contains(&key.as_str()),
                "the strategy `{}` does not use strategy.{key}; leave that out, or set strategy.name",
                self.name
            );
        }
        Ok(())
    }
}
