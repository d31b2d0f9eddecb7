//! A head's output-value (OV) and query-key (QK) circuits, as tables from token to token (Elhage et al., 2021).
//!
//! Shapes: S source tokens, V classes, D width, E head width. No whole S × V table is ever held.

use tch::{Device, Kind, Tensor};

use super::{
    Copying, TokenWeight, TokenWeights, Unembedding,
    copying::OwnRank,
    residual_path::{centred, norms_on_stream, stage},
    unembedding::require_finite,
};
use data::{
    Result,
    error::{require, usage},
};
use hub::Checkpoint;
use model::{Backward, Input, Model, NoHook, Part, Pass, Unit, convert::to_vec};

/// The rows of a table that are held at once.
const BLOCK: usize = 256;

/// The queries, keys and values that a head gives to tokens that stand alone.
struct SourceTokens {
    ids: Vec<u32>,
    /// Each is `[S, E]`.
    projections: [Tensor; 3],
}

/// The key that a query token scores highest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KeyPreference {
    pub query: u32,
    pub key: u32,
    /// What the pairing of the two adds to the attention score.
    pub score: f32,
}

/// What a head's weights do with single tokens.
pub struct TokenCircuits {
    /// The number of common tokens that were tried.
    pub sources: usize,
    /// The strongest entries of the OV circuit; each source has at most one at either end.
    pub output_value: TokenWeights,
    /// The sum of the OV circuit's eigenvalues over the sum of their sizes: 1 if the head only copies, and -1 if it
    /// only suppresses what it attends to. A classifier's head has none, nor has a head that writes nothing.
    pub copying_score: Option<f64>,
    /// For all sources, for each kind of token among them, and for any answers.
    pub copying: Vec<Copying>,
    /// The strongest entries of the QK circuit; each query has at most one.
    pub query_key: Vec<KeyPreference>,
    /// The share of the queries that score their own token above every other key.
    pub same_token: f64,
}

impl SourceTokens {
    /// A tokenizer numbers its tokens roughly by frequency. Rare ones are barely trained, and would fill every table.
    const COMMON: usize = 4096;

    fn new(model: &Model, unit: Unit, ids: Vec<u32>) -> Result<Self> {
        let Unit::Head { layer, head } = unit else { return Err(usage!("{unit} is no attention head")) };
        let (block, mut without_positions) = (model.block(layer), model.clone());
        without_positions.embedding.positions = None;
        let mut pieces = [Vec::new(), Vec::new(), Vec::new()];
        for ids in ids.chunks(BLOCK) {
            let input = Input::new(indices(ids, model.device())?.f_view([-1, 1, 1])?);
            // Later layers read a token mostly from what the first layer makes of it, so that layer runs too.
            let stream = Pass::new(&without_positions, &input, &mut NoHook)?.up_to(usize::from(layer > 1))?;
            let stream = norms_on_stream(model, 3..stage(unit))
                .try_fold(stream, |stream, norm| norm.apply(&stream, Backward::Gradient))?;
            let read = model.attention_input(block, &stream, Backward::Gradient)?.f_squeeze_dim(1)?;
            for (part, pieces) in [Part::Queries, Part::Keys, Part::Values].into_iter().zip(&mut pieces) {
                pieces.push(block.attention.project_head(part, head - 1, &read, Backward::Gradient)?);
            }
        }
        let [queries, keys, values] = pieces.map(|pieces| Tensor::f_cat(&pieces, 0));
        let projections = [queries?, keys?, values?];
        projections.iter().try_for_each(|projection| require_finite(projection, unit))?;
        Ok(Self { ids, projections })
    }
}

