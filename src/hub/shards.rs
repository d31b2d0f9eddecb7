//! A model's tensors, in one safetensors file or several.

use std::collections::{BTreeMap, BTreeSet};

use super::{Files, names};
use crate::{
    Result,
    model::{Layout, Shape, Weights},
    store::{OpenFile, TensorReader},
};

pub(crate) struct Shards<'a> {
    files: &'a Files,
    readers: Vec<TensorReader>,
    /// Each tensor that is still unused: under today's spelling, its shard and its name there.
    unused: BTreeMap<String, (usize, String)>,
}

impl<'a> Shards<'a> {
    pub fn open(files: &'a Files) -> Result<Self> {
        let mut shards = Self { files, readers: Vec::new(), unused: BTreeMap::new() };
        for path in files.weight_files()? {
            let reader = TensorReader::open(OpenFile::file(&path)?)?;
            for name in reader.names() {
                if shards.unused.insert(names::modern(&name), (shards.readers.len(), name.clone())).is_some()
                {
                    return Err(files.problem(format!("has the tensor `{name}` twice; save the model again")));
                }
            }
            shards.readers.push(reader);
        }
        Ok(shards)
    }

    /// What comes before a name that just one tensor ends with, such as `bert.`.
    pub fn prefix_of(&self, ending: &str) -> Result<String> {
        let prefixes = self.unused.keys().filter_map(|name| name.strip_suffix(ending));
        match prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.')).collect::<Vec<_>>()[..] {
            [prefix] => Ok(prefix.to_owned()),
            [] => Err(self.lacking(ending)),
            [a, b, ..] => Err(self.files.problem(format!(
                "has both `{a}{ending}` and `{b}{ending}`; save one of those models alone"
            ))),
        }
    }

    fn lacking(&self, name: &str) -> crate::Error {
        self.files.problem(format!(
            "has no tensor `{name}`, which its config.json calls for; copy or save the model again"
        ))
    }

    fn check(&self, name: &str, shape: &[usize]) -> Result<()> {
        let (shard, stored) = self.unused.get(name).ok_or_else(|| self.lacking(name))?;
        match self.readers[*shard].shape(stored)? {
            found if found == shape => Ok(()),
            found => Err(self.files.problem(format!(
                "has `{stored}` of shape {found:?}, but its config.json calls for {shape:?}; use the config that was saved with it"
            ))),
        }
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.check(name, shape)?;
        let (shard, stored) = self.unused.remove(name).ok_or_else(|| self.lacking(name))?;
        self.readers[shard].read_floats(&stored)
    }

    /// The encoder. An input is one segment, so the first token type is added to every position.
    pub fn encoder(&mut self, shape: &Shape, token_types: usize) -> Result<Weights> {
        let prefix = self.prefix_of(names::WORDS)?;
        let named = |parameter: crate::model::Parameter| {
            Some((format!("{prefix}{}", names::theirs(&parameter.name, &shape.model)?), parameter))
        };
        let parameters: Vec<_> = Layout::new(shape).parameters.into_iter().filter_map(named).collect();
        parameters.iter().try_for_each(|(name, parameter)| self.check(name, &parameter.shape))?;
        let width = shape.model.table_width();
        let types = self.take(&format!("{prefix}{}", names::TOKEN_TYPES), &[token_types, width])?;
        let mut weights = Weights::zeros(shape);
        for (name, parameter) in &parameters {
            weights.values_mut()[parameter.range.clone()]
                .copy_from_slice(&self.take(name, &parameter.shape)?);
        }
        self.refuse_extras(&prefix, parameters.iter().map(|(name, _)| name.as_str()))?;
        let positions = weights.get_mut("embedding.positions.weight").unwrap_or_default();
        positions.iter_mut().zip(types[..width].iter().cycle()).for_each(|(value, added)| *value += added);
        Ok(weights)
    }

    /// A tensor left over among the embeddings or in a layer that is run, such as an adapter's, took part in the
    /// computation. Heads, and layers past those of `config.json`, did not.
    fn refuse_extras<'n>(&self, prefix: &str, used: impl Iterator<Item = &'n str>) -> Result<()> {
        let layer_of = |name: &'n str| {
            let digit = name.rfind(|c: char| c.is_ascii_digit()).filter(|&at| at >= prefix.len())?;
            name.get(..digit + 2)
        };
        let embeddings = format!("{prefix}embeddings.");
        let layers = BTreeSet::from_iter(used.filter_map(layer_of));
        let is_extra = |name: &&String| {
            !name.ends_with("_ids")
                && (name.starts_with(&embeddings) || layers.iter().any(|layer| name.starts_with(layer)))
        };
        self.unused.keys().find(is_extra).map_or(Ok(()), |name| {
            Err(self.files.problem(format!(
                "has the tensor `{name}` inside its encoder, which a plain BERT or ALBERT has no place for. If it is an \
                 adapter's, merge that into the weights; if it plays no part, `from_pretrained` and `save_pretrained` drop it"
            )))
        })
    }

    pub fn unused(self) -> Vec<String> {
        self.unused.into_values().map(|(_, name)| name).collect()
    }
}
