//! A dictionary in a circuit's graph. Its nodes take the place of the site that it reconstructs: a few features, one
//! node for all its other features, and the remainder. Together they add up to the site, so the graph is still the model.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::graph::{Node, Step, Tier};
use crate::units::Member;
use data::{
    Result,
    error::{require, usage},
};
use model::{Basis, Detail, Model, Part, Site, View, Wiring};

/// The [`Node::head`] of the features that have no node of their own, and that of the remainder. Features follow them.
pub(super) const OTHERS: usize = 0;
pub(super) const REMAINDER: usize = 1;
pub(super) const FIRST_FEATURE: usize = 2;
/// The name of [`OTHERS`].
const OTHERS_NAME: &str = "others";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DictionaryNodes {
    /// The path or address that the dictionary was opened from.
    pub name: String,
    /// The site that it reconstructs, and that site's layer from 1.
    pub site: String,
    pub layer: usize,
    /// Whether its nodes take the place of a whole feed-forward block, and read what the block reads.
    pub is_transcoder: bool,
    /// The features that are nodes of their own, in ascending order from 0.
    pub features: Vec<usize>,
    /// Its [`Basis::checksum`].
    pub checksum: f64,
    /// Its features on the model. A circuit that was read from a file has none yet.
    #[serde(skip)]
    view: Option<View>,
}

impl DictionaryNodes {
    /// Refuses a basis at a site that the graph has no place for.
    pub(super) fn new(model: &Model, basis: &Arc<dyn Basis>) -> Result<Self> {
        let (reads, writes, layer) = (basis.reads(), basis.writes(), basis.writes().layer());
        let nodes = Self {
            name: basis.name().to_owned(),
            site: writes.name().to_owned(),
            layer,
            is_transcoder: reads != writes,
            features: Vec::new(),
            checksum: basis.checksum()?,
            view: Some(View::Features(basis.clone())),
        };
        let before_block = match model.wiring {
            Wiring::Parallel => Site::stream(layer.saturating_sub(1)),
            _ => Site::Detail(layer, Detail::ResidualMid),
        };
        let spans_block =
            [before_block, Site::Detail(layer, Detail::FeedForwardInputNormalized)].contains(&reads);
        require!(
            nodes.checked_step().is_some() && (!nodes.is_transcoder || spans_block),
            "{} is at the site {}, whose features cannot be the nodes of a circuit; use a dictionary of the residual \
             stream or of a block's output, or a transcoder of one feed-forward block",
            nodes.name,
            reads.name()
        );
        Ok(nodes)
    }

    /// `None` if the site is none of the graph's, as may be so in a file.
    pub(super) fn checked_step(&self) -> Option<Step> {
        let last = self.layer.checked_mul(2)?;
        Some(match (*Site::all_named(&self.site, 1).ok()?.first()?, self.is_transcoder) {
            (Site::Embedding, false) if last == 0 => (0, Tier::Stream),
            _ if last == 0 => return None,
            (Site::Layer(_, Part::AttentionOutput), false) => (last - 1, Tier::Output),
            (Site::Detail(_, Detail::ResidualMid), false) => (last - 1, Tier::Stream),
            (Site::Layer(_, Part::FeedForwardOutput), _) => (last, Tier::Output),
            (Site::Layer(_, Part::Residual), false) => (last, Tier::Stream),
            _ => return None,
        })
    }

    pub(super) fn step(&self) -> Step {
        self.checked_step().unwrap_or((0, Tier::Stream))
    }

    pub(super) fn basis(&self) -> Result<&Arc<dyn Basis>> {
        let basis = self.view.as_ref().and_then(View::basis);
        basis.ok_or_else(|| usage!("the circuit's dictionary {} has not been opened", self.name))
    }

    /// Whether both are one dictionary, whatever its name.
    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.step() == other.step() && (self.checksum - other.checksum).abs() <= 1e-5
    }

    /// Gives a saved circuit's dictionary its basis. Refuses a basis other than the one that the circuit was found with.
    pub(super) fn attach(&mut self, model: &Model, basis: &Arc<dyn Basis>) -> Result<()> {
        let (opened, size) = (Self::new(model, basis)?, basis.size()?);
        require!(
            self.is_same(&opened)
                && self.is_transcoder == opened.is_transcoder
                && self.features.iter().all(|&feature| feature < size),
            "the circuit was found with a dictionary called {}, and {} is another; give the first, or find a new circuit",
            self.name,
            opened.name
        );
        self.view = opened.view;
        Ok(())
    }

    pub(super) fn node(&self, head: usize) -> Node {
        let (stage, tier) = self.step();
        Node { stage, tier, head, span: 0 }
    }

    /// The [`Node::head`] of each of its nodes, in order.
    pub(super) fn members(&self) -> impl Iterator<Item = usize> {
        [OTHERS, REMAINDER].into_iter().chain(self.features.iter().map(|feature| FIRST_FEATURE + feature))
    }

    /// Such as `DIR:123`.
    pub(super) fn name_of(&self, head: usize) -> String {
        match head {
            OTHERS => format!("{}:{OTHERS_NAME}", self.name),
            REMAINDER => format!("{}:{}", self.name, Member::Remainder),
            _ => format!("{}:{}", self.name, head - FIRST_FEATURE),
        }
    }

    /// The node of a name, if it is one of this dictionary's.
    pub(super) fn parse(&self, name: &str) -> Option<Node> {
        let member = name.strip_prefix(&self.name)?.strip_prefix(':')?;
        let head = match member.parse::<usize>() {
            Ok(feature) => self.features.binary_search(&feature).ok().map(|_| FIRST_FEATURE + feature),
            Err(_) => [OTHERS, REMAINDER].into_iter().find(|&head| self.name_of(head) == name),
        };
        head.map(|head| self.node(head))
    }
}
