//! A BERT's or an ALBERT's tensors, as the weights of a model that we can train.

use std::path::Path;

use serde_json::Value;
use tch::{Device, Kind};

use super::{
    ImportedModel, Outputs, TensorData,
    names::{TOKEN_TABLE, TOKEN_TYPES, hugging_face_names},
    read_shape, sample_tokens,
};
use crate::{Loading, Source, Tensors, TextTokenizer, blame, families};
use data::{Result, error::require};
use model::{
    Model, Weights,
    convert::{sizes, to_vec},
};

pub struct Conversion {
    /// The model as its own files give it.
    pub original: Model,
    /// The encoder without a head. The first token type has been added to every position.
    pub weights: Weights,
    /// The model's `config.json`, with any adapter's changes.
    pub config: Value,
    name: String,
    tensors: Tensors,
    /// What text needs and training does not: the token types, the pooler and the heads.
    head: Vec<TensorData>,
}

impl Conversion {
    /// Fetches and reads the weights.
    pub fn new(source: &Source<'_>) -> Result<Self> {
        let [_, stored] = source.open(Loading::default())?;
        Self::read(&stored.name, stored.config, stored.tensors).map_err(blame(&stored.name))
    }

    fn read(name: &str, config: Value, mut tensors: Tensors) -> Result<Self> {
        let (shape, type_count) = read_shape(&config)?;
        // This checks every tensor's shape, before memory is taken for the sizes that the config claims.
        let original = families::read(name, &config, &mut tensors.share(Device::Cpu, Kind::Float))?.model;
        let (prefix, names) = (tensors.prefix_of(TOKEN_TABLE)?, hugging_face_names(&shape)?);
        let mut weights = Weights::zeros(&shape);
        for parameter in weights.parameters().to_vec() {
            if let Some(name) = names.get(&parameter.name) {
                let values = finite_values(&mut tensors, &format!("{prefix}{name}"), &parameter.shape)?;
                weights.values_mut()[parameter.range].copy_from_slice(&values);
            }
        }

        let width = shape.model.table_width();
        let types = finite_values(&mut tensors, &format!("{prefix}{TOKEN_TYPES}"), &[type_count, width])?;
        let first_type = || types[..width].iter().cycle();
        let positions = weights.get_mut("embedding.positions.weight").unwrap_or_default();
        positions.iter_mut().zip(first_type()).for_each(|(value, added)| *value += added);
        let beyond_first = types.iter().zip(first_type()).map(|(value, first)| value - first).collect();

        let mut head = vec![(TOKEN_TYPES.to_owned(), vec![type_count, width], beyond_first)];
        for (name, _, shape) in tensors.unused() {
            let short_name = name.strip_prefix(&prefix).unwrap_or(name);
            if let Some(shape) = shape.filter(|_| !short_name.starts_with("encoder.")) {
                head.push((short_name.to_owned(), shape.to_vec(), to_vec(&tensors.raw(name)?)?));
            }
        }
        Ok(Self { original, weights, config, name: name.to_owned(), tensors, head })
    }

    /// A token classifier's matrix, `[class, width]`, and its biases. Errors are phrases that follow the model's name.
    pub fn take_classifier(&mut self, classes: usize) -> Result<[Vec<f32>; 2]> {
        let (prefix, width) =
            (self.tensors.prefix_of("classifier.weight")?, self.weights.shape().model.width);
        Ok([
            finite_values(&mut self.tensors, &format!("{prefix}classifier.weight"), &[classes, width])?,
            finite_values(&mut self.tensors, &format!("{prefix}classifier.bias"), &[classes])?,
        ])
    }

    /// The names of the tensors that training does not use.
    pub fn unused_tensors(&self) -> Vec<String> {
        self.tensors.unused().map(|(_, spelled, _)| spelled.to_owned()).collect()
    }

    /// Writes an import into a folder, and checks that it computes what the original does. `write_weights` saves
    /// weights in the format of a run's snapshots.
    pub fn write(
        self,
        folder: &Path,
        tokenizer: &TextTokenizer,
        write_weights: impl FnOnce(&Path, &Weights) -> Result<()>,
    ) -> Result<()> {
        let import = ImportedModel {
            folder: folder.to_owned(),
            source: self.name.clone(),
            shape: self.weights.shape().clone(),
        };
        write_weights(&import.weights_file(), &self.weights)?;
        import.write_all_but_weights(tokenizer, &self.config, &self.head)?;
        let tokens = sample_tokens(import.shape.vocabulary, import.shape.positions);
        let expected = Outputs::of(&self.original, &tokens)?;
        // The original and its copy need not be in memory together.
        drop(self);
        let copy = ImportedModel::open(folder)?.checkpoint(Loading::default())?;
        expected.check_copy(&Outputs::of(&copy.model, &tokens)?, &import.source)
    }
}

fn finite_values(tensors: &mut Tensors, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    let tensor = tensors.tensor(name, &sizes(shape))?;
    let values = to_vec(&tensor)?;
    // Not stopping early lets this vectorise.
    let is_finite = values.iter().fold(true, |all, value| all & value.is_finite());
    require!(is_finite, "`{name}` holds NaN or infinity; copy or make the file again");
    Ok(values)
}
