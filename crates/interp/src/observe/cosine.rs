//! How alike each head's attention is in two models, on the same inputs.

use ndarray::{Array2, ArrayView3, Axis};

use super::{
    each_pattern,
    patterns::{CHUNK, longest},
};
use crate::diff::CosineRow;
use data::{Result, analysis::AttentionCosine, error::require};
use model::{HeadName, Model, Prompt};

/// Whether each token is a sink, where heads put the attention that they have no use for: a decoder's first token,
/// and an encoder's `[CLS]` and `[SEP]`.
pub(crate) fn sinks(tokens: &[u32], is_causal: bool, has_cls_and_sep: bool) -> Vec<bool> {
    let separator = tokens.last().filter(|_| has_cls_and_sep && !is_causal);
    let is_sink = |(place, token)| place == 0 && (is_causal || has_cls_and_sep) || Some(token) == separator;
    tokens.iter().enumerate().map(is_sink).collect()
}

/// For each layer and head, the sums without the sinks and with them.
pub(crate) struct HeadCosines(Array2<[AttentionCosine; 2]>);

impl HeadCosines {
    pub fn new(model: &Model) -> Self {
        let empty =
            |layer| AttentionCosine::default().causal(model.is_causal()).within(super::window(model, layer));
        Self(Array2::from_shape_fn((model.layers(), model.heads()), |(index, _)| [index + 1; 2].map(empty)))
    }

    /// Adds both models' patterns on one input, each `[head, query, key]`. The layer counts from 1.
    pub fn add(&mut self, layer: usize, patterns: [ArrayView3<'_, f32>; 2], sinks: &[bool]) {
        let no_keys = vec![false; sinks.len()];
        for (head, [without_sinks, whole]) in self.0.row_mut(layer - 1).iter_mut().enumerate() {
            let own = patterns.map(|heads| heads.index_axis_move(Axis(0), head));
            without_sinks.add_without(own, sinks);
            whole.add_without(own, &no_keys);
        }
    }

    pub fn rows(&self) -> Vec<CosineRow> {
        let row = |((layer, head), [sums, whole]): ((usize, usize), &[AttentionCosine; 2])| CosineRow {
            layer: layer + 1,
            head: head + 1,
            name: HeadName::new(layer + 1, head + 1).to_string(),
            cosine: sums.plain(),
            centered_cosine: sums.centered(),
            cosine_with_sinks: whole.plain(),
        };
        self.0.indexed_iter().map(row).collect()
    }
}

/// Each head's attention cosine between two models, as `diff` reports it. `separator` is the token that ends an
/// encoder's prompts, if its tokenizer frames them.
pub fn attention_cosine(
    [first, second]: [&Model; 2],
    prompts: &[Prompt],
    separator: Option<u32>,
) -> Result<Vec<CosineRow>> {
    require!(
        (first.layers(), first.heads()) == (second.layers(), second.heads()),
        "the two models have different numbers of layers or heads, so their attention cannot be compared"
    );
    let mut cosines = HeadCosines::new(first);
    for chunk in prompts.chunks(CHUNK.div_ceil(longest(prompts))) {
        let mut earlier = vec![Vec::new(); chunk.len()];
        each_pattern(first, chunk, &mut |input, _, heads| earlier[input].push(heads.to_owned()))?;
        each_pattern(second, chunk, &mut |input, layer, heads| {
            let tokens = &chunk[input].tokens;
            let sinks = sinks(tokens, first.is_causal(), tokens.last().copied() == separator);
            cosines.add(layer, [earlier[input][layer - 1].view(), heads.view()], &sinks);
        })?;
    }
    Ok(cosines.rows())
}
