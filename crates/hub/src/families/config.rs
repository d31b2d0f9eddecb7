//! Reading `config.json`.

use serde::de::DeserializeOwned;
use serde_json::Value;

use data::{
    Result,
    error::{require, usage},
};
use model::{MAX_LAYERS, Nonlinearity};

/// Past this, a size is a mistake.
const MAX_SIZE: i64 = 1 << 24;

/// A model's `config.json`, with the defaults that `transformers` uses for missing keys.
pub(crate) struct Config<'a> {
    pub file: &'a Value,
    pub defaults: Value,
}

impl Config<'_> {
    pub fn value(&self, key: &str) -> &Value {
        if self.file[key].is_null() { &self.defaults[key] } else { &self.file[key] }
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<T> {
        T::deserialize(self.value(key))
            .map_err(|error| usage!("has a wrong {key} in config.json ({error}); correct it"))
    }

    pub fn size(&self, key: &str) -> Result<i64> {
        let size = self.get(key)?;
        require!(
            (1..=MAX_SIZE).contains(&size),
            "has {key} = {size} in config.json, which is out of range; correct it"
        );
        Ok(size)
    }

    pub fn size_or(&self, key: &str, otherwise: i64) -> Result<i64> {
        if self.value(key).is_null() { Ok(otherwise) } else { self.size(key) }
    }

    pub fn positive(&self, key: &str) -> Result<f64> {
        let value = self.get(key)?;
        require!(value > 0.0, "has {key} = {value} in config.json, which must be above 0; correct it");
        Ok(value)
    }

    /// A setting that an explicit null turns off. A missing key has its default, if there is one.
    pub fn optional<T>(&self, key: &str, read: fn(&Self, &str) -> Result<T>) -> Result<Option<T>> {
        let is_off = self.file.get(key).unwrap_or(&self.defaults[key]).is_null();
        (!is_off).then(|| read(self, key)).transpose()
    }

    pub fn layers(&self, key: &str) -> Result<usize> {
        let layers = self.size(key)? as usize;
        require!(
            layers <= MAX_LAYERS,
            "has {key} = {layers}, past the limit of {MAX_LAYERS}; use a smaller model"
        );
        Ok(layers)
    }

    /// A size that has to divide another.
    pub fn divisor(&self, key: &str, whole: i64) -> Result<i64> {
        let size = self.optional(key, Self::size)?.unwrap_or(whole);
        require!(
            whole % size == 0,
            "has {key} = {size} in config.json, which does not divide {whole}; correct it"
        );
        Ok(size)
    }

    pub fn nonlinearity(&self, key: &str) -> Result<Nonlinearity> {
        Ok(match self.get::<String>(key)?.as_str() {
            "gelu" | "gelu_python" => Nonlinearity::Gelu,
            "gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" => Nonlinearity::GeluSigmoid,
            "relu" => Nonlinearity::Relu,
            "silu" | "swish" => Nonlinearity::Silu,
            other => return Err(unsupported(key, other)),
        })
    }

    /// Refuses any value of a setting but the one that we implement.
    pub fn only(&self, key: &str, implemented: impl Into<Value>) -> Result<()> {
        let value = &self.file[key];
        if value.is_null() || *value == implemented.into() { Ok(()) } else { Err(unsupported(key, value)) }
    }
}

pub(super) fn unsupported(key: &str, value: impl std::fmt::Display) -> data::Error {
    usage!("has {key} = {value} in config.json, which is not supported; use a model without that setting")
}
