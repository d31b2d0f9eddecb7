//! A sweep that has been checked against a model and its pairs: its rows, and their cells in each batch.

use ndarray::{Array3, Array4, s};
use serde::Serialize;
use tch::Tensor;

use super::{
    Sweep, Unit,
    cells::{Cells, Features},
    chunk::Chunk,
    tokens::{Target, Tokens},
};
use crate::prompts::{Pair, PairSet};
use data::Result;
use model::{Detail, HeadName, Model, Part, Site, convert::to_tensor};

/// The part of the model, and of the input, on which one row of results intervenes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Place {
    /// The layer, from 1; 0 for the embedding.
    pub layer: usize,
    /// The field's name for the part, which counts from 0: `embedding`, `L9`, `L9H9`, `L9ATTN`, `L9MLP` or `L9N300`.
    pub name: String,
    /// The first and the last layer of a window that is patched as a whole, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<[usize; 2]>,
    /// The head, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<usize>,
    /// The neuron, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neuron: Option<usize>,
    /// The token position, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    /// A span, a portion of one such as `subject:last`, or tokens around one such as `next token`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<String>,
    /// The end of a path: `logits`, or the input of a later head, such as `L9H9.q`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receiver: Option<String>,
    /// The layer and head of the receiver, unless the path ends in the logits.
    #[serde(skip)]
    pub receiver_place: Option<Box<Place>>,
    /// Where the position or the span comes among those of the sweep, in reading order.
    #[serde(skip)]
    pub order: usize,
    /// The tokens, unless the row covers all. The row is a mean over the pairs that have some of them.
    #[serde(skip)]
    pub tokens: Vec<Tokens>,
}

/// Indices count from 0.
pub(super) struct Plan<'a> {
    pub model: &'a Model,
    pub pairs: &'a PairSet,
    pub sweep: Sweep,
    pub sites: Vec<Site>,
    /// In a sweep of tokens, those of each row. In any other, the tokens to which all rows are narrowed, if any.
    pub tokens: Vec<Tokens>,
}

