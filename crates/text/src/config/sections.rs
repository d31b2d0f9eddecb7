//! A text run's config, and the sections of it that differ from LEGO's.

use std::{ops::Deref, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::ExperienceConfig;
use data::names::named_enum;
use hub::{Architecture, LoraConfig};
use interp::observe::Signature;
use model::Output;
use train::config::{self as shared, ComputeConfig, PerExperience, StrategyConfig};

named_enum! {
    /// What the model learns to predict.
    pub enum LossName as "loss" {
        /// A label if the examples have labels; otherwise the next token for a decoder, and masked tokens for an encoder.
        Auto = "auto",
        NextToken = "next_token",
        MaskedToken = "masked_token",
        Label = "label",
    }
}

impl LossName {
    pub(crate) fn output(self, is_labelled: bool, is_causal: bool) -> Output {
        match self {
            Self::Label => Output::SequenceLabel,
            Self::Auto if is_labelled => Output::SequenceLabel,
            Self::NextToken => Output::NextToken,
            Self::Auto if is_causal => Output::NextToken,
            Self::MaskedToken | Self::Auto => Output::MaskedToken,
        }
    }

    pub(crate) fn of(output: Output) -> Self {
        match output {
            Output::NextToken => Self::NextToken,
            Output::MaskedToken => Self::MaskedToken,
            Output::SequenceLabel | Output::TokenLabel => Self::Label,
        }
    }
}

/// The `[init]` section: the model that training starts from, if not from random weights.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InitConfig {
    /// `hf:NAME`, a model's folder, or `RUN@step-N`; empty for none.
    pub run: String,
    /// The digest of its weights, so that another model of that name is noticed.
    pub sha256: String,
    /// Whether the vocabulary is cut down to the words of the examples.
    pub only_words: bool,
}

/// The `[train]` section.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainConfig {
    #[serde(flatten)]
    pub shared: shared::TrainConfig,
    pub loss: LossName,
    /// The parts that are not trained, such as `embedding` or `L0Attn`.
    pub freeze: Vec<String>,
}

impl Deref for TrainConfig {
    type Target = shared::TrainConfig;

    fn deref(&self) -> &Self::Target {
        &self.shared
    }
}

/// The `[record]` section: what is measured and saved, none of which changes training.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordConfig {
    #[serde(flatten)]
    pub shared: shared::RecordConfig,
    /// The most examples of each test set that an evaluation during training scores.
    pub test_examples: usize,
    /// The steps between evaluations; 0 for one after every epoch. The start and the end of each experience always
    /// have one.
    pub evaluate_every: PerExperience<u64>,
}

impl Deref for RecordConfig {
    type Target = shared::RecordConfig;

    fn deref(&self) -> &Self::Target {
        &self.shared
    }
}

/// A file of examples, as it was when the config was built.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataFile {
    pub path: PathBuf,
    pub sha256: String,
    /// In `run.toml`, whose paths are relative, the absolute path. It serves once the run has been moved alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_at: Option<PathBuf>,
}

/// Everything that decides a run on text. Make one with [`ConfigBuilder`](super::ConfigBuilder).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The seed of the weights, the order of examples, generators, masks and dropout.
    pub seed: u64,
    /// `None` if training starts from `init`.
    pub model: Option<Architecture>,
    /// `model.dropout`, which applies to any start.
    pub dropout: f64,
    pub init: InitConfig,
    #[serde(rename = "experience")]
    pub experiences: Vec<ExperienceConfig>,
    pub train: TrainConfig,
    pub lora: Option<LoraConfig>,
    #[serde(rename = "signature")]
    pub signatures: Vec<Signature>,
    pub strategy: StrategyConfig,
    pub record: RecordConfig,
    pub compute: ComputeConfig,
    /// Each experience's training file and any test file, in order.
    #[serde(rename = "file")]
    pub files: Vec<DataFile>,
}

impl Config {
    /// The experiences' names, which their test sets bear too.
    pub fn names(&self) -> Vec<String> {
        self.experiences.iter().map(|experience| experience.name.clone()).collect()
    }

    /// The start in a few words: the family and sizes of a new model, or the name of a pretrained one.
    pub fn start_name(&self) -> String {
        match &self.model {
            Some(Architecture { arch, layers, heads, width, shared_layers, .. }) => {
                let shared = if *shared_layers { "shared " } else { "" };
                format!("{arch} ({shared}layers {layers}, heads {heads}, width {width})")
            }
            None if self.init.run.starts_with("hf:") => self.init.run.clone(),
            None => data::store::folder_name(self.init.run.as_ref()),
        }
    }
}
