//! Giving a model LoRA factors as `peft` does, and writing them as its adapter.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tch::{Device, Kind, Tensor};

use super::start::is_in_classifier;
use crate::{
    Checkpoint, Origin, Tensors, adapter,
    families::{self, SHARED_LAYERS, Ties},
    tensors::{Packing, in_layer},
};
use data::{
    Result,
    error::require,
    random::{Purpose, stable_hash, stream},
    store::write_file,
};
use model::{Linear, LowRank, Model, NamedParameter, NamedTensor, Output};

const MAX_RANK: usize = 1024;
/// The target that stands for every matrix of the layers.
const ALL_LINEAR: &str = "all-linear";
const A: &str = ".lora_A.weight";
const B: &str = ".lora_B.weight";

/// The `[lora]` table of a config. The defaults are those of `peft`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LoraConfig {
    pub rank: usize,
    /// The change to a matrix is scaled by `alpha / rank`.
    pub alpha: f64,
    /// Endings of the family's own names for matrices of its layers, such as `q_proj`; or `all-linear`. Empty for the
    /// family's usual ones.
    pub targets: Vec<String>,
}

impl Default for LoraConfig {
    fn default() -> Self {
        Self { rank: 8, alpha: 8.0, targets: Vec::new() }
    }
}

impl LoraConfig {
    pub fn check(&self) -> Result<()> {
        let Self { rank, alpha, .. } = *self;
        require!((1..=MAX_RANK).contains(&rank), "lora.rank must be 1 to {MAX_RANK}, not {rank}");
        require!(
            alpha > 0.0 && alpha <= 1e6,
            "lora.alpha must be above 0 and at most 1,000,000, not {alpha}"
        );
        Ok(())
    }

    /// The factors of one matrix before training, which leave it as it is. `drawn` holds each module's `a`.
    fn factors(&self, matrix: &Linear, seed: u64, drawn: &mut BTreeMap<String, Tensor>) -> Result<LowRank> {
        let (module, (outputs, inputs), rank) = (module_of(matrix), matrix.weight.size2()?, self.rank as i64);
        let device = matrix.weight.device();
        if !drawn.contains_key(module) {
            // What Kaiming's uniform start comes to, with the slope of √5 that `peft` gives it.
            let bound = (inputs as f32).sqrt().recip();
            let mut random = stream(seed, Purpose::LowRank, [stable_hash(module.bytes().map(u64::from)), 0]);
            let values = Vec::from_iter((0..rank * inputs).map(|_| random.random_range(-bound..bound)));
            drawn.insert(
                module.to_owned(),
                Tensor::f_from_slice(&values)?.f_view([rank, inputs])?.f_to_device(device)?,
            );
        }
        Ok(LowRank {
            a: NamedTensor::new(&format!("{module}{A}"), drawn[module].shallow_clone()),
            b: NamedTensor::new(
                &format!("{module}{B}"),
                Tensor::f_zeros([outputs, rank], (Kind::Float, device))?,
            ),
            scale: self.alpha / self.rank as f64,
        })
    }
}

fn module_of(matrix: &Linear) -> &str {
    matrix.weight.stored_name().trim_end_matches(".weight")
}

fn is_meant(module: &str, target: &str) -> bool {
    target == ALL_LINEAR || format!(".{module}").ends_with(&format!(".{target}"))
}

impl Checkpoint {
    /// This model with seeded LoRA factors among its parameters. Give it its head first.
    pub fn with_lora(mut self, config: &LoraConfig, seed: u64) -> Result<Self> {
        config.check()?;
        let origin = self.take_stored()?;
        let targets = match config.targets.is_empty() {
            true => families::training(&origin.whole.config)?.lora_targets.to_vec(),
            false => config.targets.iter().map(String::as_str).collect(),
        };
        let mut matrices =
            Vec::from_iter(self.model.blocks.iter_mut().flat_map(|block| block.matrices_mut()));
        for target in &targets {
            let known = BTreeSet::from_iter(
                matrices.iter().filter_map(|matrix| module_of(matrix).rsplit('.').next()),
            );
            require!(
                matrices.iter().any(|matrix| is_meant(module_of(matrix), target)),
                "lora.targets has `{target}`, but no matrix in the layers of {} is called that; choose from: {}, \
                 {ALL_LINEAR}",
                self.source,
                Vec::from_iter(known).join(", ")
            );
        }
        matrices.retain(|matrix| targets.iter().any(|target| is_meant(module_of(matrix), target)));
        let mut drawn = BTreeMap::new();
        for matrix in matrices {
            matrix.low_rank = Some(config.factors(matrix, seed, &mut drawn)?);
        }
        Ok(Self { origin: Some(Origin { lora: Some(config.clone()), ..origin }), ..self })
    }

