//! A few numbers for each part of a model, which move whenever the part computes something else.
//!
//! A loss is one number, and can stay put by chance or because a layer is idle. A classifier without labels and a
//! model without a head have no loss at all. Stored baselines rest on the definitions here, so they must not change.

use std::collections::BTreeMap;

use ndarray::Array2;
use tch::{Kind, Tensor};

use super::measure::Measurement;
use data::{Result, random::stable_hash};
use model::{Hook, Input, Model, Output, Part, Pass, Site, convert::to_tensor, gather};

pub(super) const SECTION: &str = "fingerprint";
/// The random directions onto which a part's output is projected.
const DIRECTIONS: usize = 3;
/// Added to a size before its logarithm is taken, so that a part which outputs zeros has a fingerprint.
const LEAST_SIZE: f64 = 1e-6;
/// The rows of logits over a whole vocabulary that are held at once.
const ROWS: i64 = 256;

/// One part's outputs as a matrix with a row for each token, of which only sums are kept.
#[derive(Default)]
struct Sums {
    rows: usize,
    values: usize,
    squares: f64,
    projections: [f64; DIRECTIONS],
}

/// Fixed weights of mean 0 and variance 1 for some indices along an axis, `[index, direction]`.
fn weights(axis: u64, first: usize, count: usize, like: &Tensor) -> Result<Tensor> {
    let weight = |(index, direction): (usize, usize)| {
        let share = stable_hash([axis, (first + index) as u64, direction as u64]) as f64 / u64::MAX as f64;
        (2.0 * share - 1.0) * 3f64.sqrt()
    };
    to_tensor(Array2::from_shape_fn((count, DIRECTIONS), weight).view(), like.device())
}

impl Sums {
    /// Adds the next rows, `[token, width]`.
    fn add(&mut self, rows: &Tensor) -> Result<()> {
        let (rows, (count, width)) = (rows.f_to_kind(Kind::Double)?, rows.size2()?);
        let projections = rows
            .f_matmul(&weights(0, 0, width as usize, &rows)?)?
            .f_mul(&weights(1, self.rows, count as usize, &rows)?)?
            .f_sum_dim_intlist(0, false, None)?;
        for (sum, direction) in self.projections.iter_mut().zip(0..) {
            *sum += projections.f_double_value(&[direction])?;
        }
        self.squares += rows.f_norm()?.f_double_value(&[])?.powi(2);
        (self.rows, self.values) = (self.rows + count as usize, self.values + rows.numel());
        Ok(())
    }

    /// The logarithm of the root mean square, and then the projections of the matrix scaled to length 1. A change of
    /// one part in a hundred, in size or in direction, moves them by about 0.01.
    fn entries(&self) -> impl Iterator<Item = f64> {
        let size = (self.squares / self.values as f64).sqrt();
        let length = self.squares.sqrt() + LEAST_SIZE;
        [(size + LEAST_SIZE).ln()].into_iter().chain(self.projections.map(|projection| projection / length))
    }
}

/// The fingerprint of a model on any number of batches.
#[derive(Default)]
pub(super) struct Fingerprint {
    layers: BTreeMap<Site, Sums>,
    final_states: Sums,
    logits: Sums,
    weights: BTreeMap<String, Sums>,
}

/// The rows of `[input, position, width]` that are no padding.
fn real_rows(stream: &Tensor, input: &Input) -> Result<Tensor> {
    let rows = stream.f_flatten(0, 1)?;
    let Some(mask) = &input.mask else { return Ok(rows) };
    Ok(rows.f_index_select(0, &mask.f_flatten(0, 1)?.f_nonzero()?.f_squeeze_dim(1)?)?)
}

struct LayerHook<'a> {
    layers: &'a mut BTreeMap<Site, Sums>,
    input: &'a Input,
}

impl Hook for LayerHook<'_> {
    fn visit(&mut self, site: Site, tensor: Tensor) -> Result<Tensor> {
        self.layers.entry(site).or_default().add(&real_rows(&tensor, self.input)?)?;
        Ok(tensor)
    }

    fn wants(&self, site: Site) -> bool {
        matches!(site, Site::Layer(_, Part::AttentionOutput | Part::FeedForwardOutput))
    }
}

impl Fingerprint {
    /// Runs the model on the next batch. How the inputs are cut into batches makes no difference.
    pub fn add(&mut self, model: &Model, mut input: Input) -> Result<()> {
        let pooled = input.readout.take();
        let mut hook = LayerHook { layers: &mut self.layers, input: &input };
        let states = Pass::new(model, &input, &mut hook)?.run()?;
        let rows = real_rows(&states, &input)?;
        self.final_states.add(&rows)?;
        let read = match (model.output(), pooled) {
            (Err(_), _) => return Ok(()),
            (Ok(Output::SequenceLabel), Some(pooled)) => gather(&states, &pooled)?.f_flatten(0, 1)?,
            _ => rows,
        };
        read.f_split(ROWS, 0)?.iter().try_for_each(|piece| self.logits.add(&model.logits(piece)?))
    }

    /// Adds weights that no forward pass reads, under their stored name.
    pub fn add_weights(&mut self, name: &str, weights: &Tensor) -> Result<()> {
        let key = name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
        let sums = self.weights.entry(format!("weights.{key}")).or_default();
        let matrix = weights.f_reshape([-1, weights.size().last().copied().unwrap_or(1)])?;
        matrix.f_split(ROWS, 0)?.iter().try_for_each(|rows| sums.add(rows))
    }

    /// The entries of every part, in the order of computation.
    pub fn values(&self) -> Vec<Measurement> {
        let layers = self.layers.iter().map(|(site, sums)| (site.to_string(), sums));
        let ends = [("final_states".to_owned(), &self.final_states), ("logits".to_owned(), &self.logits)];
        let entries = |(part, sums): (String, &Sums)| {
            Vec::from_iter(sums.entries().zip(1..).map(|(value, entry): (_, usize)| {
                Measurement::new(format!("{SECTION}.{part}.entry{entry}"), value)
            }))
        };
        let weights = self.weights.iter().map(|(name, sums)| (name.clone(), sums));
        layers.chain(ends).chain(weights).filter(|(_, sums)| sums.rows > 0).flat_map(entries).collect()
    }
}
