//! The structured start: initial weights with which attention prefers equal tokens and nearby positions. It is a prior
//! on attention, but knows nothing of clauses or chains.

use std::f64::consts::{SQRT_2, TAU};

use ndarray::{Array2, ArrayViewMut2, Axis, s};

use model::Weights;

/// The periods of the position waves run geometrically from the first to just under the second.
const PERIODS: [f64; 2] = [4.0, 24.0];
/// The diagonal of the query and key matrices, on the tokens' half of the width and on the positions'.
const DIAGONAL: [f32; 2] = [1.0, 0.7];
/// The share of their random start that those matrices keep.
const RANDOM_SHARE: f32 = 0.3;
/// How much larger than a rotation the output matrix is, so that what attention fetches is not lost in the stream.
const OUTPUT_GAIN: f32 = 1.5;

/// Restructures random weights. Their model has positions, no embedding projection, and a width divisible by 4.
pub(super) fn structure(weights: &mut Weights) {
    let (layout, model) = (weights.layout().clone(), weights.shape().model.clone());
    let half = model.width / 2;
    let mut change = |parameter: usize, change: &dyn Fn(ArrayViewMut2<'_, f32>)| {
        let values = &mut weights.values_mut()[layout.range(parameter)];
        let shape = (values.len() / model.width, model.width);
        change(ArrayViewMut2::from_shape(shape, values).expect("each row is as long as the width"));
    };
    change(layout.tokens, &|mut table| {
        table.slice_mut(s![.., half..]).fill(0.0);
        table *= SQRT_2 as f32;
    });
    change(layout.positions.expect("the config was checked"), &|mut table| {
        let waves = waves(table.nrows(), half);
        let scale = model.init_std * (table.len() as f64 / waves.pow2().sum()).sqrt();
        table.fill(0.0);
        table.slice_mut(s![.., half..]).assign(&waves.mapv(|value| (scale * value) as f32));
    });
    for block in &layout.blocks {
        for scoring in [block.query, block.key] {
            change(scoring.weight, &|mut matrix| {
                matrix *= RANDOM_SHARE;
                matrix
                    .diag_mut()
                    .indexed_iter_mut()
                    .for_each(|(unit, value)| *value += DIAGONAL[unit / half]);
            });
        }
        change(block.value.weight, &orthogonalise);
        change(block.output.weight, &orthogonalise);
        change(block.output.weight, &|mut matrix| matrix *= OUTPUT_GAIN);
    }
}

/// `[position, unit]`: a sine and a cosine for each period, less their means over positions.
fn waves(positions: usize, units: usize) -> Array2<f64> {
    let waves = Array2::from_shape_fn((positions, units), |(position, unit)| {
        let period = PERIODS[0] * (PERIODS[1] / PERIODS[0]).powf((unit / 2) as f64 / (units / 2) as f64);
        let angle = TAU * position as f64 / period;
        if unit % 2 == 0 { angle.sin() } else { angle.cos() }
    });
    &waves - waves.sum_axis(Axis(0)) / positions as f64
}

/// Gram-Schmidt, which turns a Gaussian matrix into a uniformly random orthogonal one.
fn orthogonalise(mut matrix: ArrayViewMut2<'_, f32>) {
    let mut rows = matrix.mapv(f64::from);
    for index in 0..rows.nrows() {
        let (mut done, mut rest) = rows.view_mut().split_at(Axis(0), index + 1);
        let mut unit = done.row_mut(index);
        unit /= unit.dot(&unit).sqrt();
        rest.outer_iter_mut().for_each(|mut row| row.scaled_add(-row.dot(&unit), &unit));
    }
    matrix.assign(&rows.mapv(|value| value as f32));
}

#[test]
fn tokens_and_positions_lie_apart_at_the_usual_size_and_values_are_only_rotated() {
    let builder = crate::config::ConfigBuilder::new().set("preset=structured").unwrap();
    let config = builder.set("model.arch=bert").unwrap().build().unwrap();
    let mut weights = Weights::random(&config.shape(), 1);
    structure(&mut weights);
    let mut matrix = |name: &str| {
        let values = weights.get_mut(name).unwrap();
        Array2::from_shape_vec((values.len() / 64, 64), values.to_vec()).unwrap()
    };
    let (tokens, positions) = (matrix("embedding.tokens.weight"), matrix("embedding.positions.weight"));
    assert!(tokens.dot(&positions.t()).iter().all(|&product| product == 0.0));
    for table in [tokens, positions] {
        let deviation = f64::from(table.pow2().mean().unwrap().sqrt());
        assert!((deviation / config.model.init_std - 1.0).abs() < 0.06, "{deviation}");
    }
    for (name, gain) in [("block1.value.weight", 1.0), ("block6.output.weight", 1.5)] {
        let rotation = matrix(name) / gain;
        assert!((rotation.dot(&rotation.t()) - Array2::<f32>::eye(64)).iter().all(|off| off.abs() < 1e-5));
    }
    let key = matrix("block3.key.weight");
    assert!((key.diag().mean().unwrap() - 0.85).abs() < 0.02);
}
