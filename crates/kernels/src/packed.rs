//! Products of a few rows with a large matrix, as in generation. Reading the matrix takes most of their time, so it is
//! copied once into the layout that a core reads fastest.
//!
//! A *panel* is two vectors' worth of outputs. The inputs are cut into [`STREAMS`] equal runs, and the copy is
//! `[stream, panel, input within the run, output within the panel]`.

use std::{fmt, ops::Range, sync::Arc};

use tch::{Device, Kind, Tensor};

use super::{
    dispatch::{on_chosen_instructions, on_torch_threads},
    host_row::HostRow,
    simd::{Isa, Vector},
};
use data::{Result, error::require};
use model::{Linear, Model, PackedProduct};

/// A core fetches about a quarter more from memory when it reads this many places at once.
const STREAMS: usize = 8;
/// The floats between streams, which keep the streams in different sets of the cache.
const STAGGER: usize = 80;
/// The rows that stay in cache while the whole matrix passes by.
const BLOCK_ROWS: usize = 64;
/// Waking a thread is worth it for this many multiplications.
const LEAST_SHARE: usize = 1 << 14;

/// The same model with a packed copy of each matrix, for passes without gradients. A model on a GPU is left as it is.
///
/// All arithmetic is in f32, and a row's results do not depend on the other rows or on the number of threads.
pub fn with_packed_matrices(model: &Model) -> Result<Model> {
    on_chosen_instructions!(simd => pack_model(simd, model))
}

fn pack_model<S: Isa>(simd: S, model: &Model) -> Result<Model> {
    let mut model = model.clone();
    if model.device() != Device::Cpu {
        return Ok(model);
    }
    let _no_gradient = tch::no_grad_guard();
    let head = model.head.as_mut().ok().map(|head| &mut head.logits);
    for linear in model.blocks.iter_mut().flat_map(|block| block.matrices_mut()).chain(head) {
        data::interrupt::check()?;
        linear.packed = Some(Arc::new(PackedMatrix::new(simd, linear)?));
    }
    Ok(model)
}

struct PackedMatrix<S> {
    simd: S,
    inputs: usize,
    outputs: usize,
    /// Whether every weight is exactly a bfloat16, as in most recent models. Two weights then share 32 bits.
    is_half: bool,
    streams: HostRow,
    /// Padded to whole panels.
    bias: HostRow,
}

impl<S> fmt::Debug for PackedMatrix<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "PackedMatrix[{}, {}]", self.outputs, self.inputs)
    }
}

fn is_bf16(values: &Tensor) -> Result<bool> {
    Ok(values.f_to_kind(Kind::BFloat16)?.f_to_kind(values.kind())?.f_equal(values)?)
}

impl<S: Isa> PackedMatrix<S> {
    const PANEL: usize = 2 * S::LANES;

    fn new(simd: S, linear: &Linear) -> Result<Self> {
        let (outputs, inputs) = linear.weight.size2()?;
        let (lanes, streams) = (S::LANES as i64, STREAMS as i64);
        let (panels, run) = ((outputs + 2 * lanes - 1) / (2 * lanes), (inputs + streams - 1) / streams);
        // Pieces of whole panels stay in cache, and only the last needs padding.
        let pieces = linear.weight.f_split(8 * lanes, 0)?;
        let is_half =
            pieces.iter().try_fold(true, |all, piece| Ok::<_, data::Error>(all && is_bf16(piece)?))?;
        let length = panels * run * lanes * if is_half { 1 } else { 2 };
        let all = Tensor::f_empty([streams, length + STAGGER as i64], (Kind::Float, Device::Cpu))?;
        drop(all.f_narrow(1, length, STAGGER as i64)?.f_zero_()?);
        let used = all.f_narrow(1, 0, length)?;
        let by_vector = match is_half {
            true => {
                let pairs = used.f_view_dtype(Kind::BFloat16)?;
                pairs.f_view([streams, panels, run, lanes, 2])?.f_transpose(3, 4)?
            }
            false => used.f_view([streams, panels, run, 2, lanes])?,
        };
        for (mut piece, mut place) in pieces.into_iter().zip(by_vector.f_split(4, 1)?) {
            let padding = [0, streams * run - inputs, 0, place.size()[1] * 2 * lanes - piece.size()[0]];
            if padding != [0; 4] {
                piece = piece.f_constant_pad_nd(padding)?;
            }
            let by_run = piece.f_unflatten(1, [streams, run])?.f_unflatten(0, [-1, 2, lanes])?;
            place.f_copy_(&by_run.f_permute([3, 0, 4, 1, 2])?)?;
        }
        let bias = Tensor::f_zeros([panels * 2 * lanes], (Kind::Float, Device::Cpu))?;
        if let Some(own) = &linear.bias {
            bias.f_narrow(0, 0, outputs)?.f_copy_(own)?;
        }
        let (inputs, outputs) = (inputs as usize, outputs as usize);
        Ok(Self { simd, inputs, outputs, is_half, streams: HostRow::over(all)?, bias: HostRow::over(bias)? })
    }

