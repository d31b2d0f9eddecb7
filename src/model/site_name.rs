//! Sites as a user types them: by our names, which count layers from 1, or by TransformerLens's, which count from 0.

use super::{Detail, Model, Part, Site};
use crate::{
    Result,
    error::{suggest, usage},
};

/// What follows `blocks.N.`; `hook_resid_pre` is the site of the layer before.
const HOOKS: [(&str, Site); 12] = [
    ("attn.hook_q", Site::Layer(0, Part::Queries)),
    ("attn.hook_k", Site::Layer(0, Part::Keys)),
    ("attn.hook_v", Site::Layer(0, Part::Values)),
    ("attn.hook_attn_scores", Site::Layer(0, Part::Scores)),
    ("attn.hook_pattern", Site::Layer(0, Part::Pattern)),
    ("attn.hook_z", Site::Layer(0, Part::HeadOutputs)),
    ("attn.hook_result", Site::Detail(0, Detail::HeadResults)),
    ("hook_attn_out", Site::Layer(0, Part::AttentionOutput)),
    ("hook_resid_mid", Site::Detail(0, Detail::ResidualMid)),
    ("mlp.hook_post", Site::Detail(0, Detail::Neurons)),
    ("hook_mlp_out", Site::Layer(0, Part::FeedForwardOutput)),
    ("hook_resid_post", Site::Layer(0, Part::Residual)),
];
const BEFORE_LAYER: &str = "hook_resid_pre";

/// One site under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamedSite {
    /// Such as `layer4.pattern` or `blocks.3.attn.hook_pattern`.
    pub name: String,
    /// The site.
    pub site: Site,
    /// Whether this name's tensor has its axis of positions before that of heads, as in TransformerLens.
    pub positions_first: bool,
}

impl NamedSite {
    fn ours(site: Site) -> Self {
        let name = match site {
            Site::Embedding | Site::Detail(_, Detail::FinalNorm) => site.name().to_owned(),
            _ => format!("layer{}.{}", site.layer(), site.name()),
        };
        Self { name, site, positions_first: false }
    }

    fn hooks_of_layer(layer: usize) -> impl Iterator<Item = Self> {
        let own = HOOKS.into_iter().map(move |(hook, site)| (hook, site.in_layer(layer)));
        [(BEFORE_LAYER, Site::stream(layer - 1))].into_iter().chain(own).map(move |(hook, site)| Self {
            name: format!("blocks.{}.{hook}", layer - 1),
            site,
            positions_first: site.has_heads() && !site.has_keys(),
        })
    }
}

/// Our name for a kind of site that TransformerLens calls `z`, `hook_z` or `attn.hook_z`.
pub(super) fn our_kind(typed: &str) -> Option<&'static str> {
    let short = |hook: &'_ str| hook.rsplit("hook_").next().map(String::from);
    HOOKS
        .into_iter()
        .find(|(hook, _)| !typed.starts_with("blocks.") && short(hook) == short(typed))
        .map(|(_, site)| site.name())
}

impl Model {
    /// Every site that it has under our names, and then under TransformerLens's; each in the order of computation.
    pub fn named_sites(&self) -> Vec<NamedSite> {
        let layers = || 1..=self.layers();
        let ours =
            [Site::Embedding].into_iter().chain(layers().flat_map(Site::within_layer)).map(NamedSite::ours);
        ours.chain(layers().flat_map(NamedSite::hooks_of_layer))
            .filter(|named| self.check(named.site).is_ok())
            .collect()
    }

    /// The one site of a name such as `layer4.pattern` or `blocks.3.attn.hook_pattern`; or, for a kind such as
    /// `pattern` or `hook_z`, that site in every layer.
    pub fn sites_named(&self, typed: &str) -> Result<Vec<NamedSite>> {
        let (name, mut all) = (typed.trim().to_lowercase(), self.named_sites());
        if let Some(found) = all.iter().find(|named| named.name == name) {
            return Ok(vec![found.clone()]);
        }
        let is_ours = |named: &NamedSite| !named.name.starts_with("blocks.");
        let ours =
            Vec::from_iter(all.iter().filter(|named| is_ours(named) && named.site.name() == name).cloned());
        let is_hook = |named: &&NamedSite| {
            !is_ours(named)
                && [".", ".hook_"].iter().any(|before| named.name.ends_with(&format!("{before}{name}")))
        };
        let found = if ours.is_empty() { Vec::from_iter(all.iter().filter(is_hook).cloned()) } else { ours };
        if !found.is_empty() {
            return Ok(found);
        }
        // Another layer's name is always near, and never what was meant.
        let number = name
            .trim_start_matches(|letter: char| !letter.is_ascii_digit())
            .split('.')
            .next()
            .unwrap_or_default();
        all.retain(|named| {
            [format!("layer{number}."), format!("blocks.{number}.")]
                .iter()
                .any(|start| named.name.starts_with(start) && name.starts_with(&start[..1]))
        });
        let (layers, last) = (self.layers(), self.layers() - 1);
        let remedy = match &all[..] {
            [] => format!(
                "its sites are embedding, those of layer1 to layer{layers}, such as layer1.pattern, and those of blocks.0 to blocks.{last}, such as blocks.0.hook_resid_pre"
            ),
            near => suggest(&name, &Vec::from_iter(near.iter().map(|named| &named.name))),
        };
        Err(usage!("the model has no site `{typed}`; {remedy}"))
    }
}
