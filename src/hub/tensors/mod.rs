//! A checkpoint's tensors, mapped from its files where their format allows, and otherwise converted.

mod whole;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::{Path, PathBuf},
};

use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use crate::{
    Result,
    error::{require, usage},
    model::{Linear, Norm},
    store::{OpenFile, TensorReader},
};

/// The endings of buffers that older files hold, and that every forward pass works out for itself.
const BUFFERS: [&str; 5] = ["_ids", ".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq"];

#[derive(Clone)]
struct Stored {
    /// As the file spells it.
    name: String,
    file: usize,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Range<u64>,
}

/// Hands out tensors by name. Errors are phrases that follow the model's name.
pub(crate) struct Tensors {
    /// Each file's path, and all its bytes. With no file, this is a dry run that only counts.
    files: Vec<(PathBuf, Tensor)>,
    stored: BTreeMap<String, Stored>,
    /// Tensors that are in no file.
    supplied: BTreeMap<String, Tensor>,
    used: BTreeSet<String>,
    device: Device,
    /// The number format of the layers' matrices.
    products: Kind,
    /// What has been handed out so far.
    pub bytes: u128,
    /// If there is a list, each name that is asked for joins it, and its tensor holds nothing but its index there.
    pub labels: Option<Vec<String>>,
}

fn kind_of(dtype: Dtype) -> Option<Kind> {
    match dtype {
        Dtype::F64 => Some(Kind::Double),
        Dtype::F32 => Some(Kind::Float),
        Dtype::F16 => Some(Kind::Half),
        Dtype::BF16 => Some(Kind::BFloat16),
        _ => None,
    }
}

fn map_file(path: &Path) -> Result<Tensor> {
    let name = path.to_str().ok_or_else(|| usage!("has a path that is not UTF-8; rename its folder"))?;
    let size = path.metadata().map_err(crate::Error::io(path))?.len();
    Ok(Tensor::f_from_file(name, false, size as i64, (Kind::Uint8, Device::Cpu))?)
}

impl Tensors {
    pub fn open(paths: &[PathBuf], device: Device, products: Kind) -> Result<Self> {
        let mut tensors = Self {
            files: Vec::new(),
            stored: BTreeMap::new(),
            supplied: BTreeMap::new(),
            used: BTreeSet::new(),
            device,
            products,
            bytes: 0,
            labels: None,
        };
        for (file, path) in paths.iter().enumerate() {
            let reader = TensorReader::open(OpenFile::file(path)?)?;
            for name in reader.names() {
                let ((dtype, bytes), shape) = (reader.locate(&name)?, reader.shape(&name)?);
                if tensors
                    .stored
                    .insert(modern(&name), Stored { name: name.clone(), file, dtype, shape, bytes })
                    .is_some()
                {
                    return Err(usage!("has the tensor `{name}` twice; save the model again"));
                }
            }
            tensors.files.push((path.clone(), map_file(path)?));
        }
        Ok(tensors)
    }

    /// What stands before a name that just one tensor ends with, such as `bert.`.
    pub fn prefix_of(&self, ending: &str) -> Result<String> {
        let prefixes = self.stored.keys().filter_map(|name| name.strip_suffix(ending));
        match prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.')).collect::<Vec<_>>()[..] {
            [a, b, ..] => {
                Err(usage!("has both `{a}{ending}` and `{b}{ending}`; save one of those models alone"))
            }
            [prefix] => Ok(prefix.to_owned()),
            [] => Ok(String::new()),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.stored.contains_key(name)
    }

    /// Gives each tensor for which `renamed` has one another name.
    pub fn rename(&mut self, renamed: impl Fn(&str) -> Option<String>) {
        let stored = std::mem::take(&mut self.stored).into_iter();
        self.stored = stored.map(|(name, stored)| (renamed(&name).unwrap_or(name), stored)).collect();
    }

    pub fn supply(&mut self, name: &str, tensor: Tensor) {
        self.supplied.insert(name.to_owned(), tensor);
    }

    /// What nothing has asked for: each name, the file's spelling of it, and its shape if it holds weights.
    pub fn unused(&self) -> impl Iterator<Item = (&str, &str, Option<&[usize]>)> {
        let unused = self.stored.iter().filter(|(name, _)| !self.used.contains(*name));
        unused.map(|(name, stored)| {
            let is_weight =
                kind_of(stored.dtype).is_some() && !BUFFERS.iter().any(|buffer| name.ends_with(buffer));
            (name.as_str(), stored.name.as_str(), is_weight.then_some(&stored.shape[..]))
        })
    }

