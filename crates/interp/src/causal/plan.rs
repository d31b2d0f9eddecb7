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
use crate::{
    prompts::{Pair, PairSet},
    units::AnyUnit,
};
use data::Result;
use model::{Detail, HeadName, Model, Part, Site, View, convert::to_tensor};

/// The part of the model, and of the input, on which one row of results intervenes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Place {
    /// The layer, from 1; 0 for the embedding.
    pub layer: usize,
    /// The field's name for the part, which counts from 0: `embedding`, `L9`, `L9H9`, `L9ATTN`, `L9MLP` or `L9N300`;
    /// or a dictionary's path with `:123`, `:remainder` or `:features`.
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
    /// The feature's index in its dictionary, from 0, as in its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feature: Option<usize>,
    /// The dictionary or direction that the row is a part of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dictionary: Option<String>,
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

/// The field's name for the part of a model that holds a site, such as `embedding`, `L9` or `L9MLP`. It counts from 0.
pub fn part_name(site: Site) -> String {
    let part = match site {
        Site::Layer(_, Part::FeedForwardOutput) | Site::Detail(_, Detail::Neurons) => "MLP",
        Site::Layer(_, Part::Residual) | Site::Detail(_, Detail::ResidualMid) => "",
        _ => "ATTN",
    };
    site.layer().checked_sub(1).map_or("embedding".to_owned(), |index| format!("L{index}{part}"))
}

/// Indices count from 0.
pub(super) struct Plan<'a> {
    pub model: &'a Model,
    pub pairs: &'a PairSet,
    pub sweep: Sweep,
    pub views: Vec<View>,
    /// In a sweep of tokens, those of each row. In any other, the tokens to which all rows are narrowed, if any.
    pub tokens: Vec<Tokens>,
}

impl Plan<'_> {
    /// The sites that are changed, one for each view.
    pub fn sites(&self) -> Vec<Site> {
        self.views.iter().map(View::site).collect()
    }

    /// The sites that a pass must keep to give the views' values.
    pub fn read_sites(&self) -> Vec<Site> {
        self.views.iter().flat_map(View::sites).collect()
    }

    fn heads(&self, site: Site) -> Vec<usize> {
        self.sweep.components.heads_in(site.layer(), self.model)
    }

    /// The views that are patched together in a row of `centre`. An even window has one more layer before it than after.
    pub fn window(&self, centre: &View) -> Result<Vec<View>> {
        let (layer, size) = (centre.site().layer(), self.sweep.window);
        if size == 1 || layer == 0 {
            return Ok(vec![centre.clone()]);
        }
        let layers = layer.saturating_sub(size / 2)..layer + size.div_ceil(2);
        let all = Site::all_named(centre.site().name(), self.model.layers())?;
        Ok(all.into_iter().filter(|site| layers.contains(&site.layer())).map(View::Site).collect())
    }

    /// The place of each of a view's rows.
    pub fn places(&self, view: &View) -> Vec<Place> {
        let (site, layer) = (view.site(), view.site().layer());
        let window = self.window(view).ok().filter(|_| self.sweep.window > 1);
        let window =
            window.and_then(|views| Some([views.first()?.site().layer(), views.last()?.site().layer()]));
        let named = self.sweep.features_in(view);
        let name = match (view, named) {
            (View::Site(_), _) => part_name(site),
            (View::Features(basis), Some(&[feature])) => AnyUnit::Feature(basis.clone(), feature).to_string(),
            (View::Features(basis), _) => format!("{}:features", basis.name()),
            (View::Remainder(basis), _) => AnyUnit::Remainder(basis.clone()).to_string(),
        };
        let whole = |tokens: &[Tokens]| Place {
            layer,
            name: name.clone(),
            dictionary: view.basis().map(|basis| basis.name().to_owned()),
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
            Unit::Feature if let (View::Features(basis), Some(features)) = (view, named) => {
                let of_feature = |&feature: &usize| Place {
                    feature: Some(feature),
                    name: AnyUnit::Feature(basis.clone(), feature).to_string(),
                    ..whole(&self.tokens)
                };
                features.iter().map(of_feature).collect()
            }
            Unit::Layer | Unit::Feature => vec![whole(&self.tokens)],
            Unit::Head => self.heads(site).into_iter().map(of_head).collect(),
            Unit::Neuron => self.sweep.neurons_in(layer, self.model).into_iter().map(of_neuron).collect(),
            Unit::Position | Unit::Span | Unit::Token => {
                self.tokens.iter().enumerate().map(of_tokens).collect()
            }
        }
    }

    pub fn all_places(&self) -> Vec<Place> {
        self.views.iter().flat_map(|view| self.places(view)).collect()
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

    /// A view's cells in one batch of the target's run. Their rows are in the order of [`Plan::places`].
    pub fn cells(&self, view: &View, chunk: &Chunk<'_>, target: Target) -> Result<Cells> {
        let (by, device, prompts) = (self.sweep.by, self.model.device(), chunk.prompts_of(target.side));
        let (site, all_heads) = (view.site(), if view.has_heads() { self.model.heads() } else { 1 });
        let first = usize::from(!target.takes_other_run && view.spares_first_token(self.model));
        // A window has whole layers, and may begin in one that was not chosen.
        let has_chosen = view.has_heads() && self.sweep.window == 1;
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
                    for index in indices.iter().filter(|&&index| index >= first) {
                        places[[cell, input, head - 1, prompts.starts[input] + index]] = true;
                    }
                }
            }
        }
        let has_neurons = by == Unit::Neuron || !self.sweep.neurons.is_empty();
        let neurons = || {
            Vec::from_iter(self.sweep.neurons_in(site.layer(), self.model).iter().map(|number| number - 1))
        };
        let features = match has_neurons.then(neurons).as_deref().or(self.sweep.features_in(view)) {
            None => Features::All,
            Some(indices) => {
                let indices = Vec::from_iter(indices.iter().map(|&index| index as i64));
                let indices = Tensor::f_from_slice(&indices)?.f_to_device(device)?;
                if matches!(by, Unit::Neuron | Unit::Feature) {
                    Features::Each(indices)
                } else {
                    Features::Among(indices)
                }
            }
        };
        let cells =
            Cells { view: view.clone(), places: to_tensor(places.view(), device)?, features, shares: None };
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
