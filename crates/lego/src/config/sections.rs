//! A LEGO run's config, and the sections of it that are LEGO's own.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::{GroupChoice, Preset, StoryChoice};
use crate::task::Encoding;
use model::ModelConfig;
use train::config::{ComputeConfig, InitConfig, RecordConfig, StrategyConfig, TrainConfig};

/// The `[task]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TaskConfig {
    /// The group of all values and relations.
    pub group: GroupChoice,
    pub story: StoryChoice,
    /// How chains become inputs.
    pub encoding: Encoding,
    /// Clauses in a test chain.
    pub length: usize,
    /// Clauses in a training chain.
    pub train_length: usize,
    /// How many variables, from a1 on, are in the loss.
    pub supervised: usize,
    /// How many variable names chains draw from.
    pub variables: usize,
    /// The size of each experience's training set.
    pub train_chains: usize,
    /// Chains of each test set that are scored after every epoch.
    pub test_chains: usize,
}

/// The `[aids]` section: help in learning, which also shapes what is learned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AidsConfig {
    /// Unlabelled steps that first teach attention to follow clauses and letters; 0 for none.
    pub warm_start_steps: u64,
    /// Whether experience 1 begins with two clauses and grows as they are learned.
    pub curriculum: bool,
    /// Whether the initial weights make attention prefer equal tokens and nearby positions.
    #[serde(default)]
    pub structured_start: bool,
    /// The steps that are taken before dropout, and any noise, begins.
    #[serde(default)]
    pub dropout_after_steps: u64,
}

const WARM_START: &str = "attention warm start";
const STRUCTURED_START: &str = "structured start";
const CURRICULUM: &str = "length curriculum";
const LATE_DROPOUT: &str = "late dropout";

impl AidsConfig {
    /// The label of the control snapshot: the one taken with the aids in place, but before the model has seen any
    /// label. `summary` is an [`AidsConfig::summary`]. A run without aids that shape attention has no such snapshot.
    pub(crate) fn control_snapshot(summary: &str) -> &'static str {
        if summary.contains(STRUCTURED_START) && !summary.contains(WARM_START) {
            "start"
        } else {
            "warm-start"
        }
    }

    /// Why a run with the aids of this summary has no forward transfer, which compares the times that experiences 1
    /// and 2 take to learn. `None` if they treat both alike.
    pub(crate) fn why_no_transfer(summary: &str) -> Option<&'static str> {
        let reasons = [
            (CURRICULUM, "the length curriculum makes experience 1 unlike the others"),
            (LATE_DROPOUT, "late dropout makes experience 1 unlike the others"),
        ];
        reasons.into_iter().find(|(aid, _)| summary.contains(aid)).map(|(_, reason)| reason)
    }

    /// The aids in use, or `none`.
    pub fn summary(&self) -> &'static str {
        const NAMES: [&str; 4] = [WARM_START, CURRICULUM, STRUCTURED_START, LATE_DROPOUT];
        // One phrase for each set of aids, indexed by its bits.
        static PHRASES: LazyLock<[String; 16]> = LazyLock::new(|| {
            std::array::from_fn(|bits| {
                let used = NAMES.iter().enumerate().filter(|(bit, _)| bits >> bit & 1 == 1);
                if bits == 0 {
                    "none".to_owned()
                } else {
                    Vec::from_iter(used.map(|(_, name)| *name)).join(" and ")
                }
            })
        });
        let used =
            [self.warm_start_steps > 0, self.curriculum, self.structured_start, self.dropout_after_steps > 0];
        &PHRASES[used.iter().rev().fold(0, |bits, &used| 2 * bits + usize::from(used))]
    }
}

/// Everything that decides a run. Make one with [`ConfigBuilder`](super::ConfigBuilder).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The preset that supplied the defaults.
    pub preset: Preset,
    /// The seed of the weights, the data and dropout.
    pub seed: u64,
    pub task: TaskConfig,
    pub model: ModelConfig,
    pub train: TrainConfig,
    pub strategy: StrategyConfig,
    pub init: InitConfig,
    pub aids: AidsConfig,
    pub record: RecordConfig,
    pub compute: ComputeConfig,
}
