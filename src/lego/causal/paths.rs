//! Path patching: the effect of one component on the logits through one later head's input alone.
//!
//! In a post-norm model the stream is no sum of the components' outputs, so nothing is added or
//! subtracted. One pass has the sender's output patched and every other output held at its old value,
//! while the LayerNorms between act on what they are given; that yields the receiver's new input. A
//! second pass patches only that input.

use serde::Serialize;
use tch::Tensor;

use super::{
    Direction, Pairs, Selection,
    effect::{Contrast, checked_gap},
};
use crate::{
    Result,
    causal::Replace,
    error::{index_of, require},
    lego::{config::Config, inspect::Subject},
    model::{Encoder, Hook, Mode, Part, Recorder, Site},
};

const MAX_PATHS: usize = 20_000;

/// Which paths to patch. Numbers count from 1, and an empty list means all.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paths {
    /// The receiver's input: queries, keys or values.
    pub input: Part,
    /// Whether each head is a sender and a receiver of its own, or each layer's heads are one.
    pub by_head: bool,
    /// The senders' layers. Each sends by its attention and by its feed-forward block; with no list, so
    /// does the embedding.
    pub from_layers: Vec<usize>,
    /// The senders' heads; if any is named, only attention sends.
    pub from_heads: Vec<usize>,
    /// The receivers' layers.
    pub to_layers: Vec<usize>,
    /// The receivers' heads.
    pub to_heads: Vec<usize>,
}

/// The effect of one path, as a normalised logit difference.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct PathRow {
    /// Which chain gave.
    pub direction: Direction,
    /// `embedding`, `attention 2`, `head 2.1` (layer, then head) or `feed-forward 2`.
    pub sender: String,
    /// `attention 4` or `head 4.1`.
    pub receiver: String,
    /// 0 is the recipient's answer, and 1 the donor's.
    pub effect: f64,
}

/// One end of a path: one site, perhaps only some heads of it.
struct End {
    name: String,
    site: Site,
    selection: Selection,
}

impl End {
    fn new(name: String, site: Site, heads: Vec<usize>) -> Self {
        Self { name, site, selection: Selection { heads, ..Selection::new(vec![site]) } }
    }

    fn patch(&self, contrast: &Contrast, heads: usize, value: Tensor) -> Result<Replace> {
        Ok(Replace::new().masked(
            self.site,
            self.selection.mask(self.site, &contrast.recipient, heads)?,
            value,
        ))
    }
}

impl Paths {
    /// From every component to this input of every later layer.
    pub fn to(input: Part) -> Self {
        Self {
            input,
            by_head: false,
            from_layers: Vec::new(),
            from_heads: Vec::new(),
            to_layers: Vec::new(),
            to_heads: Vec::new(),
        }
    }

    fn attention(&self, layer: usize, part: Part, chosen: &[usize], config: &Config) -> Vec<End> {
        let site = Site::Layer(layer, part);
        if !self.by_head && chosen.is_empty() {
            return vec![End::new(format!("attention {layer}"), site, Vec::new())];
        }
        let heads = (1..=config.model.heads).filter(|head| chosen.is_empty() || chosen.contains(head));
        heads.map(|head| End::new(format!("head {layer}.{head}"), site, vec![head])).collect()
    }

    /// The senders and the receivers.
    fn ends(&self, config: &Config) -> Result<[Vec<End>; 2]> {
        require!(self.input <= Part::Values, "a path ends in queries, keys or values, not in {}", self.input);
        self.from_layers
            .iter()
            .chain(&self.to_layers)
            .try_for_each(|&layer| index_of("layer", layer, config.model.layers).map(drop))?;
        self.from_heads
            .iter()
            .chain(&self.to_heads)
            .try_for_each(|&head| index_of("head", head, config.model.heads).map(drop))?;
        let (mut senders, mut receivers) = (Vec::new(), Vec::new());
        if self.from_layers.is_empty() && self.from_heads.is_empty() {
            senders.push(End::new("embedding".to_owned(), Site::Embedding, Vec::new()));
        }
        for layer in 1..=config.model.layers {
            if self.from_layers.is_empty() || self.from_layers.contains(&layer) {
                senders.extend(self.attention(layer, Part::HeadOutputs, &self.from_heads, config));
                let feed_forward = End::new(
                    format!("feed-forward {layer}"),
                    Site::Layer(layer, Part::FeedForwardOutput),
                    Vec::new(),
                );
                senders.extend(self.from_heads.is_empty().then_some(feed_forward));
            }
            if self.to_layers.is_empty() || self.to_layers.contains(&layer) {
                receivers.extend(self.attention(layer, self.input, &self.to_heads, config));
            }
        }
        Ok([senders, receivers])
    }
}

