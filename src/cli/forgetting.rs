use std::path::PathBuf;

use crate::{
    figure::Scale,
    inspect::Subject,
    lego::{
        causal::forgetting,
        runs::{Pick, Run},
    },
};
use data::{Error, Result};
use serde_json::json;

use super::{call::Call, outcome::Outcome, output::merged, report::ReportOptions};

/// Find what a later experience destroyed: swap weights and activations between two snapshots
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp forgetting --ckpt run7 --from 1 --after 2")]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7
    #[arg(long, value_name = "RUN")]
    ckpt: PathBuf,
    /// The earlier snapshot is the one taken after this experience
    #[arg(long, value_name = "K", default_value_t = 1)]
    from: usize,
    /// The earlier snapshot is the one taken at this step
    #[arg(long, value_name = "N", conflicts_with = "from")]
    from_step: Option<u64>,
    /// The later snapshot is the one taken after this experience [default: the next]
    #[arg(long, value_name = "K")]
    after: Option<usize>,
    /// The later snapshot is the one taken at this step
    #[arg(long, value_name = "N", conflicts_with = "after")]
    step: Option<u64>,
    /// The test set [default: the earlier snapshot's experience]
    #[arg(long, value_name = "SET")]
    on: Option<String>,
    #[command(flatten)]
    report: ReportOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        self.report.out.check(3)?;
        let run = Run::open(&self.ckpt)?;
        let first = self.from_step.map_or(Pick::After(self.from), Pick::Step);
        let earlier = Subject::new(&run, first, self.on.as_deref())?;
        let second = self
            .step
            .map_or(Pick::After(self.after.unwrap_or(run.snapshot(first)?.trained_on + 1)), Pick::Step);
        let (from, later) = (earlier.about(), Subject::new(&run, second, Some(&earlier.about().tested_on))?);
        if later.about().step <= from.step {
            return Err(Error::Usage(format!(
                "{} does not come after {}; choose a later snapshot",
                later.about().snapshot,
                from.snapshot
            )));
        }
        let mut report =
            self.report.begin(call, "forgetting", &format!("since-{}", from.snapshot), &later)?;
        let found = forgetting(&earlier, &later, self.report.inputs)?;
        let swaps = found.swaps.iter().flat_map(|swap| {
            [("accuracy", swap.accuracy), ("weights", swap.share)]
                .map(|(of, share)| json!({ "restored": swap.restored, "share_of": of, "share": share }))
        });
        report.add(
            "Weights put back into the later model",
            swaps,
            ["restored", "share_of", "share"],
            report.accuracy,
        )?;
        report.add(
            "Activations given to the other model",
            &found.transplants,
            ["site", "direction", "accuracy"],
            report.accuracy,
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
        report.add("The two residual streams", drift, ["layer", "measure", "value"], Scale::Share(None))?;
        let summary = match &found.smallest_swap {
            Some(groups) => format!("The smallest swap that gives an accuracy of 0.9: {groups}."),
            None => "No swap gives an accuracy of 0.9.".to_owned(),
        };
        let method = format!(
            "The earlier snapshot is {}. Accuracies and probes are of a{}. Shuffled CKA, between different chains, is the floor of CKA.",
            from.snapshot,
            run.config().task.supervised
        );
        report.finish(
            "what forgetting destroyed",
            &method,
            &summary,
            merged([json!({ "from": from.snapshot, "from_step": from.step }), json!(found)]),
        )
    }
}
