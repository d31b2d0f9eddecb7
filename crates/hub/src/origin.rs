//! What a checkpoint was made of: its config, its weights, any adapter, and its tokenizer, which may lie apart.
//!
//! All of it is kept as it was loaded. Nothing is looked up by name again, since a name may have come to mean another model.

use std::path::Path;

use serde_json::Value;
use tch::{Device, Kind, Tensor};

use super::{
    Checkpoint, Files, Loading, LoraConfig, Tensors, TextTokenizer,
    adapter::Adapter,
    blame,
    families::{self, Ties},
    room,
    side_files::{SideFiles, hub_name, vocabulary_in},
    text_run,
};
use data::{Error, Result, store::write_file};
use model::Model;

/// The Python package sets this in the config of a model whose adapter it has merged. Such a model is no base for another.
pub(crate) const HAS_ADAPTER: &str = "lego_interp_merged_adapter";
/// In the config of a run's first snapshot, the model on the hub that the run's adapters also fit.
pub(crate) const HUB_BASE: &str = "lego_interp_base";

/// A model's config, and its tensors under their stored names.
#[derive(Debug)]
pub(crate) struct StoredModel {
    /// A folder or a hub name.
    pub name: String,
    pub config: Value,
    pub tensors: Tensors,
    pub generation_config: SideFiles,
}

impl StoredModel {
    fn open(files: &Files, mut config: Value) -> Result<Self> {
        let tensors = Tensors::open(&files.weight_files()?, Device::Cpu, Kind::Float);
        let mut tensors = tensors.map_err(blame(&files.name))?;
        families::keep_text_model(&config, &mut tensors, "");
        let joined = Ties::of(&config, &tensors).and_then(|ties| ties.join(&mut config, &mut tensors));
        joined
            .and_then(|()| families::share_layers(&mut config, &mut tensors))
            .map_err(blame(&files.name))?;
        let generation_config = SideFiles::of_generation_config(files)?;
        Ok(Self { name: files.name.clone(), config, tensors, generation_config })
    }

    /// A second handle, whose tensors are yet to be handed out. No weights are copied.
    pub fn share(&self, loading: Loading) -> Self {
        let mut tensors = self.tensors.share(loading.device, loading.matmul_dtype());
        tensors.keeps_half = !loading.widens;
        Self {
            name: self.name.clone(),
            config: self.config.clone(),
            tensors,
            generation_config: self.generation_config.clone(),
        }
    }

    pub fn read(&mut self) -> Result<families::Loaded> {
        families::read(&self.name, &self.config, &mut self.tensors).map_err(blame(&self.name))
    }

    /// Writes all but the tokenizer. `config.json` comes last, since it is what makes the folder a model.
    pub fn write(&mut self, folder: &Path, hub_base: Option<&str>) -> Result<()> {
        self.config["dtype"] = self.tensors.format_name().into();
        let settings = self.config.as_object_mut().ok_or_else(|| Error::file(&self.name, "has no config"))?;
        settings.retain(|key, _| !["torch_dtype", HAS_ADAPTER, HUB_BASE].contains(&key.as_str()));
        settings.extend(hub_base.map(|name| (HUB_BASE.to_owned(), name.into())));
        self.generation_config.write(folder)?;
        self.tensors.write(&folder.join("model.safetensors"))?;
        write_file(&folder.join("config.json"), format!("{:#}\n", self.config).as_bytes())
    }
}

/// A model that has been found, but whose weights have not been fetched.
pub struct Source<'a> {
    files: &'a Files,
    adapter: Option<Adapter<'a>>,
    base: Base<'a>,
    /// The `config.json` of the whole model, or of the adapter's base; of a multimodal model, the text model's part.
    pub config: Value,
    warnings: Vec<String>,
}

/// Where the config and the whole weights are.
enum Base<'a> {
    Own,
    Named(Files),
    Earlier(&'a StoredModel),
}

