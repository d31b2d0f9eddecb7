//! Activation patching and path patching.

use serde::Deserialize;
use serde_json::json;

use super::{
    CausalReport, ChangeOptions, FeatureOptions, NoiseOptions, PairOptions, PartOptions, PatchResults,
    RankingReport,
    options::{FOR_CHAINS, FOR_PAIRS},
    patch_chains::on_chains,
    ranking_report::Description,
    setup::Setup,
    trace::trace,
    wording::{BY_ATTRIBUTION, in_words},
};
use crate::jobs::{AnyModel, ChainOptions, InputKind, PairsInput, Progress};
use data::{
    Result,
    error::require,
    options::{option, refuse},
};
use interp::causal::{Components, Direction, Experiment, Method, Receivers, Sweep, Unit};
use model::HeadName;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct PatchOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub changes: ChangeOptions,
    /// Use denoise to patch clean activations into the corrupted run, or noise for the reverse [default:
    /// both; denoise with --noise]
    #[arg(long)]
    pub direction: Option<Direction>,
    /// The activation to patch. `ablate --help` lists the sites. Without --layer, residual includes the
    /// embedding as layer 0 [default: residual]
    #[arg(long)]
    pub site: Option<String>,
    /// What to patch separately within each layer: clause, role or head. With --pairs, choose head, position,
    /// span, token, neuron or feature. Results by token are averaged by their place relative to a span. Use layer to
    /// patch whole layers [default: clause; layer for paths; with --pairs, it depends on the site]
    #[arg(long)]
    pub by: Option<String>,
    /// Use exact, attribution or both. Attribution patching estimates all effects quickly, then measures the
    /// top rows exactly. With both, the report includes the error of the estimates [default: exact;
    /// attribution for --by neuron without --neuron, and for each feature of a --dictionary]
    #[arg(long)]
    pub method: Option<Method>,
    #[command(flatten)]
    #[serde(flatten)]
    pub part: PartOptions,
    /// The number of test chains or pairs [default: 256]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// Patch only the direct path from each sender (see --layer and --head) to later queries, keys or values.
    /// With --pairs, the path can also end at the logits
    #[arg(long, value_name = "SITE", help_heading = "Path patching")]
    pub path_to: Option<String>,
    /// Use only the receivers in these layers
    #[arg(long, value_name = "L", value_delimiter = ',', help_heading = "Path patching")]
    pub to_layer: Vec<usize>,
    /// Use only these receiving heads. With --by head, each is patched separately
    #[arg(long, value_name = "H", value_delimiter = ',', help_heading = "Path patching")]
    pub to_head: Vec<HeadName>,
    #[command(flatten)]
    #[serde(flatten)]
    pub on_pairs: PairOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub features: FeatureOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub noise: NoiseOptions,
}

/// Patches activations between clean and corrupted inputs: `pairs`, or else a run's own pairs or chains.
pub fn patch<'a>(
    model: AnyModel<'a>,
    pairs: Option<&PairsInput>,
    options: &PatchOptions,
    progress: &dyn Progress,
) -> Result<CausalReport<'a, PatchResults>> {
    options.check(model.input_kind(pairs.is_some()))?;
    match PairsInput::or_own(pairs, model, options.chains.on.as_deref()) {
        Some(pairs) => on_pairs(model, &pairs, options, progress).map(CausalReport::Pairs),
        None => on_chains(&model.subject(&options.chains)?, options).map(CausalReport::Chains),
    }
}

