//! How much of what one unit writes another can read, from their weights alone (Elhage et al., 2021).
//!
//! A score is ‖W R‖ / (‖W‖ ‖R‖) in Frobenius norms, for the writer's OV matrix W and the reader's QK or OV matrix R.
//! Shapes: U units, D width, E head width.

use serde::Serialize;
use tch::Tensor;

use super::residual_path::{matrix, norms_on_stream, read, reads, stage, through, written};
use data::Result;
use model::{Model, Part, Unit, convert::to_vec};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Composition {
    pub from: Unit,
    pub to: Unit,
    /// What the reader makes of it: `queries`, `keys` or `values` in a head, and `input` in a neuron.
    pub into: &'static str,
    /// From 0 to 1. Random matrices score one over the root of the model's width.
    pub score: f32,
}

/// Matrices of rank E, each kept as the factor that faces the other unit and the Gram matrix of the factor behind it.
struct Factored {
    /// `[U, E, D]`.
    facing: Tensor,
    /// `[U, E, E]`.
    gram: Tensor,
}

fn gram(rows: &Tensor) -> Result<Tensor> {
    Ok(rows.f_matmul(&rows.f_transpose(-2, -1)?)?)
}

/// The trace of the product of each two matrices, of which the second is transposed.
fn inner_product(left: &Tensor, right: &Tensor) -> Result<Tensor> {
    Ok(left.f_mul(right)?.f_sum_dim_intlist(&[-2_i64, -1][..], false, None)?)
}

impl Factored {
    fn new(facing: &Tensor, behind: &Tensor) -> Result<Self> {
        Ok(Self { facing: facing.shallow_clone(), gram: gram(behind)? })
    }

    /// Rows that are the whole matrix, as a neuron's are.
    fn of_rows(rows: &Tensor) -> Result<Self> {
        Self::new(&rows.f_unsqueeze(0)?, &Tensor::f_eye(rows.size2()?.0, (rows.kind(), rows.device()))?)
    }

    fn squared_norms(&self) -> Result<Tensor> {
        inner_product(&self.gram, &gram(&self.facing)?)
    }

    /// One of the two may hold a single matrix. A matrix of zeros scores 0.
    fn scores(&self, reader: &Self) -> Result<Vec<f32>> {
        let overlap = self.facing.f_matmul(&reader.facing.f_transpose(-2, -1)?)?;
        let squared = inner_product(&self.gram.f_matmul(&overlap)?, &overlap.f_matmul(&reader.gram)?)?;
        let share = squared.f_div(&self.squared_norms()?)?.f_div(&reader.squared_norms()?)?;
        to_vec(&share.f_sqrt()?.f_nan_to_num(0.0, 0.0, 0.0)?)
    }
}

/// Some units of one block, with what they write and what they read.
struct Units {
    units: Vec<Unit>,
    writes: Factored,
    inputs: Vec<(&'static str, Factored)>,
}

impl Units {
    /// The heads of a layer, counted from 1.
    fn heads(model: &Model, layer: usize, heads: std::ops::Range<usize>) -> Result<Self> {
        let (attention, stage) = (&model.block(layer).attention, stage(Unit::Attention { layer }));
        let chosen = |all: Tensor| {
            all.f_narrow(0, heads.start as i64 - 1, heads.len() as i64)?.f_to_kind(tch::Kind::Float)
        };
        let input = |part| {
            let (rows, gain) = (attention.projection_by_head(part)?, attention.gain_by_head(part)?);
            let rows = gain.iter().try_fold(rows, |rows, gain| rows.f_mul(&gain.f_transpose(1, 2)?))?;
            read(model, stage, chosen(rows)?)
        };
        let (queries, keys, values) = (input(Part::Queries)?, input(Part::Keys)?, input(Part::Values)?);
        let outputs =
            attention.output_norm.iter().try_fold(chosen(attention.output_by_head(&values)?)?, through)?;
        let outputs = written(model, stage, &outputs)?;
        Ok(Self {
            units: heads.clone().map(|head| Unit::Head { layer, head }).collect(),
            writes: Factored::new(&outputs, &values)?,
            inputs: vec![
                (Part::Queries.name(), Factored::new(&queries, &keys)?),
                (Part::Keys.name(), Factored::new(&keys, &queries)?),
                (Part::Values.name(), Factored::new(&values, &outputs)?),
            ],
        })
    }

    fn one(model: &Model, unit: Unit) -> Result<Self> {
        let (layer, neuron) = match unit {
            Unit::Head { layer, head } => return Self::heads(model, layer, head..head + 1),
            Unit::Neuron { layer, neuron } => (layer, neuron),
            _ => {
                return Err(data::error::usage!("{unit} is a whole block; name one of its heads or neurons"));
            }
        };
        let block = &model.block(layer).feed_forward;
        let rows =
            block.gate.iter().chain([&block.up]).map(|map| matrix(&map.outputs(neuron as i64 - 1, 1)?));
        let rows = Tensor::f_cat(&rows.collect::<Result<Vec<_>>>()?, 0)?;
        Ok(Self {
            units: vec![unit],
            writes: Factored::of_rows(&written(model, stage(unit), &unit.directions(model)?)?)?,
            inputs: vec![("input", Factored::of_rows(&read(model, stage(unit), rows)?)?)],
        })
    }

    /// The scores of these units into `readers`; none if those do not come later. One side holds a single unit.
    fn read_by(&self, readers: &Self, model: &Model) -> Result<Vec<Composition>> {
        let (from, to) = (stage(self.units[0]), stage(readers.units[0]));
        if !reads(model, to, from) {
            return Ok(Vec::new());
        }
        let facing =
            norms_on_stream(model, from..to).try_fold(self.writes.facing.shallow_clone(), through)?;
        let (arriving, mut rows) = (Factored { facing, gram: self.writes.gram.shallow_clone() }, Vec::new());
        for (into, input) in &readers.inputs {
            let ends = self.units.iter().flat_map(|&from| readers.units.iter().map(move |&to| (from, to)));
            let scored = ends.zip(arriving.scores(input)?);
            rows.extend(scored.map(|((from, to), score)| Composition { from, to, into, score }));
        }
        Ok(rows)
    }
}

/// A head's or a neuron's scores with every head that comes before or after it, the highest first.
pub fn compositions(model: &Model, unit: Unit) -> Result<Vec<Composition>> {
    unit.check(model)?;
    let (own, mut rows) = (Units::one(model, unit)?, Vec::new());
    for layer in 1..=model.layers() {
        data::interrupt::check()?;
        let heads = Units::heads(model, layer, 1..model.heads() + 1)?;
        rows.extend(heads.read_by(&own, model)?);
        rows.extend(own.read_by(&heads, model)?);
    }
    rows.sort_by(|a, b| b.score.total_cmp(&a.score));
    Ok(rows)
}