impl TokenCircuits {
    /// Keeps the `top` strongest entries of each table. Without an unembedding, there is only the QK circuit.
    /// `answers` are further tokens to test for copying.
    pub fn of(
        checkpoint: &Checkpoint,
        unit: Unit,
        unembedding: Option<&Unembedding>,
        answers: &[u32],
        top: usize,
    ) -> Result<Self> {
        let (model, tokenizer) = (&checkpoint.model, &checkpoint.tokenizer);
        unit.check(model)?;
        let is_word = |&id: &u32| {
            !tokenizer.is_special(id)
                && tokenizer.token(id).is_some_and(|token| !token.starts_with("[unused"))
        };
        let all_ids = 0..model.embedding.tokens.size2()?.0 as u32;
        let ids = Vec::from_iter(all_ids.filter(is_word).take(SourceTokens::COMMON));
        require!(ids.len() > 1, "{} has fewer than two tokens that are not special", checkpoint.source());
        let common = SourceTokens::new(model, unit, ids)?;
        let [queries, keys, values] = common.projections.each_ref().map(|projection| centred(projection, 0));
        let attention = &model.block(unit.layer()).attention;
        let scaled_queries = queries?.f_mul_scalar(attention.scale)?;
        if let Some(rotary) = &attention.rotary {
            // At a distance of 0 nothing turns, but YaRN still scales the queries and the keys.
            let mut turned = scaled_queries.f_narrow(1, 0, 2 * rotary.frequencies.len() as i64)?;
            let _ = turned.f_mul_scalar_(rotary.factor.powi(2))?;
        }
        let (mut query_key, values) = (key_preferences(&common.ids, &scaled_queries, &keys?)?, values?);
        query_key.retain(|row| row.score > 0.0);
        let matching = query_key.iter().filter(|row| row.query == row.key).count();
        query_key.sort_by(|a, b| b.score.total_cmp(&a.score));
        query_key.truncate(top);
        let mut circuits = Self {
            sources: common.ids.len(),
            output_value: TokenWeights::default(),
            copying_score: None,
            copying: Vec::new(),
            query_key,
            same_token: matching as f64 / common.ids.len() as f64,
        };
        let Some(unembedding) = unembedding else { return Ok(circuits) };
        let (entries, own_ranks) = output_value(&common.ids, &values, unembedding)?;
        circuits.output_value = TokenWeights::extremes(entries, top);
        if !unembedding.gives_tokens {
            return Ok(circuits);
        }
        let own_logits = unembedding.weights.f_index_select(1, &indices(&common.ids, model.device())?)?;
        circuits.copying_score = eigenvalue_positivity(&own_logits.f_matmul(&values)?)?;
        circuits.copying = Copying::by_kind(checkpoint, &common.ids, &own_ranks);
        if !answers.is_empty() {
            let [.., own] = SourceTokens::new(model, unit, answers.to_vec())?.projections;
            let values = own.f_sub(&common.projections[2].f_mean_dim(0, true, None)?)?;
            circuits.copying.extend(Copying::of("answers", output_value(answers, &values, unembedding)?.1));
        }
        Ok(circuits)
    }
}

fn indices(ids: &[u32], device: Device) -> Result<Tensor> {
    Ok(Tensor::f_from_slice(&Vec::from_iter(ids.iter().copied().map(i64::from)))?.f_to_device(device)?)
}

/// The values of a reduction over each row, each with its column.
fn with_columns((values, columns): (Tensor, Tensor)) -> Result<impl Iterator<Item = (f32, usize)>> {
    let columns = Vec::<i64>::try_from(columns.f_to_device(Device::Cpu)?.f_contiguous()?)?;
    Ok(to_vec(&values)?.into_iter().zip(columns.into_iter().map(|column| column as usize)))
}

fn key_preferences(ids: &[u32], queries: &Tensor, keys: &Tensor) -> Result<Vec<KeyPreference>> {
    let mut best = Vec::new();
    for queries in queries.f_split(BLOCK as i64, 0)? {
        best.extend(with_columns(queries.f_matmul(&keys.f_tr()?)?.f_max_dim(1, false)?)?);
    }
    let row = |(&query, (score, key)): (&u32, (f32, usize))| KeyPreference { query, key: ids[key], score };
    Ok(ids.iter().zip(best).map(row).collect())
}

/// The class that each source raises most and the class that it lowers most; and where the source itself ranks.
fn output_value(
    ids: &[u32],
    values: &Tensor,
    unembedding: &Unembedding,
) -> Result<(Vec<TokenWeight>, Vec<OwnRank>)> {
    let ranks = unembedding.top_ranks();
    let (mut entries, mut own_ranks) = (Vec::new(), vec![OwnRank::Between; ids.len()]);
    let blocks = ids.chunks(BLOCK).zip(own_ranks.chunks_mut(BLOCK));
    for ((ids, own_ranks), values) in blocks.zip(values.f_split(BLOCK as i64, 0)?) {
        data::interrupt::check()?;
        let table = values.f_matmul(&unembedding.weights)?;
        for (sign, end) in [(1.0, OwnRank::Top), (-1.0, OwnRank::Bottom)] {
            let (weights, columns) = table.f_topk(ranks as i64, 1, sign > 0.0, true)?;
            let ranked = Vec::from_iter(with_columns((weights.f_flatten(0, 1)?, columns.f_flatten(0, 1)?))?);
            for ((&source, own_rank), row) in ids.iter().zip(&mut *own_ranks).zip(ranked.chunks(ranks)) {
                let mut row = row.iter().filter(|(weight, _)| sign * weight > 0.0).peekable();
                entries.extend(row.peek().map(|&&(weight, id)| TokenWeight {
                    id: id as u32,
                    weight,
                    source: Some(source),
                }));
                if row.any(|&(_, id)| id as u32 == source) {
                    *own_rank = end;
                }
            }
        }
    }
    Ok((entries, own_ranks))
}

/// The S × S circuit has the same non-zero eigenvalues as `reduced`, which is E × E.
fn eigenvalue_positivity(reduced: &Tensor) -> Result<Option<f64>> {
    let reduced = reduced.f_to_device(Device::Cpu)?.f_to_kind(Kind::Double)?;
    let size = reduced.f_linalg_eigvals()?.f_abs()?.f_sum(None)?.f_double_value(&[])?;
    let sum = reduced.f_trace()?.f_double_value(&[])?;
    Ok((size > 0.0).then(|| sum / size))
}
