//! The options of `generate`, and their defaults.

use std::path::PathBuf;

use serde::Deserialize;

use data::{
    Result,
    error::require,
    options::{option, refuse},
};
use interp::{steer::Steer, units::UnitName};
use model::{Sampling, Truncation};

const TOKENS: usize = 50;
const BATCH: usize = 16;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct GenerateOptions {
    /// The maximum number of new tokens per text [default: 50]
    #[arg(long, value_name = "N")]
    pub tokens: Option<usize>,
    /// Set a unit to zero: a head, neuron or block such as L9H9, L11N2627, L3ATTN or L3MLP; a saved direction's
    /// path; or DIR:123 or DIR:remainder of a dictionary. Repeat the flag or use commas to give several
    #[arg(long, value_name = "UNIT", value_delimiter = ',')]
    pub ablate: Vec<UnitName>,
    /// Add SCALE to the activation of a neuron, a direction or a feature, or multiply the output of any other
    /// unit by 1 + SCALE. May be repeated
    #[arg(long, value_name = "UNIT=SCALE")]
    pub steer: Vec<Steer>,
    /// Measure the texts: their labels by this classifier, their loss under the untouched model, and their
    /// repetition. Give a Hugging Face folder or hf:NAME
    #[arg(long, value_name = "MODEL")]
    pub judge: Option<PathBuf>,
    /// The sampling temperature, where 0 is greedy decoding [default: 0; 1 with --top-k, --top-p or
    /// --samples]
    #[arg(long, value_name = "T", allow_negative_numbers = true)]
    pub temperature: Option<f64>,
    /// Sample only from the K most likely tokens
    #[arg(long, value_name = "K")]
    pub top_k: Option<usize>,
    /// Sample only from the most likely tokens whose probabilities add up to P (nucleus sampling)
    #[arg(long, value_name = "P")]
    pub top_p: Option<f64>,
    /// The number of samples per prompt [default: 1]
    #[arg(long, value_name = "N")]
    pub samples: Option<usize>,
    /// The seed for sampling [default: 1]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Stop a text at the first occurrence of this string. Write \n for a newline. May be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub stop: Vec<String>,
    /// Keep generating after the end-of-text token
    #[arg(long)]
    pub ignore_eos: bool,
    /// Put this system message before each prompt. Implies --chat
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub system: Option<String>,
    /// Whether each text is a user's message, even if the checkpoint was not loaded for chat.
    #[arg(skip)]
    #[serde(rename = "chat")]
    pub as_chat: bool,
    /// The number of texts to generate in one batch [default: 16, or fewer if memory is short]
    #[arg(long, value_name = "N")]
    pub batch: Option<usize>,
}

/// How tokens are chosen, with every default applied.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Decoding {
    pub tokens: usize,
    /// 0 is greedy.
    pub temperature: f64,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
    pub samples: usize,
    /// `None` if nothing is drawn.
    pub seed: Option<u64>,
}

impl GenerateOptions {
    /// Refuses values that are out of range or in conflict.
    pub fn decoding(&self) -> Result<Decoding> {
        for (name, count) in [("tokens", self.tokens), ("samples", self.samples), ("batch", self.batch)] {
            require!(count != Some(0), "{} must be at least 1", option(name));
        }
        require!(
            !self.stop.iter().any(String::is_empty),
            "{} is empty; give some characters",
            option("stop")
        );
        let samples = self.samples.unwrap_or(1);
        let implies_sampling = self.top_k.is_some() || self.top_p.is_some() || samples > 1;
        let temperature = self.temperature.unwrap_or(if implies_sampling { 1.0 } else { 0.0 });
        require!(
            temperature >= 0.0 && temperature.is_finite(),
            "{} must be a number from 0 up, not {temperature}",
            option("temperature")
        );
        if temperature == 0.0 {
            // An explicit 0 may be one of a range of temperatures that share a seed.
            let has_idle_seed = self.seed.is_some() && self.temperature.is_none();
            let reason = format!("is for sampling; give a {} above 0", option("temperature"));
            refuse(&[("samples", samples > 1), ("seed", has_idle_seed)], &reason)?;
        }
        let decoding = Decoding {
            tokens: self.tokens.unwrap_or(TOKENS),
            temperature,
            top_k: self.top_k,
            top_p: self.top_p,
            samples,
            seed: (temperature > 0.0).then(|| self.seed.unwrap_or(1)),
        };
        decoding.truncation().check().map(|()| decoding)
    }

    /// How many of `count` texts are generated at once, if each may grow to `length` tokens.
    pub(super) fn batch(&self, model: &model::Model, count: usize, length: usize) -> Result<usize> {
        let floats =
            length.saturating_mul(model.cache_floats()) + length.min(256) * model.working_floats(length);
        match self.batch {
            Some(batch) => Ok(batch.min(count)),
            None => model::memory::fitting_batch(model.device(), BATCH.min(count), floats),
        }
    }
}

impl Decoding {
    /// For the batch that begins with this row of the report.
    pub(super) fn sampling(self, first_row: usize) -> Sampling {
        let random =
            |seed| Sampling::Random { temperature: self.temperature, seed, first_prompt: first_row as u64 };
        self.seed.map_or(Sampling::Greedy, random)
    }

    pub(super) fn truncation(self) -> Truncation {
        Truncation { top_k: self.top_k, top_p: self.top_p }
    }
}
