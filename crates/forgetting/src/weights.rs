//! The smallest set of earlier weights that brings the skill back.

use crate::{
    PutBack, Test, TestRow, Trace,
    exam::{Exam, marks},
    thresholds::FEW_WEIGHTS,
};
use data::Result;
use interp::diff::{Diff, Differences, Metric, Module, ModuleKind, SmallestSet};

/// `with_control` compares the earlier model with the control.
pub(crate) fn test(
    exam: &Exam,
    [diff, with_control]: [&Diff<'_>; 2],
    measured: Option<&Differences>,
) -> Result<(TestRow, Option<PutBack>)> {
    let found = diff.smallest_set(measured)?.filter(|set| !set.modules.is_empty());
    let Some(SmallestSet { modules, share, tested, restored, .. }) = found else {
        let reason = "no set could be chosen on one half of the examples and tested on the other";
        return Ok((TestRow::not_run(Test::Weights, reason), None));
    };
    let exam = exam.subset(&tested);
    let of_control = exam.eval_set.score(&with_control.restored(&modules)?)?;
    let [later, control] = [&restored, &of_control].map(|scores| marks(scores, Metric::Accuracy));
    let row = exam.compare(Test::Weights, [&exam.earlier, &later, &control]);
    let row = match share {
        // The head only reads what the layers have computed, as a probe does.
        _ if modules.iter().all(|module| module.part == ModuleKind::Head) => row,
        ..=FEW_WEIGHTS => row.finding_at_most(Trace::Part),
        _ => row.not_counted(format!(
            "{:.0}% of the weights are put back, which may bring the skill with them",
            100.0 * share
        )),
    };
    Ok((row, Some(PutBack { parts: modules.iter().map(Module::to_string).collect(), share })))
}
