//! Running an imported model on any text.

use std::path::Path;

use ndarray::{Array2, Array3, Array4, Axis, s};
use serde::Serialize;
use tch::{Device, Tensor};

use crate::{
    Error, Result,
    analysis::{HeadScores, HeadSums, rollout},
    error::{index_of, require, usage},
    lego::exchange::TextModel,
    model::{
        Encoder, Input, Part, Site,
        convert::{to_array, to_tensor},
    },
    store::CaptureWriter,
    text_file::read_text,
};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_TEXTS: usize = 100_000;
/// No token is this long, so a longer text is refused without being tokenised.
const MAX_BYTES_A_POSITION: usize = 1000;
/// The tokens that go through the model at once.
const CHUNK: usize = 512;

/// The lines of a file that are not empty, without the space around them.
pub fn read_texts(path: &Path) -> Result<Vec<String>> {
    let text = read_text(path, MAX_FILE_BYTES)?;
    let lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}'));
    match Vec::from_iter(lines.filter(|line| !line.is_empty()).take(MAX_TEXTS + 1).map(String::from)) {
        texts if (1..=MAX_TEXTS).contains(&texts.len()) => Ok(texts),
        _ => Err(Error::file(path, format!("must hold 1 to {MAX_TEXTS} inputs, one on each line"))),
    }
}

/// The scores of one head.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HeadRow {
    /// The layer.
    pub layer: usize,
    /// The head.
    pub head: usize,
    /// Its scores.
    #[serde(flatten)]
    pub scores: HeadScores,
}

/// One text's attention.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TextAttention {
    /// Its tokens.
    pub tokens: Vec<String>,
    /// Each layer's patterns, `[head, query, key]`.
    pub layers: Vec<Array3<f32>>,
}

impl TextAttention {
    /// Attention rollout through so many layers, `[query, key]`.
    pub fn rollout(&self, layers: usize) -> Array2<f32> {
        rollout(self.tokens.len(), self.layers.iter().take(layers).map(Array3::view))
    }
}

/// What [`Reading::measure`] finds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TextReport {
    /// Every head's scores over all texts.
    pub heads: Vec<HeadRow>,
    /// Those of uniform attention.
    pub uniform: HeadScores,
    /// The attention of the chosen text.
    pub shown: TextAttention,
}

/// An imported model, and tokenised texts to measure it on.
#[derive(Debug)]
pub struct Reading<'a> {
    model: &'a TextModel,
    encoder: Encoder,
    /// Each text's ids and tokens.
    texts: Vec<(Vec<u32>, Vec<String>)>,
    separator: Option<u32>,
}

impl<'a> Reading<'a> {
    /// No text is ever cut short: one that is longer than the model's positions is an error.
    pub fn new(model: &'a TextModel, texts: &[String]) -> Result<Self> {
        require!((1..=MAX_TEXTS).contains(&texts.len()), "give 1 to {MAX_TEXTS} texts, not {}", texts.len());
        let (tokenizer, shape) = (model.tokenizer()?, model.shape());
        let tokenise = |(text, number): (&String, usize)| {
            let too_long = |size: String| {
                usage!(
                    "text {number} has {size}, but the model has only {} positions; shorten it, or split it",
                    shape.positions
                )
            };
            if text.len() > MAX_BYTES_A_POSITION * shape.positions {
                return Err(too_long(format!("{} bytes", text.len())));
            }
            let encoded = tokenizer.encode(text, true)?;
            if encoded.len() > shape.positions {
                return Err(too_long(format!("{} tokens", encoded.len())));
            }
            require!(
                encoded.get_special_tokens_mask().contains(&0),
                "text {number} is empty; give some words"
            );
            require!(
                encoded.get_ids().iter().all(|&id| (id as usize) < shape.vocabulary),
                "text {number} has a token that the model lacks; import the model again with its own tokenizer"
            );
            Ok((encoded.get_ids().to_vec(), encoded.get_tokens().to_vec()))
        };
        let texts = texts.iter().zip(1..).map(tokenise).collect::<Result<_>>()?;
        let separator = tokenizer.pieces("[SEP]").first().copied();
        Ok(Self { model, encoder: Encoder::new(&model.weights()?, Device::Cpu)?, texts, separator })
    }

