//! Every head's attention on some prompts: its scores, and captures.

use std::path::Path;

use ndarray::{Array2, Array3, Array4, s};
use serde::Serialize;

use crate::observe::CaptureWriter;
use data::{
    Error, Result,
    analysis::{HeadScores, HeadSums, rollout},
    error::{index_of, require},
};
use hub::Checkpoint;
use model::{HeadName, Part, Prompt, Prompts, Site, convert::to_array};

/// The tokens that go through the model at once.
const CHUNK: usize = 512;
/// The most attention values that one text may have, over all layers and heads.
const MAX_ATTENTION: usize = 1 << 29;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HeadRow {
    pub layer: usize,
    pub head: usize,
    /// The head's usual name, such as `L9H9`, which counts from 0.
    pub name: String,
    #[serde(flatten)]
    pub scores: HeadScores,
}

/// One text's attention.
#[derive(Clone, Debug)]
pub struct TextAttention {
    pub tokens: Vec<String>,
    /// The tokens as [a figure shows them](Checkpoint::labels).
    pub labels: Vec<String>,
    /// Whether each token is [special](Checkpoint::special).
    pub special: Vec<bool>,
    /// Each layer's patterns, `[head, query, key]`.
    pub layers: Vec<Array3<f32>>,
}

impl TextAttention {
    /// Attention rollout through the first `layers` layers, `[query, key]`.
    pub fn rollout(&self, layers: usize) -> Array2<f32> {
        rollout(self.tokens.len(), self.layers.iter().take(layers).map(Array3::view))
    }
}

/// Attention and head scores on some texts, from [`attention`].
#[derive(Clone, Debug)]
pub struct TextReport {
    /// Every head's scores over all texts.
    pub heads: Vec<HeadRow>,
    /// The scores that uniform attention would get.
    pub uniform: HeadScores,
    /// The attention of the chosen text.
    pub shown: TextAttention,
}

fn longest(prompts: &[Prompt]) -> usize {
    prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(1)
}

/// Scores every head over all the prompts, and keeps the attention of one of them, from 1.
pub fn attention(checkpoint: &Checkpoint, prompts: &[Prompt], shown: usize) -> Result<TextReport> {
    let (model, shown) = (&checkpoint.model, index_of("text", shown, prompts.len())?);
    let values = model.layers() * model.heads() * longest(prompts).pow(2);
    require!(
        values <= MAX_ATTENTION,
        "the longest text's attention would have {values} values, past the limit of {MAX_ATTENTION}; shorten it"
    );
    let ids = &prompts[shown].tokens;
    let mut attention = TextAttention {
        tokens: checkpoint.tokens(ids),
        labels: checkpoint.labels(ids),
        special: checkpoint.special(ids),
        layers: Vec::new(),
    };
    let mut uniform = HeadSums::new(checkpoint.tokenizer.separator_id(), model.is_causal());
    let mut sums = Array2::from_elem((model.layers(), model.heads()), uniform.clone());
    let size = CHUNK.div_ceil(longest(prompts));
    for (chunk, first) in prompts.chunks(size).zip((0..).step_by(size)) {
        let input = model.input(&Prompts::starting_together(chunk, longest(chunk)))?;
        let layers = model.trace(&input, &Site::in_every_layer(Part::Pattern, model.layers()))?;
        for (layer, mut sums) in layers.into_iter().zip(sums.outer_iter_mut()) {
            let layer: Array4<f32> = to_array(&layer)?;
            if layer.sum().is_nan() {
                return Err(Error::file(
                    &checkpoint.source,
                    "gives NaN; check its weights, or copy them again",
                ));
            }
            for (index, Prompt { tokens, .. }) in chunk.iter().enumerate() {
                let heads = layer.slice(s![index, .., ..tokens.len(), ..tokens.len()]);
                sums.iter_mut().zip(heads.outer_iter()).for_each(|(sums, head)| sums.add(head, tokens));
                attention.layers.extend((first + index == shown).then(|| heads.to_owned()));
            }
        }
        chunk.iter().for_each(|prompt| uniform.add_uniform(&prompt.tokens));
    }
    let row = |((layer, head), sums): ((usize, usize), &HeadSums)| HeadRow {
        layer: layer + 1,
        head: head + 1,
        name: HeadName::new(layer + 1, head + 1).to_string(),
        scores: sums.scores(),
    };
    Ok(TextReport {
        heads: sums.indexed_iter().map(row).collect(),
        uniform: uniform.scores(),
        shown: attention,
    })
}

/// Writes the tensors at some sites, padded on the right to the longest prompt.
pub fn save_capture(checkpoint: &Checkpoint, path: &Path, prompts: &[Prompt], sites: &[Site]) -> Result<()> {
    let words = Vec::from_iter(prompts.iter().map(|prompt| checkpoint.tokens(&prompt.tokens)));
    let info =
        serde_json::json!({ "source": checkpoint.source, "model": checkpoint.settings, "words": words });
    let mut writer = CaptureWriter::of_text(path, info, prompts.len(), sites)?;
    for chunk in prompts.chunks(CHUNK.div_ceil(longest(prompts))) {
        let batch = Prompts::starting_together(chunk, longest(prompts));
        // With no read-out, the final norm is taken at every position.
        let mut input = checkpoint.model.input(&batch)?;
        input.readout = None;
        let tensors = checkpoint.model.trace(&input, writer.sites())?;
        let indices = [("tokens", batch.tokens.into_dyn()), ("mask", batch.mask.into_dyn())];
        writer.append(&indices, &tensors)?;
    }
    writer.commit()
}
