//! A histogram of any number of values in fixed memory, which keeps a random sample of every bin.

use std::collections::BTreeMap;

use serde::Serialize;

/// The cells on each side of 0. When a value falls outside them, every two neighbours become one.
const REACH: f64 = 1024.0;
const SAMPLES: usize = 3;
/// The most bins of the histogram that is reported.
const BINS: i64 = 48;

/// The values from `low` up to, but not including, `high`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Bin {
    pub low: f64,
    pub high: f64,
    pub count: u64,
}

struct Cell<T> {
    count: u64,
    /// The items with the lowest lots, in order.
    samples: Vec<(u64, T)>,
}

impl<T> Cell<T> {
    fn offer(&mut self, lot: u64, item: impl FnOnce() -> T) {
        let place = self.samples.partition_point(|(other, _)| *other < lot);
        if place < SAMPLES {
            self.samples.truncate(SAMPLES - 1);
            self.samples.insert(place, (lot, item()));
        }
    }
}

/// Cell widths are powers of two, so the counts stay exact however often the cells are merged.
pub(super) struct Distribution<T> {
    width: f64,
    cells: BTreeMap<i64, Cell<T>>,
}

impl<T> Distribution<T> {
    pub fn new() -> Self {
        Self { width: 0.5_f64.powi(30), cells: BTreeMap::new() }
    }

    fn cell(&mut self, index: i64) -> &mut Cell<T> {
        self.cells.entry(index).or_insert_with(|| Cell { count: 0, samples: Vec::with_capacity(SAMPLES) })
    }

    /// Adds a finite value. `lot` is a random number, and `item` is called only if the value joins the sample.
    pub fn add(&mut self, value: f32, lot: u64, item: impl FnOnce() -> T) {
        while f64::from(value).abs() >= REACH * self.width {
            self.width *= 2.0;
            for (index, Cell { count, samples }) in std::mem::take(&mut self.cells) {
                let merged = self.cell(index.div_euclid(2));
                merged.count += count;
                samples.into_iter().for_each(|(lot, item)| merged.offer(lot, || item));
            }
        }
        let cell = self.cell((f64::from(value) / self.width).floor() as i64);
        cell.count += 1;
        cell.offer(lot, item);
    }

    pub fn count(&self) -> u64 {
        self.cells.values().map(|cell| cell.count).sum()
    }

    /// A sample of the values at a quantile, or within 1/512 of the largest size of any value.
    pub fn samples_at(&self, quantile: f64) -> impl Iterator<Item = &T> {
        let (rank, mut seen) = (quantile * self.count() as f64, 0);
        let reaches_rank = |cell: &&Cell<T>| {
            seen += cell.count;
            seen as f64 >= rank
        };
        self.cells
            .values()
            .find(reaches_rank)
            .into_iter()
            .flat_map(|cell| &cell.samples)
            .map(|(_, item)| item)
    }

    /// Bins of one width, from the lowest value to the highest.
    pub fn histogram(&self) -> Vec<Bin> {
        let (Some(first), Some(last)) = (self.cells.keys().next(), self.cells.keys().last()) else {
            return Vec::new();
        };
        let doublings = (0..).find(|shift| (last >> shift) - (first >> shift) < BINS).unwrap_or(0);
        let width = self.width * f64::from(1 << doublings);
        let bin = |index: i64| Bin {
            low: index as f64 * width,
            high: (index + 1) as f64 * width,
            count: self
                .cells
                .range(index << doublings..(index + 1) << doublings)
                .map(|(_, cell)| cell.count)
                .sum(),
        };
        (first >> doublings..=last >> doublings).map(bin).collect()
    }
}

#[test]
fn counts_are_exact_and_samples_lie_at_their_quantile_in_bounded_memory() {
    use data::random::{Purpose, stream};
    use rand::RngExt;

    for seed in 0..4 {
        let (mut random, mut distribution) =
            (stream(seed, Purpose::ActivationSample, [0, 0]), Distribution::new());
        // The range keeps growing, so that cells are merged while they hold values.
        let mut values = Vec::from_iter(
            (0..20_000).map(|index| random.random_range(-0.1..1.0_f32).powi(3) * index as f32),
        );
        values.iter().for_each(|&value| distribution.add(value, random.random(), || value));
        values.sort_by(f32::total_cmp);
        let (bins, largest) = (distribution.histogram(), values[values.len() - 1]);
        assert!((24..=48).contains(&bins.len()) && distribution.cells.len() <= 2048);
        assert_eq!(bins.iter().map(|bin| bin.count).sum::<u64>(), 20_000);
        for Bin { low, high, count } in bins {
            let below = |edge: f64| values.partition_point(|&value| f64::from(value) < edge) as u64;
            assert_eq!(count, below(high) - below(low));
        }
        for quantile in [0.5, 0.9, 0.99] {
            let (exact, samples) = (
                values[(quantile * 20_000.0) as usize - 1],
                Vec::from_iter(distribution.samples_at(quantile)),
            );
            assert!(
                !samples.is_empty()
                    && samples.iter().all(|&sample| (sample - exact).abs() <= largest / 512.0)
            );
        }
    }
}
