//! The Fourier spectrum of vectors that stand for the numbers modulo some modulus.

use std::f64::consts::TAU;

use ndarray::{Array2, ArrayView2, Axis};
use rand::seq::SliceRandom;

use crate::random::{Purpose, stream};

/// The orders that a control is averaged over.
const SHUFFLES: u64 = 50;

/// A row for each number from 0 up, kept as the products of every two rows.
#[derive(Clone, Debug)]
pub struct Spectrum(Array2<f64>);

impl Spectrum {
    /// The rows' mean is left out. There is no spectrum if all rows are equal, or if one is not finite.
    pub fn new(rows: ArrayView2<'_, f32>) -> Option<Self> {
        let rows = rows.mapv(f64::from);
        let centered = &rows - &rows.mean_axis(Axis(0))?;
        let products = centered.dot(&centered.t());
        products.diag().sum().is_normal().then_some(Self(products))
    }

    fn modulus(&self) -> usize {
        self.0.nrows()
    }

    /// The share of the power at each frequency from 1 to half the modulus. A frequency's power is that of its sine and
    /// its cosine, summed over the columns.
    pub fn shares(&self) -> Vec<f64> {
        self.shares_in_order(&Vec::from_iter(0..self.modulus()))
    }

    /// The power spectrum is the cosine transform of the autocorrelation.
    fn shares_in_order(&self, order: &[usize]) -> Vec<f64> {
        let modulus = self.modulus();
        let at_lag =
            |lag: usize| (0..modulus).map(|at| self.0[[order[at], order[(at + lag) % modulus]]]).sum();
        let correlation: Vec<f64> = (0..modulus).map(at_lag).collect();
        let cosines = Vec::from_iter((0..modulus).map(|turn| (TAU * turn as f64 / modulus as f64).cos()));
        let share = |frequency: usize| {
            let power: f64 =
                (0..modulus).map(|lag| correlation[lag] * cosines[frequency * lag % modulus]).sum();
            (self.waves(frequency) * power / (modulus as f64 * correlation[0])).max(0.0)
        };
        (1..=modulus / 2).map(share).collect()
    }

    /// At half of an even modulus, the sine is 0 for every number, and only the cosine is left.
    fn waves(&self, frequency: usize) -> f64 {
        if 2 * frequency == self.modulus() { 1.0 } else { 2.0 }
    }

    /// The share that random rows are expected to give a frequency.
    pub fn flat_share(&self, frequency: usize) -> f64 {
        self.waves(frequency) / (self.modulus() - 1) as f64
    }

    /// The `count` strongest frequencies, the strongest first, and their share of the power.
    pub fn top(&self, count: usize) -> (Vec<usize>, f64) {
        strongest(self.shares(), count)
    }

    /// The share of the `count` strongest frequencies when the same rows are given to the numbers at random.
    pub fn shuffled_top(&self, count: usize) -> f64 {
        let shuffled = |index: u64| {
            let mut order = Vec::from_iter(0..self.modulus());
            order.shuffle(&mut stream(0, Purpose::ShuffledSpectrum, [index, 0]));
            strongest(self.shares_in_order(&order), count).1
        };
        (0..SHUFFLES).map(shuffled).sum::<f64>() / SHUFFLES as f64
    }
}

fn strongest(shares: Vec<f64>, count: usize) -> (Vec<usize>, f64) {
    let mut frequencies = Vec::from_iter(1..=shares.len());
    frequencies.sort_by(|a, b| shares[b - 1].total_cmp(&shares[a - 1]));
    frequencies.truncate(count);
    let share = frequencies.iter().map(|frequency| shares[frequency - 1]).sum();
    (frequencies, share)
}

#[test]
fn each_wave_has_its_share_of_the_variance() {
    let rows = Array2::from_shape_fn((40, 2), |(number, column)| match column {
        0 => 5.0 + 2.0 * (TAU * (3 * number) as f64 / 40.0 + 1.0).cos() as f32,
        _ => [1.0, -1.0][number % 2],
    });
    // The columns' variances are 2 and 1.
    let spectrum = Spectrum::new(rows.view()).unwrap();
    let (shares, (frequencies, top)) = (spectrum.shares(), spectrum.top(2));
    assert_eq!(frequencies, [3, 20]);
    assert!((shares[2] - 2.0 / 3.0).abs() < 1e-6 && (top - 1.0).abs() < 1e-6, "{shares:?}");
    assert!((2.0 * spectrum.flat_share(1)..0.4).contains(&spectrum.shuffled_top(2)));
    assert!(((1..=20).map(|frequency| spectrum.flat_share(frequency)).sum::<f64>() - 1.0).abs() < 1e-12);
    assert!(Spectrum::new(Array2::ones((8, 2)).view()).is_none());
}
