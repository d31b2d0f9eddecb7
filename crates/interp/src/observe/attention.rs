//! Every head's attention on some prompts: its scores, and captures.

use std::path::Path;

use ndarray::{Array2, Array3};

use super::{
    CaptureWriter, HeadRow, Signature, Spans, each_pattern,
    patterns::{CHUNK, longest},
    signatures, without_spans,
};
use data::{
    Error, Result,
    analysis::{HeadScores, rollout},
    error::{index_of, require},
};
use hub::Checkpoint;
use model::{Prompt, Prompts, Site};

/// The most attention values that one text may have, over all layers and heads.
const MAX_ATTENTION: usize = 1 << 29;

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
    /// The layers in which a sliding window gives uniform attention other scores, if only some layers are such.
    pub windowed: Option<Windowed>,
    /// The attention of the chosen text.
    pub shown: TextAttention,
}

/// The baseline of the layers that have a sliding window.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Windowed {
    /// From 1.
    pub layers: Vec<usize>,
    pub uniform: HeadScores,
}

/// Scores every head over all the prompts, and keeps the attention of one of them, from 1.
pub fn attention(checkpoint: &Checkpoint, prompts: &[Prompt], shown: usize) -> Result<TextReport> {
    attention_between_spans(checkpoint, &without_spans(prompts.to_vec()), &[], shown)
}

/// [`attention`] on prompts with named spans. The scores include the signatures.
pub fn attention_between_spans(
    checkpoint: &Checkpoint,
    inputs: &[(Prompt, Spans)],
    definitions: &[Signature],
    shown: usize,
) -> Result<TextReport> {
    let (model, (shown, _)) = (&checkpoint.model, &inputs[index_of("text", shown, inputs.len())?]);
    let values = model.layers() * model.heads() * shown.tokens.len().pow(2);
    require!(
        values <= MAX_ATTENTION,
        "the attention on this text would have {values} values, past the limit of {MAX_ATTENTION}; shorten it"
    );
    let layers = signatures(model, inputs, definitions, checkpoint.tokenizer.separator_id())?;
    let heads = Vec::from_iter(layers.iter().zip(1..).flat_map(|(scores, layer)| scores.head_rows(layer)));
    if heads.iter().any(|row| row.scores.entropy.is_some_and(f64::is_nan)) {
        return Err(Error::file(&checkpoint.source, "gives NaN; check its weights, or copy them again"));
    }
    let ids = &shown.tokens;
    let mut attention = TextAttention {
        tokens: checkpoint.tokens(ids),
        labels: checkpoint.labels(ids),
        special: checkpoint.special(ids),
        layers: Vec::new(),
    };
    each_pattern(model, std::slice::from_ref(shown), &mut |_, _, heads| {
        attention.layers.push(heads.to_owned())
    })?;
    let widest = (1..=model.layers()).find(|&layer| super::window(model, layer).is_none()).unwrap_or(1);
    let uniform = layers[widest - 1].uniform.clone();
    let others = Vec::from_iter((1..=model.layers()).filter(|layer| layers[layer - 1].uniform != uniform));
    let of_others = others.first().map(|layer| layers[layer - 1].uniform.clone());
    let windowed = of_others.map(|uniform| Windowed { layers: others, uniform });
    Ok(TextReport { heads, uniform, windowed, shown: attention })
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
