//! A LoRA adapter as `peft` saves it, merged into its base model's tensors.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use tch::{Device, Kind};

use super::{
    Files, Tensors, blame,
    families::{self, Ties},
    read_json,
};
use data::{
    Result,
    error::{require, usage},
};
use model::Output;

pub(super) const CONFIG: &str = "adapter_config.json";
pub(super) const WEIGHTS: &str = "adapter_model.safetensors";
/// The base of an adapter that is a snapshot of a run, from the adapter's own folder.
pub(super) const BASE_IN_RUN: &str = "../step-0";
/// The folder, within an exported adapter's, that holds a base which is not on the hub.
pub(super) const BASE_IN_EXPORT: &str = "base";
/// The names of an exported classifier's labels, for which `peft` has no place.
pub(super) const LABELS: &str = "id2label.json";
/// What `peft` puts before the name of each tensor.
pub(super) const WRAPPER: &str = "base_model.model.";
const IN_PYTHON: &str = "open it with `peft` and pass that model to `lego_interp.load`, or save the result of its \
                         `merge_and_unload` with `save_pretrained`";
/// The settings that are read here, that the stored tensors already show, or that matter only in training. Any other
/// one may change what the adapter computes, unless it is empty.
const UNDERSTOOD: [&str; 24] = [
    "auto_mapping",
    "base_model_name_or_path",
    "bias",
    "ensure_weight_tying",
    "eva_config",
    "exclude_modules",
    "fan_in_fan_out",
    "inference_mode",
    "init_lora_weights",
    "layers_pattern",
    "layers_to_transform",
    "lora_alpha",
    "lora_dropout",
    "megatron_core",
    "modules_to_save",
    "peft_type",
    "peft_version",
    "qalora_group_size",
    "r",
    "rank_pattern",
    "revision",
    "target_modules",
    "task_type",
    "use_rslora",
];
/// The endings of the two factors of a change to a matrix, and to an embedding table.
const FACTORS: [[&str; 2]; 2] =
    [[".lora_A.weight", ".lora_B.weight"], [".lora_embedding_A", ".lora_embedding_B"]];
/// The modules that only a classifier has, or a model that answers questions.
const NEW_HEADS: [&str; 5] = ["classifier", "pre_classifier", "score", "pooler", "qa_outputs"];
/// The endings of the classes that have no head, or that hold a text model within them.
const WITHOUT_TEXT_HEAD: [&str; 3] = ["Model", "TextModel", "ForConditionalGeneration"];

pub(super) struct Adapter<'a> {
    files: &'a Files,
    config: Value,
}

impl<'a> Adapter<'a> {
    /// The adapter of a folder or repository, if it holds one.
    pub fn open(files: &'a Files) -> Result<Option<Self>> {
        // If the hub is out of reach, the error should name the file that users know.
        files.get("config.json")?;
        let Some(path) = files.get(CONFIG)? else { return Ok(None) };
        if files.has_weights()? {
            return Err(files.problem(format!(
                "holds an adapter ({CONFIG}) beside a whole model, which may or may not include it already; give a \
                 folder with the model's files alone, or one with the adapter's"
            )));
        }
        let adapter = Self { config: read_json(&path)?, files };
        adapter.check().map_err(blame(&files.name))?;
        Ok(Some(adapter))
    }

    /// The base model that the adapter names, as `NAME@REVISION` if it names a revision. A folder has no revisions.
    pub fn base(&self) -> Option<String> {
        let text = |key: &str| self.config[key].as_str().filter(|text| !text.is_empty());
        let name = text("base_model_name_or_path")?;
        if let Some(own) = self.own_base() {
            return Some(own.to_string_lossy().into_owned());
        }
        let revision = text("revision").filter(|_| !Path::new(name).exists());
        Some(revision.map_or(name.to_owned(), |revision| format!("{name}@{revision}")))
    }

    /// The base that moves with the adapter: a run's first snapshot, or the one that was exported with it.
    pub fn own_base(&self) -> Option<PathBuf> {
        let (folder, name) = (self.files.folder()?, self.config["base_model_name_or_path"].as_str()?);
        match name {
            BASE_IN_RUN => Some(folder.join(name)),
            _ => Some(folder.join(BASE_IN_EXPORT))
                .filter(|base| Path::new(name).ends_with(BASE_IN_EXPORT) && base.is_dir()),
        }
    }

