//! Activation patching and path patching.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    CausalReport, ChangeOptions, GridReport, Grids, PairOptions, PartOptions, RankingReport,
    options::{CHAINS, FOR_CHAINS},
    ranking_report::Description,
    wording::in_words,
};
use crate::jobs::{AnyModel, ChainOptions, InputKind, PairsInput, Progress};
use data::{
    Result,
    analysis::mean,
    error::require,
    options::{option, refuse},
};
use figure::Scale;
use interp::causal::{Components, Direction, Experiment, Method, Receivers, Sweep, Unit};
use lego::{
    causal::{self, By, ChainPairs, PatchRow, PathRow, Paths},
    inspect::Subject,
    task::Change,
};
use model::{HeadName, Part, Site};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct PatchOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub changes: ChangeOptions,
    /// denoise (the clean run's activation is patched into the corrupted run) or noise [default: both]
    #[arg(long)]
    pub direction: Option<Direction>,
    /// The site, as in `ablate`; with no --layer, residual includes the embedding as layer 0 [default: residual]
    #[arg(long)]
    pub site: Option<String>,
    /// Sweep each layer by clause, role or head; with --pairs, by head, position, span or neuron; or by layer alone
    /// [default: clause; for paths, layer; with --pairs, what suits the site]
    #[arg(long)]
    pub by: Option<String>,
    /// exact, attribution (a quick estimate, after which the top rows are measured), or both, with the estimate's error;
    /// --by neuron with no --neuron takes attribution, unless this is given [default: exact]
    #[arg(long)]
    pub method: Option<Method>,
    #[command(flatten)]
    #[serde(flatten)]
    pub part: PartOptions,
    /// The number of test chains, or of pairs [default: 256]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// Patch only the direct path from each sender (--layer, --head) to later queries, keys or values; or,
    /// with --pairs, to the logits
    #[arg(long, value_name = "SITE", help_heading = "Paths")]
    pub path_to: Option<String>,
    /// Only receivers in these layers
    #[arg(long, value_name = "L", value_delimiter = ',', help_heading = "Paths")]
    pub to_layer: Vec<usize>,
    /// Only these receiving heads; --by head takes each in turn
    #[arg(long, value_name = "H", value_delimiter = ',', help_heading = "Paths")]
    pub to_head: Vec<HeadName>,
    #[command(flatten)]
    #[serde(flatten)]
    pub on_pairs: PairOptions,
}

/// What `patch` finds on chains. The errors are those of attribution, over the rows that were measured exactly.
#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum PatchResults {
    Sweep {
        change: Change,
        target: usize,
        site: String,
        results: Vec<PatchRow>,
        mean_error: Option<f64>,
        largest_error: Option<f64>,
    },
    Paths {
        change: Change,
        target: usize,
        path_to: Part,
        results: Vec<PathRow>,
    },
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
            refuse(&[("site", self.site.is_some()), ("method", self.method.is_some())], &reason)?;
            self.part.refuse_clauses_and_roles(&reason)?;
        } else {
            let receivers = [("to-layer", !self.to_layer.is_empty()), ("to-head", !self.to_head.is_empty())];
            refuse(&receivers, &format!("means nothing without {}", option("path-to")))?;
        }
        if inputs == InputKind::Chains {
            return self.on_pairs.refuse();
        }
        self.chains.check(inputs)?;
        self.changes.refuse()?;
        self.part.refuse_clauses_and_roles(FOR_CHAINS)?;
        self.sweep_and_receivers().map(drop)
    }

    pub fn directions(&self) -> Vec<Direction> {
        self.direction.map_or(Direction::ALL.to_vec(), |direction| vec![direction])
    }

    fn receiving_components(&self) -> Components {
        Components { layers: self.to_layer.clone(), heads: self.to_head.clone() }
    }

    /// What is patched on pairs, and where paths end if paths are patched.
    fn sweep_and_receivers(&self) -> Result<(Sweep, Option<Receivers>)> {
        let by =
            self.by.as_deref().map(str::parse).transpose()?.or(self.path_to.as_ref().map(|_| Unit::Head));
        let sweep = self.on_pairs.sweep(self.site.as_deref(), by, self.part.components())?;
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
    let method = options.method.unwrap_or(if is_every_neuron { Method::Attribution } else { Method::Exact });
    let estimated = if method == Method::Attribution {
        " Effects are estimated by attribution under RelP's rules; the highest and the lowest are then measured exactly."
    } else {
        ""
    };
    let (patched, settings) = match options.path_to.as_ref().map(|end| end.trim().to_lowercase()) {
        Some(end) => (format!("direct paths to {end}"), json!({ "path_to": end })),
        None => (sweep.site.clone(), json!({ "site": sweep.site, "method": method })),
    };
    let description = Description {
        job: "patch",
        name: format!("{patched} by {}", sweep.by),
        method: format!(
            "The effect is the change in the {} as a share of the gap between the two runs: 0 is no change, and 1 is the other run's value.{estimated}",
            in_words(options.on_pairs.objective())
        ),
        unit: "share of the gap".to_owned(),
        sweep,
        settings,
    };
    let measure = |experiment: &Experiment<'_>, sweep: &Sweep| match &receivers {
        Some(receivers) => experiment.patch_paths(sweep, receivers, &directions),
        None => experiment.patch(sweep, &directions, method),
    };
    RankingReport::measure(model, pairs, options.inputs, &options.on_pairs, progress, description, measure)
}

