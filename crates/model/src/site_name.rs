//! Sites as a user types them: by our names, which count layers from 1, or by TransformerLens's, which count from 0.

use std::cmp::Ordering;

use super::{Detail, Model, Part, Site, Wiring};
use data::{
    Result,
    error::{require, suggest, usage},
};

/// TransformerLens's names. Those of a layer follow `blocks.N.`, and `hook_resid_pre` is the site of the layer before.
const HOOKS: [(&str, Site); 22] = [
    (EMBED, Site::Detail(0, Detail::TokenEmbedding)),
    ("hook_pos_embed", Site::Detail(0, Detail::PositionEmbedding)),
    ("ln1.hook_scale", Site::Detail(0, Detail::AttentionInputScale)),
    ("ln1.hook_normalized", Site::Detail(0, Detail::AttentionInputNormalized)),
    ("attn.hook_q", Site::Layer(0, Part::Queries)),
    ("attn.hook_k", Site::Layer(0, Part::Keys)),
    ("attn.hook_v", Site::Layer(0, Part::Values)),
    ("attn.hook_attn_scores", Site::Layer(0, Part::Scores)),
    ("attn.hook_pattern", Site::Layer(0, Part::Pattern)),
    ("attn.hook_z", Site::Layer(0, Part::HeadOutputs)),
    ("attn.hook_result", Site::Detail(0, Detail::HeadResults)),
    ("hook_attn_out", Site::Layer(0, Part::AttentionOutput)),
    ("hook_resid_mid", Site::Detail(0, Detail::ResidualMid)),
    ("ln2.hook_scale", Site::Detail(0, Detail::FeedForwardInputScale)),
    ("ln2.hook_normalized", Site::Detail(0, Detail::FeedForwardInputNormalized)),
    ("mlp.hook_pre", Site::Detail(0, Detail::NeuronInputs)),
    ("mlp.hook_pre_linear", Site::Detail(0, Detail::GatedValues)),
    ("mlp.hook_post", Site::Detail(0, Detail::Neurons)),
    ("hook_mlp_out", Site::Layer(0, Part::FeedForwardOutput)),
    ("hook_resid_post", Site::Layer(0, Part::Residual)),
    ("ln_final.hook_scale", Site::Detail(0, Detail::FinalScale)),
    ("ln_final.hook_normalized", Site::Detail(0, Detail::FinalNormalized)),
];
const EMBED: &str = "hook_embed";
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
    /// A site under our own name.
    pub fn ours(site: Site) -> Self {
        let name = match site {
            _ if site.is_before_layers() || site.is_after_layers() => site.name().to_owned(),
            _ => format!("layer{}.{}", site.layer(), site.name()),
        };
        Self { name, site, positions_first: false, group: 1, turn: Ordering::Equal }
    }
}

/// Whether `kind` is the end of one of TransformerLens's names, as `z`, `hook_z` and `attn.hook_z` are.
fn is_of_kind(name: &str, kind: &str) -> bool {
    name.strip_suffix(kind)
        .is_some_and(|rest| rest.is_empty() || rest.ends_with('.') || rest.ends_with("hook_"))
}

/// The hook of a kind, if only one has it.
fn hook_of_kind(typed: &str) -> Option<(&'static str, Site)> {
    let mut found = HOOKS.into_iter().filter(|(hook, _)| is_of_kind(hook, typed));
    found.next().filter(|_| found.next().is_none())
}

/// Our name for a kind of site that was typed as TransformerLens names it.
pub(super) fn our_kind(typed: &str) -> Option<&'static str> {
    hook_of_kind(typed).map(|(_, site)| site.name())
}