    fn check(&self) -> Result<()> {
        let is_empty = |value: &Value| [Value::Null, json!(false), json!({}), json!([])].contains(value);
        let mut settings = self.config.as_object().into_iter().flatten();
        let unknown = settings.find(|(key, value)| !UNDERSTOOD.contains(&key.as_str()) && !is_empty(value));
        // The other ways to start also change the base model's weights.
        let plain_starts =
            [Value::Null, json!(true), json!(false), json!("gaussian"), json!("eva"), json!("orthogonal")];
        let odd = (self.config["peft_type"] != "LORA")
            .then_some("peft_type")
            .or(unknown.map(|(key, _)| key.as_str()))
            .or((!plain_starts.contains(&self.config["init_lora_weights"])).then_some("init_lora_weights"));
        odd.map_or(Ok(()), |key| {
            Err(usage!("has {key} = {} in {CONFIG}, which is not implemented; {IN_PYTHON}", self.config[key]))
        })
    }

    /// Changes a base model's config and tensors into those of the model that `peft` makes of the two. Errors are
    /// phrases that follow the adapter's name.
    pub fn merge(&self, config: &mut Value, base: &mut Tensors) -> Result<()> {
        let lacking = || usage!("has no {WEIGHTS}; save the adapter again with safetensors");
        let mut own =
            Tensors::open(&[self.files.get(WEIGHTS)?.ok_or_else(lacking)?], Device::Cpu, Kind::Float)?;
        require!(own.names().next().is_some(), "has no tensor in {WEIGHTS}; save the adapter again");
        families::keep_text_model(config, &mut own, WRAPPER);
        require!(
            own.names().next().is_some(),
            "adapts only the vision tower, which no text passes; give its base model instead"
        );
        let (factors, whole): (Vec<_>, Vec<_>) = own.names().partition(|name| name.contains(".lora_"));

        // An adapter wraps a module, so it changes only one use of a tied tensor.
        let ties = Ties::of(config, base)?;
        ties.separate(base)?;
        // What the adapter stores of the base model itself comes first, and the modules that it trained go over that.
        let (trained, shared): (Vec<_>, Vec<_>) = whole.iter().partition(|name| self.is_trained_copy(name));
        for name in shared {
            self.replace(name, &own, &ties, true, base)?;
        }
        for name in trained {
            self.replace(name, &own, &ties, false, base)?;
        }
        for name in factors {
            self.add_product(name, &own, &ties, config["model_type"] == "gpt2", base)?;
        }
        ties.join(config, base)?;
        families::share_layers(config, base)?;
        if let Some(&[tokens, _]) = base.shape(&ties.table) {
            config["vocab_size"] = tokens.into();
        }
        self.choose_head(config, &own)
    }

    /// Whether a tensor is in the adapter's own copy of a module, which `modules_to_save` asks for.
    fn is_trained_copy(&self, name: &str) -> bool {
        let mut modules =
            self.config["modules_to_save"].as_array().into_iter().flatten().filter_map(Value::as_str);
        // `ensure_weight_tying` gives the head the embedding's copy, without listing the head there.
        let follows_copy = self.config["ensure_weight_tying"] == true && name.ends_with(".weight");
        ![".original_module.", ".base_layer."].iter().any(|wrapped| name.contains(wrapped))
            && (follows_copy || modules.any(|module| name.contains(&format!("{module}."))))
    }

    fn replace(
        &self,
        name: &str,
        own: &Tensors,
        ties: &Ties,
        keeps_tie: bool,
        base: &mut Tensors,
    ) -> Result<()> {
        let target = ties.spelling(&unwrapped(name), base);
        let is_new_head = target.split('.').any(|part| NEW_HEADS.contains(&part));
        // A vocabulary may have been resized.
        let free_axes = usize::from(ties.is_by_token(&target));
        let fits = base
            .shape(&target)
            .zip(own.shape(name))
            .is_some_and(|(old, new)| old.get(free_axes..) == new.get(free_axes..));
        require!(
            fits || is_new_head,
            "replaces `{target}`, which the base model lacks or has in another shape; give its own base, or {IN_PYTHON}"
        );
        base.supply(&target, own.raw(name)?);
        ties.twin(&target).filter(|_| keeps_tie).map_or(Ok(()), |twin| base.duplicate(&target, twin))
    }

