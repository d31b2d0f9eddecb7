//! The `[model]` table of a config, and the `config.json` that it stands for.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tch::{Device, Kind};

use crate::{
    Loading, Tensors, TextTokenizer,
    families::{self, Loaded, SHARED_LAYERS},
    room::check_weights,
};
use data::{
    Error, Result,
    error::{require, usage},
};
use model::MAX_LAYERS;

const MAX_WIDTH: usize = 32_768;
const MAX_POSITIONS: usize = 1 << 20;
const MAX_PARAMETERS: u128 = 1_000_000_000;

/// A model of any family that starts from random weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Architecture {
    /// The family's `model_type`.
    pub arch: String,
    pub layers: usize,
    /// Attention heads in each layer; must divide the width.
    pub heads: usize,
    /// The size of the residual stream.
    pub width: usize,
    /// The neurons of a feed-forward block; by default, four times the width.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feed_forward: Option<usize>,
    /// The most tokens in one input.
    pub positions: usize,
    /// A hub name or a folder. Without one, each word between spaces is a token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokenizer: Option<String>,
    /// Whether every layer runs the same block. ALBERT's always do.
    pub shared_layers: bool,
    pub dropout: f64,
    /// Further keys of the family's `config.json`.
    #[serde(skip_serializing_if = "toml::Table::is_empty")]
    pub settings: toml::Table,
}

impl Default for Architecture {
    fn default() -> Self {
        Self {
            arch: "gpt2".to_owned(),
            layers: 2,
            heads: 4,
            width: 64,
            feed_forward: None,
            positions: 256,
            tokenizer: None,
            shared_layers: false,
            dropout: 0.0,
            settings: toml::Table::new(),
        }
    }
}

/// Rewords a family's complaint about a `config.json` for a user who wrote `[model]`.
pub(super) fn in_model_table(error: Error) -> Error {
    match error {
        Error::Usage(problem) => {
            let problem = problem.replace(" in config.json", "").replace("config.json", "it");
            usage!("[model] {problem}")
        }
        other => other,
    }
}

/// The model of a config without any weights, and the bytes that they would take in f32.
fn outline(config: &Value) -> Result<(Loaded, u128)> {
    let mut counted = Tensors::dry_run(Device::Cpu, Kind::Float);
    let loaded = families::read("", config, &mut counted)?;
    loaded.model.head()?;
    families::fresh(config, 1, 0)?;
    Ok((loaded, counted.bytes))
}

impl Architecture {
    /// Refuses sizes and settings that are out of range. Nothing is allocated or fetched.
    pub fn check(&self) -> Result<()> {
        self.outline().map(drop)
    }

    /// Whether the family is a decoder.
    pub fn is_causal(&self) -> Result<bool> {
        Ok(self.outline()?.1.model.is_causal())
    }

    /// The config and the model, without weights or a vocabulary.
    pub(super) fn outline(&self) -> Result<(Value, Loaded)> {
        self.check_sizes()?;
        let (config, loaded) = self.config_with([1, 0].map(Value::from), [Value::Null, Value::Null])?;
        // The family's reader says which keys count: it accepts nonsense only under a key that it never reads.
        for key in self.settings.keys() {
            let mut spoiled = config.clone();
            spoiled[key] = json!({ "?": {} });
            require!(
                outline(&spoiled).is_err(),
                "model.settings.{key} would change nothing in {}; check its spelling, or leave it out",
                self.arch
            );
        }
        Ok((config, loaded))
    }

    /// The `config.json` of this model with a tokenizer, but without a head.
    pub(super) fn config(&self, tokenizer: &TextTokenizer) -> Result<Value> {
        let vocabulary = [tokenizer.vocabulary_size().into(), tokenizer.padding_id().into()];
        Ok(self.config_with(vocabulary, [tokenizer.start_id(), tokenizer.end_id()].map(Value::from))?.0)
    }

    fn check_sizes(&self) -> Result<()> {
        let (known, &Self { heads, width, dropout, .. }) = (families::model_types(), self);
        require!(
            known.iter().any(|family| self.arch.eq_ignore_ascii_case(family)),
            "model.arch = `{}` is not supported; use one of: {}",
            self.arch,
            known.join(", ")
        );
        for (key, size, least, most) in [
            ("layers", self.layers, 1, MAX_LAYERS),
            ("width", width, 2, MAX_WIDTH),
            ("feed_forward", self.feed_forward.unwrap_or(1), 1, 4 * MAX_WIDTH),
            ("positions", self.positions, 2, MAX_POSITIONS),
        ] {
            require!((least..=most).contains(&size), "model.{key} must be {least} to {most}, not {size}");
        }
        require!(
            heads > 0 && width % heads == 0,
            "model.heads = {heads} does not divide model.width = {width}; change one of them"
        );
        require!(
            (0.0..1.0).contains(&dropout),
            "model.dropout must be at least 0 and below 1, not {dropout}"
        );
        Ok(())
    }

    fn config_with(&self, [words, padding]: [Value; 2], [start, end]: [Value; 2]) -> Result<(Value, Loaded)> {
        let mut config = json!({
            "architectures": null, "model_type": self.arch.to_ascii_lowercase(), "vocab_size": words,
            "bos_token_id": start, "eos_token_id": end,
        });
        let training = families::training(&config)?;
        let positions = families::usual_key(&config, "max_position_embeddings")?;
        let sizes = [
            ("num_hidden_layers", self.layers),
            ("num_attention_heads", self.heads),
            ("hidden_size", self.width),
            (training.feed_forward, self.feed_forward.unwrap_or(4 * self.width)),
            (positions, MAX_POSITIONS),
        ];
        for (key, size) in sizes {
            let key = families::usual_key(&config, key)?;
            config[key] = size.into();
        }
        training.dropouts.iter().for_each(|&key| config[key] = self.dropout.into());
        // Without the key, `transformers` and we both take the family's default.
        if !padding.is_null() {
            config["pad_token_id"] = padding;
        }
        for key in self.settings.keys() {
            require!(
                config.get(families::usual_key(&config, key)?).is_none() && key != SHARED_LAYERS,
                "model.settings.{key} follows from the other keys of [model] and from the data; set it there"
            );
        }
        training.copies.iter().for_each(|[key, source]| config[key] = config[source].clone());
        self.settings.iter().for_each(|(key, value)| config[key] = json!(value));
        let head_width = config["head_dim"].as_u64().unwrap_or((self.width / self.heads) as u64);
        for &key in training.head_widths.iter().filter(|&&key| !self.settings.contains_key(key)) {
            config[key] = head_width.into();
        }

        // RoBERTa keeps its first positions for padding.
        let (loaded, _) = outline(&config).map_err(in_model_table)?;
        config[positions] = (self.positions + MAX_POSITIONS - loaded.numbering.limit).into();
        if self.shared_layers && loaded.model.blocks.len() > 1 {
            require!(
                loaded.model.blocks.len() == loaded.model.layers() && config["model_type"] != "albert",
                "model.shared_layers conflicts with the groups of layers in model.settings; leave one out"
            );
            config[SHARED_LAYERS] = true.into();
        }
        let (loaded, bytes) = outline(&config).map_err(in_model_table)?;
        require!(
            bytes / 4 <= MAX_PARAMETERS,
            "the model would have {} parameters, past the limit of {MAX_PARAMETERS}; lower model.width, model.layers or \
             model.positions",
            bytes / 4
        );
        check_weights(bytes, Loading::default(), false).map_err(in_model_table)?;
        Ok((config, loaded))
    }
}