    /// Weights left over among the embeddings or in a layer that is run, such as an adapter's, took part in the
    /// computation. Other heads, and layers past those of `config.json`, did not.
    pub fn refuse_extras(&self, prefix: &str) -> Result<()> {
        let layer_of = |name: &'_ String| {
            let digit = name.rfind(|c: char| c.is_ascii_digit()).filter(|&at| at >= prefix.len())?;
            name.get(..digit + 2).map(String::from)
        };
        let parts = BTreeSet::from_iter(
            self.used.iter().filter_map(layer_of).chain([format!("{prefix}embeddings.")]),
        );
        let mut weights = self.unused().filter(|(.., shape)| shape.is_some()).map(|(name, ..)| name);
        let extra = weights.find(|name| parts.iter().any(|part| name.starts_with(part)));
        require!(
            extra.is_none(),
            "has the tensor `{}` among its layers or embeddings, where its config.json has no place for it. If it is an \
             adapter's, merge that into the weights; if it plays no part, `from_pretrained` and `save_pretrained` drop it",
            extra.unwrap_or_default()
        );
        Ok(())
    }

    fn take(&mut self, name: &str, shape: &[i64], kind: Kind, copied: bool) -> Result<Tensor> {
        crate::interrupt::check()?;
        self.bytes +=
            shape.iter().fold(kind.elt_size_in_bytes() as u128, |bytes, &size| bytes * size as u128);
        self.used.insert(name.to_owned());
        if let Some(labels) = &mut self.labels {
            labels.push(name.to_owned());
            return Ok(Tensor::from((labels.len() - 1) as f32).f_expand(shape, false)?);
        } else if let Some(tensor) = self.supplied.get(name) {
            return Ok(tensor.f_to_device(self.device)?.f_to_kind(kind)?);
        } else if self.files.is_empty() {
            return Ok(Tensor::from(0f32).f_expand(shape, false)?);
        }
        let Stored { file, dtype, shape: found, bytes, .. } =
            self.stored.get(name).cloned().ok_or_else(|| {
                usage!(
                    "has no tensor `{name}`, which its config.json calls for; copy or save the model again"
                )
            })?;
        if !found.iter().map(|&size| size as i64).eq(shape.iter().copied()) {
            return Err(usage!(
                "has `{name}` of shape {found:?}, but its config.json calls for {shape:?}; use the config that was saved with it"
            ));
        }
        let stored = kind_of(dtype)
            .ok_or_else(|| usage!("has `{name}` in {dtype}; save the model in f32, f16 or bf16"))?;
        let (path, mapped) = &self.files[file];
        let range = |file: &Tensor| file.f_narrow(0, bytes.start as i64, (bytes.end - bytes.start) as i64);
        let is_aligned = bytes.start % stored.elt_size_in_bytes() as u64 == 0;
        if is_aligned && stored == kind && self.device == Device::Cpu && !copied {
            return Ok(range(mapped)?.f_view_dtype(kind)?.f_view(shape)?);
        }
        // Through a mapping of its own, whose pages are given back as soon as they are copied.
        let mut raw = range(&map_file(path)?)?;
        if !is_aligned {
            raw = Tensor::f_cat(&[raw], 0)?;
        }
        Ok(raw.f_view_dtype(stored)?.f_view(shape)?.f_to_device_(self.device, kind, false, is_aligned)?)
    }

    /// A tensor in f32.
    pub fn tensor(&mut self, name: &str, shape: &[i64]) -> Result<Tensor> {
        self.take(name, shape, Kind::Float, false)
    }

    /// The same for a tensor that is to go on counting as unused.
    pub fn peek(&mut self, name: &str, shape: &[i64]) -> Result<Tensor> {
        self.tensor(name, shape).inspect(|_| _ = self.used.remove(name))
    }

    pub fn layer_norm(&mut self, name: &str, width: i64, epsilon: f64) -> Result<Norm> {
        let bias = Some(self.tensor(&format!("{name}.bias"), &[width])?);
        Ok(Norm { bias, ..self.rms_norm(name, width, epsilon)? })
    }

    pub fn rms_norm(&mut self, name: &str, width: i64, epsilon: f64) -> Result<Norm> {
        Ok(Norm { gain: self.tensor(&format!("{name}.weight"), &[width])?, bias: None, epsilon })
    }

    fn matrix(
        &mut self,
        name: &str,
        shape: [i64; 2],
        bias: Option<i64>,
        kind: Kind,
        copied: bool,
    ) -> Result<Linear> {
        Ok(Linear {
            weight: self.take(&format!("{name}.weight"), &shape, kind, copied)?,
            bias: bias.map(|size| self.take(&format!("{name}.bias"), &[size], kind, copied)).transpose()?,
        })
    }

    /// A matrix of a layer, `[out, in]`.
    pub fn linear(&mut self, name: &str, shape: [i64; 2], has_bias: bool) -> Result<Linear> {
        self.matrix(name, shape, has_bias.then_some(shape[0]), self.products, false)
    }

    /// The same outside the layers, where it stays in f32.
    pub fn exact_linear(&mut self, name: &str, shape: [i64; 2], has_bias: bool) -> Result<Linear> {
        self.matrix(name, shape, has_bias.then_some(shape[0]), Kind::Float, false)
    }

    /// A matrix `[out, in]` that the file holds as `[in, out]`.
    pub fn transposed_linear(&mut self, name: &str, [outputs, inputs]: [i64; 2]) -> Result<Linear> {
        let Linear { weight, bias } =
            self.matrix(name, [inputs, outputs], Some(outputs), self.products, false)?;
        Ok(Linear { weight: weight.f_tr()?, bias })
    }

    /// Queries, keys and values from one matrix that holds them head by head.
    pub fn interleaved_linears(
        &mut self,
        name: &str,
        width: i64,
        heads: i64,
        has_bias: bool,
    ) -> Result<[Linear; 3]> {
        let joined =
            self.matrix(name, [3 * width, width], has_bias.then_some(3 * width), self.products, true)?;
        let part = |index| -> Result<Linear> {
            let rows = |all: &Tensor| all.f_unflatten(0, [heads, 3, -1])?.f_select(1, index)?.f_flatten(0, 1);
            Ok(Linear { weight: rows(&joined.weight)?, bias: joined.bias.as_ref().map(rows).transpose()? })
        };
        Ok([part(0)?, part(1)?, part(2)?])
    }
}

/// Today's spelling of a name from an old file.
fn modern(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((module, "gamma")) => format!("{module}.weight"),
        Some((module, "beta")) => format!("{module}.bias"),
        _ => name.to_owned(),
    }
}
