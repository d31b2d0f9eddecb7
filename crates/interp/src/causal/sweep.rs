//! Choosing the layers, heads, neurons and tokens to intervene on.

use ndarray::Array4;
use serde::Serialize;
use tch::Tensor;

use super::{
    Unit,
    cells::{Cells, Features},
    chunk::Chunk,
};
use crate::prompts::PairSet;
use data::{
    Result,
    error::{index_of, require, suggest, usage},
};
use model::{Detail, HeadName, Model, Part, Site, convert::to_tensor};

/// Some layers and heads. Numbers count from 1, and an empty list means all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Components {
    pub layers: Vec<usize>,
    pub heads: Vec<HeadName>,
}

impl Components {
    pub(super) fn check(&self, model: &Model) -> Result<()> {
        self.layers.iter().try_for_each(|&layer| index_of("layer", layer, model.layers()).map(drop))?;
        for name in &self.heads {
            let Some(layer) = name.layer else {
                index_of("head", name.head, model.heads())?;
                continue;
            };
            require!(
                (1..=model.layers()).contains(&layer) && (1..=model.heads()).contains(&name.head),
                "there is no head {name}; names go from L0H0 to {}",
                HeadName::new(model.layers(), model.heads())
            );
            require!(
                self.has_layer(layer),
                "{name} is in layer {layer}, which is not among the chosen layers; leave those out"
            );
        }
        Ok(())
    }

    fn has_layer(&self, layer: usize) -> bool {
        self.layers.is_empty() || self.layers.contains(&layer)
    }

    /// The chosen heads of a layer, from 1; none if the layer is not chosen.
    pub(super) fn heads_in(&self, layer: usize, model: &Model) -> Vec<usize> {
        let is_named = |head| {
            self.heads.iter().any(|name| name.head == head && name.layer.is_none_or(|own| own == layer))
        };
        (1..=model.heads())
            .filter(|&head| self.has_layer(layer) && (self.heads.is_empty() || is_named(head)))
            .collect()
    }
}

/// A site, the part of it that is chosen, and how that is cut up. Numbers count from 1, and an empty list means all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sweep {
    /// The site's name, as [`Site::all_named`] takes it. In all layers, `residual` includes the embedding.
    pub site: String,
    /// What is taken one at a time.
    pub by: Unit,
    pub components: Components,
    /// The token positions; in scores and patterns, the queries.
    pub positions: Vec<usize>,
    /// The tokens of these spans.
    pub spans: Vec<String>,
    /// The neurons, of the site `neurons`.
    pub neurons: Vec<usize>,
    /// The site as it was typed. Whether a name of TransformerLens's can be matched depends on the model.
    pub(super) typed_site: String,
}

/// The part of the model, and of the input, on which one row of results intervenes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Place {
    /// The layer, from 1; 0 for the embedding.
    pub layer: usize,
    /// The field's name for the part, which counts from 0: `embedding`, `L9`, `L9H9`, `L9ATTN`, `L9MLP` or `L9N300`.
    pub name: String,
    /// The head, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<usize>,
    /// The neuron, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub neuron: Option<usize>,
    /// The token position, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub position: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub span: Option<String>,
    /// The end of a path: `logits`, or the input of a later head, such as `L9H9.q`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receiver: Option<String>,
    /// The layer and head of the receiver, unless the path ends in the logits.
    #[serde(skip)]
    pub receiver_place: Option<Box<Place>>,
}

impl Sweep {
    /// A sweep over a whole site. If `site` or `by` is left out, it is chosen to suit the other.
    pub fn new(site: Option<&str>, by: Option<Unit>) -> Result<Self> {
        let typed = site.unwrap_or(match by {
            Some(Unit::Head) => Part::HeadOutputs.name(),
            Some(Unit::Neuron) => Detail::Neurons.name(),
            _ => Part::Residual.name(),
        });
        let site = Site::all_named(typed, 1)?[0];
        let by = by.unwrap_or(match site {
            Site::Detail(_, Detail::Neurons) => Unit::Neuron,
            Site::Layer(_, Part::AttentionOutput | Part::FeedForwardOutput) => Unit::Layer,
            _ if site.has_heads() => Unit::Head,
            _ => Unit::Span,
        });
        let (positions, spans, neurons) = Default::default();
        Ok(Self {
            site: site.name().to_owned(),
            by,
            components: Components::default(),
            positions,
            spans,
            neurons,
            typed_site: typed.to_owned(),
        })
    }

    /// Whether the user chose only a part of the site.
    pub(super) fn is_narrowed(&self) -> bool {
        self.components != Components::default() || !self.neurons.is_empty()
    }

    /// The same tokens and components, at another site.
    pub(super) fn at(&self, site: &str, by: Unit) -> Self {
        Self { site: site.to_owned(), typed_site: site.to_owned(), by, ..self.clone() }
    }

