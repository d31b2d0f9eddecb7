//! [`Checkpoint`]'s attention on text, for a model that was opened as an import.

use std::{marker::PhantomData, path::Path};

use crate::{
    Result,
    hub::{Checkpoint, Loading},
    lego::exchange::TextModel,
    model::Site,
    observe::TextReport,
    prompts::Prompt,
};

/// An imported model, and tokenised texts to measure it on. [`Checkpoint`] does the same for every family.
#[derive(Debug)]
pub struct Reading<'a> {
    checkpoint: Checkpoint,
    prompts: Vec<Prompt>,
    model: PhantomData<&'a TextModel>,
}

impl<'a> Reading<'a> {
    /// No text is ever cut short: one that is longer than the model's positions is an error.
    pub fn new(model: &'a TextModel, texts: &[String]) -> Result<Self> {
        let checkpoint = model.checkpoint(Loading::default())?;
        Ok(Self { prompts: checkpoint.prompts(texts, &[])?, checkpoint, model: PhantomData })
    }

    /// Scores every head, and keeps the attention of one text, from 1.
    pub fn measure(&self, shown: usize) -> Result<TextReport> {
        self.checkpoint.attention(&self.prompts, shown)
    }

    /// Writes the tensors at some sites, padded to the longest text.
    pub fn save_capture(&self, path: &Path, sites: &[Site]) -> Result<()> {
        self.checkpoint.save_capture(path, &self.prompts, sites)
    }
}
