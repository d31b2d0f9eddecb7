//! The options of `dictionary`, and the sites and settings that follow from them.

use serde::Deserialize;

use data::{
    Result,
    error::{index_of, require, usage},
    names::normal,
    options::{option, option_with, refuse},
};
use dictionary::{Architecture, Engine, Settings};
use interp::dictionary::site_width;
use model::{Detail, Model, Part, Site, Wiring};

const CONTEXT: usize = 256;
const HELD_OUT_TOKENS: usize = 8192;
const MAX_HELD_OUT_TOKENS: usize = 100_000;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct DictionaryOptions {
    /// The site that the dictionary reads: a kind such as residual or feed_forward_output, with --layer, or a full name
    /// such as blocks.3.hook_resid_post [default: residual]
    #[arg(long)]
    pub site: Option<String>,
    /// The layer of the site, counted from 1
    #[arg(long, value_name = "L")]
    pub layer: Option<usize>,
    /// Train a transcoder, which predicts the output of the layer's feed-forward block from the input of that block
    #[arg(long)]
    pub transcoder: bool,
    /// Train a transcoder that predicts this later site from --site
    #[arg(long, value_name = "SITE")]
    pub to_site: Option<String>,
    /// topk keeps the k largest features of each token. batchtopk keeps k on average [default: topk]
    #[arg(long)]
    pub architecture: Option<Architecture>,
    /// The number of features [default: 8 times the site's width, at most 16384]
    #[arg(long, value_name = "N")]
    pub features: Option<usize>,
    /// The number of features that are active at a token [default: 32, or a quarter of the site's width if smaller]
    #[arg(long)]
    pub k: Option<usize>,
    /// The number of tokens to train on. A shorter text is repeated [default: 1000000]
    #[arg(long, value_name = "N")]
    pub tokens: Option<usize>,
    /// How many times each of those tokens is trained on [default: 8]
    #[arg(long, value_name = "N")]
    pub passes: Option<usize>,
    /// The number of tokens in a step [default: 2048, or fewer in a short training]
    #[arg(long, value_name = "N")]
    pub batch: Option<usize>,
    /// The peak learning rate [default: 0.05 divided by the square root of the site's width]
    #[arg(long)]
    pub lr: Option<f64>,
    /// Split longer texts into chunks of this many tokens [default: 256; on a run's own examples, the model's context
    /// length]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    /// The most tokens to hold out for the report, which is never more than a tenth of the text [default: 8192]
    #[arg(long, value_name = "N")]
    pub held_out: Option<usize>,
    /// The most memory for stored activations, in MB [default: 1000]
    #[arg(long, value_name = "MB")]
    pub buffer: Option<usize>,
    /// Leave out the baselines. This halves the time of the steps
    #[arg(long)]
    pub no_baselines: bool,
    /// On a CPU, search for each token's largest features in f32 alone, without a first pass in integers
    #[arg(long)]
    pub f32_search: bool,
    /// The seed for the first weights and the order of the tokens [default: 1]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Without texts, train on this experience of the run, by name or number [default: the experience that the snapshot
    /// was training on]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
}

/// The site of a name. `layer` chooses among the sites of a kind. Also says whether the name needed the layer.
fn site_named(model: &Model, name: &str, layer: Option<usize>) -> Result<(Site, bool)> {
    let (name, layers) = (normal(name), model.layers());
    let found = model.sites_named(&name)?;
    let first = found.first().ok_or_else(|| usage!("the model has no site `{name}`"))?;
    if first.name == name || found.len() == 1 && (layers > 1 || layer.is_none()) {
        return Ok((first.site, false));
    }
    let layer = layer.ok_or_else(|| {
        usage!(
            "the site {name} is in every layer; choose one from 1 to {layers}, as in {}",
            option_with("layer", layers.div_ceil(2))
        )
    })?;
    let named = found.get(index_of("layer", layer, layers)?).filter(|_| found.len() == layers);
    Ok((
        named
            .ok_or_else(|| {
                usage!("only some layers have the site {name}; give its full name, such as {}", first.name)
            })?
            .site,
        true,
    ))
}

