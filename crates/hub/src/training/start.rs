//! The model that training starts from: random weights, or a pretrained model with a new head.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tch::{Device, Kind};

use super::{Architecture, architecture::in_model_table};
use crate::{
    Checkpoint, Files, Loading, Origin, Tensors, TextTokenizer, blame, families,
    origin::{HAS_ADAPTER, HUB_BASE, StoredModel},
    side_files::SideFiles,
    tokenizer::files_of_words,
};
use data::{Error, Result, error::require, store::write_file};
use model::{Model, NamedParameter, Output};

/// The keys of `config.json` that say how a model was stored, and not what it computes.
const ABOUT_THE_FILE: [&str; 6] =
    ["_name_or_path", "dtype", "torch_dtype", "transformers_version", HAS_ADAPTER, HUB_BASE];

pub(super) fn is_classifier(output: Output) -> bool {
    matches!(output, Output::SequenceLabel | Output::TokenLabel)
}

/// Writes a head into a config, unless the model or its tokenizer cannot have one of that kind.
fn set_head(
    config: &mut Value,
    (is_causal, tokenizer): (bool, &TextTokenizer),
    output: Output,
    labels: &[String],
) -> Result<()> {
    let class = families::class_name(config, output)?;
    let family = families::class_prefix(config)?;
    match output {
        Output::NextToken => {
            require!(
                is_causal,
                "{family} sees later tokens, so it cannot learn to predict the next one; use a decoder such as gpt2, or \
                 train on masked tokens or labels"
            );
        }
        Output::MaskedToken => {
            require!(
                !is_causal,
                "{family} is a decoder, which has no head for masked tokens; use an encoder such as bert, or train on \
                 the next token"
            );
            require!(
                tokenizer.mask_id().is_some(),
                "the tokenizer has no mask token, so the model cannot be trained on masked tokens; use an encoder's tokenizer"
            );
        }
        Output::SequenceLabel | Output::TokenLabel => {
            let distinct = BTreeSet::from_iter(labels).len();
            require!(
                distinct >= 2,
                "a classifier needs two or more labels, and the examples have {distinct}"
            );
            require!(distinct == labels.len(), "a classifier's labels must all differ");
        }
    }
    config["architectures"] = json!([class]);
    if let Some(settings) = config.as_object_mut() {
        settings
            .retain(|key, _| !["id2label", "label2id", "num_labels", "problem_type"].contains(&key.as_str()));
    }
    if is_classifier(output) {
        let numbered = || labels.iter().map(String::as_str).enumerate();
        config["id2label"] = numbered().map(|(id, label)| (id.to_string(), label)).collect();
        config["label2id"] = numbered().map(|(id, label)| (label, id)).collect();
    }
    Ok(())
}

/// The tokenizer that will be read from these files once they are saved beside this config.
fn read_beside(files: &SideFiles, config: &Value) -> Result<TextTokenizer> {
    let folder = tempfile::tempdir().map_err(Error::io(std::env::temp_dir()))?;
    files.write(folder.path())?;
    write_file(&folder.path().join("config.json"), config.to_string().as_bytes())?;
    TextTokenizer::of(&Files::open(&folder.path().to_string_lossy())?)
}

/// A tokenizer with one token for each of `words`.
pub(super) fn word_tokenizer(
    words: &[String],
    config: &Value,
    model: &Model,
) -> Result<(TextTokenizer, SideFiles)> {
    let has_types = model.embedding.types.as_ref().is_some_and(|types| types.size()[0] > 1);
    let files = files_of_words(words, config, model.is_causal(), has_types)?;
    Ok((read_beside(&files, config)?, files))
}

fn named_tokenizer(name: &str, config: &Value) -> Result<(TextTokenizer, SideFiles)> {
    let source = Files::open(name)?;
    let tokenizer = TextTokenizer::of(&source)?;
    let files = SideFiles::of_tokenizer(&source)?.with_class_of(&tokenizer)?;
    require!(
        read_beside(&files, config)?.is_same_as(&tokenizer)?,
        "`transformers` would split texts differently with the tokenizer of {name} once it is saved with a {} model; \
         name one of that family's own as model.tokenizer, or choose another model.arch",
        families::class_prefix(config)?
    );
    Ok((tokenizer, files))
}

/// Whether a parameter is in the modules that `peft` trains whole beside a classifier's LoRA. BERT's pooler is not.
pub(super) fn is_in_classifier(stored_name: &str) -> bool {
    ["classifier.", "pre_classifier.", "score."].iter().any(|module| stored_name.starts_with(module))
}

