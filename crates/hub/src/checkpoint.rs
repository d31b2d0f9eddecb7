//! A model of any family with its tokenizer, opened straight from its files.

use tch::{Device, Kind};

use super::{
    Origin, RunSnapshot, TextTokenizer,
    families::{Loaded, Numbering},
};
use data::{Error, Result};
use model::{Model, Output};

/// How to run a checkpoint. The default is f32 on the CPU, with the tokens that its tokenizer gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loading {
    pub device: Device,
    /// Whether the layers' matrix products are in bfloat16. The arithmetic of queries, keys, biases, the stream, the
    /// norms and the head stays in f32.
    pub bf16: bool,
    /// Whether to hold weights in f32 although their file has them in half precision, as training does. It doubles
    /// their memory, and changes no result beyond rounding.
    pub widens: bool,
    /// Whether to put the start token before every text, if the tokenizer does not.
    pub start_token: bool,
    /// Whether every text is a user's message, which the chat template wraps and asks a reply to.
    pub chat: bool,
}

impl Loading {
    pub fn matmul_dtype(self) -> Kind {
        if self.bf16 { Kind::BFloat16 } else { Kind::Float }
    }
}

impl Default for Loading {
    fn default() -> Self {
        Self { device: Device::Cpu, bf16: false, widens: false, start_token: false, chat: false }
    }
}

/// A pretrained model, and what turns text into its prompts.
#[derive(Debug)]
pub struct Checkpoint {
    pub source: String,
    /// The model's `config.json`, or an import's `[model]`.
    pub settings: serde_json::Value,
    pub model: Model,
    pub tokenizer: TextTokenizer,
    pub numbering: Numbering,
    /// A classifier's classes.
    pub labels: Vec<String>,
    /// The token that is put before every text that does not begin with it.
    pub start_token: Option<u32>,
    /// See [`Loading::chat`].
    pub chat: bool,
    /// The files and tensors that the checkpoint was loaded from. It is `None` for an import.
    pub origin: Option<Origin>,
    /// The snapshot of a run on text that the checkpoint was opened as.
    pub snapshot: Option<RunSnapshot>,
    pub(super) warnings: Vec<String>,
}

impl Checkpoint {
    /// The options with which the checkpoint was loaded.
    pub fn loading(&self) -> Loading {
        Loading {
            device: self.model.device(),
            bf16: self.model.is_bf16(),
            widens: self.origin.as_ref().is_some_and(|origin| origin.loading.widens),
            start_token: self.start_token.is_some(),
            chat: self.chat,
        }
    }

    pub(crate) fn new(
        source: &str,
        settings: serde_json::Value,
        loaded: Loaded,
        tokenizer: TextTokenizer,
        loading: Loading,
    ) -> Result<Self> {
        let Loaded { model, numbering, labels } = loaded;
        let lacking =
            || Error::Usage(format!("the tokenizer of {source} has no start token; leave that option out"));
        let start_token =
            loading.start_token.then(|| tokenizer.start_id().ok_or_else(lacking)).transpose()?;
        if loading.chat {
            tokenizer.check_chat_template(source)?;
        }
        let (source, warnings) = (source.to_owned(), tokenizer.warnings().to_vec());
        Ok(Self {
            source,
            settings,
            model,
            tokenizer,
            numbering,
            labels,
            start_token,
            chat: loading.chat,
            origin: None,
            snapshot: None,
            warnings,
        })
    }

    /// The folder or hub name that it came from.
    pub fn source(&self) -> &str {
        &self.source
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Warnings about the checkpoint's files, to show to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Tokens as the tokenizer's vocabulary spells them.
    pub fn tokens(&self, ids: &[u32]) -> Vec<String> {
        ids.iter().map(|&id| self.tokenizer.token(id).unwrap_or_else(|| format!("<{id}>"))).collect()
    }

    /// The ids of a text alone, without any tokens that frame a prompt.
    pub fn ids_of(&self, text: &str) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, false)?.get_ids().to_vec())
    }

    /// Whether each token frames or pads a text, as `[CLS]` does. The mask and the unknown token stand for words.
    pub fn special(&self, ids: &[u32]) -> Vec<bool> {
        ids.iter().map(|&id| self.tokenizer.is_special(id) && !self.tokenizer.stands_for_a_word(id)).collect()
    }

    /// Gives the checkpoint another name in reports.
    #[must_use]
    pub fn named(self, source: &str) -> Self {
        Self { source: source.to_owned(), ..self }
    }

    /// What a logit stands for: a classifier's label, or else a token as readable text.
    pub fn class_name(&self, id: u32) -> String {
        match self.model.output() {
            Ok(Output::SequenceLabel | Output::TokenLabel) => {
                self.labels.get(id as usize).cloned().unwrap_or_default()
            }
            _ => self.text_of(id),
        }
    }
}

/// Whether this many more bytes fit in main memory.
pub fn fits_in_memory(bytes: u128) -> bool {
    model::memory::fits(Device::Cpu, bytes).unwrap_or(true)
}