impl Plan<'_> {
    fn heads(&self, site: Site) -> Vec<usize> {
        self.sweep.components.heads_in(site.layer(), self.model)
    }

    /// The sites that are patched together in a row of `centre`. An even window has one more layer before it than after.
    pub fn window(&self, centre: Site) -> Result<Vec<Site>> {
        let (layer, size) = (centre.layer(), self.sweep.window);
        if size == 1 || layer == 0 {
            return Ok(vec![centre]);
        }
        let layers = layer.saturating_sub(size / 2)..layer + size.div_ceil(2);
        let all = Site::all_named(centre.name(), self.model.layers())?;
        Ok(all.into_iter().filter(|site| layers.contains(&site.layer())).collect())
    }

    /// The place of each of a site's rows.
    pub fn places(&self, site: Site) -> Vec<Place> {
        let layer = site.layer();
        let name = |part: &str| {
            layer.checked_sub(1).map_or("embedding".to_owned(), |index| format!("L{index}{part}"))
        };
        let part = match site {
            Site::Layer(_, Part::FeedForwardOutput) | Site::Detail(_, Detail::Neurons) => "MLP",
            Site::Layer(_, Part::Residual) | Site::Detail(_, Detail::ResidualMid) => "",
            _ => "ATTN",
        };
        let window = self.window(site).ok().filter(|_| self.sweep.window > 1);
        let window = window.and_then(|sites| Some([sites.first()?.layer(), sites.last()?.layer()]));
        let whole = |tokens: &[Tokens]| Place {
            layer,
            name: name(part),
            window,
            tokens: tokens.to_vec(),
            ..Place::default()
        };
        let of_head = |head| Place {
            head: Some(head),
            name: HeadName::new(layer, head).to_string(),
            ..whole(&self.tokens)
        };
        let of_neuron = |neuron| Place {
            neuron: Some(neuron),
            name: model::Unit::Neuron { layer, neuron }.to_string(),
            ..whole(&self.tokens)
        };
        let of_tokens = |(order, &tokens): (usize, &Tokens)| Place {
            position: if let Tokens::Position(index) = tokens { Some(index + 1) } else { None },
            span: tokens.name(&self.pairs.spans),
            order,
            ..whole(&[tokens])
        };
        match self.sweep.by {
            Unit::Layer => vec![whole(&self.tokens)],
            Unit::Head => self.heads(site).into_iter().map(of_head).collect(),
            Unit::Neuron => self.sweep.neurons_in(layer, self.model).into_iter().map(of_neuron).collect(),
            Unit::Position | Unit::Span | Unit::Token => {
                self.tokens.iter().enumerate().map(of_tokens).collect()
            }
        }
    }

    pub fn all_places(&self) -> Vec<Place> {
        self.sites.iter().flat_map(|&site| self.places(site)).collect()
    }

    /// The tokens of each cell in one prompt. In a sweep by head, all cells have those of the one entry.
    fn tokens_of_cells(&self, pair: &Pair, target: Target) -> Vec<Vec<usize>> {
        let (prompt, chosen) =
            (pair.prompt(target.side), self.tokens.iter().map(|tokens| tokens.of(pair, target)));
        match self.sweep.by {
            Unit::Position | Unit::Span => chosen.collect(),
            // Counted from the end, a cell lies in one column of a batch, and no earlier column is computed for it.
            Unit::Token => {
                let others =
                    (0..prompt.tokens().len()).rev().filter(|index| !prompt.readouts.contains(index));
                [prompt.readouts.clone()].into_iter().chain(others.map(|index| vec![index])).collect()
            }
            _ if self.tokens.is_empty() => vec![(0..prompt.tokens.len()).collect()],
            _ => vec![chosen.flatten().collect()],
        }
    }

    /// A site's cells in one batch of the target's run. Their rows are in the order of [`Plan::places`].
    pub fn cells(&self, site: Site, chunk: &Chunk<'_>, target: Target) -> Result<Cells> {
        let (by, device, prompts) = (self.sweep.by, self.model.device(), chunk.prompts_of(target.side));
        let all_heads = if site.has_heads() { self.model.heads() } else { 1 };
        // A window has whole layers, and may begin in one that was not chosen.
        let has_chosen = site.has_heads() && self.sweep.window == 1;
        let heads = if has_chosen { self.heads(site) } else { Vec::from_iter(1..=all_heads) };
        let tokens = Vec::from_iter(chunk.pairs.iter().map(|pair| self.tokens_of_cells(pair, target)));
        let count =
            if by == Unit::Head { heads.len() } else { tokens.iter().map(Vec::len).max().unwrap_or(0) };
        let (inputs, positions) = prompts.mask.dim();
        let mut places = Array4::from_elem((count, inputs, all_heads, positions), false);
        for (input, cells) in tokens.iter().enumerate() {
            for (cell, indices) in cells.iter().enumerate() {
                for (number, head) in heads.iter().enumerate() {
                    let cell = if by == Unit::Head { number } else { cell };
                    for index in indices {
                        places[[cell, input, head - 1, prompts.starts[input] + index]] = true;
                    }
                }
            }
        }
        let neurons = || {
            let numbers = self.sweep.neurons_in(site.layer(), self.model);
            Tensor::f_from_slice(&Vec::from_iter(numbers.into_iter().map(|number| number as i64 - 1)))?
                .f_to_device(device)
        };
        let features = match by {
            Unit::Neuron => Features::Each(neurons()?),
            _ if self.sweep.neurons.is_empty() => Features::All,
            _ => Features::Among(neurons()?),
        };
        let cells = Cells { site, places: to_tensor(places.view(), device)?, features, shares: None };
        if by != Unit::Token {
            return Ok(cells);
        }
        let mut shares = Array3::<f64>::zeros((self.tokens.len(), count, inputs));
        for (input, (pair, cells)) in chunk.pairs.iter().zip(&tokens).enumerate() {
            for (row, chosen) in self.tokens.iter().map(|tokens| tokens.of(pair, target)).enumerate() {
                let mut shares = shares.slice_mut(s![row, .., input]);
                let members =
                    Vec::from_iter((0..cells.len()).filter(|&cell| chosen.contains(&cells[cell][0])));
                members.iter().for_each(|&cell| shares[cell] = 1.0 / members.len() as f64);
            }
        }
        cells.averaged(to_tensor(shares.view(), device)?)
    }
}
