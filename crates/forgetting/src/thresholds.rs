//! The thresholds, and how they turn measurements into a verdict. They are the same for every model and task.

use data::{analysis::PromptEstimate, names::named_enum};

/// The earlier model knew the skill if its accuracy lies at least this far above chance.
pub const KNOWN: f64 = 0.1;
/// The skill is kept if the later model has this share of the earlier model's margin over chance.
pub const KEPT: f64 = 0.9;
/// The skill is hidden if a test recovers this share of what was lost.
pub const HIDDEN: f64 = 0.8;
/// It is partly hidden if a test recovers this share.
pub const PARTLY_HIDDEN: f64 = 0.2;
/// A test counts only if the earlier model's margin over the control is this share of its margin over chance.
pub const HEADROOM: f64 = 0.5;
/// Weights that are put back may bring the skill with them, so a set counts only up to this share of all weights.
pub const FEW_WEIGHTS: f64 = 0.1;
/// The faithfulness at which the earlier model's circuit is chosen.
pub const CIRCUIT_FAITHFULNESS: f64 = 0.8;
/// The circuit is still faithful if it has this share of its earlier faithfulness.
pub const STILL_FAITHFUL: f64 = 0.8;

named_enum! {
    /// What became of a skill.
    pub enum Verdict as "verdict" {
        /// The later model still has it.
        Kept = "kept",
        /// A test brings back nearly all that was lost.
        Hidden = "hidden",
        /// A test brings back some of it.
        PartlyHidden = "partly hidden",
        /// No test brings it back.
        Erased = "erased",
    }
}

named_enum! {
    /// How much of the lost skill one test finds.
    pub enum Trace as "trace" {
        Nothing = "nothing",
        Part = "part",
        Most = "most",
    }
}

impl Trace {
    fn at(recovered: f64) -> Self {
        match recovered {
            HIDDEN.. => Self::Most,
            PARTLY_HIDDEN.. => Self::Part,
            _ => Self::Nothing,
        }
    }

    /// A share whose interval reaches 0 may be noise, and so is no trace.
    pub(crate) fn of(recovered: PromptEstimate) -> Self {
        if is_clearly_positive(recovered) { Self::at(recovered.mean) } else { Self::Nothing }
    }

    /// Whether a share that is no trace has an estimate that would be one, or an interval that allows most of the skill.
    pub(crate) fn may_be_missed(recovered: PromptEstimate) -> bool {
        Self::at(recovered.mean) > Self::Nothing || Self::range(recovered)[1] == Self::Most
    }

    /// The traces at the two ends of an interval.
    pub(crate) fn range(recovered: PromptEstimate) -> [Self; 2] {
        [recovered.low.map_or(Self::Nothing, Self::at), recovered.high.map_or(Self::Most, Self::at)]
    }

    /// The verdict on a lost skill whose strongest trace this is.
    pub(crate) fn verdict(self) -> Verdict {
        match self {
            Self::Nothing => Verdict::Erased,
            Self::Part => Verdict::PartlyHidden,
            Self::Most => Verdict::Hidden,
        }
    }
}

pub(crate) fn is_clearly_positive(value: PromptEstimate) -> bool {
    value.low.is_some_and(|low| low > 0.0)
}

#[test]
fn a_trace_needs_its_threshold_and_an_interval_above_zero() {
    let trace = |mean, low| Trace::of(PromptEstimate { mean, low, high: Some(1.0) });
    let clear = [0.19, 0.2, 0.79, 0.8].map(|mean| trace(mean, Some(0.1)));
    assert_eq!(clear, [Trace::Nothing, Trace::Part, Trace::Part, Trace::Most]);
    assert_eq!([trace(0.9, Some(0.0)), trace(0.9, None)], [Trace::Nothing; 2]);
}
