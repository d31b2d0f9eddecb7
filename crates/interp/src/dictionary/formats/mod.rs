//! The files of each tool that trains dictionaries. Errors are phrases that follow the dictionary's name.

mod gemma_scope;
mod npz;
mod processing;
mod sae_lens;
mod sae_lens_writer;
mod sparsify;

use std::{collections::BTreeMap, path::Path};

use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tch::Tensor;

use self::processing::Processing;
pub(super) use self::sae_lens_writer::write;
use super::{SparseCoder, Sparsity, trained_on::TrainedOn};
use data::{
    Error, Result,
    error::{require, usage},
    text_file::read_json,
};
use hub::Subfolder;
use model::convert::is_finite;

/// A dictionary as its files describe it, before it meets a model.
pub(super) struct Stored {
    pub coder: SparseCoder,
    /// The names of the two sites, as [`locate`](super::sites::locate) takes them.
    pub input: String,
    pub output: String,
    pub processing: Processing,
    pub trained_on: TrainedOn,
}

type Reader = fn(&Subfolder, &Path) -> Result<Stored>;
/// The file of weights tells the format.
const READERS: [(&str, Reader); 4] = [
    (sae_lens::WEIGHTS, sae_lens::read),
    ("sae.safetensors", sparsify::read),
    ("params.safetensors", gemma_scope::read_second),
    ("params.npz", gemma_scope::read_first),
];

/// The folder of a path that ends in a dictionary's weights or config.
pub(crate) fn folder_of_file(address: &str) -> Option<&str> {
    let (folder, name) = address.rsplit_once('/').unwrap_or((".", address));
    (name == sae_lens::CONFIG || READERS.iter().any(|(file, _)| *file == name)).then_some(folder)
}

pub(super) fn read(folder: &Subfolder) -> Result<Stored> {
    for (file, reader) in READERS {
        if let Some(weights) = folder.get(0, file)? {
            return reader(folder, &weights);
        }
    }
    let files = READERS.map(|(file, _)| file).join(", ");
    let problem =
        format!("holds no dictionary; give the folder, often that of one layer, which holds one of {files}");
    Err(folder.lacks(sae_lens::WEIGHTS, &problem))
}

/// A JSON object whose keys are taken one by one, so that those which nothing reads can be refused.
#[derive(Default)]
struct Settings(Map<String, Value>);

impl Settings {
    fn find(folder: &Subfolder, levels_up: usize, file: &str) -> Result<Option<Self>> {
        let Some(path) = folder.get(levels_up, file)? else { return Ok(None) };
        match read_json(&path, "copy the dictionary again")? {
            Value::Object(settings) => Ok(Some(Self(settings))),
            _ => Err(Error::file(path, "holds no settings; copy the dictionary again")),
        }
    }

    fn open(folder: &Subfolder, file: &str) -> Result<Self> {
        Self::find(folder, 0, file)?
            .ok_or_else(|| folder.lacks(file, &format!("has no {file}; copy the dictionary's whole folder")))
    }

    /// `None` if the key is absent or null.
    fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>> {
        serde_json::from_value(self.0.remove(key).unwrap_or_default())
            .map_err(|error| usage!("has a wrong `{key}` in its config ({error}); correct it"))
    }

    fn require<T: DeserializeOwned>(&mut self, key: &str) -> Result<T> {
        self.take(key)?.ok_or_else(|| usage!("has no `{key}` in its config; add it"))
    }

    fn is_on(&mut self, key: &str) -> Result<bool> {
        Ok(self.take(key)?.unwrap_or(false))
    }

    fn section(&mut self, key: &str) -> Result<Self> {
        Ok(Self(self.take(key)?.unwrap_or_default()))
    }

    /// Refuses any setting that is left and switched on, unless it cannot change the activations.
    fn refuse_rest(&self, is_harmless: impl Fn(&str) -> bool) -> Result<()> {
        let unknown =
            self.0.iter().find(|(key, value)| !is_harmless(key) && !value.is_null() && **value != false);
        unknown.map_or(Ok(()), |(key, value)| Err(unsupported(key, value)))
    }
}

fn unsupported(setting: &str, value: impl std::fmt::Display) -> Error {
    usage!("has the setting `{setting}` = {value}, which is not supported; choose another dictionary")
}

/// A file's tensors, which are taken one by one like [`Settings`].
struct Weights(BTreeMap<String, Tensor>);

impl Weights {
    fn open(path: &Path) -> Result<Self> {
        hub::read_tensors(path).map(Self)
    }

    /// A size of -1 stands for any.
    fn take(&mut self, name: &str, shape: &[i64]) -> Result<Tensor> {
        let tensor = self
            .0
            .remove(name)
            .ok_or_else(|| usage!("has no tensor `{name}`; copy or save the dictionary again"))?;
        let found = tensor.size();
        require!(
            found.len() == shape.len()
                && found
                    .iter()
                    .zip(shape)
                    .all(|(&found, &wanted)| found > 0 && [found, -1].contains(&wanted)),
            "has `{name}` in the shape {found:?}, which does not match its other tensors; save the dictionary again"
        );
        require!(is_finite(&tensor)?, "has NaN or infinity in `{name}`; copy or train the dictionary again");
        Ok(tensor)
    }

    fn take_if_there(&mut self, name: &str, shape: &[i64]) -> Result<Option<Tensor>> {
        self.0.contains_key(name).then(|| self.take(name, shape)).transpose()
    }

    /// A ReLU coder of the encoder's matrix, its bias, the decoder's matrix and its bias.
    fn take_coder(&mut self, [w_enc, b_enc, w_dec, b_dec]: [&str; 4]) -> Result<SparseCoder> {
        let w_enc = self.take(w_enc, &[-1, -1])?;
        let features = w_enc.size2()?.1;
        let (b_enc, w_dec) = (self.take(b_enc, &[features])?, self.take(w_dec, &[features, -1])?);
        let b_dec = self.take(b_dec, &[w_dec.size2()?.1])?;
        Ok(SparseCoder::new(w_enc, b_enc, w_dec, b_dec, Sparsity::Relu))
    }

    fn take_by_feature(&mut self, name: &str, coder: &SparseCoder) -> Result<Tensor> {
        self.take(name, &[coder.features() as i64])
    }

    fn take_skip(&mut self, name: &str, coder: &SparseCoder) -> Result<Tensor> {
        let [input, output] = coder.widths();
        self.take(name, &[output as i64, input as i64])
    }

    fn transpose(&mut self, name: &str) -> Result<()> {
        if let Some(matrix) = self.0.get_mut(name).filter(|matrix| matrix.dim() == 2) {
            *matrix = matrix.f_tr()?;
        }
        Ok(())
    }

    /// A tensor that nothing has taken played a part that we would leave out.
    fn refuse_rest(&self) -> Result<()> {
        self.0.keys().next().map_or(Ok(()), |name| {
            Err(usage!(
                "has the tensor `{name}`, for which its config has no place; save it again for inference"
            ))
        })
    }
}

/// Refuses a number of active features that the coder cannot have.
fn checked_k(k: usize, coder: &SparseCoder) -> Result<usize> {
    let features = coder.features();
    require!((1..=features).contains(&k), "has `k` = {k} and {features} features; correct `k` in its config");
    Ok(k)
}
