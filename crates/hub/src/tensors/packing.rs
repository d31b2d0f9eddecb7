//! From a model's parameters back to the tensors of its file.

use std::collections::BTreeMap;

use tch::Tensor;

use super::{Stored, Tensors};
use data::{Result, error::require};
use model::NamedParameter;

/// How a stored tensor holds one parameter, or the queries, keys and values together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Packing {
    /// One after the other.
    #[default]
    Rows,
    /// One after the other, as `[in, out]`.
    Transposed,
    /// Head by head.
    Interleaved { heads: i64 },
}

impl Packing {
    pub(super) fn shape_of(self, parts: &[Tensor]) -> Vec<usize> {
        let mut shape = Vec::from_iter(parts[0].size().into_iter().map(|size| size as usize));
        shape[0] = parts.iter().map(|part| part.size()[0] as usize).sum();
        if self == Self::Transposed {
            shape.reverse();
        }
        shape
    }

    pub(super) fn pack(self, parts: &[Tensor]) -> Result<Tensor> {
        let rows = match (self, parts) {
            (Self::Interleaved { heads }, _) => {
                let by_head = parts.iter().map(|part| Ok(part.f_unflatten(0, [heads, -1])?));
                Tensor::f_stack(&by_head.collect::<Result<Vec<_>>>()?, 1)?.f_flatten(0, 2)?
            }
            (_, [whole]) => whole.shallow_clone(),
            _ => Tensor::f_cat(parts, 0)?,
        };
        Ok(if self == Self::Transposed { rows.f_tr()? } else { rows })
    }
}

impl Tensors {
    pub fn packing(&self, name: &str) -> Packing {
        self.packings.get(name).copied().unwrap_or_default()
    }

    /// Stores parameters under their stored names, without copying them. Those that share memory are stored once.
    pub fn adopt<'a>(
        &mut self,
        parameters: impl IntoIterator<Item = &'a NamedParameter>,
        packing_of: impl Fn(&str) -> Packing,
    ) -> Result<()> {
        let mut by_name = BTreeMap::<&str, Vec<Tensor>>::new();
        for NamedParameter { stored_name, tensor, .. } in parameters {
            let parts = by_name.entry(stored_name).or_default();
            if parts.iter().all(|part| part.data_ptr() != tensor.data_ptr()) {
                parts.push(tensor.f_detach()?);
            }
        }
        for (name, parts) in by_name {
            let stored = Stored::packed(name, parts, packing_of(name));
            require!(
                self.shape(name).is_none_or(|shape| shape == stored.shape),
                "the trained model's `{name}` has another shape than the checkpoint's, or is no longer tied"
            );
            self.stored.insert(name.to_owned(), stored);
        }
        Ok(())
    }
}