impl PatchOptions {
    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, inputs: InputKind) -> Result<()> {
        if self.path_to.is_some() {
            let reason = format!("plays no part in {}", option("path-to"));
            let given = [
                ("site", self.site.is_some()),
                ("method", self.method.is_some()),
                ("window", self.noise.window.is_some()),
            ];
            refuse(&given, &reason)?;
            self.part.refuse_clauses_and_roles(&reason)?;
        } else {
            let receivers = [("to-layer", !self.to_layer.is_empty()), ("to-head", !self.to_head.is_empty())];
            refuse(&receivers, &format!("means nothing without {}", option("path-to")))?;
        }
        self.noise.check()?;
        self.features.check(inputs, &[("site", self.site.is_some()), ("path-to", self.path_to.is_some())])?;
        if inputs == InputKind::Chains {
            refuse(
                &[("noise", self.noise.noise.is_some()), ("window", self.noise.window.is_some())],
                FOR_PAIRS,
            )?;
            return self.on_pairs.refuse();
        }
        self.chains.check(inputs)?;
        self.changes.refuse()?;
        self.part.refuse_clauses_and_roles(FOR_CHAINS)?;
        self.sweep_and_receivers().map(drop)
    }

    pub fn directions(&self) -> Vec<Direction> {
        let direction = self.direction.or(self.noise.noise.as_ref().map(|_| Direction::Denoise));
        direction.map_or(Direction::ALL.to_vec(), |direction| vec![direction])
    }

    /// Whether three sites are swept, as in causal tracing.
    pub fn is_trace(&self) -> bool {
        let is_by_tokens =
            |(sweep, _): (Sweep, _)| matches!(sweep.by, Unit::Token | Unit::Position | Unit::Span);
        self.noise.noise.is_some()
            && self.site.is_none()
            && !self.features.is_given()
            && self.on_pairs.neuron.is_empty()
            && self.sweep_and_receivers().is_ok_and(is_by_tokens)
    }

    pub(super) fn receiving_components(&self) -> Components {
        Components { layers: self.to_layer.clone(), heads: self.to_head.clone() }
    }

    /// What is patched on pairs, and where paths end if paths are patched.
    fn sweep_and_receivers(&self) -> Result<(Sweep, Option<Receivers>)> {
        let by =
            self.by.as_deref().map(str::parse).transpose()?.or(self.path_to.as_ref().map(|_| Unit::Head));
        let by = by.or(self.features.usual_unit());
        let mut sweep = self.on_pairs.sweep(self.site.as_deref(), by, self.part.components())?;
        sweep.window = self.noise.window.unwrap_or(1);
        if self.noise.noise.is_some() && by.is_none() && matches!(sweep.by, Unit::Layer | Unit::Span) {
            sweep.by = match (&sweep.positions[..], &sweep.spans[..]) {
                ([], []) => Unit::Token,
                ([], _) => Unit::Span,
                _ => Unit::Position,
            };
        }
        let components = self.receiving_components();
        let receivers = match &self.path_to {
            None => None,
            Some(end) if end.trim().eq_ignore_ascii_case("logits") => {
                require!(
                    components == Components::default(),
                    "the logits are in no layer or head; leave {} and {} out",
                    option("to-layer"),
                    option("to-head")
                );
                Some(Receivers::Logits)
            }
            Some(end) => Some(Receivers::Heads { input: end.parse()?, components, by: sweep.by }),
        };
        Ok((sweep, receivers))
    }
}

fn on_pairs<'a>(
    model: AnyModel<'a>,
    pairs: &PairsInput,
    options: &PatchOptions,
    progress: &dyn Progress,
) -> Result<RankingReport<'a>> {
    let ((sweep, receivers), directions) = (options.sweep_and_receivers()?, options.directions());
    let is_every_neuron = sweep.by == Unit::Neuron && sweep.neurons.is_empty();
    let usual = if is_every_neuron { Method::Attribution } else { options.features.usual_method(sweep.by) };
    let method = options.method.unwrap_or(usual);
    let mut setup = Setup::new(model, pairs, options.inputs, &options.on_pairs, &options.noise)?;
    setup.keep_exchangeable(&sweep)?;
    let sweep = setup.with_features(sweep, &options.features)?;
    let traced =
        options.is_trace().then(|| options.noise.traced_sweeps(setup.checkpoint.model(), &sweep, method));
    let window = traced.iter().flatten().fold(sweep.window, |window, sweep| window.max(sweep.window));
    let (patched, mut settings) = match options.path_to.as_ref().map(|end| end.trim().to_lowercase()) {
        Some(end) => (format!("direct paths to {end}"), json!({ "path_to": end })),
        None if traced.is_some() => ("causal trace".to_owned(), json!({ "method": method })),
        None => (sweep.site.clone(), json!({ "site": sweep.site, "method": method })),
    };
    let objective = in_words(setup.objective);
    let (mut meaning, mut unit) = (
        format!(
            "The effect is the change in the {objective} as a share of the gap between the two runs: 0 is no change, and 1 is the other run's value."
        ),
        "share of the gap".to_owned(),
    );
    if let Some(noise) = setup.pairs.noise() {
        let (span, draws) = (&setup.pairs.spans[noise.span], setup.pairs.pairs.len() / setup.pairs.count());
        meaning = format!(
            "The corrupted run has noise of standard deviation {:.3} on the embeddings of `{span}`, in {draws} draws a prompt. \
             The effect is the average indirect effect (AIE): how far a patch moves the {objective} towards the other run's.",
            noise.deviation
        );
        unit = "AIE".to_owned();
        settings["noise"] =
            json!({ "span": span, "deviation": noise.deviation, "draws": draws, "seed": noise.seed });
    }
    if window > 1 {
        let what = if traced.is_some() { "MLP and attention outputs are" } else { "The site is" };
        meaning += &format!(" {what} patched in windows of {window} layers.");
        settings["window"] = json!(window);
    }
    if method == Method::Attribution {
        meaning += BY_ATTRIBUTION;
    }
    let name = format!("{patched} by {}", sweep.by);
    let description = Description { job: "patch", name, method: meaning, unit, sweep, settings };
    let measure = |experiment: &Experiment<'_>, sweep: &Sweep| match (&receivers, &traced) {
        (Some(receivers), _) => experiment.patch_paths(sweep, receivers, &directions),
        (None, Some(sweeps)) => trace(experiment, sweeps, &directions, method),
        (None, None) => experiment.patch(sweep, &directions, method),
    };
    setup.report(description, progress, measure)
}
