//! A checkpoint's tensors, read from its files as a family asks for them.

mod fresh;
mod layers;
mod packing;
mod stored;
mod whole;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
};

use tch::{Device, Kind, Tensor};

use self::stored::{Stored, StoredMatrix};
pub(crate) use self::{fresh::Fresh, layers::in_layer, packing::Packing};
use data::{
    Result,
    error::{require, usage},
    store::{OpenFile, TensorReader},
};
use model::{Linear, NamedTensor, Norm, convert::sizes};

/// The endings of buffers that older files hold, and that every forward pass works out for itself.
const BUFFERS: [&str; 5] = ["_ids", ".attn.bias", ".attention.bias", ".masked_bias", ".inv_freq"];

/// Hands out tensors by name. Errors are phrases that follow the model's name.
#[derive(Debug)]
pub struct Tensors {
    stored: BTreeMap<String, Stored>,
    /// Whether the tensors that are asked for are only counted. They need not be there.
    is_dry_run: bool,
    /// How to draw a tensor that is asked for and is not there.
    pub fresh: Option<Fresh>,
    used: BTreeSet<String>,
    /// How the tensors that have been handed out hold their parameters, if not plainly.
    packings: BTreeMap<String, Packing>,
    device: Device,
    /// The number format of the layers' matrices.
    matmul_dtype: Kind,
    /// Whether matrices and tables that are stored in half precision stay so.
    pub keeps_half: bool,
    /// In a dry run, the number format of the tensors that are not there.
    pub assumed_format: Kind,
    /// The memory that the tensors handed out so far have taken, beyond what they shared with another model.
    pub bytes: u128,
}

fn is_weight(name: &str, stored: &Stored) -> bool {
    stored.kind().is_ok() && !BUFFERS.iter().any(|buffer| name.ends_with(buffer))
}

impl Tensors {
    pub fn dry_run(device: Device, matmul_dtype: Kind) -> Self {
        let (stored, used, packings) = Default::default();
        Self {
            stored,
            is_dry_run: true,
            fresh: None,
            used,
            packings,
            device,
            matmul_dtype,
            keeps_half: false,
            assumed_format: Kind::Float,
            bytes: 0,
        }
    }

    /// A dry run over the same tensors.
    pub fn counting(&self) -> Self {
        Self { is_dry_run: true, keeps_half: self.keeps_half, ..self.share(self.device, self.matmul_dtype) }
    }

    pub fn empty(device: Device, matmul_dtype: Kind) -> Self {
        Self { is_dry_run: false, ..Self::dry_run(device, matmul_dtype) }
    }

