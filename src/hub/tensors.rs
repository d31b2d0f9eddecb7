//! A checkpoint's tensors, mapped from its files where their format allows, and otherwise converted.

use std::{
    collections::BTreeMap,
    ops::Range,
    path::{Path, PathBuf},
};

use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use super::names::modern;
use crate::{
    Result,
    error::usage,
    model::{Linear, Norm},
    store::{OpenFile, TensorReader},
};

/// Buffers and parts that files hold and no forward pass of ours needs.
const HARMLESS: [&str; 7] =
    ["position_ids", "token_type_ids", ".attn.bias", ".attention.bias", "masked_bias", "inv_freq", "pooler."];

struct Stored {
    file: usize,
    dtype: Dtype,
    shape: Vec<usize>,
    bytes: Range<u64>,
}

/// Hands out tensors by name. Errors are phrases that follow the model's name.
pub(crate) struct Tensors {
    /// Each file's path, and all its bytes. With no file, this is a dry run that only counts.
    files: Vec<(PathBuf, Tensor)>,
    unused: BTreeMap<String, Stored>,
    device: Device,
    /// The number format of the layers' matrices.
    products: Kind,
    /// What has been handed out so far.
    pub bytes: u128,
}

fn map_file(path: &Path) -> Result<Tensor> {
    let name = path.to_str().ok_or_else(|| usage!("has a path that is not UTF-8; rename its folder"))?;
    let size = path.metadata().map_err(crate::Error::io(path))?.len();
    Ok(Tensor::f_from_file(name, false, size as i64, (Kind::Uint8, Device::Cpu))?)
}

impl Tensors {
    pub fn open(paths: &[PathBuf], device: Device, products: Kind) -> Result<Self> {
        let mut tensors = Self { files: Vec::new(), unused: BTreeMap::new(), device, products, bytes: 0 };
        for (file, path) in paths.iter().enumerate() {
            let reader = TensorReader::open(OpenFile::file(path)?)?;
            for name in reader.names() {
                let ((dtype, bytes), shape) = (reader.locate(&name)?, reader.shape(&name)?);
                if tensors.unused.insert(modern(&name), Stored { file, dtype, shape, bytes }).is_some() {
                    return Err(usage!("has the tensor `{name}` twice; save the model again"));
                }
            }
            tensors.files.push((path.clone(), map_file(path)?));
        }
        Ok(tensors)
    }

    /// What stands before a name that just one tensor ends with, such as `bert.`.
    pub fn prefix_of(&self, ending: &str) -> Result<String> {
        let prefixes = self.unused.keys().filter_map(|name| name.strip_suffix(ending));
        match prefixes.filter(|prefix| prefix.is_empty() || prefix.ends_with('.')).collect::<Vec<_>>()[..] {
            [a, b, ..] => {
                Err(usage!("has both `{a}{ending}` and `{b}{ending}`; save one of those models alone"))
            }
            [prefix] => Ok(prefix.to_owned()),
            [] => Ok(String::new()),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.unused.contains_key(name)
    }

    /// Tensors under a prefix that nothing asked for, and that may matter.
    pub fn unused(&self, prefix: &str) -> Vec<&str> {
        let matters = |name: &&str| !HARMLESS.iter().any(|harmless| name.contains(harmless));
        self.unused
            .keys()
            .map(String::as_str)
            .filter(matters)
            .filter(|name| name.starts_with(prefix))
            .collect()
    }

    fn take(&mut self, name: &str, shape: &[i64], kind: Kind, copied: bool) -> Result<Tensor> {
        self.bytes +=
            shape.iter().fold(kind.elt_size_in_bytes() as u128, |bytes, &size| bytes * size as u128);
        if self.files.is_empty() {
            return Ok(Tensor::from(0f32).f_expand(shape, false)?);
        }
        let Stored { file, dtype, shape: found, bytes } = self.unused.remove(name).ok_or_else(|| {
            usage!("has no tensor `{name}`, which its config.json calls for; copy or save the model again")
        })?;
        if !found.iter().map(|&size| size as i64).eq(shape.iter().copied()) {
            return Err(usage!(
                "has `{name}` of shape {found:?}, but its config.json calls for {shape:?}; use the config that was saved with it"
            ));
        }
        let stored = match dtype {
            Dtype::F64 => Kind::Double,
            Dtype::F32 => Kind::Float,
            Dtype::F16 => Kind::Half,
            Dtype::BF16 => Kind::BFloat16,
            _ => return Err(usage!("has `{name}` in {dtype}; save the model in f32, f16 or bf16")),
        };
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
