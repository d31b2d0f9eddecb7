//! How much of what one unit writes another can read, from their weights alone (Elhage et al., 2021).
//!
//! A score is ‖W R‖ / (‖W‖ ‖R‖) in Frobenius norms, for the writer's OV matrix W and the reader's QK or OV matrix R.
//! Shapes: U units, D width, E head width.

use serde::Serialize;
use tch::Tensor;

use super::residual_path::{
    Entry, directions, matrix, norms_on_stream, read, reads, stage, through, written,
};
use crate::units::AnyUnit;
use data::Result;
use model::{Basis, Detail, Model, Part, Site, Unit, convert::to_vec};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Composition {
    pub from: AnyUnit,
    pub to: AnyUnit,
    /// What the reader makes of it: `queries`, `keys` or `values` in a head, and `input` in a neuron or a feature.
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
    units: Vec<AnyUnit>,
    writes: Option<(Entry, Factored)>,
    /// The stage that the inputs read the stream at.
    reader: usize,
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
            units: heads.clone().map(|head| Unit::Head { layer, head }.into()).collect(),
            writes: Some((Entry { stage, next_norm: stage }, Factored::new(&outputs, &values)?)),
            reader: stage,
            inputs: vec![
                (Part::Queries.name(), Factored::new(&queries, &keys)?),
                (Part::Keys.name(), Factored::new(&keys, &queries)?),
                (Part::Values.name(), Factored::new(&values, &outputs)?),
            ],
        })
    }

    fn one(model: &Model, unit: &AnyUnit) -> Result<Self> {
        let read_rows = match *unit {
            AnyUnit::Own(Unit::Head { layer, head }) => return Self::heads(model, layer, head..head + 1),
            AnyUnit::Own(own @ Unit::Neuron { layer, neuron }) => {
                let block = &model.block(layer).feed_forward;
                let rows = block
                    .gate
                    .iter()
                    .chain([&block.up])
                    .map(|map| matrix(&map.outputs(neuron as i64 - 1, 1)?));
                let rows = Tensor::f_cat(&rows.collect::<Result<Vec<_>>>()?, 0)?;
                Some((stage(own), read(model, stage(own), rows)?))
            }
            AnyUnit::Own(_) => {
                return Err(data::error::usage!("{unit} is a whole block; name one of its heads or neurons"));
            }
            AnyUnit::Feature(ref basis, index) => feature_input(model, basis.as_ref(), index)?,
            AnyUnit::Remainder(_) => None,
        };
        let writes = |(entry, directions): (Entry, Tensor)| {
            Result::Ok((entry, Factored::of_rows(&written(model, entry.stage.max(1), &directions)?)?))
        };
        let inputs = read_rows.iter().map(|(_, rows)| Ok(("input", Factored::of_rows(rows)?)));
        Ok(Self {
            units: vec![unit.clone()],
            writes: directions(model, unit)?.map(writes).transpose()?,
            reader: read_rows.as_ref().map_or(0, |(stage, _)| *stage),
            inputs: inputs.collect::<Result<_>>()?,
        })
    }

    /// The scores of these units into `readers`; none if those do not come later. One side holds a single unit.
    fn read_by(&self, readers: &Self, model: &Model) -> Result<Vec<Composition>> {
        let is_read = |(entry, _): &&(Entry, _)| reads(model, readers.reader, entry.stage);
        let Some((entry, writes)) = self.writes.as_ref().filter(is_read) else { return Ok(Vec::new()) };
        let facing = norms_on_stream(model, entry.next_norm..readers.reader)
            .try_fold(writes.facing.shallow_clone(), through)?;
        let (arriving, mut rows) = (Factored { facing, gram: writes.gram.shallow_clone() }, Vec::new());
        for (into, input) in &readers.inputs {
            let ends = self
                .units
                .iter()
                .flat_map(|from| readers.units.iter().map(move |to| (from.clone(), to.clone())));
            let scored = ends.zip(arriving.scores(input)?);
            rows.extend(scored.map(|((from, to), score)| Composition { from, to, into, score }));
        }
        Ok(rows)
    }
}

/// The stage at which a feature reads the stream, and its encoder's row; `None` if it reads some other site.
fn feature_input(model: &Model, basis: &dyn Basis, index: usize) -> Result<Option<(usize, Tensor)>> {
    let row = basis.encoder()?.f_narrow(0, index as i64, 1)?;
    // An encoder holds the norm's gain already, so only the centring is left.
    let normalized = |stage| Ok(Some((stage, written(model, stage, &row)?)));
    match basis.reads() {
        Site::Detail(layer, Detail::AttentionInputNormalized) => normalized(2 * layer - 1),
        Site::Detail(layer, Detail::FeedForwardInputNormalized) => normalized(2 * layer),
        site => {
            let of_stream = Entry::of(site).filter(|entry| entry.next_norm > entry.stage);
            Ok(of_stream.map(|entry| (entry.next_norm, row)))
        }
    }
}

/// A unit's scores with every head that comes before or after it, the highest first.
pub fn compositions(model: &Model, unit: &AnyUnit) -> Result<Vec<Composition>> {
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
