//! The positions of a span that have a target, and the cross-entropy there.

use bytemuck::cast_slice_mut;

use super::{
    activation::exp,
    rows::Rows,
    simd::{Isa, MAX_LANES, kernel},
    tile::Tile,
};
use crate::{Verdict, predicted_among};

/// A span's read-outs, `[row, lane]`. A lane with fewer than another is filled up with the span's first position.
#[derive(Default)]
pub(super) struct Readouts {
    /// Each one's place within the span.
    pub chosen: Vec<usize>,
    /// Each one's number among its input's read-outs; `None` for the filling.
    numbers: Vec<Option<usize>>,
}

impl Readouts {
    /// Finds those among each input's first `supervised` that lie in the tile's span.
    pub fn find<S: Isa>(&mut self, tile: &Tile<'_>, supervised: usize) {
        self.chosen.clear();
        self.numbers.clear();
        for (lane, &input) in tile.inputs.iter().enumerate() {
            let positions = tile.batch.readout.row(input).into_iter().map(|&position| position as usize);
            let own = positions.take(supervised.min(tile.batch.targets[input])).enumerate();
            for (row, (number, position)) in own.filter(|(_, at)| tile.span.contains(at)).enumerate() {
                let size = self.chosen.len().max((row + 1) * S::LANES);
                self.chosen.resize(size, 0);
                self.numbers.resize(size, None);
                self.chosen[row * S::LANES + lane] = position - tile.span.start;
                self.numbers[row * S::LANES + lane] = Some(number);
            }
        }
    }

    /// The places at which the last layer is computed; `None` if the rows are simply the whole span.
    pub fn narrowed<S: Isa>(&self, tile: &Tile<'_>) -> Option<&[usize]> {
        let is_in_place =
            |index: usize| self.numbers[index].is_none() || self.chosen[index] == index / S::LANES;
        let is_whole =
            self.chosen.len() == tile.span.len() * S::LANES && (0..self.chosen.len()).all(is_in_place);
        (!is_whole).then_some(&self.chosen)
    }

    /// The row and lane of each target, and its input and number.
    pub fn targets<S: Isa>(&self, tile: &Tile<'_>) -> impl Iterator<Item = ([usize; 2], [usize; 2])> {
        self.numbers.iter().enumerate().filter_map(|(index, &number)| {
            Some(([index / S::LANES, index % S::LANES], [tile.input(index % S::LANES), number?]))
        })
    }
}

/// A verdict, with the input and the number of the read-out that it is about.
pub(super) type PlacedVerdict = ([usize; 2], Verdict);

kernel! {
    /// Appends each read-out's verdict, and replaces the logits by the gradient of `share` times the summed cross-entropy.
    pub(super) fn judge(
        simd,
        tile: &Tile<'_>,
        readouts: &Readouts,
        share: f32,
        logits: &mut Rows<S>,
        verdicts: &mut Vec<PlacedVerdict>,
    ) {
        for (row, numbers) in readouts.numbers.chunks_exact(S::LANES).enumerate() {
            let row = logits.row_mut(row);
            let (mut largest, mut likeliest) = (row[0], simd.splat(0.0));
            for (class, &logit) in row.iter().enumerate() {
                likeliest = simd.select_f32s(simd.greater_than_f32s(logit, largest), simd.splat(class as f32), likeliest);
                largest = simd.max_f32s(largest, logit);
            }
            let (tops, likeliest) = (simd.lanes(largest), simd.lanes(likeliest));
            let (mut labels, mut margins, mut chosen) = ([0; MAX_LANES], [0.0; MAX_LANES], [None; MAX_LANES]);
            let floats = cast_slice_mut::<_, f32>(row);
            for (lane, number) in numbers.iter().enumerate() {
                labels[lane] = number.map_or(0, |number| tile.batch.labels[[tile.input(lane), number]] as usize);
                margins[lane] = tops[lane] - floats[labels[lane] * S::LANES + lane];
                chosen[lane] = predicted_among(&tile.batch.choices, |class| floats[class * S::LANES + lane]);
                // The largest term is 1. It is left out of the sum, where it would round the small terms away.
                floats[likeliest[lane] as usize * S::LANES + lane] = f32::NEG_INFINITY;
            }
            let mut others = simd.splat(0.0);
            for logit in row.iter_mut() {
                *logit = exp(simd, simd.sub(*logit, largest));
                others = simd.add(others, *logit);
            }
            let (others, mut factors) = (simd.lanes(others), [0.0; MAX_LANES]);
            let floats = cast_slice_mut::<_, f32>(row);
            for (lane, number) in numbers.iter().enumerate() {
                let Some(number) = *number else { continue };
                let (label, likeliest, total) = (labels[lane], likeliest[lane] as usize, 1.0 + others[lane]);
                let verdict = Verdict {
                    loss: margins[lane] + others[lane].ln_1p(),
                    is_right: label == likeliest,
                    is_right_among_choices: chosen[lane] == Some(label),
                };
                verdicts.push(([tile.input(lane), number], verdict));
                floats[likeliest * S::LANES + lane] = 1.0;
                let at_label = &mut floats[label * S::LANES + lane];
                *at_label = if verdict.is_right { -others[lane] } else { *at_label - total };
                factors[lane] = share / total;
            }
            let factor = simd.load(&factors);
            for slope in row {
                *slope = simd.mul(*slope, factor);
            }
        }
    }
}