impl Model {
    /// Refuses a name of TransformerLens's that does not mean the same tensor there as here.
    fn check_hook(&self, hook: &str, site: Site) -> Result<()> {
        let has_query_norm = self.blocks[0].attention.query_norm.is_some();
        let reason = match hook {
            "attn.hook_q" | "attn.hook_k" if has_query_norm => {
                "in this model that tensor comes before a norm, and our site comes after the norm"
            }
            BEFORE_LAYER if self.injection && site != Site::Embedding => {
                "this model adds the embedding to that input"
            }
            EMBED if self.embedding.projection.is_some() => {
                "this model projects its embedding to another width"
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

    /// Refuses a kind of site for a sweep: one that cannot be swept, or one that was typed as TransformerLens names it,
    /// if the name means another tensor there. `by_head` says that single heads of the site are meant.
    pub fn check_kind(&self, typed: &str, by_head: bool) -> Result<()> {
        Site::all_named(typed, 1)?[0].check_sweep()?;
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

    /// The site that a hook of [`HOOKS`] is in this model's family.
    fn site_of(&self, hook: &str, site: Site) -> Site {
        match site {
            _ if hook == EMBED && self.embedding.norm.is_some() => Site::Embedding,
            Site::Detail(layer, detail) if self.wiring == Wiring::PostNorm => Site::Detail(
                layer,
                match detail {
                    Detail::AttentionInputScale => Detail::ResidualMidScale,
                    Detail::AttentionInputNormalized => Detail::ResidualMidNormalized,
                    Detail::FeedForwardInputScale => Detail::ResidualScale,
                    Detail::FeedForwardInputNormalized => Detail::ResidualNormalized,
                    other => other,
                },
            ),
            _ => site,
        }
    }

    /// All of TransformerLens's names in the order of computation, each with its hook. The model may lack some of
    /// them, and some may mean another tensor in TransformerLens.
    fn hooks(&self) -> Vec<(&'static str, NamedSite)> {
        let mut all = Vec::new();
        let mut add = |hook, name, site: Site| {
            let group = self.group_at(site);
            let turn = match hook {
                BEFORE_LAYER => Ordering::Greater,
                _ if group > 1 => Ordering::Less,
                _ => Ordering::Equal,
            };
            let positions_first = site.has_heads() && !site.has_keys();
            all.push((hook, NamedSite { name, site, positions_first, group, turn }));
        };
        let in_block = |layer: usize, hook| format!("blocks.{}.{hook}", layer - 1);
        for layer in 1..=self.layers() {
            add(BEFORE_LAYER, in_block(layer, BEFORE_LAYER), Site::stream(layer - 1));
        }
        for (hook, site) in HOOKS {
            let site = self.site_of(hook, site);
            if site.is_before_layers() || site.is_after_layers() {
                add(hook, hook.to_owned(), site.in_layer(self.layers()));
            } else {
                (1..=self.layers()).for_each(|layer| add(hook, in_block(layer, hook), site.in_layer(layer)));
            }
        }
        all.sort_by_key(|(_, named)| (named.site, named.turn));
        all
    }

    /// Our name for every site that a model of this depth can have, in the order of computation.
    pub fn own_names(&self) -> impl Iterator<Item = NamedSite> {
        (0..=self.layers()).flat_map(Site::within_layer).map(NamedSite::ours)
    }

    /// Every site of the model under our names, and then under TransformerLens's. Both lists are in the order of
    /// computation.
    pub fn named_sites(&self) -> Vec<NamedSite> {
        let hooks =
            self.hooks().into_iter().filter(|(hook, named)| self.check_hook(hook, named.site).is_ok());
        self.own_names()
            .chain(hooks.map(|(_, named)| named))
            .filter(|named| self.check(named.site).is_ok())
            .collect()
    }

    /// The one site of a name such as `layer4.pattern` or `blocks.3.attn.hook_pattern`; or, for a kind such as
    /// `pattern` or `hook_z`, that site in every layer.
    pub fn sites_named(&self, typed: &str) -> Result<Vec<NamedSite>> {
        let name = typed.trim().to_lowercase();
        let mut found =
            Vec::from_iter(self.own_names().filter(|named| named.name == name || named.site.name() == name));
        if found.is_empty() {
            for (hook, named) in self.hooks().into_iter().filter(|(_, named)| is_of_kind(&named.name, &name))
            {
                self.check_hook(hook, named.site)?;
                found.push(named);
            }
        }
        if let Some(last) = found.last().map(|named| named.site) {
            found.retain(|named| self.check(named.site).is_ok());
            return if found.is_empty() { self.check(last).map(|()| found) } else { Ok(found) };
        }
        let mut all = self.named_sites();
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