    /// Whether training may change a parameter: any at all, or with a LoRA only its factors and a classifier.
    pub fn is_trained(&self, parameter: &NamedParameter) -> bool {
        self.origin.as_ref().is_none_or(|origin| origin.lora.is_none())
            || parameter.is_low_rank()
            || is_in_classifier(&parameter.stored_name)
    }

    /// Writes what was trained of a model with a LoRA, as `peft` saves it.
    pub(super) fn write_adapter(&self, lora: &LoraConfig, trained: &Model, folder: &Path) -> Result<()> {
        let whole = &self.stored()?.whole;
        let packing_of = |name: &str| match name
            .strip_suffix(B)
            .map(|module| whole.tensors.packing(&format!("{module}.weight")))
        {
            Some(by_head @ Packing::Interleaved { .. }) => by_head,
            _ => Packing::Rows,
        };
        let mut parameters = trained.named_parameters();
        parameters.retain(|parameter| self.is_trained(parameter));
        let mut tensors = Tensors::empty(Device::Cpu, Kind::Float);
        tensors.adopt(&parameters, packing_of)?;
        let names = Vec::from_iter(tensors.names().map(String::from));
        let modules = Vec::from_iter(names.iter().filter_map(|name| name.strip_suffix(A)));
        require!(
            !modules.is_empty()
                && modules.iter().all(|module| tensors
                    .shape(&format!("{module}{A}"))
                    .is_some_and(|shape| shape[0] == lora.rank)),
            "the trained model does not have the LoRA factors of {}, with one `a` for each stored matrix",
            self.source
        );
        let is_transposed = whole.tensors.packing(&format!("{}.weight", modules[0])) == Packing::Transposed;
        if whole.config[SHARED_LAYERS] == true {
            for (layer, name) in
                (1..trained.layers()).flat_map(|layer| names.iter().map(move |name| (layer, name)))
            {
                tensors.duplicate(name, &in_layer(name, layer))?;
            }
        }
        let ties = Ties::of(&whole.config, &whole.tensors)?;
        tensors.rename(|name| (!is_in_classifier(name)).then(|| ties.with_usual_prefix(name)));
        // Whole names, since to `peft` an ending such as `dense` would also mean matrices of the head.
        let targets = Vec::from_iter(tensors.names().filter_map(|name| name.strip_suffix(A)));
        let heads =
            tensors.names().filter(|name| is_in_classifier(name)).filter_map(|name| name.split('.').next());
        let (heads, output) = (BTreeSet::from_iter(heads), trained.output()?);
        let task = match output {
            Output::NextToken => Some("CAUSAL_LM"),
            Output::SequenceLabel => Some("SEQ_CLS"),
            Output::TokenLabel => Some("TOKEN_CLS"),
            Output::MaskedToken => None,
        };
        let class = json!({ "base_model_class": families::class_name(&whole.config, output)?, "parent_library": "transformers" });
        let config = json!({
            "peft_type": "LORA", "task_type": task, "auto_mapping": task.is_none().then_some(class),
            "base_model_name_or_path": adapter::BASE_IN_RUN, "r": lora.rank, "lora_alpha": lora.alpha,
            "target_modules": targets, "fan_in_fan_out": is_transposed,
            "modules_to_save": (!heads.is_empty()).then_some(heads), "inference_mode": true,
        });
        tensors.rename(|name| Some(format!("{}{name}", adapter::WRAPPER)));
        tensors.write(&folder.join(adapter::WEIGHTS))?;
        write_file(&folder.join(adapter::CONFIG), format!("{config:#}\n").as_bytes())
    }
}
