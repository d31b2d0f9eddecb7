//! Choosing the layers, heads, neurons, features and tokens to intervene on.

use std::{collections::BTreeSet, fmt::Display};

use super::{Experiment, Tokens, Unit, features::ChosenFeatures, plan::Plan};
use crate::prompts::OTHER;
use data::{
    Result,
    error::{index_of, require},
    options::option,
};
use model::{Detail, HeadName, Model, NeuronName, Part, Site, View};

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
            self.check_layer_of(name, layer)?;
        }
        Ok(())
    }

    fn check_layer_of(&self, name: impl Display, layer: usize) -> Result<()> {
        require!(
            self.has_layer(layer),
            "{name} is in layer {layer}, which is not among the chosen layers; leave those out"
        );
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
    /// The tokens of these spans, or of their portions such as `subject:last`. By token, the span that rows are
    /// placed around.
    pub spans: Vec<String>,
    /// The neurons, of the site `neurons`.
    pub neurons: Vec<NeuronName>,
    /// The features that take the place of the site. [`Sweep::of_features`] sets them.
    pub(super) features: Vec<ChosenFeatures>,
    /// How many neighbouring layers each row patches together.
    pub window: usize,
    /// The site as it was typed. Whether a name of TransformerLens's can be matched depends on the model.
    pub(super) typed_site: String,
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
        let (positions, spans, neurons, features) = Default::default();
        Ok(Self {
            site: site.name().to_owned(),
            by,
            components: Components::default(),
            positions,
            spans,
            neurons,
            features,
            window: 1,
            typed_site: typed.to_owned(),
        })
    }

    /// Whether the user chose only a part of the site.
    pub(super) fn is_narrowed(&self) -> bool {
        self.components != Components::default() || !self.neurons.is_empty() || !self.features.is_empty()
    }

    /// The same tokens and components, at another site.
    #[must_use]
    pub fn at(&self, site: &str, by: Unit) -> Self {
        Self { site: site.to_owned(), typed_site: site.to_owned(), by, ..self.clone() }
    }

    /// The chosen neurons of a layer, from 1, in ascending order.
    pub(super) fn neurons_in(&self, layer: usize, model: &Model) -> Vec<usize> {
        if self.neurons.is_empty() {
            return Vec::from_iter(1..=model.neurons());
        }
        Vec::from_iter(BTreeSet::from_iter(self.neurons.iter().filter_map(|name| name.number_in(layer))))
    }

    fn check_neurons(&self, model: &Model) -> Result<()> {
        for &name in &self.neurons {
            match name {
                NeuronName::Number(number) => index_of("neuron", number, model.neurons()).map(drop)?,
                NeuronName::Named { layer, neuron } => {
                    model::Unit::Neuron { layer, neuron }.check(model)?;
                    self.components.check_layer_of(name, layer)?;
                }
            }
        }
        Ok(())
    }

    /// The features, or else the site in each of the chosen layers.
    fn views(&self, model: &Model) -> Result<Vec<View>> {
        if !self.features.is_empty() {
            return self.feature_views();
        }
        require!(
            self.by != Unit::Feature,
            "a sweep by feature needs features; give {}",
            option("dictionary")
        );
        let (mut sites, Components { layers, heads }) =
            (Site::all_named(&self.site, model.layers())?, &self.components);
        let kind = sites[0];
        self.components.check(model)?;
        model.check(kind)?;
        model.check_kind(&self.typed_site, self.by == Unit::Head || !heads.is_empty())?;
        self.check_neurons(model)?;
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
        require!(
            (1..=model.layers()).contains(&self.window),
            "a window has 1 to {} layers in this model, not {}",
            model.layers(),
            self.window
        );
        require!(
            self.window == 1
                || !matches!(self.by, Unit::Head | Unit::Neuron)
                    && heads.is_empty()
                    && self.neurons.is_empty(),
            "a head or a neuron lies in one layer; leave {} out, or take whole layers",
            option("window")
        );
        sites.retain(|&site| {
            let has_neurons = self.neurons.is_empty() || !self.neurons_in(site.layer(), model).is_empty();
            site == Site::Embedding
                || has_neurons && !self.components.heads_in(site.layer(), model).is_empty()
        });
        if kind == Site::stream(1) && layers.is_empty() {
            sites.insert(0, Site::Embedding);
        }
        Ok(sites.into_iter().map(View::Site).collect())
    }
}