    fn add_product(
        &self,
        name: &str,
        own: &Tensors,
        ties: &Ties,
        is_gpt2: bool,
        base: &mut Tensors,
    ) -> Result<()> {
        let found = FACTORS
            .iter()
            .find_map(|pair| Some((pair, pair.iter().find_map(|ending| name.strip_suffix(ending))?)));
        let (endings, module) = found.ok_or_else(|| {
            usage!("has the tensor `{name}`, of a kind that is not implemented; {IN_PYTHON}")
        })?;
        let factor = |ending: &str| {
            Ok::<_, data::Error>(own.raw(&format!("{module}{ending}"))?.f_to_kind(Kind::Float)?)
        };
        let down = factor(endings[0])?;
        if name.ends_with(endings[1]) {
            return Ok(());
        }
        let target = ties.spelling(&unwrapped(&format!("{module}.weight")), base);
        require!(
            base.has(&target),
            "adapts `{target}`, which the base model lacks; give its own base, or {IN_PYTHON}"
        );
        let (rank, alpha) = (down.size2()?.0 as f64, self.config["lora_alpha"].as_f64().unwrap_or(8.0));
        let scale = alpha / if self.config["use_rslora"] == true { rank.sqrt() } else { rank };
        let up = factor(endings[1])?.f_mul_scalar(scale)?;
        // Tables, and the matrices of GPT-2's layers, are stored as `[in, out]`.
        match *endings == FACTORS[1] || is_gpt2 && module.contains(".c_") {
            true => base.adapt(&target, down.f_tr()?, up.f_tr()?),
            false => base.adapt(&target, up, down),
        }
    }

    /// An adapter for a task puts that task's head on the base model, whichever head the base was saved with.
    fn choose_head(&self, config: &mut Value, own: &Tensors) -> Result<()> {
        let family = families::class_prefix(config)?;
        let class = match self.config["task_type"].as_str() {
            Some("SEQ_CLS") => Some(families::class_name(config, Output::SequenceLabel)?),
            Some("TOKEN_CLS") => Some(families::class_name(config, Output::TokenLabel)?),
            Some("QUESTION_ANS") => Some(format!("{family}ForQuestionAnswering")),
            Some("CAUSAL_LM") => Some(families::class_name(config, Output::NextToken)?),
            // A model without a head has no logits of its own, so the base model's head stays.
            _ => self.config["auto_mapping"]["base_model_class"]
                .as_str()
                .filter(|class| {
                    class.strip_prefix(family).is_some_and(|ending| !WITHOUT_TEXT_HEAD.contains(&ending))
                })
                .map(String::from),
        };
        let last_matrices = ["score.weight", "classifier.weight", "classifier.out_proj.weight"];
        let last = own.names().find(|name| last_matrices.contains(&unwrapped(name).as_str()));
        if let Some(class) = class {
            config["architectures"] = json!([class]);
        }
        if let Some(&[classes, _]) = last.and_then(|name| own.shape(name)) {
            require!(
                config["architectures"][0].as_str().is_some_and(|class| class.ends_with("Classification")),
                "holds a classifier, but does not say of which kind; set task_type in {CONFIG} to SEQ_CLS or TOKEN_CLS"
            );
            config["num_labels"] = classes.into();
            if let Some(path) =
                self.files.folder().map(|folder| folder.join(LABELS)).filter(|path| path.exists())
            {
                config["id2label"] = read_json(&path)?;
            }
        }
        Ok(())
    }
}

/// A tensor's name without the wrappers that `peft` puts around the model and its modules.
fn unwrapped(name: &str) -> String {
    let wrappers = ["base_layer", "original_module", "modules_to_save"];
    let parts = name.trim_start_matches(WRAPPER).split('.');
    Vec::from_iter(parts.filter(|part| !wrappers.contains(part))).join(".")
}
