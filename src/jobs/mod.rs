//! One typed function for each job. The command line and the Python package only fill in options and show reports.
//!
//! A job takes models and inputs as objects. Its options leave everything unset by default: the job applies the
//! defaults, and refuses options that conflict. Its report gives an [`Outcome`] of text, JSON and figure.
//!
//! ```
//! use lego_interp::{jobs::{AnyModel, NoProgress, causal::{PatchOptions, patch}}, store::{Pick, Run}};
//!
//! let run = Run::open("run7")?;
//! let options = PatchOptions { inputs: Some(8), ..Default::default() };
//! let report = patch(AnyModel::Snapshot(&run, Pick::After(1)), None, &options, &NoProgress)?;
//! assert_eq!(report.outcome().json["site"], "residual");
//! # Ok::<(), lego_interp::Error>(())
//! ```

mod analyze;
mod attention;
mod bench;
pub mod causal;
mod check;
pub mod common;
pub mod dictionary;
pub mod diff;
mod eval;
mod figures;
mod forgetting;
pub mod generate;
pub mod inspect;
mod list;
mod metrics;
mod plot;
mod predict;
pub mod probe;
mod sample;
mod study;
mod train;
mod verdict;
mod view;

pub use analyze::{AnalyzeReport, analyze};
pub use attention::{
    AttentionOptions, AttentionReport, ChainFindings, Drawing, Findings, Focus, TextFindings, TextOptions,
    attention,
};
pub use bench::{BenchReport, Timing, bench};
pub use check::{BaselineFile, CheckInputs, CheckReport, CheckedModel, check};
pub use common::AnyRun;
pub use common::{
    AnyModel, ChainOptions, InputKind, Manuscript, NoProgress, Outcome, PairsInput, Progress, ProgressLog,
    Texts, lego_snapshot, short_name,
};
pub use eval::{ChainScores, EvalOptions, EvalReport, SetScore, TextScores, eval};
pub use figures::{FiguresOptions, FiguresReport, figures};
pub use forgetting::{
    ForgettingOptions, ForgettingReport, ForgettingResults, forgetting, forgetting_on_text,
};
pub use list::{ListReport, list};
pub use metrics::{MetricsReport, metrics, metrics_of_file};
pub use plot::{PlotInput, PlotOptions, PlotReport, plot};
pub use predict::{PredictOptions, PredictReport, predict, predict_examples};
pub use sample::{SampleOptions, SampledChain, sample};
pub use study::{
    AdditionsFor, AnyStudy, OwnCode, STUDY_STOPPED, StudyOptions, StudyPlan, StudyProgress, StudyReport,
    study, study_task,
};
pub use train::{
    Additions, Begun, ConfigOptions, FinalScores, Settings, TrainOptions, TrainProgress, TrainReport, train,
};
pub use verdict::{VERDICT_PANELS, VerdictOptions};
pub use view::{PageContents, ViewOptions, ViewReport, ViewedModel, view};
