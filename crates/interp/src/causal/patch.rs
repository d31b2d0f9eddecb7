//! Activation patching, exact and estimated.

use super::{Direction, Experiment, Findings, Method, Objective, Sweep, intervene::Source};
use data::{Result, error::require, options::option};

impl Experiment<'_> {
    /// Refuses what [`Self::patch`] cannot do, without running the model.
    pub fn check_patch(&self, sweep: &Sweep, directions: &[Direction], method: Method) -> Result<()> {
        require!(!directions.is_empty(), "there is no direction to patch in; choose denoise or noise");
        require!(
            self.objective != Objective::Kl
                || method == Method::Exact
                || !directions.contains(&Direction::Noise),
            "KL has no gradient at the clean run, so attribution would give 0 for noising; choose the direction denoise, \
             or the method exact"
        );
        require!(
            sweep.window == 1 || method == Method::Exact,
            "attribution estimates one layer at a time; leave {} out, or choose the method exact",
            option("window")
        );
        self.pairs.require_corruption("patching")?;
        self.plan(sweep).map(drop)
    }

    /// Patches each cell of a sweep alone. The effect is the change in the objective as a share of the gap between
    /// the clean and the corrupted run: 0 is no change, and 1 is the other run's value. With noise as the corruption,
    /// it is in the objective's own units.
    pub fn patch(&self, sweep: &Sweep, directions: &[Direction], method: Method) -> Result<Findings> {
        self.check_patch(sweep, directions, method)?;
        self.intervene(
            self.plan(sweep)?,
            &Vec::from_iter(directions.iter().copied().map(Source::Patch)),
            method,
        )
    }
}
