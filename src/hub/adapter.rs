//! A LoRA adapter as `peft` saves it, merged into its base model's tensors.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tch::{Device, Kind};

use super::{Files, Tensors, read_json};
use crate::{
    Result,
    error::{require, usage},
};

pub(super) const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const MERGE: &str =
    "merge it in Python with `merge_and_unload`, and give the folder that `save_pretrained` writes";
const TABLES: [&str; 4] = ["wte", "embed_tokens", "embed_in", "word_embeddings"];
const CLASSIFIERS: [&str; 4] = ["classifier", "pre_classifier", "score", "pooler"];
/// Settings that change what an adapter computes, unless they are empty.
const NOT_IMPLEMENTED: [&str; 11] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "alpha_pattern",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "alora_invocation_tokens",
    "arrow_config",
    "loftq_config",
];

pub(super) struct Adapter {
    files: Files,
    config: Value,
}

impl Adapter {
    /// The adapter of a folder or repository that holds one, and no whole model.
    pub fn open(source: &str) -> Result<Option<Self>> {
        let files = Files::open(source)?;
        let Some(path) = files.get(CONFIG)? else { return Ok(None) };
        Ok(if files.has_weights()? { None } else { Some(Self { config: read_json(&path)?, files }) })
    }

    /// The model that it says it was trained on.
    pub fn base(&self) -> Option<&str> {
        self.config["base_model_name_or_path"].as_str().filter(|name| !name.is_empty())
    }

    fn check(&self) -> Result<()> {
        let is_set =
            |key: &&str| ![Value::Null, json!(false), json!({}), json!([])].contains(&self.config[*key]);
        // The other ways to start also change the base model's weights.
        let plain_starts =
            [Value::Null, json!(true), json!(false), json!("gaussian"), json!("eva"), json!("orthogonal")];
        let odd = (self.config["peft_type"] != "LORA")
            .then_some("peft_type")
            .or(NOT_IMPLEMENTED.into_iter().find(is_set));
        let odd = odd
            .or((!plain_starts.contains(&self.config["init_lora_weights"])).then_some("init_lora_weights"));
        odd.map_or(Ok(()), |key| {
            Err(usage!("has {key} = {} in {CONFIG}, which is not implemented; {MERGE}", self.config[key]))
        })
    }

    /// Adds each low-rank product to its matrix, and replaces each tensor that the adapter holds whole. Returns the
    /// names of a classifier's that the base model has no place for. Errors are phrases that follow the adapter's name.
    pub fn merge(&self, base: &mut Tensors, model: &Value) -> Result<Vec<String>> {
        self.check()?;
        let path = self
            .files
            .get(WEIGHTS)?
            .ok_or_else(|| usage!("has no {WEIGHTS}; save the adapter again with safetensors"))?;
        let own = Tensors::open(&[path], Device::Cpu, Kind::Float)?;
        let (names, mut unplaced) = (BTreeSet::from_iter(own.names()), Vec::new());
        for name in names.iter().filter(|name| !name.ends_with(".lora_B.weight")) {
            let plain = name.trim_start_matches("base_model.model.").replace(".base_layer.", ".");
            let Some(module) = plain.strip_suffix(".lora_A.weight") else {
                require!(
                    !name.contains(".lora_"),
                    "has the tensor `{name}`, of a kind that is not implemented; {MERGE}"
                );
                // `peft` unties a table that it replaces, and a resized one has no place here.
                let is_table = TABLES.iter().any(|table| plain.ends_with(&format!("{table}.weight")));
                let is_tied = is_table && !base.has("lm_head.weight") && !base.has("embed_out.weight");
                match base.find(&plain).filter(|target| base.shape(target) == own.shape(name) && !is_tied) {
                    Some(target) => base.supply(&target, own.raw(name)?),
                    None if plain.split('.').any(|part| CLASSIFIERS.contains(&part)) => unplaced.push(plain),
                    None => {
                        return Err(usage!(
                            "replaces `{plain}`, which the base model ties, lacks or has in another shape; {MERGE}"
                        ));
                    }
                }
                continue;
            };
            let target = base.find(&format!("{module}.weight"));
            let target = target.ok_or_else(|| usage!("adapts `{module}`, of which the base model stores no matrix; give its own base, or {MERGE}"))?;
            let matrix = |name: &str| Ok::<_, crate::Error>(own.raw(name)?.f_to_kind(Kind::Float)?);
            let (down, up) = (matrix(name)?, matrix(&name.replace(".lora_A.", ".lora_B."))?);
            let (rank, alpha) = (down.size2()?.0 as f64, self.config["lora_alpha"].as_f64().unwrap_or(8.0));
            let change = up
                .f_matmul(&down)?
                .f_mul_scalar(alpha / if self.config["use_rslora"] == true { rank.sqrt() } else { rank })?;
            // GPT-2 stores its layers' matrices transposed.
            let change =
                if model["model_type"] == "gpt2" && module.contains(".c_") { change.f_tr()? } else { change };
            let weight = base.raw(&target)?.f_to_kind(Kind::Float)?;
            require!(
                weight.size() == change.size(),
                "is for a model in which `{module}` has another shape; give its own base"
            );
            base.supply(&target, weight.f_add(&change)?.f_contiguous()?);
        }
        Ok(unplaced)
    }
}
