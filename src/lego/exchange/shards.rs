//! A BERT's or an ALBERT's tensors, as the weights of a model that we can train.

use super::names;
use data::Result;
use hub::{Files, Tensors, blame};
use model::{
    Layout, Shape, Weights,
    convert::{sizes, to_vec},
};

/// A tensor's name, shape and values.
pub(super) type Named = (String, Vec<usize>, Vec<f32>);

pub(super) struct Shards<'a> {
    files: &'a Files,
    tensors: Tensors,
}

impl<'a> Shards<'a> {
    pub fn new(files: &'a Files, tensors: Tensors) -> Self {
        Self { files, tensors }
    }

    /// What comes before a name that just one tensor ends with, such as `bert.`.
    pub fn prefix_of(&self, ending: &str) -> Result<String> {
        self.tensors.prefix_of(ending).map_err(blame(&self.files.name))
    }

    pub fn take(&mut self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        let tensor = self.tensors.tensor(name, &sizes(shape)).map_err(blame(&self.files.name))?;
        let values = to_vec(&tensor)?;
        // Not stopping early lets this vectorise.
        match values.iter().fold(true, |all, value| all & value.is_finite()) {
            true => Ok(values),
            false => Err(self
                .files
                .problem(format!("`{name}` holds NaN or infinity; copy or make the file again"))),
        }
    }

    /// The encoder, with the first token type added to every position; and what each token type adds beyond that.
    pub fn encoder(&mut self, shape: &Shape, token_types: usize) -> Result<(Weights, Named)> {
        let (prefix, width) = (self.prefix_of(names::WORDS)?, shape.model.table_width());
        // A config may claim sizes that would not fit in memory.
        for parameter in Layout::new(shape).parameters {
            if let Some(name) = names::theirs(&parameter.name, &shape.model) {
                let checked = self.tensors.check_shape(&format!("{prefix}{name}"), &sizes(&parameter.shape));
                checked.map_err(blame(&self.files.name))?;
            }
        }
        let mut weights = Weights::zeros(shape);
        for parameter in weights.parameters().to_vec() {
            if let Some(name) = names::theirs(&parameter.name, &shape.model) {
                let values = self.take(&format!("{prefix}{name}"), &parameter.shape)?;
                weights.values_mut()[parameter.range].copy_from_slice(&values);
            }
        }
        let types = self.take(&format!("{prefix}{}", names::TOKEN_TYPES), &[token_types, width])?;
        self.tensors.refuse_extras(&prefix).map_err(blame(&self.files.name))?;
        let first = || types[..width].iter().cycle();
        let positions = weights.get_mut("embedding.positions.weight").unwrap_or_default();
        positions.iter_mut().zip(first()).for_each(|(value, added)| *value += added);
        let beyond = types.iter().zip(first()).map(|(value, first)| value - first).collect();
        Ok((weights, (names::TOKEN_TYPES.to_owned(), vec![token_types, width], beyond)))
    }

    /// The names of the tensors that have not been taken.
    pub fn unused(&self) -> Vec<String> {
        self.tensors.unused().map(|(_, spelled, _)| spelled.to_owned()).collect()
    }

    /// The weights outside the encoder, without its prefix: the pooler and the heads.
    pub fn heads(&self) -> Result<Vec<Named>> {
        let prefix = self.prefix_of(names::WORDS)?;
        let weights =
            self.tensors.unused().filter_map(|(name, _, shape)| Some((name.to_owned(), shape?.to_vec())));
        let short = |name: &str| name.strip_prefix(&prefix).unwrap_or(name).to_owned();
        let outside = Vec::from_iter(weights.filter(|(name, _)| !short(name).starts_with("encoder.")));
        outside
            .into_iter()
            .map(|(name, shape)| Ok((short(&name), shape.clone(), to_vec(&self.tensors.raw(&name)?)?)))
            .collect()
    }
}