    /// Reads only the files' headers.
    pub fn open(paths: &[PathBuf], device: Device, matmul_dtype: Kind) -> Result<Self> {
        let mut tensors = Self::empty(device, matmul_dtype);
        for path in paths {
            let (header, file) = OpenFile::unchanging(path)?;
            let reader = TensorReader::open(header)?;
            for name in reader.names() {
                let ((dtype, bytes), shape) = (reader.locate(&name)?, reader.shape(&name)?);
                let stored = Stored::in_file(&name, dtype, shape, file.clone(), bytes.start);
                require!(
                    tensors.stored.insert(current_spelling(&name), stored).is_none(),
                    "has the tensor `{name}` twice; save the model again"
                );
            }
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
            [] => Ok(self.fresh.as_ref().map_or("", |fresh| fresh.prefix).to_owned()),
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.stored.contains_key(name)
    }

    /// Renames each tensor for which `renamed` returns a name.
    pub fn rename(&mut self, renamed: impl Fn(&str) -> Option<String>) {
        let stored = std::mem::take(&mut self.stored).into_iter();
        self.stored = stored.map(|(name, stored)| (renamed(&name).unwrap_or(name), stored)).collect();
    }

    /// The tensors that nothing has asked for: each one's name, the file's spelling of it, and its shape if it holds
    /// weights.
    pub fn unused(&self) -> impl Iterator<Item = (&str, &str, Option<&[usize]>)> {
        let unused = self.stored.iter().filter(|(name, _)| !self.used.contains(*name));
        unused.map(|(name, stored)| {
            (name.as_str(), stored.name.as_str(), is_weight(name, stored).then_some(&stored.shape[..]))
        })
    }

    /// The names of the unused tensors that hold weights.
    pub fn unused_weights(&self) -> impl Iterator<Item = &str> {
        self.unused().filter(|(.., shape)| shape.is_some()).map(|(name, ..)| name)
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
        let extra = self.unused_weights().find(|name| parts.iter().any(|part| name.starts_with(part)));
        require!(
            extra.is_none() || self.is_dry_run,
            "has the tensor `{}` among its layers or embeddings, where its config.json has no place for it. If it is an \
             adapter's, merge that into the weights; if it plays no part, `from_pretrained` and `save_pretrained` drop it",
            extra.unwrap_or_default()
        );
        Ok(())
    }

    /// The number format in which a matrix or a table is held, if it is not to be rounded.
    fn exact_format(&self, name: &str) -> Kind {
        match self.stored.get(name).map_or(Ok(self.assumed_format), Stored::kind) {
            Ok(half @ (Kind::Half | Kind::BFloat16)) if self.keeps_half => half,
            _ => Kind::Float,
        }
    }

    /// Reads a tensor without keeping it in memory here.
    fn read(&mut self, name: &str, shape: &[i64], kind: Kind) -> Result<Tensor> {
        data::interrupt::check()?;
        if !self.stored.get(name).is_some_and(|stored| stored.is_held_as(kind, self.device)) {
            self.bytes +=
                shape.iter().fold(kind.elt_size_in_bytes() as u128, |bytes, &size| bytes * size as u128);
        }
        self.used.insert(name.to_owned());
        if self.is_dry_run {
            return Ok(Tensor::from(0f32).f_expand(shape, false)?);
        }
        self.draw_if_missing(name, shape);
        self.check_shape(name, shape)?;
        self.stored[name].read(kind, self.device)
    }

    /// Refuses a tensor that is missing, or of another shape.
    pub fn check_shape(&self, name: &str, shape: &[i64]) -> Result<()> {
        let found = self.shape(name).ok_or_else(|| {
            usage!("has no tensor `{name}`, which its config.json calls for; copy or save the model again")
        })?;
        require!(
            sizes(found) == shape,
            "has `{name}` of shape {found:?}, but its config.json calls for {shape:?}; use the config that was saved with it"
        );
        Ok(())
    }

    fn take(&mut self, name: &str, shape: &[i64], kind: Kind) -> Result<NamedTensor> {
        let tensor = self.read(name, shape, kind)?;
        self.stored.get(name).filter(|_| !self.is_dry_run).inspect(|stored| stored.keep(&tensor));
        Ok(NamedTensor::new(name, tensor))
    }

    /// A vector in f32, or a table.
    pub fn tensor(&mut self, name: &str, shape: &[i64]) -> Result<NamedTensor> {
        self.take(name, shape, if shape.len() == 1 { Kind::Float } else { self.exact_format(name) })
    }

    pub fn layer_norm(&mut self, name: &str, width: i64, epsilon: f64) -> Result<Norm> {
        self.centred_norm(name, width, epsilon, true)
    }

    /// A LayerNorm with or without a bias.
    pub fn centred_norm(&mut self, name: &str, width: i64, epsilon: f64, has_bias: bool) -> Result<Norm> {
        let bias = has_bias.then(|| self.tensor(&format!("{name}.bias"), &[width])).transpose()?;
        Ok(Norm { bias, is_centred: true, ..self.rms_norm(name, width, epsilon)? })
    }

    pub fn rms_norm(&mut self, name: &str, width: i64, epsilon: f64) -> Result<Norm> {
        Ok(Norm::rms(self.tensor(&format!("{name}.weight"), &[width])?, epsilon))
    }

    /// A matrix `[out, in]`, which the file may hold as `[in, out]`. Its products are in `matmul_dtype`.
    fn matrix(
        &mut self,
        name: &str,
        [outputs, inputs]: [i64; 2],
        has_bias: bool,
        matmul_dtype: Kind,
        is_transposed: bool,
    ) -> Result<Linear> {
        let (weight_name, shape) =
            (format!("{name}.weight"), if is_transposed { [inputs, outputs] } else { [outputs, inputs] });
        let rounds_input = matmul_dtype != Kind::Float;
        let kind = if rounds_input { matmul_dtype } else { self.exact_format(&weight_name) };
        let weight = self.take(&weight_name, &shape, kind)?;
        if is_transposed {
            self.packings.insert(weight_name.clone(), Packing::Transposed);
        }
        let source = self.stored.get(&weight_name).filter(|_| rounds_input).cloned();
        let device = self.device;
        Ok(Linear {
            weight: if is_transposed { weight.with_values(weight.f_tr()?) } else { weight },
            bias: has_bias.then(|| self.tensor(&format!("{name}.bias"), &[outputs])).transpose()?,
            unrounded: source.map(|stored| Arc::new(StoredMatrix { stored, is_transposed, device }) as _),
            rounds_input,
            low_rank: None,
            is_tuned: false,
            packed: None,
        })
    }

    /// A matrix of a layer, `[out, in]`.
    pub fn linear(&mut self, name: &str, shape: [i64; 2], has_bias: bool) -> Result<Linear> {
        self.matrix(name, shape, has_bias, self.matmul_dtype, false)
    }

    /// A matrix whose products stay in f32: one outside the layers, or one of queries or keys, whose errors the softmax magnifies.
    pub fn exact_linear(&mut self, name: &str, shape: [i64; 2], has_bias: bool) -> Result<Linear> {
        self.matrix(name, shape, has_bias, Kind::Float, false)
    }

    /// A matrix `[out, in]` that the file holds as `[in, out]`.
    pub fn transposed_linear(&mut self, name: &str, shape: [i64; 2]) -> Result<Linear> {
        self.matrix(name, shape, true, self.matmul_dtype, true)
    }

    /// Exact queries, keys and values, from one matrix that holds them side by side as `[in, out]`.
    pub fn adjacent_linears(&mut self, name: &str, width: i64) -> Result<[Linear; 3]> {
        let joined = self.matrix(name, [3 * width, width], true, Kind::Float, true)?;
        Ok([joined.outputs(0, width)?, joined.outputs(width, width)?, joined.outputs(2 * width, width)?])
    }

    /// Exact queries, keys and values, from one matrix that holds them head by head.
    pub fn interleaved_linears(
        &mut self,
        name: &str,
        width: i64,
        heads: i64,
        has_bias: bool,
    ) -> Result<[Linear; 3]> {
        let mut split = |name: String, shape: &[i64]| -> Result<[NamedTensor; 3]> {
            let kind = if shape.len() == 1 { Kind::Float } else { self.exact_format(&name) };
            let joined = self.read(&name, shape, kind)?.f_unflatten(0, [heads, 3, -1])?;
            let part = |index| joined.f_select(1, index)?.f_flatten(0, 1);
            let parts = [part(0)?, part(1)?, part(2)?];
            let packing = Packing::Interleaved { heads };
            self.stored
                .get(&name)
                .filter(|_| !self.is_dry_run)
                .inspect(|stored| stored.keep_parts(&parts, packing));
            self.packings.insert(name.clone(), packing);
            Ok(parts.map(|part| NamedTensor::new(&name, part)))
        };
        let weights = split(format!("{name}.weight"), &[3 * width, width])?;
        let biases = has_bias.then(|| split(format!("{name}.bias"), &[3 * width])).transpose()?;
        let mut biases = biases.into_iter().flatten();
        Ok(weights.map(|weight| Linear::new(weight, biases.next())))
    }
}

/// The current spelling of a tensor's name from an old file.
fn current_spelling(name: &str) -> String {
    match name.rsplit_once('.') {
        Some((module, "gamma")) => format!("{module}.weight"),
        Some((module, "beta")) => format!("{module}.bias"),
        _ => name.to_owned(),
    }
}