fn on_chains(subject: &Subject<'_>, options: &PatchOptions) -> Result<GridReport<PatchResults>> {
    let by: Option<By> = options.by.as_deref().map(str::parse).transpose()?;
    let pairs = options.changes.pairs(subject, options.inputs.unwrap_or(CHAINS))?;
    let pairs = ChainPairs { directions: options.directions(), ..pairs };
    match &options.path_to {
        Some(input) => {
            require!(
                !matches!(by, Some(By::Clause | By::Role)),
                "paths are swept by layer or by head, over all positions"
            );
            let paths = Paths {
                input: input.parse()?,
                by_head: by == Some(By::Head),
                senders: options.part.components(),
                receivers: options.receiving_components(),
            };
            paths_on_chains(subject, &pairs, &paths, options)
        }
        None => sweep_on_chains(subject, &pairs, by.unwrap_or(By::Clause), options),
    }
}

/// A report with no panels yet, and with any warning about the pairs.
fn empty_grids(subject: &Subject<'_>, pairs: &ChainPairs, name: &str) -> Result<Grids> {
    let mut grids = Grids::new(subject, pairs.count, &format!("{}-{name}", pairs.change))?;
    grids.warn_unless_answered(subject, pairs.target)?;
    grids.warn_of_missing_partners(subject, pairs.change, pairs.clause)?;
    Ok(grids)
}

fn method_on_chains(ChainPairs { change, clause, target, .. }: &ChainPairs, part: &PartOptions) -> String {
    let (difference, whole) = match change {
        Change::Root => ("the root's value".to_owned(), "the other chain's answer"),
        Change::Relation => (format!("the relation of clause {clause}"), "the other chain's answer"),
        _ => (format!("their {change}, and so in no answer"), "a wrong answer held as firmly"),
    };
    format!(
        "Pairs differ in {difference}. The effect is the normalised logit difference of a{target}: 0 is no change, and 1 is {whole}.{}",
        part.describe()
    )
}

fn sweep_on_chains(
    subject: &Subject<'_>,
    pairs: &ChainPairs,
    by: By,
    options: &PatchOptions,
) -> Result<GridReport<PatchResults>> {
    let site = options.site.as_deref().unwrap_or(Part::Residual.name());
    let mut selection = options.part.selection(site, subject.config())?;
    if options.part.layer.is_empty() && selection.sites[0] == Site::stream(1) {
        selection.sites.insert(0, Site::Embedding);
    }
    let (site, method) = (site.trim().to_lowercase(), options.method.unwrap_or(Method::Exact));
    let mut grids = empty_grids(subject, pairs, &format!("{site}-by-{by}"))?;
    let rows = causal::patch(subject, pairs, &selection, by, method)?;
    let exact = (method != Method::Attribution).then_some(("effect", "Exact"));
    let estimated = (method != Method::Exact).then_some(("attribution", "Estimated by attribution"));
    for (column, title) in exact.into_iter().chain(estimated) {
        for direction in &pairs.directions {
            let rows = rows.iter().filter(|row| row.direction == *direction);
            grids.add(format!("{title}, {direction}"), rows, ["layer", "patched", column], Scale::Effect)?;
        }
    }
    let errors = Vec::from_iter(rows.iter().filter_map(|row| row.error.map(f64::abs)));
    let (mean_error, largest_error) = (mean(&errors), errors.into_iter().reduce(f64::max));
    let measured = if method == Method::Both { "all rows" } else { "the highest and the lowest rows" };
    let summary = mean_error.zip(largest_error).map(|(mean, worst)| {
        format!("In {measured}, measured exactly, the estimate is off by {mean:.3} on average, and by {worst:.3} at worst.")
    });
    let &ChainPairs { change, target, .. } = pairs;
    Ok(GridReport {
        title: format!("patching {site}"),
        method: method_on_chains(pairs, &options.part),
        summary: summary.unwrap_or_default(),
        grids,
        results: PatchResults::Sweep { change, target, site, results: rows, mean_error, largest_error },
    })
}

fn paths_on_chains(
    subject: &Subject<'_>,
    pairs: &ChainPairs,
    paths: &Paths,
    options: &PatchOptions,
) -> Result<GridReport<PatchResults>> {
    let (input, &ChainPairs { change, target, .. }) = (paths.input, pairs);
    let mut grids = empty_grids(subject, pairs, &format!("paths-to-{input}"))?;
    let rows = causal::patch_paths(subject, pairs, paths)?;
    for direction in &pairs.directions {
        let rows = rows.iter().filter(|row| row.direction == *direction);
        grids.add(
            format!("Into {input}, {direction}"),
            rows,
            ["sender", "receiver", "effect"],
            Scale::Effect,
        )?;
    }
    Ok(GridReport {
        title: format!("direct paths into {input}"),
        method: method_on_chains(pairs, &options.part),
        summary: String::new(),
        grids,
        results: PatchResults::Paths { change, target, path_to: input, results: rows },
    })
}
