//! A model's tensors, in one safetensors file or several.

use std::collections::{BTreeMap, BTreeSet};

use super::{Files, names, read_json};
use crate::{
    Result,
    model::{Layout, Shape, Weights},
    store::{OpenFile, TensorReader},
};

pub(crate) const FILES: [&str; 2] = ["model.safetensors", "model.safetensors.index.json"];

pub(crate) struct Shards<'a> {
    files: &'a Files,
    readers: Vec<TensorReader>,
    /// Each tensor that is still unused: under today's spelling, its shard and its name there.
    unused: BTreeMap<String, (usize, String)>,
}

fn shard_names(files: &Files) -> Result<BTreeSet<String>> {
    if files.get(FILES[0])?.is_some() {
        return Ok([FILES[0].to_owned()].into());
    }
    let Some(index) = files.get(FILES[1])? else {
        return Err(files.problem(
            "has no model.safetensors. A pickle (pytorch_model.bin) can run code, so it is not read; convert one that \
             you trust in Python, with the class that it was saved from: \
             AutoModelForTokenClassification.from_pretrained(SOURCE).save_pretrained(FOLDER), or AutoModel for a bare \
             encoder",
        ));
    };
    let index = read_json(&index)?;
    let plain = |name: &&str| !name.contains(['/', '\\']) && name.ends_with(".safetensors");
    let names = index["weight_map"]
        .as_object()
        .into_iter()
        .flatten()
        .map(|(_, name)| name.as_str().filter(plain).map(String::from));
    names
        .collect::<Option<_>>()
        .ok_or_else(|| files.problem(format!("has a damaged {}; save the model again", FILES[1])))
}

impl Files {
    /// The safetensors file, or its shards.
    pub fn weight_files(&self) -> Result<Vec<std::path::PathBuf>> {
        let find = |shard: &String| {
            self.get(shard)?
                .ok_or_else(|| self.problem(format!("lacks its shard {shard}; copy the model again")))
        };
        shard_names(self)?.iter().map(find).collect()
    }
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
        for (name, parameter) in parameters {
            weights.values_mut()[parameter.range].copy_from_slice(&self.take(&name, &parameter.shape)?);
        }
        let positions = weights.get_mut("embedding.positions.weight").unwrap_or_default();
        positions.iter_mut().zip(types[..width].iter().cycle()).for_each(|(value, added)| *value += added);
        Ok(weights)
    }

    pub fn unused(self) -> Vec<String> {
        self.unused.into_values().map(|(_, name)| name).collect()
    }
}
