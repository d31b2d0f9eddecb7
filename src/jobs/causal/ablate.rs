//! Ablation of activations, or of attention edges between clauses.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    CausalReport, FeatureOptions, GridReport, Grids, NoiseOptions, PairOptions, PartOptions, RankingReport,
    options::{CHAINS, FOR_CHAINS, FOR_PAIRS},
    ranking_report::Description,
    setup::Setup,
    wording::{BY_ATTRIBUTION, in_words},
};
use crate::jobs::{AnyModel, ChainOptions, InputKind, PairsInput, Progress};
use data::{
    Result,
    error::require,
    options::{option, option_with, refuse},
};
use interp::causal::{Ablation, Experiment, Method, Sweep, Unit};
use lego::{
    causal::{self, AblationRow, By, Edge, EdgeRule, cut_edges, resample_edges, resamples_edges},
    inspect::Subject,
};
use model::Part;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct AblateOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// The activation to ablate: embedding, queries, keys, values, scores, pattern, head_outputs,
    /// head_results, attention_output, residual_mid, neurons, feed_forward_output or residual [default:
    /// head_outputs]
    #[arg(long)]
    pub site: Option<String>,
    /// The kind of ablation: zero, mean or resample. Attention edges allow only zero or resample, and are
    /// resampled by default if the run has five tokens per clause [default: mean]
    #[arg(long)]
    pub with: Option<Ablation>,
    /// LEGO only: cut these attention edges between clauses instead of ablating a site. Choose from own,
    /// previous, next, first and back-K, separated by commas
    #[arg(long, value_name = "EDGES", value_delimiter = ',')]
    pub cut: Vec<Edge>,
    /// LEGO only: cut all attention edges except these
    #[arg(long, value_name = "EDGES", value_delimiter = ',')]
    pub keep: Vec<Edge>,
    /// Also ablate each layer, clause, role or head separately. With --pairs, choose layer, head, position,
    /// span, token, neuron or feature [default: layer; with --pairs, it depends on the site]
    #[arg(long)]
    pub by: Option<String>,
    /// With --pairs, use exact, attribution or both, as in `patch` [default: exact; attribution for each
    /// feature of a --dictionary]
    #[arg(long)]
    pub method: Option<Method>,
    #[command(flatten)]
    #[serde(flatten)]
    pub part: PartOptions,
    /// The number of test chains or pairs [default: 256]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub on_pairs: PairOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub features: FeatureOptions,
}

/// What `ablate` finds on chains.
#[derive(Debug, Serialize)]
pub struct AblationResults {
    /// What was done, such as `mean head_outputs`.
    pub intervention: String,
    pub results: Vec<AblationRow>,
}

/// Takes away each part's values in turn: on `pairs`, or else on a run's own pairs or chains.
pub fn ablate<'a>(
    model: AnyModel<'a>,
    pairs: Option<&PairsInput>,
    options: &AblateOptions,
    progress: &dyn Progress,
) -> Result<CausalReport<'a, AblationResults>> {
    options.check(model.input_kind(pairs.is_some()))?;
    match PairsInput::or_own(pairs, model, options.chains.on.as_deref()) {
        Some(pairs) => on_pairs(model, &pairs, options, progress).map(CausalReport::Pairs),
        None => on_chains(&model.subject(&options.chains)?, options).map(CausalReport::Chains),
    }
}

impl AblateOptions {
    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, inputs: InputKind) -> Result<()> {
        let (cuts, keeps) = (!self.cut.is_empty(), !self.keep.is_empty());
        self.features.check(inputs, &[("site", self.site.is_some())])?;
        if inputs != InputKind::Chains {
            self.chains.check(inputs)?;
            refuse(&[("cut", cuts), ("keep", keeps)], FOR_CHAINS)?;
            self.part.refuse_clauses_and_roles(FOR_CHAINS)?;
            return self.sweep().map(drop);
        }
        require!(!(cuts && keeps), "give {} or {}, not both", option("cut"), option("keep"));
        if cuts || keeps {
            refuse(&[("site", self.site.is_some())], "plays no part when edges are cut")?;
            require!(
                self.with != Some(Ablation::Mean),
                "an edge has no mean; give {} or {}",
                option_with("with", Ablation::Zero),
                option_with("with", Ablation::Resample)
            );
        }
        refuse(&[("method", self.method.is_some())], FOR_PAIRS)?;
        self.on_pairs.refuse()
    }

    fn sweep(&self) -> Result<Sweep> {
        let by = self.by.as_deref().map(str::parse).transpose()?.or(self.features.usual_unit());
        let is_of_neurons = by == Some(Unit::Neuron) || !self.on_pairs.neuron.is_empty();
        let usual_site = (!is_of_neurons).then_some(Part::HeadOutputs.name());
        self.on_pairs.sweep(self.site.as_deref().or(usual_site), by, self.part.components())
    }

    fn edge_rule(&self) -> Option<EdgeRule> {
        let cut = (!self.cut.is_empty()).then(|| EdgeRule::Cut(self.cut.clone()));
        cut.or((!self.keep.is_empty()).then(|| EdgeRule::Keep(self.keep.clone())))
    }
}