/// The indices of some numbers from 1; of all, if none is given.
fn indices(what: &str, numbers: &[usize], count: usize) -> Result<Vec<usize>> {
    numbers.iter().try_for_each(|&number| index_of(what, number, count).map(drop))?;
    Ok(Vec::from_iter((0..count).filter(|index| numbers.is_empty() || numbers.contains(&(index + 1)))))
}

impl<'a> Experiment<'a> {
    /// Refuses whatever would match nothing, so that no mistake passes for an effect of 0.
    pub(super) fn plan(&self, sweep: &Sweep) -> Result<Plan<'a>> {
        Ok(Plan {
            model: self.model,
            pairs: self.pairs,
            views: sweep.views(self.model)?,
            tokens: self.chosen_tokens(sweep)?,
            sweep: sweep.clone(),
        })
    }

    /// The [`Plan::tokens`] of a sweep.
    fn chosen_tokens(&self, Sweep { by, positions, spans, .. }: &Sweep) -> Result<Vec<Tokens>> {
        let pairs = self.pairs;
        if *by == Unit::Position || !positions.is_empty() {
            require!(
                spans.is_empty() && !matches!(by, Unit::Span | Unit::Token),
                "choose tokens by position or by span, not by both"
            );
            let longest = pairs.pairs.iter().map(|pair| pair.clean.tokens().len()).max().unwrap_or(0);
            return Ok(indices("position", positions, longest)?.into_iter().map(Tokens::Position).collect());
        }
        let mut chosen = Vec::new();
        for name in spans {
            let tokens = Tokens::named(name, pairs)?;
            require!(
                self.rows_only || tokens.mean_start(pairs).is_some(),
                "no pair of {} has a token in `{name}`; choose another span",
                pairs.source
            );
            chosen.push(tokens);
        }
        if *by == Unit::Token {
            return self.traced_tokens(&chosen);
        }
        if *by == Unit::Span && chosen.is_empty() {
            chosen.extend((0..pairs.spans.len()).map(Tokens::Span));
        }
        chosen.sort_unstable();
        chosen.dedup();
        if self.rows_only {
            return Ok(chosen);
        }
        let in_reading_order = |tokens: Tokens| {
            let is_rest = matches!(tokens, Tokens::Span(span) if pairs.spans[span] == OTHER);
            Some((tokens.mean_start(pairs)? + if is_rest { f64::INFINITY } else { 0.0 }, tokens))
        };
        let mut placed = Vec::from_iter(chosen.into_iter().filter_map(in_reading_order));
        placed.sort_by(|a, b| a.0.total_cmp(&b.0));
        Ok(placed.into_iter().map(|(_, tokens)| tokens).collect())
    }

    /// The rows of a sweep by token, around the chosen span, or else the span that is noised, or else the first.
    fn traced_tokens(&self, chosen: &[Tokens]) -> Result<Vec<Tokens>> {
        let noised = self.pairs.noise().map(|noise| noise.span);
        let span = if let [Tokens::Span(span)] = *chosen { span } else { noised.unwrap_or(0) };
        require!(
            matches!(chosen, [] | [Tokens::Span(_)]) && span < self.pairs.spans.len(),
            "a sweep by token places its rows around one whole span; name just one with {}",
            option("span")
        );
        // In a causal model, no noise reaches the tokens before it.
        let is_out_of_reach = |tokens| self.model.is_causal() && noised.map(Tokens::Before) == Some(tokens);
        let is_shown = |&tokens: &Tokens| !is_out_of_reach(tokens) && tokens.mean_start(self.pairs).is_some();
        Ok(Tokens::around(span).into_iter().filter(is_shown).collect())
    }
}
