//! Stored tensors as their files hold them, for merging an adapter and for writing a model again.

use std::path::Path;

use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use super::{Stored, Tensors, is_weight};
use data::{
    Error, Result,
    error::{require, usage},
    interrupt,
    store::TensorWriter,
};

/// Tensors are copied to their file in pieces of this many bytes.
const PIECE_BYTES: i64 = 1 << 22;

impl Tensors {
    /// The same tensors, none of them used yet, for another model to read. No memory is copied.
    pub fn share(&self, device: Device, matmul_dtype: Kind) -> Self {
        let (stored, packings) = (self.stored.clone(), self.packings.clone());
        Self { stored, packings, ..Self::empty(device, matmul_dtype) }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.stored.keys().map(String::as_str)
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.stored.get(name).map(|stored| &stored.shape[..])
    }

    pub(super) fn get(&self, name: &str) -> Result<&Stored> {
        self.stored.get(name).ok_or_else(|| usage!("has no weights `{name}`; copy or save it again"))
    }

    /// A tensor in its stored shape and number format.
    pub fn raw(&self, name: &str) -> Result<Tensor> {
        self.get(name)?.raw()
    }

    /// Adds a tensor, or replaces the one of that name.
    pub fn supply(&mut self, name: &str, tensor: Tensor) {
        self.stored.insert(name.to_owned(), Stored::in_memory(name, tensor));
    }

    /// Adds the product of two thin f32 matrices to a matrix.
    pub fn adapt(&mut self, name: &str, left: Tensor, right: Tensor) -> Result<()> {
        let (matrix, (rows, rank), (other_rank, columns)) = (self.get(name)?, left.size2()?, right.size2()?);
        require!(
            matrix.shape == [rows as usize, columns as usize] && rank == other_rank,
            "is for a model in which `{name}` has another shape; give its own base"
        );
        self.stored.insert(name.to_owned(), matrix.adapted(left, right));
        Ok(())
    }

    /// Stores a tensor under a second name too.
    pub fn duplicate(&mut self, name: &str, second: &str) -> Result<()> {
        self.stored.insert(second.to_owned(), self.get(name)?.named(second));
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        self.stored.remove(name);
    }

    pub fn are_equal(&self, first: &str, second: &str) -> Result<bool> {
        self.get(first)?.has_values_of(self.get(second)?)
    }

    pub fn drop_unused(&mut self) {
        self.stored.retain(|name, _| self.used.contains(name));
    }

    pub fn convert_to_f32(&mut self) -> Result<()> {
        for (name, stored) in self.stored.iter_mut().filter(|(_, stored)| stored.dtype != Dtype::F32) {
            *stored = Stored::in_memory(name, stored.read(Kind::Float, Device::Cpu)?);
        }
        Ok(())
    }

    pub fn drop_buffers(&mut self) {
        self.stored.retain(|name, stored| is_weight(name, stored));
    }

    /// Reads the weights that the model does not use, such as a pooler, so that saving needs no file.
    pub fn keep_unused(&mut self) -> Result<()> {
        self.drop_buffers();
        for (name, stored) in &self.stored {
            if !self.used.contains(name) && !stored.is_in_memory() {
                stored.keep(&stored.raw()?);
            }
        }
        Ok(())
    }

    /// What `config.json` must call the number format, since `transformers` rounds every tensor to it.
    pub fn format_name(&self) -> &'static str {
        let all_are = |dtype| self.stored.values().all(|stored| stored.dtype == dtype);
        let others = [(Dtype::F16, "float16"), (Dtype::BF16, "bfloat16"), (Dtype::F64, "float64")];
        others.into_iter().find(|(dtype, _)| all_are(*dtype)).map_or("float32", |(_, name)| name)
    }

    /// Writes all tensors to one file, and reads each back to compare it.
    pub fn write(&self, path: &Path) -> Result<()> {
        let declared =
            self.stored.iter().map(|(name, stored)| (name.clone(), stored.dtype, stored.shape.clone()));
        let mut file = TensorWriter::for_transformers(path, declared.collect())?;
        let bytes_of = |stored: &Stored| {
            Ok::<_, Error>(stored.raw()?.f_contiguous()?.f_view([-1])?.f_view_dtype(Kind::Uint8)?)
        };
        for (name, stored) in &self.stored {
            for piece in bytes_of(stored)?.f_split(PIECE_BYTES, 0)? {
                interrupt::check()?;
                let mut bytes = vec![0; piece.numel()];
                piece.f_copy_data_u8(&mut bytes, piece.numel())?;
                file.append_bytes(name, &bytes)?;
            }
        }
        file.commit()?;

        let written = Self::open(&[path.to_owned()], Device::Cpu, Kind::Float)?;
        for (name, stored) in &self.stored {
            interrupt::check()?;
            if !bytes_of(written.get(name)?)?.f_equal(&bytes_of(stored)?)? {
                return Err(Error::file(
                    path,
                    format!("does not hold the `{name}` that was written; check the disk"),
                ));
            }
        }
        Ok(())
    }
}