impl Checkpoint {
    /// A model with seeded random weights, distributed as `transformers` draws them. Unless the architecture names a
    /// tokenizer, each of `words` is a token. `labels` are a classifier's classes.
    pub fn random(
        architecture: &Architecture,
        words: &[String],
        output: Output,
        labels: &[String],
        seed: u64,
        loading: Loading,
    ) -> Result<Self> {
        let (config, families::Loaded { model, .. }) = architecture.outline()?;
        let (tokenizer, tokenizer_files) = match &architecture.tokenizer {
            Some(name) => named_tokenizer(name, &config)?,
            None => word_tokenizer(words, &config, &model)?,
        };
        let mut config = architecture.config(&tokenizer)?;
        set_head(&mut config, (model.is_causal(), &tokenizer), output, labels)?;
        let fresh = families::fresh(&config, model.layers(), seed).map_err(in_model_table)?;
        let mut whole = StoredModel {
            name: format!("random-{}", architecture.arch.to_ascii_lowercase()),
            config,
            tensors: Tensors::random(fresh, loading.device, loading.matmul_dtype()),
            generation_config: SideFiles::of_json([]),
        };
        let loaded = whole.read()?;
        loaded.model.head()?;
        let checkpoint = Self::new(&whole.name, whole.config.clone(), loaded, tokenizer, loading)?;
        let origin =
            Origin { base: whole.share(loading), whole, tokenizer_files, loading, on_hub: None, lora: None };
        Ok(Self { origin: Some(origin), ..checkpoint })
    }

    /// This model with a head of that kind. It keeps its own head if that is of the kind, and has all of `labels`; so
    /// look classes up in [`Checkpoint::labels`]. Otherwise the weights that it lacks are drawn from the seed.
    pub fn with_head(mut self, output: Output, labels: &[String], seed: u64) -> Result<Self> {
        let old_output = self.model.output().ok();
        let has_labels = !is_classifier(output) || labels.iter().all(|label| self.labels.contains(label));
        if old_output == Some(output) && has_labels {
            return Ok(self);
        }
        let origin = self.take_stored()?;
        let mut whole = origin.whole.share(origin.loading);
        set_head(&mut whole.config, (self.model.is_causal(), &self.tokenizer), output, labels)?;
        // Another classifier's last matrix, which may not even have been read.
        let is_last = |name: &&str| {
            is_in_classifier(name) && !name.starts_with("pre_classifier.") && !name.contains(".dense.")
        };
        let discarded = Vec::from_iter(whole.tensors.names().filter(is_last).map(String::from));
        discarded.iter().for_each(|name| whole.tensors.remove(name));

        let before = BTreeSet::from_iter(whole.tensors.names().map(String::from));
        let fresh = families::fresh(&whole.config, self.model.layers(), seed);
        whole.tensors.fresh = Some(fresh.map_err(blame(&self.source))?);
        let loaded = whole.read()?;
        loaded.model.head()?;
        whole.tensors.drop_unused();
        let is_on_hub = discarded.is_empty()
            && whole.tensors.names().all(|name| before.contains(name) || is_in_classifier(name));
        if !is_classifier(output) && whole.tensors.names().any(|name| !before.contains(name)) {
            self.warnings.push(format!(
                "{} has no head for the {output}, so that starts from random weights.",
                self.source
            ));
        } else if !discarded.is_empty() && is_classifier(output) {
            self.warnings.push(format!(
                "The classifier of {} is not for these labels, so a new one starts from random weights.",
                self.source
            ));
        }
        let on_hub = origin.on_hub.filter(|_| is_on_hub);
        Ok(Self {
            settings: whole.config.clone(),
            model: Model { head: loaded.model.head, ..self.model },
            labels: loaded.labels,
            origin: Some(Origin { base: whole.share(origin.loading), whole, on_hub, ..origin }),
            ..self
        })
    }

    /// The SHA-256 of the model's settings, tokenizer and weights. It is the same however a file stored the weights.
    pub fn digest(&self) -> Result<String> {
        let mut hash = Sha256::new();
        let settings = self.settings.as_object().into_iter().flatten();
        let settings =
            BTreeMap::from_iter(settings.filter(|(key, _)| !ABOUT_THE_FILE.contains(&key.as_str())));
        hash.update(json!([settings, self.tokenizer.definition()?]).to_string());
        for NamedParameter { name, tensor, .. } in self.model.named_parameters() {
            hash.update(format!("{name} {:?}\n", tensor.size()));
            for rows in tensor.f_split(256, 0)? {
                data::interrupt::check()?;
                let values =
                    rows.f_detach()?.f_to_device(Device::Cpu)?.f_to_kind(Kind::Float)?.f_contiguous()?;
                let mut bytes = vec![0; 4 * values.numel()];
                values.f_copy_data_u8(&mut bytes, values.numel())?;
                hash.update(bytes);
            }
        }
        Ok(format!("{:x}", hash.finalize()))
    }
}