impl DictionaryOptions {
    /// Refuses what is wrong whatever the model.
    pub fn check(&self, has_texts: bool) -> Result<()> {
        refuse(&[("on", has_texts && self.on.is_some())], crate::jobs::common::FOR_OWN_INPUTS)?;
        require!(self.context.is_none_or(|tokens| tokens > 1), "{} must be at least 2", option("context"));
        require!(
            (1..=MAX_HELD_OUT_TOKENS).contains(&self.held_out_tokens()),
            "{} must be 1 to {MAX_HELD_OUT_TOKENS}",
            option("held-out")
        );
        // The default number of features depends on the model.
        Self { features: self.features.or(self.k.map(|k| k.max(1))), ..self.clone() }.settings_at(1).map(drop)
    }

    pub(super) fn held_out_tokens(&self) -> usize {
        self.held_out.unwrap_or(HELD_OUT_TOKENS)
    }

    /// A run's own examples are never too long for its model, and many of them cannot be split.
    pub(super) fn context(&self, has_texts: bool) -> usize {
        self.context.unwrap_or(if has_texts { CONTEXT } else { usize::MAX })
    }

    /// The site that is read, and the site that is reconstructed.
    pub(super) fn sites(&self, model: &Model) -> Result<[Site; 2]> {
        let usual_input = match (self.transcoder, model.wiring) {
            (false, _) => Part::Residual.name(),
            (true, _) if model.check(Site::Detail(1, Detail::FeedForwardInputNormalized)).is_ok() => {
                Detail::FeedForwardInputNormalized.name()
            }
            (true, Wiring::Parallel) => "hook_resid_pre",
            (true, _) => Detail::ResidualMid.name(),
        };
        let (input, has_used_layer) =
            site_named(model, self.site.as_deref().unwrap_or(usual_input), self.layer)?;
        let output = self.to_site.as_deref().or(self.transcoder.then_some(Part::FeedForwardOutput.name()));
        let layer = self.layer.or(Some(input.layer().max(1)));
        let (output, output_used_layer) =
            output.map_or(Ok((input, false)), |name| site_named(model, name, layer))?;
        let is_unused = self.layer.is_some() && !has_used_layer && !output_used_layer;
        refuse(&[("layer", is_unused)], "is not needed, since the site's name says where it is")?;
        require!(
            input < output || self.to_site.is_none() && !self.transcoder,
            "a transcoder predicts a later site than it reads, and {output} does not come after {input}; choose other sites"
        );
        site_width(model, input).and_then(|_| site_width(model, output)).map(|_| [input, output])
    }

    pub(super) fn settings(&self, model: &Model, output: Site) -> Result<Settings> {
        let settings = self.settings_at(site_width(model, output)?)?;
        Ok(Settings {
            engine: if model.device().is_cuda() { Engine::Libtorch } else { settings.engine },
            ..settings
        })
    }

    fn settings_at(&self, width: usize) -> Result<Settings> {
        let usual = Settings::usual(
            width,
            self.tokens.unwrap_or(Settings::TOKENS),
            self.passes.unwrap_or(Settings::PASSES),
        );
        let features = self.features.unwrap_or(usual.features);
        let settings = Settings {
            architecture: self.architecture.unwrap_or(usual.architecture),
            features,
            k: self.k.unwrap_or(usual.k.min(features)),
            batch: self.batch.unwrap_or(usual.batch),
            lr: self.lr.unwrap_or(usual.lr),
            seed: self.seed.unwrap_or(usual.seed),
            buffer: self.buffer.unwrap_or(usual.buffer),
            engine: if self.f32_search { Engine::FloatKernels } else { usual.engine },
            ..usual
        };
        settings.check().map(|()| settings)
    }
}
