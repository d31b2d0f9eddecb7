//! Every head's signatures and general scores, as means over inputs.

use std::collections::BTreeMap;

use ndarray::Array2;
use serde::Serialize;
use serde_json::json;

use super::{Signature, Spans, each_pattern, patterns::CHUNK};
use data::{
    Result,
    analysis::{HeadScores, HeadSums, ScoredLinks, Table},
};
use model::{HeadName, Model, Prompt};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeadRow {
    pub layer: usize,
    pub head: usize,
    /// The head's usual name, such as `L9H9`, which counts from 0.
    pub name: String,
    #[serde(flatten)]
    pub scores: HeadScores,
}

/// The scores of one layer's heads.
#[derive(Clone, Debug, PartialEq)]
pub struct LayerSignatures {
    pub heads: Vec<HeadScores>,
    /// The scores that uniform attention would get on the same inputs, within any window of the layer's.
    pub uniform: HeadScores,
}

impl LayerSignatures {
    pub(super) fn head_rows(&self, layer: usize) -> impl Iterator<Item = HeadRow> {
        self.heads.iter().cloned().zip(1..).map(move |(scores, head)| HeadRow {
            layer,
            head,
            name: HeadName::new(layer, head).to_string(),
            scores,
        })
    }

    /// A row for each head, given the layer's number from 1. The uniform level of each score is in `uniform_SCORE`.
    pub fn rows(&self, layer: usize) -> Table {
        let uniform = json!(self.uniform);
        Table::of(self.head_rows(layer).map(|row| {
            let mut row = json!(row);
            for (score, level) in uniform.as_object().into_iter().flatten() {
                row[format!("uniform_{score}")] = level.clone();
            }
            row
        }))
    }
}

/// The sliding window of a layer, from 1.
pub(crate) fn window(model: &Model, layer: usize) -> Option<usize> {
    model.block(layer).attention.window.map(|window| window as usize)
}

/// Each layer's scores on some inputs. An input that lacks a signature's spans does not count for that signature.
pub fn signatures(
    model: &Model,
    inputs: &[(Prompt, Spans)],
    signatures: &[Signature],
    separator: Option<u32>,
) -> Result<Vec<LayerSignatures>> {
    let causal = model.is_causal();
    let mut sums = Array2::from_elem((model.layers(), model.heads()), HeadSums::default());
    let mut uniform =
        BTreeMap::from_iter((1..=model.layers()).map(|layer| (window(model, layer), HeadSums::default())));
    // Links are made a batch at a time, since those of a long text take more memory than the text.
    let size = CHUNK.div_ceil(inputs.iter().map(|(prompt, _)| prompt.tokens.len()).max().unwrap_or(1));
    for chunk in inputs.chunks(size) {
        let (mut prompts, mut links) = (Vec::new(), Vec::new());
        for (prompt, spans) in chunk {
            let own = signatures.iter().map(|one| one.links(prompt, spans, causal)).collect::<Result<_>>()?;
            links.push(ScoredLinks::new(&prompt.tokens, separator, causal, own));
            prompts.push(prompt.clone());
        }
        for (&window, sums) in &mut uniform {
            links.iter().for_each(|input| sums.add_uniform(input, window));
        }
        each_pattern(model, &prompts, &mut |input, layer, heads| {
            for (sums, pattern) in sums.row_mut(layer - 1).iter_mut().zip(heads.outer_iter()) {
                sums.add(pattern, &links[input]);
            }
        })?;
    }
    let names = Vec::from_iter(signatures.iter().map(|signature| signature.name.clone()));
    let layer = |(heads, layer): (ndarray::ArrayView1<'_, HeadSums>, usize)| LayerSignatures {
        heads: heads.iter().map(|sums| sums.scores(&names)).collect(),
        uniform: uniform[&window(model, layer)].scores(&names),
    };
    Ok(sums.outer_iter().zip(1..).map(layer).collect())
}
