//! Naming a part of the forward pass in the task's terms.

use ndarray::Array4;
use tch::{Device, Tensor};

use crate::{config::Config, task::Batch};
use data::{
    Result,
    error::{index_of, require},
    names::named_enum,
};
use interp::causal::{Sweep, Unit};
use model::{HeadName, Site, convert::to_tensor};

named_enum! {
    /// The unit that a sweep intervenes on, one at a time.
    pub enum By as "sweep" {
        /// Each layer alone.
        Layer = "layer",
        /// Each clause alone, in chain order.
        Clause = "clause",
        /// The tokens of each role alone.
        Role = "role",
        /// Each head alone.
        Head = "head",
    }
}

/// Some sites, and a part of each. Numbers count from 1, and an empty list means all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selection {
    pub sites: Vec<Site>,
    /// The heads, of sites that have heads.
    pub heads: Vec<usize>,
    /// The positions of these clauses, in chain order; the queries, in scores and patterns.
    pub clauses: Vec<usize>,
    /// The positions of these roles.
    pub roles: Vec<usize>,
}

impl Selection {
    /// Selects every head and position of these sites.
    pub fn new(sites: Vec<Site>) -> Self {
        Self { sites, heads: Vec::new(), clauses: Vec::new(), roles: Vec::new() }
    }

    /// The site of this name in some layers, or in all if none is given.
    pub fn named(name: &str, layers: &[usize], config: &Config) -> Result<Self> {
        let mut sites = Site::all_named(name, config.model.layers)?;
        require!(
            layers.is_empty() || sites != [Site::Embedding],
            "the embedding is in no layer; leave the layers out"
        );
        layers.iter().try_for_each(|&layer| index_of("layer", layer, config.model.layers).map(drop))?;
        sites.retain(|site| layers.is_empty() || layers.contains(&site.layer()));
        Ok(Self::new(sites))
    }

    /// The residual stream at every depth: the embedding, then each layer's output.
    pub fn stream(config: &Config) -> Self {
        Self::new((0..=config.model.layers).map(Site::stream).collect())
    }

    /// Refuses whatever would match nothing, so that no mistake passes for a zero effect.
    pub(super) fn check(&self, config: &Config) -> Result<()> {
        require!(!self.sites.is_empty(), "the selection holds no site");
        self.sites.iter().try_for_each(|site| site.check(config.model.layers))?;
        self.sites.iter().try_for_each(|site| site.check_sweep())?;
        if let Some(site) =
            self.sites.iter().find(|&&site| !site.has_heads()).filter(|_| !self.heads.is_empty())
        {
            return Err(data::error::usage!(
                "{site} has no heads; choose queries, keys, values, scores, pattern or head_outputs"
            ));
        }
        let limits = [
            ("head", config.model.heads),
            ("clause", config.task.length),
            ("role", config.task.encoding.roles().len()),
        ];
        for ((what, count), chosen) in limits.into_iter().zip([&self.heads, &self.clauses, &self.roles]) {
            chosen.iter().try_for_each(|&number| index_of(what, number, count).map(drop))?;
        }
        Ok(())
    }

    /// The selection cut into labelled pieces.
    pub(super) fn split(&self, by: By, config: &Config) -> Result<Vec<(String, Self)>> {
        self.check(config)?;
        let roles = config.task.encoding.roles();
        let numbers = |chosen: &[usize], count: usize| {
            Vec::from_iter((1..=count).filter(|&number| is_among(chosen, number)))
        };
        let numbers = match by {
            By::Layer => self
                .sites
                .iter()
                .map(|site| site.layer())
                .collect::<std::collections::BTreeSet<_>>()
                .into_iter()
                .collect(),
            By::Clause => numbers(&self.clauses, config.task.length),
            By::Role => numbers(&self.roles, roles.len()),
            By::Head => numbers(&self.heads, config.model.heads),
        };
        let piece = |number: usize| {
            let mut piece = self.clone();
            match by {
                By::Layer => piece.sites.retain(|site| site.layer() == number),
                By::Clause => piece.clauses = vec![number],
                By::Role => piece.roles = vec![number],
                By::Head => piece.heads = vec![number],
            }
            let label = match by {
                By::Role => roles[number - 1].to_owned(),
                By::Layer if number == 0 => "embedding".to_owned(),
                _ => format!("{by} {number}"),
            };
            piece.check(config).map(|()| (label, piece))
        };
        numbers.into_iter().map(piece).collect()
    }

    /// The selection as an experiment's sweep. Also returns the named selections whose tokens must be the pairs' spans.
    pub(super) fn sweep(&self, by: By, config: &Config) -> Result<(Sweep, Vec<(String, Self)>)> {
        let pieces = self.split(by, config)?;
        let (first, last) = (self.sites[0], self.sites[self.sites.len() - 1]);
        let is_one_kind = self.sites.iter().all(|site| site.name() == last.name());
        require!(
            is_one_kind || self.sites == Self::stream(config).sites,
            "a sweep takes one kind of site, or the whole residual stream"
        );
        let (unit, spans) = match by {
            By::Clause | By::Role => (Unit::Span, pieces),
            By::Layer => (Unit::Layer, vec![("chosen".to_owned(), self.clone())]),
            By::Head => (Unit::Head, vec![("chosen".to_owned(), self.clone())]),
        };
        let mut sweep = Sweep::new(Some(last.name()), Some(unit))?;
        sweep.spans = spans.iter().map(|(name, _)| name.clone()).collect();
        sweep.components.heads = self.heads.iter().map(|&head| HeadName { layer: None, head }).collect();
        if first != Site::Embedding {
            sweep.components.layers = self.sites.iter().map(|site| site.layer()).collect();
        }
        Ok((sweep, spans))
    }

    fn has_token(&self, batch: &Batch, input: usize, position: usize) -> bool {
        is_among(&self.clauses, batch.clause[[input, position]] as usize)
            && is_among(&self.roles, batch.role[[input, position]] as usize)
    }

    /// The indices of the chosen tokens in one chain.
    pub(super) fn tokens(&self, batch: &Batch, input: usize) -> Vec<usize> {
        (0..batch.positions()).filter(|&position| self.has_token(batch, input, position)).collect()
    }

    /// `[input, position, 1]`, or `[input, head, position, 1]` for a site with heads.
    pub(super) fn mask(&self, site: Site, batch: &Batch, heads: usize) -> Result<Tensor> {
        let shape = (batch.inputs(), if site.has_heads() { heads } else { 1 }, batch.positions(), 1);
        let mask = Array4::from_shape_fn(shape, |(input, head, position, _)| {
            is_among(&self.heads, head + 1) && self.has_token(batch, input, position)
        });
        let mask = to_tensor(mask.view(), Device::Cpu)?;
        Ok(if site.has_heads() { mask } else { mask.f_squeeze_dim(1)? })
    }
}

/// An empty list chooses every number.
fn is_among(chosen: &[usize], number: usize) -> bool {
    chosen.is_empty() || chosen.contains(&number)
}
