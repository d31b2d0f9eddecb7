//! Weights that a language model's head shares with another part, and the names under which a file may hold them.
//!
//! A tied tensor is kept under one name, so that changing it changes both of its uses.

use serde_json::Value;

use super::{Tensors, family_of};
use data::Result;

/// What a family calls the tensors that it may tie.
pub(super) struct TiedNames {
    /// What the names of the base model's tensors begin with, in a model that has a head.
    pub prefix: &'static str,
    pub table: &'static str,
    /// The names that the last matrix may have.
    pub matrix: &'static [&'static str],
    /// The head's own bias, and the last matrix's name for it.
    pub bias: Option<[&'static str; 2]>,
    pub is_tied_by_default: bool,
}

/// A family's [`TiedNames`], as one checkpoint spells them.
pub(crate) struct Ties {
    /// The family's prefix, which the checkpoint may lack.
    usual_prefix: &'static str,
    prefix: String,
    pub table: String,
    pub matrix: &'static str,
    spellings: &'static [&'static str],
    bias: Option<[&'static str; 2]>,
    is_tied: bool,
}

impl Ties {
    pub fn of(config: &Value, tensors: &Tensors) -> Result<Self> {
        let names = &family_of(config)?.tied;
        let prefix = match tensors.prefix_of(names.table)? {
            none if none.is_empty() && tensors.names().any(|name| name.starts_with(names.prefix)) => {
                names.prefix.to_owned()
            }
            prefix => prefix,
        };
        Ok(Self {
            usual_prefix: names.prefix,
            table: format!("{prefix}{}", names.table),
            prefix,
            matrix: names.matrix.iter().find(|name| tensors.has(name)).unwrap_or(&names.matrix[0]),
            spellings: names.matrix,
            bias: names.bias,
            is_tied: config["tie_word_embeddings"].as_bool().unwrap_or(names.is_tied_by_default),
        })
    }

    /// The checkpoint's name for a parameter of the model in `transformers`, with or without its head.
    pub fn spelling(&self, name: &str, tensors: &Tensors) -> String {
        let in_base = format!("{}{}", self.prefix, name.strip_prefix(self.usual_prefix).unwrap_or(name));
        match name {
            _ if self.spellings.contains(&name) => self.matrix.to_owned(),
            _ if tensors.has(&in_base) || name.starts_with(self.usual_prefix) => in_base,
            _ => name.to_owned(),
        }
    }

    /// The name that a tensor of the base model has in `transformers`, in a model with a head.
    pub fn with_usual_prefix(&self, name: &str) -> String {
        format!("{}{}", self.usual_prefix, name.strip_prefix(&self.prefix).unwrap_or(name))
    }

    /// Each tied tensor's own name, and the name that it has in the last matrix.
    fn pairs(&self) -> impl Iterator<Item = [&str; 2]> {
        [[self.table.as_str(), self.matrix]].into_iter().chain(self.bias).filter(|_| self.is_tied)
    }

    /// The other name of a tensor that is tied.
    pub fn twin(&self, name: &str) -> Option<&str> {
        self.pairs().find(|pair| pair.contains(&name)).map(|[own, twin]| if own == name { twin } else { own })
    }

    /// Whether a tensor has a row for each token.
    pub fn is_by_token(&self, name: &str) -> bool {
        [self.table.as_str(), self.matrix, "vocab_projector.bias", "decoder.bias"]
            .iter()
            .chain(self.bias.iter().flatten())
            .any(|own| *own == name)
    }

    /// Stores each tied tensor under both of its names.
    pub fn separate(&self, tensors: &mut Tensors) -> Result<()> {
        for [first, second] in self.pairs() {
            match (tensors.has(first), tensors.has(second)) {
                (true, false) => tensors.duplicate(first, second)?,
                (false, true) => tensors.duplicate(second, first)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Keeps each tied tensor under its own name alone. As in `transformers`, a file may hold it under either name or
    /// both; and if the two differ they are not tied, whatever the config says.
    pub fn join(&self, config: &mut Value, tensors: &mut Tensors) -> Result<()> {
        self.separate(tensors)?;
        let pairs = Vec::from_iter(self.pairs().filter(|[own, _]| tensors.has(own)));
        for [own, twin] in &pairs {
            if !tensors.are_equal(own, twin)? {
                config["tie_word_embeddings"] = false.into();
                return Ok(());
            }
        }
        pairs.iter().for_each(|[_, twin]| tensors.remove(twin));
        Ok(())
    }
}
