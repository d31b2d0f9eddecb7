//! Sites as a user types them: by our names, which count layers from 1, or by TransformerLens's, which count from 0.

use std::cmp::Ordering;

use super::{Detail, Model, Part, Site, Wiring};
use data::{
    Result,
    error::{require, suggest, usage},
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
pub struct NamedSite {
    /// Such as `layer4.pattern` or `blocks.3.attn.hook_pattern`.
    pub name: String,
    pub site: Site,
    /// Whether this name's tensor has its axis of positions before that of heads, as in TransformerLens.
    pub positions_first: bool,
    /// How many query heads share each head of this name's tensor. Only TransformerLens's names for grouped keys and
    /// values have more than 1.
    pub group: usize,
    /// When the model passes this name, among the names of one site: grouped keys come before their copies for each
    /// query head, and a layer's input comes after the output of the layer before.
    pub turn: Ordering,
}

impl NamedSite {
    fn ours(site: Site) -> Self {
        let name = match site {
            Site::Embedding | Site::Detail(_, Detail::FinalNorm) => site.name().to_owned(),
            _ => format!("layer{}.{}", site.layer(), site.name()),
        };
        Self { name, site, positions_first: false, group: 1, turn: Ordering::Equal }
    }
}

/// The hook that TransformerLens calls `z`, `hook_z` or `attn.hook_z`.
fn hook_of_kind(typed: &str) -> Option<(&'static str, Site)> {
    let short = |hook: &'_ str| hook.rsplit("hook_").next().map(String::from);
    HOOKS.into_iter().find(|(hook, _)| !typed.starts_with("blocks.") && short(hook) == short(typed))
}

/// Our name for a kind of site that was typed as TransformerLens names it.
pub(super) fn our_kind(typed: &str) -> Option<&'static str> {
    hook_of_kind(typed).map(|(_, site)| site.name())
}

impl Model {
    /// Refuses a name of TransformerLens's that does not mean the same tensor there as here.
    fn check_hook(&self, hook: &str, site: Site) -> Result<()> {
        let reason = match hook {
            BEFORE_LAYER if self.injection && site != Site::Embedding => {
                "this model adds the embedding to that input"
            }
            _ if self.wiring != Wiring::PostNorm => return Ok(()),
            "attn.hook_attn_scores" => {
                "on a post-norm model, TransformerLens gives the pattern under that name"
            }
            "attn.hook_result" => "on a post-norm model, TransformerLens has no such hook",
            "hook_attn_out" => {
                "on a post-norm model, TransformerLens gives the stream after the norm under that name"
            }
            "hook_resid_mid" => {
                "on a post-norm model, TransformerLens includes the feed-forward output under that name"
            }
            _ => return Ok(()),
        };
        Err(usage!("`{hook}` is not available: {reason}; use our site `{}`", site.name()))
    }

    /// Refuses a kind of site that was typed as TransformerLens names it, if the name means another tensor there.
    /// `by_head` says that single heads of the site are meant.
    pub fn check_kind(&self, typed: &str, by_head: bool) -> Result<()> {
        let Some((hook, site)) = hook_of_kind(&data::names::normal(typed)) else { return Ok(()) };
        require!(
            !by_head || self.group_at(site) == 1,
            "in this model {} query heads share each head of `{hook}`, and we intervene on single query heads; use our site \
             `{}`, which has a copy for each of them",
            self.group_at(site),
            site.name()
        );
        self.check_hook(hook, site)
    }

    fn group_at(&self, site: Site) -> usize {
        let [queries, keys] =
            [&self.blocks[0].attention.query, &self.blocks[0].attention.key].map(|map| map.weight.size()[0]);
        if matches!(site, Site::Layer(_, Part::Keys | Part::Values)) { (queries / keys) as usize } else { 1 }
    }

    /// TransformerLens's names in a layer, each with its hook. Some of them may mean another tensor in TransformerLens.
    fn hooks_of_layer(&self, layer: usize) -> impl Iterator<Item = (&'static str, NamedSite)> {
        let own = HOOKS.into_iter().map(move |(hook, site)| (hook, site.in_layer(layer)));
        [(BEFORE_LAYER, Site::stream(layer - 1))].into_iter().chain(own).map(move |(hook, site)| {
            let group = self.group_at(site);
            let turn = match hook {
                BEFORE_LAYER => Ordering::Greater,
                _ if group > 1 => Ordering::Less,
                _ => Ordering::Equal,
            };
            let (name, positions_first) =
                (format!("blocks.{}.{hook}", layer - 1), site.has_heads() && !site.has_keys());
            (hook, NamedSite { name, site, positions_first, group, turn })
        })
    }

    /// Every site of the model under our names, and then under TransformerLens's. Both lists are in the order of
    /// computation.
    pub fn named_sites(&self) -> Vec<NamedSite> {
        let layers = || 1..=self.layers();
        let ours =
            [Site::Embedding].into_iter().chain(layers().flat_map(Site::within_layer)).map(NamedSite::ours);
        let hooks = layers().flat_map(|layer| self.hooks_of_layer(layer));
        ours.chain(
            hooks.filter(|(hook, named)| self.check_hook(hook, named.site).is_ok()).map(|(_, named)| named),
        )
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
        let ends_in_name = |named: &NamedSite| {
            [".", ".hook_"].iter().any(|before| named.name.ends_with(&format!("{before}{name}")))
        };
        for (hook, named) in (1..=self.layers()).flat_map(|layer| self.hooks_of_layer(layer)) {
            if named.name == name || ends_in_name(&named) {
                self.check_hook(hook, named.site)?;
            }
        }
        let is_ours = |named: &NamedSite| !named.name.starts_with("blocks.");
        let ours =
            Vec::from_iter(all.iter().filter(|named| is_ours(named) && named.site.name() == name).cloned());
        let is_hook = |named: &&NamedSite| !is_ours(named) && ends_in_name(named);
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