    /// Some texts' ids and mask, `[input, position]`, padded to a length, and their tensors at some sites.
    fn trace(
        &self,
        texts: &[(Vec<u32>, Vec<String>)],
        length: usize,
        sites: &[Site],
    ) -> Result<([Array2<i64>; 2], Vec<Tensor>)> {
        let ids = Array2::from_shape_fn((texts.len(), length), |(text, at)| {
            texts[text].0.get(at).copied().unwrap_or(0).into()
        });
        let mask = Array2::from_shape_fn(ids.dim(), |(text, at)| i64::from(at < texts[text].0.len()));
        let input = Input::new(to_tensor(ids.view(), Device::Cpu)?.f_unsqueeze(2)?)
            .with_mask(to_tensor(mask.view(), Device::Cpu)?);
        Ok(([ids, mask], self.encoder.trace(&input, sites)?))
    }

    fn longest(texts: &[(Vec<u32>, Vec<String>)]) -> usize {
        texts.iter().map(|(ids, _)| ids.len()).max().unwrap_or(1)
    }

    fn chunks(&self) -> impl Iterator<Item = &[(Vec<u32>, Vec<String>)]> {
        self.texts.chunks(CHUNK.div_ceil(Self::longest(&self.texts)))
    }

    /// Scores every head, and keeps the attention of one text, from 1.
    pub fn measure(&self, shown: usize) -> Result<TextReport> {
        let (model, shown) = (&self.model.shape().model, index_of("text", shown, self.texts.len())?);
        let mut attention = TextAttention { tokens: self.texts[shown].1.clone(), layers: Vec::new() };
        let (mut sums, mut uniform) =
            (Array2::<HeadSums>::default((model.layers, model.heads)), HeadSums::default());
        let mut done = 0;
        for texts in self.chunks() {
            let (_, layers) =
                self.trace(texts, Self::longest(texts), &Site::in_every_layer(Part::Pattern, model.layers))?;
            for (layer, mut sums) in layers.iter().zip(sums.outer_iter_mut()) {
                let layer: Array4<f32> = to_array(layer)?;
                for (index, (ids, _)) in texts.iter().enumerate() {
                    let heads = layer.slice(s![index, .., ..ids.len(), ..ids.len()]);
                    sums.iter_mut()
                        .zip(heads.outer_iter())
                        .for_each(|(sums, head)| sums.add(head, ids, self.separator));
                    attention.layers.extend((done + index == shown).then(|| heads.to_owned()));
                }
            }
            for (ids, _) in texts {
                uniform.add(
                    Array2::from_elem((ids.len(), ids.len()), 1.0 / ids.len() as f32).view(),
                    ids,
                    self.separator,
                );
            }
            done += texts.len();
        }
        let row = |((layer, head), sums): ((usize, usize), &HeadSums)| HeadRow {
            layer: layer + 1,
            head: head + 1,
            scores: sums.scores(),
        };
        Ok(TextReport {
            heads: sums.indexed_iter().map(row).collect(),
            uniform: uniform.scores(),
            shown: attention,
        })
    }

    /// Writes the tensors at some sites, padded to the longest text.
    pub fn save_capture(&self, path: &Path, sites: &[Site]) -> Result<()> {
        let words: Vec<_> = self.texts.iter().map(|(_, tokens)| tokens).collect();
        let info = serde_json::json!({ "source": self.model.source(), "model": self.model.shape().model, "words": words });
        let mut writer = CaptureWriter::of_text(path, info, self.texts.len(), sites)?;
        for texts in self.chunks() {
            let ([ids, mask], tensors) = self.trace(texts, Self::longest(&self.texts), writer.sites())?;
            writer.append(
                &[("tokens", ids.insert_axis(Axis(2)).into_dyn()), ("mask", mask.into_dyn())],
                &tensors,
            )?;
        }
        writer.commit()
    }
}
