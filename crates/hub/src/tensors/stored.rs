//! One tensor of a checkpoint: in its file until it is read, and from then on in memory.
//!
//! No file is mapped, since a mapped model would change, or crash, when other weights are copied over its file.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use safetensors::Dtype;
use tch::{Device, Kind, Tensor};

use super::{fresh::Draw, packing::Packing};
use data::{Result, error::usage, store::UnchangingFile};
use model::{Unrounded, convert::sizes};

/// Reading in pieces of this size needs no second copy of a tensor, and keeps each piece in the processor's cache.
const PIECE_BYTES: usize = 1 << 19;

#[derive(Debug)]
enum Values {
    File {
        file: UnchangingFile,
        start: u64,
    },
    /// In a number format that holds every stored value exactly.
    Memory(Tensor),
    /// A model's parameters, which are put together only when the tensor is needed.
    Packed(Vec<Tensor>, Packing),
    Random(Draw),
    /// A matrix plus the product of two thin ones, which is worked out only when it is needed.
    Adapted {
        base: Stored,
        left: Tensor,
        right: Tensor,
    },
}

/// Clones share their values, so a tensor that two models have in common is in memory once.
#[derive(Clone, Debug)]
pub(super) struct Stored {
    /// The name as the file spells it.
    pub name: String,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    values: Arc<Mutex<Values>>,
}

/// The source of a layer's matrix.
#[derive(Debug)]
pub(super) struct StoredMatrix {
    pub stored: Stored,
    pub is_transposed: bool,
    pub device: Device,
}

impl Unrounded for StoredMatrix {
    fn read(&self) -> Result<Tensor> {
        let matrix = self.stored.read(Kind::Float, self.device)?;
        Ok(if self.is_transposed { matrix.f_tr()? } else { matrix })
    }
}

const KINDS: [(Dtype, Kind); 4] = [
    (Dtype::F64, Kind::Double),
    (Dtype::F32, Kind::Float),
    (Dtype::F16, Kind::Half),
    (Dtype::BF16, Kind::BFloat16),
];

impl Stored {
    fn new(name: &str, dtype: Dtype, shape: Vec<usize>, values: Values) -> Self {
        Self { name: name.to_owned(), dtype, shape, values: Arc::new(values.into()) }
    }

    pub fn in_file(name: &str, dtype: Dtype, shape: Vec<usize>, file: UnchangingFile, start: u64) -> Self {
        Self::new(name, dtype, shape, Values::File { file, start })
    }

    pub fn in_memory(name: &str, tensor: Tensor) -> Self {
        let dtype = KINDS.iter().find(|(_, kind)| *kind == tensor.kind()).map_or(Dtype::F32, |found| found.0);
        let shape = tensor.size().into_iter().map(|size| size as usize).collect();
        Self::new(name, dtype, shape, Values::Memory(tensor))
    }

    pub fn packed(name: &str, parts: Vec<Tensor>, packing: Packing) -> Self {
        Self::new(name, Dtype::F32, packing.shape_of(&parts), Values::Packed(parts, packing))
    }

    pub fn random(name: &str, shape: &[i64], draw: Draw) -> Self {
        Self::new(name, Dtype::F32, shape.iter().map(|&size| size as usize).collect(), Values::Random(draw))
    }

    /// This matrix plus `left` times `right`. The sum is in f32, since half precision would round a small change away.
    pub fn adapted(&self, left: Tensor, right: Tensor) -> Self {
        Self::new(
            &self.name,
            Dtype::F32,
            self.shape.clone(),
            Values::Adapted { base: self.clone(), left, right },
        )
    }

