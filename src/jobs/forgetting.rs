//! What a later experience took from an earlier one, between two snapshots of a run.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    AnyModel, Outcome, Progress, VerdictOptions,
    causal::{CHAINS, GridReport, Grids},
    diff::{DiffInputs, DiffModel, DiffModels, DiffOptions, DiffReport, diff},
    verdict::with_verdict,
};
use data::{
    Result,
    error::{require, usage},
    options::option,
};
use figure::Scale;
use forgetting::{Evidence, Plan};
use hub::Loading;
use lego::{
    causal::{self, Forgetting},
    inspect::{About, Subject},
    runs::{Pick, Run, Snapshot},
};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ForgettingOptions {
    /// Take the earlier snapshot from after experience K [default: 1]
    #[arg(long, value_name = "K")]
    pub from: Option<usize>,
    /// Take the earlier snapshot from training step N
    #[arg(long, value_name = "N")]
    pub from_step: Option<u64>,
    /// Take the later snapshot from after experience K [default: the next experience]
    #[arg(long, value_name = "K")]
    pub after: Option<usize>,
    /// Take the later snapshot from training step N
    #[arg(long, value_name = "N")]
    pub step: Option<u64>,
    /// The test set [default: the earlier snapshot's experience]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
    /// The number of test chains or examples [default: 256]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    #[command(flatten)]
    #[serde(flatten)]
    pub verdict: VerdictOptions,
}

/// What `forgetting` finds on a LEGO run.
pub struct ForgettingReport {
    pub changes: GridReport<ForgettingResults>,
    pub evidence: Evidence,
}

impl ForgettingReport {
    pub fn outcome(&self) -> Outcome {
        with_verdict(self.changes.outcome(), &self.evidence)
    }
}

#[derive(Debug, Serialize)]
pub struct ForgettingResults {
    /// The earlier snapshot's label. The rest of the report describes the later snapshot.
    pub from: String,
    pub from_step: u64,
    #[serde(flatten)]
    pub found: Forgetting,
}

/// The snapshot that one of two options chooses, if either is given.
fn chosen(after: Option<usize>, step: Option<u64>, names: [&str; 2]) -> Result<Option<Pick>> {
    match (after, step) {
        (Some(_), Some(_)) => Err(usage!("give {} or {}, not both", option(names[0]), option(names[1]))),
        _ => Ok(after.map(Pick::After).or(step.map(Pick::Step))),
    }
}

impl ForgettingOptions {
    /// The earlier snapshot and the later one, among those that `find` gives.
    fn snapshots<'a>(&self, find: impl Fn(Pick) -> Result<&'a Snapshot>) -> Result<[&'a Snapshot; 2]> {
        let earlier =
            find(chosen(self.from, self.from_step, ["from", "from-step"])?.unwrap_or(Pick::After(1)))?;
        let next = Pick::After(earlier.trained_on + 1);
        let later = find(chosen(self.after, self.step, ["after", "step"])?.unwrap_or(next))?;
        require!(
            later.step > earlier.step,
            "{} does not come after {}; choose a later snapshot",
            later.label,
            earlier.label
        );
        Ok([earlier, later])
    }
}

/// The `diff` of two snapshots of a run on text, on the test examples of the earlier one's experience.
pub fn forgetting_on_text(
    run: &text::Run,
    loading: Loading,
    options: &ForgettingOptions,
    progress: &dyn Progress,
) -> Result<DiffReport> {
    let [earlier, later] = options.snapshots(|pick| run.snapshot(pick))?;
    let open = |snapshot: &Snapshot| run.checkpoint(Pick::Step(snapshot.step), loading);
    let checkpoints = [open(earlier)?, open(later)?];
    let models =
        DiffModels::new(&checkpoints.each_ref().map(|one| DiffModel::Open(AnyModel::Pretrained(one))))?;
    let mut of_diff = DiffOptions { verdict: options.verdict.clone(), ..DiffOptions::default() };
    (of_diff.repair.inputs, of_diff.test_sets.on) = (options.inputs, options.on.clone());
    diff(&models, &DiffInputs::default(), &of_diff, progress)
}

/// Swaps weights and activations between two snapshots of a LEGO run, and gives the verdict on what was lost.
pub fn forgetting(
    run: &Run,
    options: &ForgettingOptions,
    progress: &dyn Progress,
) -> Result<ForgettingReport> {
    let [first, second] = options.snapshots(|pick| run.snapshot(pick))?;
    let earlier = Subject::at(run, first, options.on.as_deref())?;
    let About { snapshot: from, step: from_step, tested_on, .. } = earlier.about();
    let later = Subject::at(run, second, Some(&tested_on))?;
    let inputs = options.inputs.unwrap_or(CHAINS);
    let control = options.verdict.lego_control(&earlier)?;
    let control = control.as_ref().map(|(run, pick)| Subject::new(run, *pick, None)).transpose()?;
    let found = causal::forgetting(&earlier, &later, inputs)?;
    let report_share = |share| progress.report(share, "");
    let plan = Plan { progress: &report_share, ..Plan::without(&options.verdict.skip) };
    let evidence = earlier.verdict_on(run, &later, inputs, control.as_ref(), plan)?;

    let mut grids = Grids::new(&later, inputs, &format!("since-{from}"))?;
    let swaps = found.swaps.iter().flat_map(|swap| {
        [("accuracy", swap.accuracy), ("weights", swap.share)]
            .map(|(of, share)| json!({ "restored": swap.restored, "share_of": of, "share": share }))
    });
    grids.add(
        "Weights put back into the later model",
        swaps,
        ["restored", "share_of", "share"],
        grids.accuracy,
    )?;
    grids.add(
        "Activations given to the other model",
        &found.transplants,
        ["site", "direction", "accuracy"],
        grids.accuracy,
    )?;
    let drift = found.drift.iter().flat_map(|row| {
        let values = [
            ("CKA", row.cka),
            ("shuffled CKA", row.shuffled_cka),
            ("earlier probe", Some(row.earlier_probe)),
            ("later probe", Some(row.later_probe)),
        ];
        values.map(|(measure, value)| json!({ "layer": row.layer, "measure": measure, "value": value }))
    });
    grids.add("The two residual streams", drift, ["layer", "measure", "value"], Scale::Share(None))?;
    let summary = match &found.smallest_swap {
        Some(groups) => format!("The smallest swap that gives an accuracy of 0.9: {groups}."),
        None => "No swap gives an accuracy of 0.9.".to_owned(),
    };
    let method = format!(
        "The earlier snapshot is {from}. Accuracies and probes are of a{}. Shuffled CKA, between different chains, is the floor of CKA.",
        run.config().task.supervised
    );
    let title = "what forgetting changed".to_owned();
    let results = ForgettingResults { from, from_step, found };
    Ok(ForgettingReport { changes: GridReport { title, method, summary, grids, results }, evidence })
}