impl<'a> Source<'a> {
    /// An adapter is applied to the earlier checkpoint's weights, or else to the base that it names. An adapter of
    /// a run is always applied to the run's own start.
    pub fn find(files: &'a Files, earlier: Option<&'a Checkpoint>) -> Result<Self> {
        let Some(adapter) = Adapter::open(files)? else {
            return Ok(Self {
                files,
                adapter: None,
                base: Base::Own,
                config: families::text_config(files.config()?),
                warnings: Vec::new(),
            });
        };
        let (named, earlier) = (adapter.base(), earlier.filter(|_| adapter.own_base().is_none()));
        let is_other_revision = |first: &StoredModel| {
            let named = named.as_deref().filter(|named| named.contains('@')).and_then(hub_name);
            named
                .zip(hub_name(&first.name))
                .is_some_and(|(named, first)| named.0 == first.0 && named.1 != first.1)
        };
        let first = earlier.and_then(|earlier| Some((&earlier.source, earlier.origin.as_ref()?)));
        let first = first.filter(|(_, Origin { base, whole, .. })| {
            // If the earlier checkpoint is an adapter too, nobody has chosen its base for this one.
            let has_other_base =
                base.name != whole.name && named.as_ref().is_some_and(|named| *named != base.name);
            base.config[HAS_ADAPTER] != true && !is_other_revision(base) && !has_other_base
        });
        let mut warnings = Vec::new();
        let (config, base) = match (first, named) {
            (Some((first_name, Origin { base: first, .. })), named) => {
                let last =
                    |name: &str| name.trim_end_matches('/').rsplit(['/', ':']).next().map(str::to_lowercase);
                warnings.extend(named.filter(|named| last(named) != last(&first.name)).map(|named| {
                    format!("{} says that it was trained on {named}, and is applied to the weights of {first_name}.", files.name)
                }));
                (first.config.clone(), Base::Earlier(first))
            }
            (None, Some(named)) => {
                let found = Files::open(&named)
                    .and_then(|base| Ok((families::text_config(base.config()?), Base::Named(base))));
                found.map_err(|error| {
                    files.problem(format!(
                        "is an adapter whose base model does not open ({error}). If the base has moved, correct \
                         base_model_name_or_path in adapter_config.json"
                    ))
                })?
            }
            (None, None) => {
                return Err(files.problem(
                    "is an adapter that names no base model; set base_model_name_or_path in adapter_config.json",
                ));
            }
        };
        Ok(Self { files, adapter: Some(adapter), base, config, warnings })
    }

    pub fn is_adapter(&self) -> bool {
        self.adapter.is_some()
    }

    /// The model's own files if they hold a tokenizer, or else those of an adapter's base.
    pub fn tokenizer_files(&self) -> Result<&Files> {
        Ok(match &self.base {
            Base::Named(base) if vocabulary_in(self.files)?.is_none() => base,
            _ => self.files,
        })
    }

    /// The model without any adapter, and with it.
    pub(crate) fn open(&self, loading: Loading) -> Result<[StoredModel; 2]> {
        let base = match &self.base {
            Base::Own => StoredModel::open(self.files, self.config.clone())?,
            Base::Named(files) => StoredModel::open(files, self.config.clone())?,
            Base::Earlier(first) => first.share(loading),
        };
        let mut whole = StoredModel { name: self.files.name.clone(), ..base.share(loading) };
        if let Some(adapter) = &self.adapter {
            adapter.merge(&mut whole.config, &mut whole.tensors).map_err(blame(&self.files.name))?;
        }
        Ok([base, whole])
    }
}

/// What a loaded checkpoint keeps, in order to be saved or to serve as an adapter's base. It shares the model's memory.
#[derive(Debug)]
pub struct Origin {
    /// The model without any adapter.
    pub(crate) base: StoredModel,
    pub(crate) whole: StoredModel,
    pub(crate) tokenizer_files: SideFiles,
    pub(crate) loading: Loading,
    /// `NAME@COMMIT` of a model on the hub that has these weights, but for a new classifier.
    pub(crate) on_hub: Option<String>,
    /// The LoRA that the model is being trained with.
    pub(crate) lora: Option<LoraConfig>,
}