    /// The same values under another name.
    pub fn named(&self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self.clone() }
    }

    /// The tensor's number format; an error if weights may not have that format.
    pub fn kind(&self) -> Result<Kind> {
        let kind = KINDS.iter().find(|(dtype, _)| *dtype == self.dtype).map(|found| found.1);
        kind.ok_or_else(|| {
            usage!("has `{}` in {}; save the model in f32, f16 or bf16", self.name, self.dtype)
        })
    }

    fn values(&self) -> MutexGuard<'_, Values> {
        self.values.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The result may share its memory with a model.
    pub fn read(&self, kind: Kind, device: Device) -> Result<Tensor> {
        let (stored, shape) = (self.kind()?, sizes(&self.shape));
        let whole = match &*self.values() {
            Values::Memory(tensor) => tensor.shallow_clone(),
            Values::Packed(parts, packing) => packing.pack(parts)?,
            Values::Random(draw) => draw.values(&shape)?,
            Values::Adapted { base, left, right } => {
                base.read(Kind::Float, Device::Cpu)?.f_addmm(left, right)?
            }
            Values::File { file, start } => {
                let (width, step) = (stored.elt_size_in_bytes(), PIECE_BYTES / stored.elt_size_in_bytes());
                let read =
                    |first: usize, bytes: &mut [u8]| file.read_at(start + (first * width) as u64, bytes);
                let piece = |first: usize, count: usize| -> Result<Tensor> {
                    let mut bytes = vec![0; count * width];
                    read(first, &mut bytes)?;
                    Ok(Tensor::f_from_data_size(&bytes, &[count as i64], stored)?)
                };
                match device {
                    Device::Cpu if kind == stored => cpu::from_pieces((&shape, kind), step, read)?,
                    Device::Cpu => cpu::from_pieces((&shape, kind), step, |first, bytes| {
                        let count = bytes.len() / kind.elt_size_in_bytes();
                        Ok(piece(first, count)?.f_to_kind(kind)?.f_copy_data_u8(bytes, count)?)
                    })?,
                    _ => {
                        let whole = Tensor::f_empty(&shape, (kind, device))?;
                        let parts = whole.f_view([-1])?.f_split(step as i64, 0)?;
                        for (mut part, first) in parts.into_iter().zip((0..).step_by(step)) {
                            part.f_copy_(&piece(first, part.numel())?)?;
                        }
                        whole
                    }
                }
            }
        };
        Ok(whole.f_to_device(device)?.f_to_kind(kind)?)
    }

    /// The tensor in its stored number format, in main memory.
    pub fn raw(&self) -> Result<Tensor> {
        self.read(self.kind()?, Device::Cpu)
    }

    pub fn is_in_memory(&self) -> bool {
        matches!(*self.values(), Values::Memory(_) | Values::Packed(..))
    }

    /// Whether reading the tensor in this number format would take no new memory.
    pub fn is_held_as(&self, kind: Kind, device: Device) -> bool {
        matches!(&*self.values(), Values::Memory(tensor) if (tensor.kind(), tensor.device()) == (kind, device))
    }

    /// Lets go of the file in favour of what was read from it, unless reading rounded the values.
    fn keep_as(&self, kind: Kind, values: Values) {
        let is_exact = self
            .kind()
            .is_ok_and(|stored| stored == kind || stored.elt_size_in_bytes() < kind.elt_size_in_bytes());
        if is_exact && !self.is_in_memory() {
            *self.values() = values;
        }
    }

    pub fn keep(&self, read: &Tensor) {
        self.keep_as(read.kind(), Values::Memory(read.shallow_clone()));
    }

    pub fn keep_parts(&self, parts: &[Tensor], packing: Packing) {
        self.keep_as(
            parts[0].kind(),
            Values::Packed(parts.iter().map(Tensor::shallow_clone).collect(), packing),
        );
    }

    pub fn has_values_of(&self, other: &Self) -> Result<bool> {
        if Arc::ptr_eq(&self.values, &other.values) {
            return Ok(true);
        } else if self.shape != other.shape {
            return Ok(false);
        }
        let kind = if self.dtype == other.dtype { self.kind()? } else { Kind::Float };
        Ok(self.read(kind, Device::Cpu)?.f_equal(&other.read(kind, Device::Cpu)?)?)
    }
}
