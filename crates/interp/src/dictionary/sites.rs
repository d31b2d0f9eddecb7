//! Where a dictionary reads and writes: the width of a site, and the sites that other tools' names mean.

use data::{
    Result,
    error::{require, usage},
};
use model::{Detail, Model, Norm, Part, Prompt, Prompts, Site, Wiring};

/// What `transformers` calls the module that embeds tokens.
pub(super) const TOKEN_TABLES: [&str; 3] = ["embed_tokens", "embed_in", "wte"];

/// The width of [`Site::by_token`]. Refuses a site that has no such vector at every token.
pub fn site_width(model: &Model, site: Site) -> Result<usize> {
    model.check(site)?;
    let refusal = || {
        usage!(
            "directions and dictionaries cannot use the site {}; choose another, such as residual",
            site.name()
        )
    };
    if site.has_keys() || site.is_after_layers() {
        return Err(refusal());
    }
    let tensor = model.trace(&model.input(&Prompts::new([&Prompt::new(vec![0])]))?, &[site])?.remove(0);
    Some(site.by_token(&tensor)?.numel()).filter(|&width| width > 1).ok_or_else(refusal)
}

/// The name under which SAELens finds a site. Where TransformerLens has no name for the same tensor, it is our own.
pub(super) fn hook_name(model: &Model, site: Site) -> String {
    let mut names = model.named_sites();
    names.retain(|named| named.site == site && named.group == 1);
    // Our own name comes first, and a layer's input after the output of the layer before.
    names.get(1).or(names.first()).map_or_else(|| site.to_string(), |named| named.name.clone())
}

/// A tensor that another tool names.
pub(super) struct Location<'a> {
    pub site: Site,
    /// The norm whose gain and bias turn the site's tensor into the one that is meant.
    pub norm: Option<&'a Norm>,
}

/// Finds one of TransformerLens's hooks, one of our own sites, or a module of `transformers`. A module's name means its
/// output, unless the name ends with `.input`.
pub(super) fn locate<'a>(model: &'a Model, name: &str) -> Result<Location<'a>> {
    let parts = Vec::from_iter(name.split('.'));
    let numbered = parts.iter().enumerate().find_map(|(at, part)| Some((at, part.parse::<u16>().ok()?)));
    let Some((at, index)) = numbered else {
        let is_table = TOKEN_TABLES.iter().any(|table| name.ends_with(table));
        return of_hook(model, if is_table { "hook_embed" } else { name });
    };
    let (layer, within) = (usize::from(index) + 1, parts[at + 1..].join("."));
    require!(
        layer <= model.layers(),
        "was trained at `{name}`, and this model has only {} layers; give the model that it was trained on",
        model.layers()
    );
    let (block, is_pre_norm) = (model.block(layer), model.wiring != Wiring::PostNorm);
    let plain = |site| Ok(Location { site, norm: None });
    // What a sublayer reads: the output of its norm, or the stream if it has none.
    let input = |norm: &'a Option<Norm>, detail, stream| match norm {
        Some(norm) if is_pre_norm => Ok(Location { site: Site::Detail(layer, detail), norm: Some(norm) }),
        _ => plain(stream),
    };
    let output = |norm: &Option<Norm>, part| {
        require!(
            norm.is_none(),
            "was trained at `{name}`, before the norm that follows it in this model, which is not supported; choose a \
             dictionary of the residual stream, or of that norm's output"
        );
        plain(Site::Layer(layer, part))
    };
    let before_feed_forward = match model.wiring {
        Wiring::Parallel => Site::stream(layer - 1),
        Wiring::PreNorm | Wiring::PostNorm => Site::Detail(layer, Detail::ResidualMid),
    };
    match within.strip_suffix(".output").unwrap_or(&within) {
        "" | "output" | "hook_out" => plain(Site::stream(layer)),
        "input" | "hook_in" => plain(Site::stream(layer - 1)),
        "hook_mlp_in" => plain(before_feed_forward),
        "mlp.input" | "mlp.hook_in" | "pre_feedforward_layernorm" => {
            input(&block.feed_forward_norm, Detail::FeedForwardInputNormalized, before_feed_forward)
        }
        "attn.input" | "attention.input" | "self_attn.input" => {
            input(&block.attention_norm, Detail::AttentionInputNormalized, Site::stream(layer - 1))
        }
        "mlp" | "mlp.hook_out" => output(&block.feed_forward.output_norm, Part::FeedForwardOutput),
        "post_feedforward_layernorm" => plain(Site::Layer(layer, Part::FeedForwardOutput)),
        // BERT's module of this name includes the addition to the stream, and a norm.
        "attn" | "attention" | "self_attn" | "attn.hook_out" if is_pre_norm => {
            output(&block.attention.output_norm, Part::AttentionOutput)
        }
        "self_attn.o_proj.input" => plain(Site::Layer(layer, Part::HeadOutputs)),
        _ => of_hook(model, name),
    }
}

fn of_hook<'a>(model: &Model, name: &str) -> Result<Location<'a>> {
    let unusable =
        |reason: &dyn std::fmt::Display| usage!("was trained at `{name}`, which cannot be used: {reason}");
    match &model.sites_named(name).map_err(|error| unusable(&error))?[..] {
        [named] if named.group == 1 => Ok(Location { site: named.site, norm: None }),
        [_] => Err(unusable(&"this model's query heads share their keys and values")),
        _ => Err(unusable(&"it names no layer")),
    }
}
