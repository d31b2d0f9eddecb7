//! Path patching on chains.

use serde::Serialize;

use super::{
    Pairs, Selection,
    effect::{Contrast, checked_gap},
};
use crate::lego::{config::Config, inspect::Subject};
use data::{
    Result,
    error::{index_of, require},
};
use interp::causal::{
    Direction, MAX_PATHS, Replace,
    run::{Reach, needed_sites},
};
use model::{Part, Site};

/// Which paths to patch. Numbers count from 1, and an empty list means all.
#[derive(Clone, Debug, PartialEq, Eq)]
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
pub struct PathRow {
    /// Which chain of the pair was patched.
    pub direction: Direction,
    /// `embedding`, `attention 2`, `head 2.1` (layer, then head) or `feed-forward 2`.
    pub sender: String,
    /// `attention 4` or `head 4.1`.
    pub receiver: String,
    /// 0 is no change, and 1 the other chain's answer.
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
        require!(
            matches!(self.input, Part::Queries | Part::Keys | Part::Values),
            "a path ends in queries, keys or values, not in {}",
            self.input
        );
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
    let ends = Vec::from_iter(senders.iter().chain(&receivers).map(|end| end.site));
    let (needed, heads) = (needed_sites(encoder.model(), &ends, Reach::Direct), config.model.heads);
    let mut rows = Vec::new();
    for &direction in &pairs.directions {
        let (mut sums, mut gap) = (vec![0.0; count], 0.0);
        for batches in pairs.chunks(subject, direction)? {
            let contrast = Contrast::new(encoder, batches?, pairs.target, &needed)?;
            let mut sums = sums.iter_mut();
            gap += contrast.gap;
            for sender in senders.iter().filter(|sender| later(sender).count() > 0) {
                let mask = sender.selection.mask(sender.site, &contrast.batch, heads)?;
                let patch = Replace::new().masked(sender.site, mask, contrast.source(sender.site)?);
                let ends = Vec::from_iter(later(sender));
                let by_layer = Vec::from_iter(ends.chunk_by(|a, b| a.site == b.site));
                let layers = Vec::from_iter(by_layer.iter().map(|ends| ends[0].site.layer()));
                for (ends, arriving) in by_layer.iter().zip(contrast.run.direct_inputs(
                    sender.site,
                    patch,
                    &layers,
                    paths.input,
                )?) {
                    let cells = Selection::cells(
                        ends.iter().map(|end| &end.selection),
                        ends[0].site,
                        &contrast.batch,
                        heads,
                    )?;
                    contrast
                        .changes(&cells, &arriving)?
                        .into_iter()
                        .zip(&mut sums)
                        .for_each(|(change, sum)| *sum += change);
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
