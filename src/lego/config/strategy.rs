//! The `[strategy]` section.

use serde::{Deserialize, Serialize};
use toml::Table;

use super::preset;
use data::{Result, error::require, names::named_enum};

const MAX_CHAINS: usize = 10_000_000;

named_enum! {
    /// A way to learn one experience after another.
    pub enum StrategyName as "strategy" {
        /// Plain fine-tuning, with any `train.replay`.
        None = "none",
        /// All experiences mixed from the start: the upper bound.
        Joint = "joint",
        /// Replay from a buffer of fixed size.
        Reservoir = "reservoir",
        /// Learning without forgetting: hold the old model's answers on the new chains.
        Lwf = "lwf",
        /// DER++: replay both the logits and the labels of a buffer.
        Der = "der",
        /// Online elastic weight consolidation.
        Ewc = "ewc",
        /// Hold the old model's attention on the new chains.
        Attention = "attention",
        /// Replay walks of a learned transition model.
        Generative = "generative",
    }
}

impl StrategyName {
    /// The keys of the section that it reads.
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::None | Self::Joint => &[],
            Self::Reservoir => &["share", "memory"],
            Self::Lwf => &["weight", "temperature"],
            Self::Der => &["share", "memory", "weight", "label_weight"],
            Self::Ewc => &["weight", "decay", "samples"],
            Self::Attention => &["weight"],
            Self::Generative => &["share", "samples"],
        }
    }

    /// The best of those that the study `tuning` tries. LwF's is the lower of its two, since the higher one stops
    /// some seeds from learning at all.
    pub(super) fn usual_weight(self) -> f64 {
        match self {
            Self::Der => 0.1,
            Self::Lwf | Self::Ewc => 1.0,
            Self::Attention => 10.0,
            _ => 0.0,
        }
    }
}

/// A strategy and its settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StrategyConfig {
    /// Which one.
    pub name: StrategyName,
    /// The part of each batch, from experience 2 on, that is replayed or generated.
    pub share: f64,
    /// The chains that a buffer holds.
    pub memory: usize,
    /// The chains of each experience that EWC's importances, or the generator, are learned from.
    pub samples: usize,
    /// The weight of the added loss.
    pub weight: f64,
    /// DER++'s weight on the replayed labels.
    pub label_weight: f64,
    /// LwF's softmax temperature.
    pub temperature: f64,
    /// What EWC multiplies its earlier importances by at the end of an experience.
    pub decay: f64,
}

impl StrategyConfig {
    /// How many of a batch's chains make room for others.
    pub(crate) fn replaced(&self, batch: usize) -> usize {
        (self.share * batch as f64).round() as usize
    }

    pub(super) fn check(&self, batch: usize, supervised: usize) -> Result<()> {
        for (key, count) in [("memory", self.memory), ("samples", self.samples)] {
            require!(
                (1..=MAX_CHAINS).contains(&count),
                "strategy.{key} must be 1 to {MAX_CHAINS}, not {count}"
            );
        }
        require!(
            self.share > 0.0 && self.share < 1.0,
            "strategy.share is a fraction above 0 and below 1, not {}",
            self.share
        );
        require!(
            !self.name.keys().contains(&"share") || (1..batch).contains(&self.replaced(batch)),
            "strategy.share = {} of a batch of {batch} is none of it, or all; change one of them",
            self.share
        );
        require!(
            self.name != StrategyName::Generative || supervised > 1,
            "a generator learns from two labels in a row; raise task.supervised"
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
        let usual = &preset::compact()["strategy"];
        for (key, value) in Table::try_from(self).unwrap_or_default() {
            require!(
                key == "name" || value == usual[&key] || self.name.keys().contains(&key.as_str()),
                "the strategy `{}` does not use strategy.{key}; leave that out, or set strategy.name",
                self.name
            );
        }
        Ok(())
    }
}
