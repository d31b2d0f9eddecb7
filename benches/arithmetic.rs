//! What one core can do at best, and what a crate's matrix product does at a training step's shapes.

use std::{hint::black_box, time::Instant};

use ndarray::{Array2, linalg::general_mat_mul};
use pulp::{Simd, WithSimd};

/// The best rate of several tries, in GFLOP/s; `work` returns the operations that it did.
fn gflops(mut work: impl FnMut() -> usize) -> f64 {
    let rate = |_| {
        let (began, mut done) = (Instant::now(), 0);
        while began.elapsed().as_millis() < 40 {
            done += work();
        }
        done as f64 / began.elapsed().as_secs_f64() / 1e9
    };
    (0..7).map(rate).fold(0.0, f64::max)
}

/// Enough independent multiply-adds to keep every unit busy, and no loads.
struct Peak;

impl WithSimd for Peak {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        const ROUNDS: usize = 100_000;
        let (factor, mut sums) = black_box((simd.splat_f32s(0.5), [simd.splat_f32s(1.0); 12]));
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_f32s(*sum, factor, factor);
            }
        }
        2 * ROUNDS * black_box(sums).len() * S::F32_LANES
    }
}

/// The three products of one linear map: forward, back to its input, and back to its weight.
fn linear_map(tokens: usize, inputs: usize, outputs: usize) -> f64 {
    let filled = |rows, columns| Array2::from_elem((rows, columns), 0.01f32);
    let (x, weight, dy) = (filled(tokens, inputs), filled(outputs, inputs), filled(tokens, outputs));
    let (mut y, mut dx, mut dweight) = (dy.clone(), x.clone(), weight.clone());
    gflops(|| {
        general_mat_mul(1.0, &x, &weight.t(), 0.0, &mut y);
        general_mat_mul(1.0, &dy, &weight, 0.0, &mut dx);
        general_mat_mul(1.0, &dy.t(), &x, 0.0, &mut dweight);
        6 * tokens * inputs * outputs
    })
}

fn main() {
    let report = serde_json::json!({
        "peak_gflops": gflops(|| pulp::Arch::new().dispatch(Peak)),
        "matrixmultiply_gflops": {
            "48 tokens, 64 to 128": linear_map(48, 64, 128),
            "384 tokens, 64 to 128": linear_map(384, 64, 128),
            "256 tokens, 768 to 3072": linear_map(256, 768, 3072),
        },
    });
    println!("{report}");
}
