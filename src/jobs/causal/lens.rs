//! Reading the residual stream: the logit lens, direct logit attribution, and on chains probes and rollout.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    CausalReport, GridReport, Grids, NoiseOptions, PairOptions, RankingReport,
    options::{CHAINS, FOR_PAIRS},
    ranking_report::Description,
    setup::Setup,
    wording::in_words,
};
use crate::jobs::{AnyModel, ChainOptions, InputKind, PairsInput, Progress};
use data::{Result, options::refuse};
use figure::Scale;
use interp::causal::{Components, Experiment, Sweep, Unit};
use lego::{
    causal::{self, LensRow, rollout, solved_layers},
    inspect::Subject,
    signatures::{Order, Queries},
};
use model::HeadName;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct LensOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// The number of test chains or pairs [default: 256]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub on_pairs: PairOptions,
    /// Use layer, position or span for the logit lens. Use head or neuron for direct logit attribution
    /// [default: layer]
    #[arg(long)]
    pub by: Option<Unit>,
    /// Also report direct logit attribution for each attention block and feed-forward block
    #[arg(long)]
    pub direct: bool,
    /// Use only these layers, separated by commas
    #[arg(long, value_name = "L", value_delimiter = ',')]
    pub layer: Vec<usize>,
    /// Use only these heads: numbers counted from 1, or names such as L9H9, which count from 0
    #[arg(long, value_name = "H", value_delimiter = ',')]
    pub head: Vec<HeadName>,
}

/// What `lens` finds on chains.
#[derive(Debug, Serialize)]
pub struct LensResults {
    /// For each variable, the first depth at which a probe reads it.
    pub solved_layers: Vec<Option<usize>>,
    pub results: Vec<LensRow>,
    pub rollout: Vec<RolloutRow>,
}

/// The share of one clause's information that comes from another.
#[derive(Debug, Serialize)]
pub struct RolloutRow {
    pub to_clause: usize,
    pub from_clause: usize,
    pub rollout: f64,
}

/// Finds the layer at which an answer first exists: on `pairs`, or else on a run's own pairs or chains.
pub fn lens<'a>(
    model: AnyModel<'a>,
    pairs: Option<&PairsInput>,
    options: &LensOptions,
    progress: &dyn Progress,
) -> Result<CausalReport<'a, LensResults>> {
    options.check(model.input_kind(pairs.is_some()))?;
    match PairsInput::or_own(pairs, model, options.chains.on.as_deref()) {
        Some(pairs) => on_pairs(model, &pairs, options, progress).map(CausalReport::Pairs),
        None => {
            let subject = model.subject(&options.chains)?;
            on_chains(&subject, options.inputs.unwrap_or(CHAINS)).map(CausalReport::Chains)
        }
    }
}

impl LensOptions {
    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, inputs: InputKind) -> Result<()> {
        if inputs != InputKind::Chains {
            return self.chains.check(inputs);
        }
        let given = [
            ("by", self.by.is_some()),
            ("direct", self.direct),
            ("layer", !self.layer.is_empty()),
            ("head", !self.head.is_empty()),
        ];
        refuse(&given, FOR_PAIRS)?;
        self.on_pairs.refuse()
    }
}

fn on_pairs<'a>(
    model: AnyModel<'a>,
    pairs: &PairsInput,
    options: &LensOptions,
    progress: &dyn Progress,
) -> Result<RankingReport<'a>> {
    let by = options.by.unwrap_or(match (&options.head[..], &options.on_pairs.neuron[..]) {
        ([], []) => Unit::Layer,
        ([], _) => Unit::Neuron,
        _ => Unit::Head,
    });
    let components = Components { layers: options.layer.clone(), heads: options.head.clone() };
    let is_direct = options.direct || matches!(by, Unit::Head | Unit::Neuron);
    let setup = Setup::new(model, pairs, options.inputs, &options.on_pairs, &NoiseOptions::default())?;
    let objective = in_words(setup.objective);
    let name = if is_direct { "direct logit attribution" } else { "logit lens" };
    let method = if is_direct {
        format!(
            "The effect is a part's direct share of the {objective} on the clean prompts, with each norm's scale held fixed."
        )
    } else {
        format!(
            "The value is the {objective} on the clean prompts if the stream after a layer went straight to the final norm and the head."
        )
    };
    let description = Description {
        job: "lens",
        name: format!("{name} by {by}"),
        method,
        unit: objective,
        sweep: options.on_pairs.sweep(None, Some(by), components)?,
        settings: json!({ "method": name }),
    };
    let measure = |experiment: &Experiment<'_>, sweep: &Sweep| {
        if is_direct { experiment.direct_attribution(sweep) } else { experiment.logit_lens(sweep) }
    };
    setup.report(description, progress, measure)
}

fn on_chains(subject: &Subject<'_>, inputs: usize) -> Result<GridReport<LensResults>> {
    let mut grids = Grids::new(subject, inputs, "lens")?;
    let (rows, flow) = (causal::lens(subject, inputs)?, rollout(subject, inputs)?);
    for (column, title) in [
        ("logit_lens", "The model's own classifier"),
        ("probe", "A linear probe"),
        ("shuffled_probe", "The probe on shuffled labels"),
    ] {
        grids.add(title, &rows, ["layer", "position", column], grids.accuracy)?;
    }
    let row = |((to, from), &rollout): ((usize, usize), &f64)| RolloutRow {
        to_clause: to + 1,
        from_clause: from + 1,
        rollout,
    };
    let rollout =
        Vec::from_iter(flow.clause_matrix(Order::Chain, Queries::default())?.indexed_iter().map(row));
    let uniform = flow.uniform().previous_clause_mass.filter(|_| !flow.is_causal());
    grids.add(
        "Attention rollout",
        &rollout,
        ["to_clause", "from_clause", "rollout"],
        Scale::Share(uniform),
    )?;
    let method = "Accuracy of reading each variable from the residual stream; layer 0 is the embedding. Probes are fitted on training chains.";
    let solved_layers = solved_layers(&rows);
    Ok(GridReport {
        title: "where each value first exists".to_owned(),
        method: method.to_owned(),
        summary: solved_sentence(&solved_layers),
        grids,
        results: LensResults { solved_layers, results: rows, rollout },
    })
}

/// Where each variable is solved.
pub(super) fn solved_sentence(solved: &[Option<usize>]) -> String {
    let place = |(layer, position): (&Option<usize>, usize)| {
        layer.map_or(format!("a{position} never"), |layer| format!("a{position} in layer {layer}"))
    };
    format!("A probe first reaches 0.9 for {}.", Vec::from_iter(solved.iter().zip(1..).map(place)).join(", "))
}
