//! A matrix, copied into the layout that a core reads fastest.
//!
//! A *panel* is two vectors' worth of outputs. The inputs are cut into [`STREAMS`] equal runs, and the copy is
//! `[stream, panel, input within the run, output within the panel]`.

use std::fmt;

use tch::{Device, Kind, Tensor};

use super::product::multiply_into;
use crate::{host_row::HostRow, simd::Isa};
use cpu::Columns;
use data::{Result, error::require};
use model::{Linear, PackedProduct};

/// A core fetches about a quarter more from memory when it reads this many places at once.
pub(super) const STREAMS: usize = 8;
/// The floats between streams, which keep the streams in different sets of the cache.
const STAGGER: usize = 80;

pub(super) struct PackedMatrix<S> {
    pub simd: S,
    pub inputs: usize,
    pub outputs: usize,
    /// Whether every weight is exactly a bfloat16, as in most recent models. Two weights then share 32 bits.
    pub is_half: bool,
    pub streams: HostRow,
    /// Padded to whole panels.
    pub bias: HostRow,
}

impl<S> fmt::Debug for PackedMatrix<S> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "PackedMatrix[{}, {}]", self.outputs, self.inputs)
    }
}

fn is_bf16(values: &Tensor) -> Result<bool> {
    let values = HostRow::over(values.f_to_kind(Kind::Float)?.f_contiguous()?)?;
    Ok(values.iter().fold(0, |bits, value| bits | value.to_bits()) & 0xffff == 0)
}

impl<S: Isa> PackedMatrix<S> {
    pub const PANEL: usize = 2 * S::LANES;

    pub fn new(simd: S, linear: &Linear) -> Result<Self> {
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
        let used = all.f_narrow(1, 0, length)?.f_view_dtype(Kind::Int)?;
        let places = used.f_view([streams, panels, run, -1])?.f_split(4, 1)?;
        for (mut piece, mut place) in pieces.into_iter().zip(places) {
            let padding = [0, streams * run - inputs, 0, place.size()[1] * 2 * lanes - piece.size()[0]];
            if padding != [0; 4] {
                piece = piece.f_constant_pad_nd(padding)?;
            }
            let mut bits =
                piece.f_to_kind(Kind::Float)?.f_view_dtype(Kind::Int)?.f_unflatten(0, [-1, 2 * lanes])?;
            if is_half {
                let low = bits
                    .f_narrow(1, 0, lanes)?
                    .f_bitwise_right_shift_tensor_scalar(16)?
                    .f_bitwise_and_(0xffff)?;
                bits = low.f_bitwise_or_tensor(&bits.f_narrow(1, lanes, lanes)?)?;
            }
            place.f_copy_(&bits.f_unflatten(2, [streams, run])?.f_permute([2, 0, 3, 1])?)?;
        }
        let bias = Tensor::f_zeros([panels * 2 * lanes], (Kind::Float, Device::Cpu))?;
        if let Some(own) = &linear.bias {
            bias.f_narrow(0, 0, outputs)?.f_copy_(own)?;
        }
        let (inputs, outputs) = (inputs as usize, outputs as usize);
        Ok(Self { simd, inputs, outputs, is_half, streams: HostRow::over(all)?, bias: HostRow::over(bias)? })
    }

    /// The inputs of one stream.
    pub fn run(&self) -> usize {
        self.inputs.div_ceil(STREAMS)
    }

    pub fn panels(&self) -> usize {
        self.outputs.div_ceil(Self::PANEL)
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
        multiply_into(&[(self, Columns::of(&mut output, self.outputs))], &x)?;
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
    crate::dispatch::on_chosen_instructions!(simd => check(simd));
}