    /// The inputs of one stream.
    fn run(&self) -> usize {
        self.inputs.div_ceil(STREAMS)
    }

    /// Multiplies in tiles of `ROWS` rows, whose sums fit the registers.
    fn multiply<const ROWS: usize>(&self, x: &[f32], output: &mut [f32]) -> Result<()> {
        let (rows, run) = (x.len() / self.inputs, self.run());
        let mut tiles = vec![[[0.0; ROWS]; STREAMS]; rows.div_ceil(ROWS) * run];
        for (row, values) in x.chunks_exact(self.inputs).enumerate() {
            let tile = &mut tiles[row / ROWS * run..][..run];
            for (stream, values) in values.chunks(run).enumerate() {
                for (step, &value) in tile.iter_mut().zip(values) {
                    step[stream][row % ROWS] = value;
                }
            }
        }
        let output = Columns { first: output.as_mut_ptr(), rows, width: self.outputs };
        let least = LEAST_SHARE.div_ceil(rows * self.inputs * Self::PANEL);
        on_torch_threads(self.outputs.div_ceil(Self::PANEL), least, &|panels| {
            let arguments = (panels, &tiles[..], &output);
            self.simd.vectorize(
                #[inline(always)]
                move || match ({ arguments }, self.is_half) {
                    ((panels, tiles, output), true) => self.fill::<ROWS, 1>(panels, tiles, output),
                    ((panels, tiles, output), false) => self.fill::<ROWS, 2>(panels, tiles, output),
                },
            );
        })
    }

