//! Stored tensors as their files hold them, for merging an adapter and for writing a model again.

use std::{borrow::Cow, collections::BTreeMap, path::Path};

use safetensors::{Dtype, View};
use tch::{Kind, Tensor};

use super::{Stored, Tensors, kind_of};
use crate::{Error, Result, error::usage};

/// A tensor on its way into a file.
struct Written {
    dtype: Dtype,
    shape: Vec<usize>,
    /// Flat and contiguous.
    bytes: Tensor,
}

impl View for Written {
    fn dtype(&self) -> Dtype {
        self.dtype
    }

    fn shape(&self) -> &[usize] {
        &self.shape
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let mut bytes = vec![0; self.data_len()];
        self.bytes.copy_data_u8(&mut bytes, self.data_len());
        bytes.into()
    }

    fn data_len(&self) -> usize {
        self.bytes.numel()
    }
}

impl Tensors {
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.stored.keys().cloned()
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.stored.get(name).map(|stored| &stored.shape[..])
    }

    /// A name as it is stored, with or without a first part such as `transformer.`.
    pub fn find(&self, name: &str) -> Option<String> {
        let rest = |name: &'_ str| name.split_once('.').map(|(_, rest)| rest.to_owned());
        let longer = self.stored.keys().find(|stored| rest(stored).as_deref() == Some(name)).cloned();
        [Some(name.to_owned()), rest(name), longer].into_iter().flatten().find(|name| self.has(name))
    }

    fn bytes_of(&self, Stored { file, bytes, .. }: &Stored) -> Result<Tensor> {
        Ok(self.files[*file].1.f_narrow(0, bytes.start as i64, (bytes.end - bytes.start) as i64)?)
    }

    /// A tensor in its stored shape and number format, or what was supplied in its place.
    pub fn raw(&self, name: &str) -> Result<Tensor> {
        if let Some(tensor) = self.supplied.get(name) {
            return Ok(tensor.shallow_clone());
        }
        let found = self.stored.get(name).and_then(|stored| Some((stored, kind_of(stored.dtype)?)));
        let (stored, kind) = found.ok_or_else(|| usage!("has no weights `{name}`; copy or save it again"))?;
        let mut bytes = self.bytes_of(stored)?;
        if stored.bytes.start % kind.elt_size_in_bytes() as u64 != 0 {
            bytes = Tensor::f_cat(&[bytes], 0)?;
        }
        Ok(bytes.f_view_dtype(kind)?.f_view(&crate::model::convert::sizes(&stored.shape)[..])?)
    }

    /// Writes all as one file, with some replaced. Returns whether each kept its number format; one that did not is f32.
    pub fn write(&self, path: &Path, replaced: &BTreeMap<String, Tensor>) -> Result<bool> {
        let (mut all, mut is_alike) = (Vec::new(), true);
        for (name, stored) in &self.stored {
            let (dtype, bytes) = match replaced.get(name).or(self.supplied.get(name)) {
                None => (stored.dtype, self.bytes_of(stored)?),
                Some(new) => {
                    let is_same = Some(new.kind()) == kind_of(stored.dtype);
                    let (dtype, kind) =
                        if is_same { (stored.dtype, new.kind()) } else { (Dtype::F32, Kind::Float) };
                    (dtype, new.f_to_kind(kind)?.f_contiguous()?.f_view([-1])?.f_view_dtype(Kind::Uint8)?)
                }
            };
            is_alike &= dtype == stored.dtype;
            all.push((&stored.name, Written { dtype, shape: stored.shape.clone(), bytes }));
        }
        let metadata = [("format".to_owned(), "pt".to_owned())].into();
        safetensors::serialize_to_file(all, Some(metadata), path).map_err(|error| {
            Error::file(path, format!("cannot be written ({error}); make room, or choose another folder"))
        })?;
        Ok(is_alike)
    }
}
