//! Importing a Hugging Face BERT or ALBERT as a run or a text model.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use super::classifier;
use crate::{
    config::{Config, ConfigBuilder},
    runs::RunWriter,
};
use data::{Result, error::require, interrupt, store::NewFolder};
use hub::{
    Files, Source, TextTokenizer, blame,
    trainable::{Conversion, read_shape, token_labels},
};
use model::ModelConfig;
use train::runs::write_weights;

/// A request to import a BERT or an ALBERT.
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// Folders, or hub names as `[hf:]NAME[@REVISION]`. Several are one LEGO classifier after experiences 1, 2 and so on.
    pub sources: Vec<String>,
    /// Where the tokenizer is, if not with the last source.
    pub tokenizer: Option<String>,
    /// The task of a LEGO classifier. If it is given, the model must be one.
    pub task: Option<ConfigBuilder>,
    /// The group element of each class, in order, if the classifier's own labels do not name elements.
    pub labels: Vec<String>,
    /// Words of the task, each with its tokenizer's word.
    pub words: Vec<(String, String)>,
}

/// The report of an import.
#[derive(Clone, Debug, Serialize)]
pub struct Imported {
    pub model: ModelConfig,
    /// Whether the model is a LEGO classifier, and so a run that every command takes. Every imported model can read
    /// text.
    pub is_run: bool,
    /// The last source's tensors that training does not use. Its head is kept all the same, for text.
    pub unused_tensors: Vec<String>,
    /// A token classifier's labels that name no element, and are not used.
    pub unused_labels: Vec<String>,
    /// The hub's commit that the last source came from; `NAME@COMMIT` gives the same files again.
    pub commit: Option<String>,
    /// What had to be assumed of the tokenizer.
    pub warnings: Vec<String>,
}

impl Import {
    /// The folder must be new or empty, and appears whole or not at all.
    pub fn run(&self, folder: &Path) -> Result<Imported> {
        require!(!self.sources.is_empty(), "there is nothing to import; give a folder or a hub name");
        let staged = NewFolder::begin(folder)?;
        let sources = self.sources.iter().map(|source| Files::open(source)).collect::<Result<Vec<_>>>()?;
        let (mut imported, mut run) = (None, None);
        for (files, experience) in sources.iter().zip(1..) {
            interrupt::check()?;
            let source = Source::find(files, None)?;
            let (shape, _) = read_shape(&source.config).map_err(blame(&files.name))?;
            if !source.is_adapter() {
                self.as_classifier(files, &source.config, &shape.model)?;
            }
            // The tokenizer is checked before the weights, so that a refusal costs no large download.
            let tokenizer = match &self.tokenizer {
                Some(source) => TextTokenizer::of(&Files::open(source)?)?,
                None => {
                    TextTokenizer::of(Source::find(&sources[sources.len() - 1], None)?.tokenizer_files()?)?
                }
            };
            // The first token type is about to be folded into the position table.
            if tokenizer.encode("a", true).is_ok_and(|text| text.get_type_ids().iter().any(|&kind| kind != 0))
            {
                return Err(files.problem(
                    "has a tokenizer that gives a single text a token type other than 0, which is not supported; if the \
                     model was trained without token types, take them out of model_input_names in tokenizer_config.json",
                ));
            }
            // An adapter may bring its own head and vocabulary.
            let mut conversion = Conversion::new(&source)?;
            let model = conversion.weights.shape().model.clone();
            let (config, labels) = self.as_classifier(files, &conversion.config, &model)?;
            let mut unused_labels = labels.clone();
            if let Some(config) = &config {
                require!(
                    run.get_or_insert(config.clone()) == config
                        && experience <= config.story().experiences.len(),
                    "the sources must be one model after each experience of the story, and {} does not fit",
                    files.name
                );
                let weights = classifier::convert(config, &mut conversion, &tokenizer, &self.words, &labels);
                RunWriter::add_imported(
                    staged.path(),
                    config,
                    &self.sources[..experience],
                    &weights.map_err(blame(&files.name))?,
                )?;
                let group = config.story().group;
                unused_labels.retain(|label| group.element(label.trim()).is_none());
            }
            if experience == sources.len() {
                imported = Some(Imported {
                    model,
                    is_run: config.is_some(),
                    unused_tensors: conversion.unused_tensors(),
                    unused_labels,
                    commit: files.commit().map(String::from),
                    warnings: tokenizer.warnings().to_vec(),
                });
                conversion.write(staged.path(), &tokenizer, write_weights)?;
            }
        }
        staged.commit().map(|()| imported.expect("there is a last source"))
    }

    /// Returns the run's config if the model is a LEGO classifier, and the labels if it is a token classifier.
    fn as_classifier(
        &self,
        files: &Files,
        file: &Value,
        model: &ModelConfig,
    ) -> Result<(Option<Config>, Vec<String>)> {
        let own = token_labels(file).map_err(blame(&files.name))?;
        let labels =
            if self.labels.is_empty() { own.clone().unwrap_or_default() } else { self.labels.clone() };
        let builder = self.task.clone().unwrap_or_default().set("task.encoding=tokens")?;
        let config = builder.model(model).without_aids()?.build()?;
        let must_be = self.task.is_some()
            || self.sources.len() > 1
            || !self.labels.is_empty()
            || !self.words.is_empty();
        if must_be && own.is_none() {
            return Err(files.problem(
                "is no token classifier, so it has no task; import it alone, with no other option",
            ));
        }
        let named = classifier::elements(&labels, &config.story().group).iter().flatten().count();
        Ok(((must_be || named > 1).then_some(config), labels))
    }
}