fn on_pairs<'a>(
    model: AnyModel<'a>,
    pairs: &PairsInput,
    options: &AblateOptions,
    progress: &dyn Progress,
) -> Result<RankingReport<'a>> {
    let (sweep, ablation) = (options.sweep()?, options.with.unwrap_or(Ablation::Mean));
    let mut setup = Setup::new(model, pairs, options.inputs, &options.on_pairs, &NoiseOptions::default())?;
    if ablation == Ablation::Resample {
        setup.keep_exchangeable(&sweep)?;
    }
    let sweep = setup.with_features(sweep, &options.features)?;
    let method = options.method.unwrap_or(options.features.usual_method(sweep.by));
    let objective = in_words(setup.objective);
    let estimated = if method == Method::Attribution { BY_ATTRIBUTION } else { "" };
    let spares = ablation != Ablation::Resample && sweep.spares_first_token(setup.checkpoint.model());
    let spared =
        if spares { " The first token is left alone where the features were not fitted on it." } else { "" };
    let replacement = match ablation {
        Ablation::Zero => "zero",
        Ablation::Mean if !setup.pairs.has_corruption() => "its mean over all prompts at the same position",
        Ablation::Mean => "its mean over all clean and corrupted prompts at the same position",
        Ablation::Resample => "its value on the corrupted prompt",
    };
    let description = Description {
        job: "ablate",
        name: format!("{ablation} {} by {}", sweep.site, sweep.by),
        method: format!(
            "The effect is the change in the {objective} on the clean prompts when one part is replaced by {replacement}.{spared}{estimated}"
        ),
        unit: format!("change in {objective}"),
        settings: json!({ "site": sweep.site, "with": ablation, "method": method }),
        sweep,
    };
    let measure = |experiment: &Experiment<'_>, sweep: &Sweep| experiment.ablate_by(sweep, ablation, method);
    setup.report(description, progress, measure)
}

fn on_chains(subject: &Subject<'_>, options: &AblateOptions) -> Result<GridReport<AblationResults>> {
    let by = options.by.as_deref().map_or(Ok(By::Layer), str::parse)?;
    let (config, inputs) = (subject.config(), options.inputs.unwrap_or(CHAINS));
    let resamples = options.with.map_or(resamples_edges(config), |with| with == Ablation::Resample);
    let scores = || options.part.selection(Part::Scores.name(), config);
    let (name, rows, method) = match options.edge_rule() {
        Some(rule) if resamples => (
            format!("{rule} by resampling"),
            resample_edges(subject, &rule, &scores()?, Some(by), inputs)?,
            "A cut edge leads to a chain with the same letters and order, but other values. The control cuts as many from each clause, at random.",
        ),
        Some(rule) => (
            rule.to_string(),
            cut_edges(subject, &rule, &scores()?, Some(by), inputs)?,
            "Attention is renormalised over the edges that are left. The control cuts as many from each clause, at random.",
        ),
        None => {
            let site = options.site.as_deref().unwrap_or(Part::HeadOutputs.name());
            let ablation = options.with.unwrap_or(Ablation::Mean);
            (
                format!("{ablation} {}", site.trim().to_lowercase()),
                causal::ablate(subject, &options.part.selection(site, config)?, ablation, by, inputs)?,
                "Each row ablates only what it names.",
            )
        }
    };
    let mut grids = Grids::new(subject, inputs, &name.replace(',', "").replace(' ', "-"))?;
    grids.add("Accuracy", &rows, ["condition", "position", "accuracy"], grids.accuracy)?;
    Ok(GridReport {
        title: name.clone(),
        method: format!("{method}{}", options.part.describe()),
        summary: String::new(),
        grids,
        results: AblationResults { intervention: name, results: rows },
    })
}
