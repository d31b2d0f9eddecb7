//! The residual stream as a linear map between one block and a later one. Every norm's scale is held at 1.

use tch::{Kind, Tensor};

use crate::units::AnyUnit;
use data::Result;
use model::{Detail, Linear, Model, Norm, Part, Site, Unit, Wiring};

/// The place of a unit's block along the stream: 1 for the first attention, 2 for the first feed-forward block.
pub(super) fn stage(unit: Unit) -> usize {
    2 * unit.layer() - usize::from(matches!(unit.block(), Unit::Attention { .. }))
}

/// Where a site joins the residual stream.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The site's block, or for the stream itself the block before it. The embedding is stage 0.
    pub stage: usize,
    /// The first stage whose norm on the stream comes after the site.
    pub next_norm: usize,
}

impl Entry {
    /// `None` for a site that reaches the stream only through attention or a non-linearity.
    pub fn of(site: Site) -> Option<Self> {
        let last = 2 * site.layer();
        let (stage, is_stream) = match site {
            Site::Layer(_, Part::HeadOutputs | Part::AttentionOutput) => (last - 1, false),
            Site::Detail(_, Detail::ResidualMid) => (last - 1, true),
            Site::Detail(_, Detail::Neurons) | Site::Layer(_, Part::FeedForwardOutput) => (last, false),
            Site::Embedding | Site::Layer(_, Part::Residual) => (last, true),
            _ => return None,
        };
        Some(Self { stage, next_norm: stage + usize::from(is_stream) })
    }
}

/// What each value of a unit's activation adds to the stream, `[value, width]`, and where. A remainder has no fixed
/// directions, and some sites have no [`Entry`].
pub(super) fn directions(model: &Model, unit: &AnyUnit) -> Result<Option<(Entry, Tensor)>> {
    let site = unit.view().site();
    let Some(entry) = Entry::of(site) else { return Ok(None) };
    let direction = match unit {
        AnyUnit::Own(unit) => return Ok(Some((entry, unit.directions(model)?))),
        AnyUnit::Feature(basis, index) => basis.decoder()?.f_narrow(0, *index as i64, 1)?,
        AnyUnit::Remainder(_) => return Ok(None),
    };
    let (map, norm) = match site {
        Site::Layer(layer, Part::HeadOutputs) => {
            let attention = &model.block(layer).attention;
            (&attention.output, &attention.output_norm)
        }
        Site::Detail(layer, Detail::Neurons) => {
            let block = &model.block(layer).feed_forward;
            (&block.down, &block.output_norm)
        }
        _ => return Ok(Some((entry, direction))),
    };
    Ok(Some((entry, norm.iter().try_fold(direction.f_matmul(&matrix(map)?.f_tr()?)?, through)?)))
}

/// Whether the block at one stage reads what the block at another has written.
pub(super) fn reads(model: &Model, reader: usize, writer: usize) -> bool {
    let side_by_side = model.wiring == Wiring::Parallel && reader.div_ceil(2) == writer.div_ceil(2);
    writer < reader && !side_by_side
}

/// The norm before a stage's block; in a post-norm model, the norm after it.
fn norm_at(model: &Model, stage: usize) -> Option<&Norm> {
    let block = model.block(stage.div_ceil(2));
    if stage % 2 == 1 { block.attention_norm.as_ref() } else { block.feed_forward_norm.as_ref() }
}

/// The norms that the stream itself passes at these stages. Only a post-norm model has any.
pub(super) fn norms_on_stream(model: &Model, stages: std::ops::Range<usize>) -> impl Iterator<Item = &Norm> {
    stages.filter(|_| model.wiring == Wiring::PostNorm).filter_map(|stage| norm_at(model, stage))
}

/// A map's matrix in f32, `[out, in]`.
pub(super) fn matrix(map: &Linear) -> Result<Tensor> {
    Ok(map.merged()?.weight.f_to_kind(Kind::Float)?)
}

pub(super) fn centred(values: &Tensor, axis: i64) -> Result<Tensor> {
    Ok(values.f_sub(&values.f_mean_dim(axis, true, None)?)?)
}

/// Directions, `[…, width]`, after a norm.
pub(super) fn through(directions: Tensor, norm: &Norm) -> Result<Tensor> {
    norm.carry(&directions)
}

/// The directions that a stage's block writes, without the part that no later block can read.
pub(super) fn written(model: &Model, stage: usize, directions: &Tensor) -> Result<Tensor> {
    // Every block's norm is of one kind, but a block may lack its norm.
    let norm = norm_at(model, stage).or(norm_at(model, stage.next_multiple_of(2)));
    norm.map_or_else(|| Ok(directions.shallow_clone()), |norm| norm.centred(directions))
}

/// Rows of a block's input matrix, `[…, width]`, with any norm before the block folded in.
pub(super) fn read(model: &Model, stage: usize, rows: Tensor) -> Result<Tensor> {
    let Some(norm) = norm_at(model, stage).filter(|_| model.wiring != Wiring::PostNorm) else {
        return Ok(rows);
    };
    norm.centred(&rows.f_mul(&norm.gain()?)?)
}