impl Checkpoint {
    /// A Hugging Face folder, an adapter's, or `hf:NAME[@REVISION]`. The earlier checkpoint supplies what those files
    /// lack: an adapter's base, and the tokenizer that a trainer leaves out.
    pub(crate) fn of_hugging_face(name: &str, earlier: Option<&Self>, loading: Loading) -> Result<Self> {
        let files = Files::open(name)?;
        let source = Source::find(&files, earlier)?;
        let earlier = earlier.filter(|_| source.adapter.as_ref().and_then(Adapter::own_base).is_none());
        // An adapter shares most of an earlier checkpoint's memory.
        if !matches!(source.base, Base::Earlier(_)) {
            let unfetched = room::unfetched(&source.config, loading);
            room::check_model(name, &source.config, unfetched, loading).map_err(blame(name))?;
        }
        let (tokenizer, tokenizer_files) =
            match earlier.and_then(|earlier| Some((earlier, earlier.origin.as_ref()?))) {
                Some((earlier, origin)) if vocabulary_in(&files)?.is_none() => {
                    (earlier.tokenizer.clone(), origin.tokenizer_files.clone())
                }
                _ => {
                    let files = source.tokenizer_files()?;
                    (TextTokenizer::of(files)?, SideFiles::of_tokenizer(files)?)
                }
            };
        let [mut base, mut whole] = source.open(loading)?;
        room::check_model(name, &whole.config, whole.tensors.counting(), loading).map_err(blame(name))?;
        let loaded = whole.read()?;
        whole.tensors.keep_unused()?;
        base.tensors.drop_buffers();
        let mut checkpoint = Self::new(name, whole.config.clone(), loaded, tokenizer, loading)?;
        // An adapter of the text model would not fit the multimodal model on the hub.
        let is_whole = !source.is_adapter() && !families::is_multimodal(&files.config()?);
        let on_hub = hub_name(name).zip(files.commit()).filter(|_| is_whole);
        let on_hub = on_hub.map(|((model, _), commit)| format!("{model}@{commit}"));
        // Outside a run, the key may have outlived the weights that it was written for.
        let run = files
            .folder()
            .filter(|folder| folder.ends_with("step-0"))
            .and_then(Path::parent)
            .and_then(text_run);
        let on_hub = on_hub.or(run.and(whole.config[HUB_BASE].as_str()).map(String::from));
        checkpoint.warnings.extend(source.warnings);
        Ok(Self {
            origin: Some(Origin { base, whole, tokenizer_files, loading, on_hub, lora: None }),
            ..checkpoint
        })
    }
}

impl Origin {
    /// A tensor in its stored shape and number format.
    pub fn raw(&self, name: &str) -> Result<Tensor> {
        self.whole.tensors.raw(name)
    }

    /// The names of the weights that no forward pass reads, such as those of a head that is not supported.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.whole.tensors.unused_weights()
    }

    /// Writes a whole Hugging Face folder with some tensors replaced, and returns the model and the tokenizer that it holds.
    pub fn write(
        &self,
        folder: &Path,
        replaced: impl IntoIterator<Item = (String, Tensor)>,
    ) -> Result<(Model, TextTokenizer)> {
        let mut saved = self.whole.share(self.loading);
        replaced.into_iter().for_each(|(name, tensor)| saved.tensors.supply(&name, tensor));
        if saved.config[families::SHARED_LAYERS] == true {
            saved.tensors.repeat_first_layer()?;
        }
        self.tokenizer_files.write(folder)?;
        saved.write(folder, None)?;
        // The file has been compared with the tensors in memory, so no second copy of them is read.
        let files = Files::open(&folder.to_string_lossy())?;
        saved.config = files.config()?;
        Ok((saved.read()?.model, TextTokenizer::of(&files)?))
    }
}