    /// Refuses whatever would match nothing, so that no mistake passes for an effect of 0.
    pub(super) fn plan<'a>(&self, model: &'a Model, pairs: &'a PairSet) -> Result<Plan<'a>> {
        let (mut sites, Components { layers, heads }) =
            (Site::all_named(&self.site, model.layers())?, &self.components);
        let kind = sites[0];
        self.components.check(model)?;
        model.check(kind)?;
        model.check_kind(&self.typed_site, self.by == Unit::Head || !heads.is_empty())?;
        require!(
            !matches!(kind, Site::Detail(_, Detail::FinalNorm)),
            "the final norm cannot be swept; choose the site residual"
        );
        require!(
            kind != Site::Embedding || layers.is_empty(),
            "the embedding is in no layer; leave the layers out"
        );
        require!(
            kind.has_heads() || (heads.is_empty() && self.by != Unit::Head),
            "{} has no heads; choose queries, keys, values, scores, pattern, head_outputs or head_results",
            kind.name()
        );
        require!(
            matches!(kind, Site::Detail(_, Detail::Neurons))
                || (self.neurons.is_empty() && self.by != Unit::Neuron),
            "{} has no neurons; choose the site neurons",
            kind.name()
        );
        sites.retain(|&site| {
            site == Site::Embedding || !self.components.heads_in(site.layer(), model).is_empty()
        });
        if kind == Site::stream(1) && layers.is_empty() {
            sites.insert(0, Site::Embedding);
        }
        let indices = |what: &str, numbers: &[usize], count: usize| {
            numbers.iter().try_for_each(|&number| index_of(what, number, count).map(drop))?;
            Ok::<_, data::Error>(Vec::from_iter(
                (0..count).filter(|index| numbers.is_empty() || numbers.contains(&(index + 1))),
            ))
        };
        let span = |name: &String| {
            let alike = |known: &String| {
                data::names::normal(&known.replace(' ', "_")) == data::names::normal(&name.replace(' ', "_"))
            };
            let found = pairs
                .spans
                .iter()
                .position(|known| known == name)
                .or_else(|| pairs.spans.iter().position(alike));
            found
                .map(|index| index + 1)
                .ok_or_else(|| usage!("the pairs have no span `{name}`; {}", suggest(name, &pairs.spans)))
        };
        require!(
            (self.spans.is_empty() && self.by != Unit::Span)
                || (self.positions.is_empty() && self.by != Unit::Position),
            "choose tokens by position or by span, not by both"
        );
        let longest = pairs.pairs.iter().map(|pair| pair.clean.tokens().len()).max().unwrap_or(0);
        Ok(Plan {
            model,
            pairs,
            sites,
            positions: indices("position", &self.positions, longest)?,
            spans: indices(
                "span",
                &self.spans.iter().map(span).collect::<Result<Vec<_>>>()?,
                pairs.spans.len(),
            )?,
            neurons: indices("neuron", &self.neurons, model.neurons())?,
            sweep: self.clone(),
        })
    }
}

/// A sweep that has been checked against a model and its pairs. Indices count from 0.
pub(super) struct Plan<'a> {
    model: &'a Model,
    pairs: &'a PairSet,
    pub sweep: Sweep,
    pub sites: Vec<Site>,
    pub positions: Vec<usize>,
    pub spans: Vec<usize>,
    neurons: Vec<usize>,
}

impl Plan<'_> {
    fn heads(&self, site: Site) -> Vec<usize> {
        self.sweep.components.heads_in(site.layer(), self.model)
    }

    /// The place of each of a site's cells.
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
        let whole = || Place { layer, name: name(part), ..Place::default() };
        match self.sweep.by {
            Unit::Layer => vec![whole()],
            Unit::Head => {
                let place = |head| Place {
                    head: Some(head),
                    name: HeadName::new(layer, head).to_string(),
                    ..whole()
                };
                self.heads(site).into_iter().map(place).collect()
            }
            Unit::Position => {
                self.positions.iter().map(|index| Place { position: Some(index + 1), ..whole() }).collect()
            }
            Unit::Span => self
                .spans
                .iter()
                .map(|&span| Place { span: Some(self.pairs.spans[span].clone()), ..whole() })
                .collect(),
            Unit::Neuron => self
                .neurons
                .iter()
                .map(|index| Place { neuron: Some(index + 1), name: name(&format!("N{index}")), ..whole() })
                .collect(),
        }
    }

    pub fn all_places(&self) -> Vec<Place> {
        self.sites.iter().flat_map(|&site| self.places(site)).collect()
    }

    /// A site's cells in one batch, in the order of [`Plan::places`].
    pub fn cells(&self, site: Site, chunk: &Chunk<'_>) -> Result<Cells> {
        let (by, heads, device) = (self.sweep.by, self.heads(site), self.model.device());
        let count = match by {
            Unit::Head => heads.len(),
            Unit::Position => self.positions.len(),
            Unit::Span => self.spans.len(),
            _ => 1,
        };
        let has_head = |cell: usize, head: usize| match by {
            Unit::Head => heads[cell] == head + 1,
            _ => !site.has_heads() || heads.contains(&(head + 1)),
        };
        let has_token = |cell: usize, input: usize, index: usize| {
            let pair = chunk.pairs[input];
            let in_prompt = index < pair.clean.tokens().len();
            match by {
                Unit::Position => in_prompt && self.positions[cell] == index,
                Unit::Span => pair.spans[self.spans[cell]].contains(&index),
                _ if !self.sweep.positions.is_empty() => in_prompt && self.positions.contains(&index),
                _ => {
                    self.sweep.spans.is_empty()
                        || self.spans.iter().any(|&span| pair.spans[span].contains(&index))
                }
            }
        };
        let (inputs, positions) = chunk.prompts.mask.dim();
        let shape = (count, inputs, if site.has_heads() { self.model.heads() } else { 1 }, positions);
        let places = Array4::from_shape_fn(shape, |(cell, input, head, column)| {
            let index = column.checked_sub(chunk.prompts.starts[input]);
            has_head(cell, head) && index.is_some_and(|index| has_token(cell, input, index))
        });
        let neurons = || {
            Tensor::f_from_slice(&Vec::from_iter(self.neurons.iter().map(|&index| index as i64)))?
                .f_to_device(device)
        };
        let features = match by {
            Unit::Neuron => Features::Each(neurons()?),
            _ if self.sweep.neurons.is_empty() => Features::All,
            _ => Features::Among(neurons()?),
        };
        Ok(Cells { site, places: to_tensor(places.view(), device)?, features })
    }
}