    /// The outputs of some panels, for every row. A panel's weights for one input are `VECTORS` vectors.
    #[inline(always)]
    fn fill<const ROWS: usize, const VECTORS: usize>(
        &self,
        panels: Range<usize>,
        tiles: &[[[f32; ROWS]; STREAMS]],
        output: &Columns,
    ) {
        let (simd, run) = (self.simd, self.run());
        let (stored, bias): (&[Vector<S>], &[Vector<S>]) =
            (bytemuck::cast_slice(&self.streams), bytemuck::cast_slice(&self.bias));
        for (block, tiles) in tiles.chunks(BLOCK_ROWS / ROWS * run).enumerate() {
            for panel in panels.clone() {
                let mut streams: [&[[Vector<S>; VECTORS]]; STREAMS] = [&[]; STREAMS];
                for (stream, all) in streams.iter_mut().zip(stored.chunks_exact(stored.len() / STREAMS)) {
                    *stream = &all.as_chunks().0[panel * run..][..run];
                }
                for (tile, steps) in tiles.chunks_exact(run).enumerate() {
                    let sums = tile_sums(simd, &streams, steps);
                    for (row, [first, second]) in (block * BLOCK_ROWS + tile * ROWS..).zip(sums) {
                        let values =
                            [simd.add(first, bias[2 * panel]), simd.add(second, bias[2 * panel + 1])];
                        // SAFETY: each panel is in the range of only one thread.
                        #[allow(unsafe_code)]
                        unsafe {
                            output.write(row, panel * Self::PANEL, bytemuck::cast_slice(&values));
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn tile_sums<S: Isa, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    streams: &[&[[Vector<S>; VECTORS]]; STREAMS],
    steps: &[[[f32; ROWS]; STREAMS]],
) -> [[Vector<S>; 2]; ROWS] {
    let mut sums = [[simd.splat(0.0); 2]; ROWS];
    for (index, step) in steps.iter().enumerate() {
        for (stream, values) in streams.iter().zip(step) {
            let stored = &stream[index];
            // With one row, the processor's own prefetching is faster.
            if ROWS > 2 {
                for vector in stored {
                    prefetch_after(vector);
                }
            }
            let weights =
                if VECTORS == 1 { widen(simd, stored[0]) } else { [stored[0], stored[VECTORS - 1]] };
            for (sums, &value) in sums.iter_mut().zip(values) {
                let value = simd.splat(value);
                *sums = [simd.fma(value, weights[0], sums[0]), simd.fma(value, weights[1], sums[1])];
            }
        }
    }
    sums
}

/// The low and the high bfloat16 of each lane, as f32.
#[inline(always)]
fn widen<S: Isa>(simd: S, pairs: Vector<S>) -> [Vector<S>; 2] {
    let bits = simd.transmute_u32s_f32s(pairs);
    let low = simd.wrapping_dyn_shl_u32s(bits, simd.splat_u32s(16));
    let high = simd.and_u32s(bits, simd.splat_u32s(0xffff_0000));
    [simd.transmute_f32s_u32s(low), simd.transmute_f32s_u32s(high)]
}

#[inline(always)]
#[allow(unsafe_code, unused_variables)]
fn prefetch_after<T>(place: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and may name any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(place).cast::<i8>().wrapping_add(256));
    }
}

/// A matrix of which each thread writes its own columns.
struct Columns {
    first: *mut f32,
    rows: usize,
    width: usize,
}

// SAFETY: the only access is `write`, whose callers keep to their own columns.
#[allow(unsafe_code)]
unsafe impl Sync for Columns {}

#[allow(unsafe_code)]
impl Columns {
    /// Values outside the matrix are padding, and are dropped.
    ///
    /// # Safety
    /// No other thread may write these columns.
    #[inline(always)]
    unsafe fn write(&self, row: usize, column: usize, values: &[f32]) {
        if row < self.rows && column < self.width {
            let count = values.len().min(self.width - column);
            // SAFETY: these places are within one row of the matrix.
            unsafe {
                self.first.add(row * self.width + column).copy_from_nonoverlapping(values.as_ptr(), count)
            }
        }
    }
}

impl<S: Isa> PackedProduct for PackedMatrix<S> {
    fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let mut shape = x.size();
        require!(
            shape.pop() == Some(self.inputs as i64) && x.numel() > 0,
            "a matrix with {} inputs cannot take a tensor of shape {:?}",
            self.inputs,
            x.size()
        );
        shape.push(self.outputs as i64);
        let x = HostRow::over(x.f_contiguous()?)?;
        let mut output = HostRow::over(Tensor::f_empty(shape, (Kind::Float, Device::Cpu))?)?;
        match x.len() / self.inputs {
            1 => self.multiply::<1>(&x, &mut output)?,
            2 => self.multiply::<2>(&x, &mut output)?,
            5.. if S::LANES == 16 => self.multiply::<8>(&x, &mut output)?,
            _ => self.multiply::<4>(&x, &mut output)?,
        }
        Ok(output.share())
    }
}

#[test]
fn packed_products_are_the_plain_ones_at_any_size() {
    fn check<S: Isa>(simd: S) {
        let waves = |rows: i64, columns: i64, step: f64| {
            (Tensor::arange(rows * columns, (Kind::Float, Device::Cpu)) * step + 1)
                .sin()
                .view([rows, columns])
        };
        for (outputs, inputs, rows) in [(1, 1, 1), (5, 3, 2), (32, 16, 3), (131, 43, 9), (300, 64, 70)] {
            let (x, exact) = (waves(rows, inputs, 0.37), waves(inputs, outputs, 1.3).tr());
            let rounded = exact.to_kind(Kind::BFloat16).to_kind(Kind::Float);
            // Only the very last weight needs all 32 bits.
            let mixed = rounded.copy();
            drop(mixed.get(outputs - 1).get(inputs - 1).fill_(0.123_456_7));
            for (weight, is_half) in [(exact.contiguous(), false), (mixed, false), (rounded, true)] {
                let named = |tensor| model::NamedTensor::new("", tensor);
                let linear = Linear::new(named(weight), Some(named(waves(1, outputs, 0.7).get(0))));
                let packed = PackedMatrix::new(simd, &linear).unwrap();
                let found = packed.apply(&x).unwrap();
                assert_eq!(packed.is_half, is_half);
                assert!(found.allclose(&linear.apply(&x).unwrap(), 0.0, 2e-5, false), "{outputs} x {inputs}");
                assert!(found.get(rows - 1).equal(&packed.apply(&x.get(rows - 1)).unwrap()));
                assert!(packed.apply(&waves(1, inputs + 1, 1.0)).is_err());
                assert!(packed.apply(&x.to_kind(Kind::Double)).is_err());
            }
        }
    }
    check(pulp::Scalar128b);
    on_chosen_instructions!(simd => check(simd));
}