/// Patches every chosen path.
pub fn patch_paths(subject: &Subject<'_>, pairs: &Pairs, paths: &Paths) -> Result<Vec<PathRow>> {
    let (encoder, config) = (subject.encoder(), subject.config());
    let [senders, receivers] = paths.ends(config)?;
    let later = |sender: &End| {
        receivers
            .iter()
            .skip(receivers.partition_point(|receiver| receiver.site.layer() <= sender.site.layer()))
    };
    let count: usize = senders.iter().map(|sender| later(sender).count()).sum();
    require!(count > 0, "no chosen receiver lies in a later layer than a chosen sender");
    require!(
        count <= MAX_PATHS,
        "that is {count} paths, past the limit of {MAX_PATHS}; choose fewer layers or heads"
    );
    let kept = [Part::HeadOutputs, Part::AttentionOutput, Part::FeedForwardOutput, Part::Residual];
    let needed =
        [vec![Site::Embedding], kept.map(|part| Site::in_every_layer(part, config.model.layers)).concat()]
            .concat();
    let mut rows = Vec::new();
    for &direction in &pairs.directions {
        let (mut sums, mut gap) = (vec![0.0; count], 0.0);
        for batches in pairs.chunks(subject, direction, 1)? {
            let contrast = Contrast::new(encoder, batches?, pairs.target, &needed)?;
            let (input, mut sums) = (contrast.input(1)?, sums.iter_mut());
            gap += contrast.gap;
            for sender in senders.iter().filter(|sender| later(sender).count() > 0) {
                let arriving = direct_inputs(encoder, &contrast, sender, paths.input)?;
                for (receiver, sum) in later(sender).zip(&mut sums) {
                    let (mut hook, done) = (
                        receiver.patch(&contrast, config.model.heads, arriving.get(receiver.site)?)?,
                        receiver.site.layers_before(),
                    );
                    let logits =
                        hook.run_from(encoder, &input, (done, &contrast.own.get(Site::stream(done))?))?;
                    *sum += contrast.differences(&logits)?.f_double_value(&[0])? - contrast.base;
                }
            }
        }
        let (gap, all) = (
            checked_gap(gap, pairs)?,
            senders.iter().flat_map(|sender| later(sender).map(move |receiver| (sender, receiver))),
        );
        let row = |((sender, receiver), sum): ((&End, &End), f64)| PathRow {
            direction,
            sender: sender.name.clone(),
            receiver: receiver.name.clone(),
            effect: sum / gap,
        };
        rows.extend(all.zip(sums).map(row));
    }
    Ok(rows)
}

/// One input of every layer, when only the sender's output is the donor's and no other output reacts.
fn direct_inputs(encoder: &Encoder, contrast: &Contrast, sender: &End, input: Part) -> Result<Recorder> {
    let model = &encoder.shape().model;
    let mut held = sender.patch(contrast, model.heads, contrast.donated(sender.site)?)?;
    let outputs = [Part::AttentionOutput, Part::FeedForwardOutput]
        .map(|part| Site::in_every_layer(part, model.layers))
        .concat();
    // The sender's own attention output is what carries its patched heads.
    for site in outputs
        .into_iter()
        .filter(|&site| site > sender.site && site != Site::Layer(sender.site.layer(), Part::AttentionOutput))
    {
        held = held.all(site, contrast.own.get(site)?);
    }
    let mut recorder = Recorder::new(&Site::in_every_layer(input, model.layers));
    drop(encoder.forward(&contrast.input(1)?, Mode::Eval, &mut |site, tensor| {
        recorder.visit(site, held.visit(site, tensor)?)
    })?);
    Ok(recorder)
}
