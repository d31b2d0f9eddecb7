//! Training on one experience after another, resumably. It knows no task: examples and test sets come from a [`Task`].
//!
//! A [`Training`] fills a run's folder, and reports each [`Event`] to its observer. The steps are taken by a
//! [`Learner`], which draws examples from a [`Pool`] as its [`Plan`] says, lets a [`strategy`] change the batch and
//! the loss, and has an [`engine`] update the weights. [`runs`] reads the folder back.

mod addition;
pub mod config;
pub mod engine;
mod event;
mod followers;
mod learner;
mod mastery;
mod plan;
mod pool;
mod recorder;
pub mod runs;
mod score;
pub mod strategy;
mod task;
mod training;

pub use addition::{Addition, BoxedObserver};
pub use event::{Event, Live, Moment};
pub use kernels::Sequence;
pub use learner::{Learner, Progress, Taken};
pub use plan::{Place, Plan};
pub use pool::{Drawn, Origin, Pool};
pub use recorder::{FRAMES, is_frame_epoch};
pub use score::Score;
pub use task::{ReportRows, Task, TrainingSets};
pub use training::{Ending, Training};
