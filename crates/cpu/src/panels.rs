//! A block of a matrix, widened to f32 and laid out for the product.
//!
//! A *panel* is the weights of a few vectors' worth of outputs, as `[input, output]`.

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut, try_cast_slice};
use tch::{Kind, Tensor};

use super::{
    bf16::pair_vectors,
    host::{is_plain, memory},
    simd::{Isa, MAX_LANES, Vector, kernel, prefetch},
};
use data::Result;

const LINE_BYTES: usize = 64;
/// Runs lie a page or more apart, where the processor does not fetch ahead by itself.
const RUNS_AHEAD: usize = 6;

#[derive(Clone, Copy)]
enum Values<'a> {
    F32(&'a [f32]),
    Bf16(&'a [u16]),
    F16(&'a [u16]),
    /// Two runs of bfloat16, this far apart, make one run of pairs.
    TwoRuns(&'a [u16], usize),
}

/// A matrix where it lies, as runs of neighbouring weights.
pub(super) struct Weights<'a> {
    values: Values<'a>,
    pub outputs: usize,
    pub inputs: usize,
    /// Whether a run is the weights of one input, as in GPT-2. Otherwise it is those of one output.
    pub is_transposed: bool,
    run_step: usize,
}

/// Some outputs and some inputs of a matrix.
#[derive(Clone)]
pub(super) struct Block {
    pub outputs: Range<usize>,
    pub inputs: Range<usize>,
}

impl<'a> Weights<'a> {
    /// `matrix` is `[out, in]`.
    pub fn of(matrix: &'a Tensor) -> Result<Option<Self>> {
        let (is_transposed, run_step) = match matrix.stride()[..] {
            _ if !is_plain(matrix)? => return Ok(None),
            [step, 1] => (false, step as usize),
            [1, step] => (true, step as usize),
            _ => return Ok(None),
        };
        let values = match matrix.kind() {
            Kind::Float => Values::F32(memory(matrix)),
            Kind::BFloat16 => Values::Bf16(memory(matrix)),
            Kind::Half => Values::F16(memory(matrix)),
            _ => return Ok(None),
        };
        let (outputs, inputs) = matrix.size2()?;
        Ok(Some(Self { values, outputs: outputs as usize, inputs: inputs as usize, is_transposed, run_step }))
    }

    /// A bfloat16 matrix with half as many inputs, each of which is a [pair](super::bf16) of neighbouring weights.
    pub fn in_pairs(self) -> Option<Self> {
        let Values::Bf16(values) = self.values else { return None };
        let (values, run_step) = match self.is_transposed {
            true => (Values::TwoRuns(values, self.run_step), 2 * self.run_step),
            false if self.run_step.is_multiple_of(2) => {
                (Values::F32(try_cast_slice(values).ok()?), self.run_step / 2)
            }
            false => return None,
        };
        self.inputs.is_multiple_of(2).then_some(Self { values, run_step, inputs: self.inputs / 2, ..self })
    }

    /// Writes a block into `panels` of `vectors` vectors each, with zeros after its last output.
    pub fn pack<S: Isa>(&self, simd: S, block: &Block, vectors: usize, panels: &mut [Vector<S>]) {
        pack(simd, self, block, vectors, panels);
    }

    /// The lines of memory that hold a block.
    pub fn lines(&self, block: &Block) -> Lines {
        let (runs, within) = if self.is_transposed {
            (&block.inputs, &block.outputs)
        } else {
            (&block.outputs, &block.inputs)
        };
        let (first, bytes, copies): (*const u8, _, _) = match self.values {
            Values::F32(values) => (values.as_ptr().cast(), size_of::<f32>(), 1),
            Values::Bf16(values) | Values::F16(values) => (values.as_ptr().cast(), size_of::<u16>(), 1),
            Values::TwoRuns(values, _) => (values.as_ptr().cast(), size_of::<u16>(), 2),
        };
        let per_run = (within.len() * bytes).div_ceil(LINE_BYTES);
        Lines {
            run: first.wrapping_add((runs.start * self.run_step + within.start) * bytes),
            run_step: self.run_step * bytes / copies,
            per_run,
            next: 0,
            left: runs.len() * copies * per_run,
        }
    }
}

/// Memory that will be needed next, which is fetched a little at a time during other arithmetic.
#[derive(Clone, Copy)]
pub(super) struct Lines {
    run: *const u8,
    run_step: usize,
    per_run: usize,
    next: usize,
    pub left: usize,
}

impl Lines {
    pub const NONE: Self = Self { run: std::ptr::null(), run_step: 0, per_run: 0, next: 0, left: 0 };

    #[inline(always)]
    pub fn fetch(&mut self, count: usize) {
        for _ in 0..count.min(self.left) {
            prefetch::<2>(self.run.wrapping_add(self.next * LINE_BYTES));
            (self.next, self.left) = (self.next + 1, self.left - 1);
            if self.next == self.per_run {
                (self.run, self.next) = (self.run.wrapping_add(self.run_step), 0);
            }
        }
    }
}

/// How a stored number becomes an f32.
trait Format {
    type Stored: Pod;
    fn widen(stored: Self::Stored) -> f32;
}

struct F32;
struct Bf16;
struct F16;

impl Format for F32 {
    type Stored = f32;

    #[inline(always)]
    fn widen(stored: f32) -> f32 {
        stored
    }
}

impl Format for Bf16 {
    type Stored = u16;

    #[inline(always)]
    fn widen(stored: u16) -> f32 {
        f32::from_bits(u32::from(stored) << 16)
    }
}

impl Format for F16 {
    type Stored = u16;

    /// In a form that the compiler vectorises.
    #[inline(always)]
    fn widen(stored: u16) -> f32 {
        const BIAS_GAP: u32 = (127 - 15) << 23;
        const LEAST_SUBNORMAL: f32 = 1.0 / (1 << 24) as f32;
        let (sign, size) = (u32::from(stored & 0x8000) << 16, u32::from(stored & 0x7fff));
        let bits = match size {
            ..0x400 => (size as i32 as f32 * LEAST_SUBNORMAL).to_bits(),
            0x7c00.. => (size << 13) + 2 * BIAS_GAP,
            _ => (size << 13) + BIAS_GAP,
        };
        f32::from_bits(sign | bits)
    }
}

/// Up to a vector's worth of stored numbers, and then zeros.
#[inline(always)]
fn widened<S: Isa, F: Format>(simd: S, stored: &[F::Stored]) -> Vector<S> {
    let mut lanes = [0.0; MAX_LANES];
    // A loop of fixed length becomes one load.
    if let Some(whole) = stored.get(..S::LANES) {
        for index in 0..S::LANES {
            lanes[index] = F::widen(whole[index]);
        }
        return simd.load(&lanes);
    }
    let mut padded = [0.0; MAX_LANES];
    for (lane, &value) in padded.iter_mut().zip(stored) {
        *lane = F::widen(value);
    }
    simd.load(&padded)
}

#[inline(always)]
fn pack_as<S: Isa, F: Format>(
    simd: S,
    (weights, values): (&Weights<'_>, &[F::Stored]),
    Block { outputs, inputs }: &Block,
    vectors: usize,
    panels: &mut [Vector<S>],
) {
    let second_run = if let Values::TwoRuns(_, distance) = weights.values { Some(distance) } else { None };
    // A panel has room for whole vectors of inputs, since they are transposed together.
    let panel_length = inputs.len().next_multiple_of(S::LANES) * vectors;
    let columns = outputs.len().div_ceil(vectors * S::LANES) * vectors;
    let place = |column: usize| column / vectors * panel_length + column % vectors;
    if weights.is_transposed {
        for (step, input) in inputs.clone().enumerate() {
            let run = |offset: usize| &values[input * weights.run_step + offset..][outputs.clone()];
            let (first, second, mut done) = (run(0), second_run.map(run), 0);
            for panel in panels.chunks_exact_mut(panel_length).take(columns / vectors) {
                for target in &mut panel[step * vectors..][..vectors] {
                    let ahead = RUNS_AHEAD * weights.run_step + done;
                    prefetch::<2>(first.as_ptr().wrapping_add(ahead));
                    *target = widened::<S, F>(simd, &first[done..]);
                    if let Some(second) = second {
                        prefetch::<2>(second.as_ptr().wrapping_add(ahead));
                        *target = pair_vectors(simd, *target, widened::<S, F>(simd, &second[done..]));
                    }
                    done = first.len().min(done + S::LANES);
                }
            }
        }
        return;
    }
    let mut square = [simd.splat(0.0); MAX_LANES];
    for column in 0..columns {
        let first = outputs.start + column * S::LANES;
        let count = outputs.end.saturating_sub(first).min(S::LANES);
        cast_slice_mut::<_, f32>(&mut square[count..]).fill(0.0);
        for input in inputs.clone().step_by(S::LANES) {
            for (row, output) in square.iter_mut().zip(first..first + count) {
                *row = widened::<S, F>(simd, &values[output * weights.run_step..][input..inputs.end]);
            }
            simd.transpose(
                &square,
                1,
                &mut panels[place(column) + (input - inputs.start) * vectors..],
                vectors,
            );
        }
    }
}

kernel! {
    fn pack(simd, weights: &Weights<'_>, block: &Block, vectors: usize, panels: &mut [Vector<S>]) {
        match weights.values {
            Values::F32(values) => pack_as::<S, F32>(simd, (weights, values), block, vectors, panels),
            Values::Bf16(values) | Values::TwoRuns(values, _) => {
                pack_as::<S, Bf16>(simd, (weights, values), block, vectors, panels);
            }
            Values::F16(values) => pack_as::<S, F16>(simd, (weights, values), block, vectors, panels),
        }
    }
}
