use std::path::PathBuf;

use super::{
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::Json,
    output::Bar,
    report::{deliver, snapshot_figure},
};
use crate::jobs::{
    ForgettingOptions, VERDICT_PANELS, causal::CHAINS, forgetting, forgetting_on_text, lego_snapshot,
    short_name,
};
use data::{Result, error::require, store::split_snapshot};
use hub::RunSnapshot;

/// The most panels of the figure on a LEGO run, and on a run on text.
const PANELS: [usize; 2] = [3 + VERDICT_PANELS, 9 + VERDICT_PANELS];

/// Find what a run forgot, and test whether it was erased or only hidden
///
/// The command compares two snapshots of one run on the earlier snapshot's task. A lost skill is hidden if
/// some test recovers more of it than from a control model. It is erased if no test does.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp forgetting --ckpt run7 --from 1 --after 2")]
pub struct Arguments {
    /// A run folder, a name under checkpoints/, or the built-in run7. Add @after-K or @step-N to choose the
    /// later snapshot
    #[arg(long, value_name = "RUN")]
    ckpt: PathBuf,
    #[command(flatten)]
    options: ForgettingOptions,
    #[command(flatten)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
    #[command(flatten, next_help_heading = "Runs on text")]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let (mut options, names_later) = (self.options, split_snapshot(&self.ckpt).1.is_some());
        require!(
            !names_later || options.after.is_none() && options.step.is_none(),
            "{} names the later snapshot already; leave --after and --step out",
            self.ckpt.display()
        );
        let on_text = RunSnapshot::find(&self.ckpt)?;
        self.out.check(PANELS[usize::from(on_text.is_some())])?;
        if let Some(snapshot) = on_text {
            options.step = options.step.or(names_later.then_some(snapshot.step));
            let run = text::Run::open(&snapshot.run)?;
            let report = forgetting_on_text(&run, self.checkpoint.loading()?, &options, &Bar::new())?;
            let name = if names_later { short_name(&self.ckpt) } else { run.name().to_owned() };
            return Ok(deliver(
                report.outcome(),
                self.out.named_after(explicit, &["threads"], "forgetting", &name),
            ));
        }
        let (run, later) = lego_snapshot(&self.ckpt)?;
        self.checkpoint.refuse()?;
        if let Some(later) = later {
            options.step = Some(run.snapshot(later)?.step);
        }
        let report = forgetting(&run, &options, &Bar::new())?;
        let grids = &report.changes.grids;
        let in_name = Vec::from_iter(
            ["from", "from-step"].into_iter().chain((grids.inputs == CHAINS).then_some("inputs")),
        );
        let file = snapshot_figure(explicit, &self.out, "forgetting", &in_name, &grids.about, &grids.name);
        Ok(deliver(report.outcome(), file))
    }
}
