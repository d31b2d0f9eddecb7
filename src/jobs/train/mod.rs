//! Training a model on one experience after another: of text, or of LEGO.

mod chains;
mod config;
mod status;
mod texts;

use std::{path::PathBuf, sync::atomic::AtomicBool};

use serde::Deserialize;
use serde_json::{Value, json};

pub use config::{ConfigOptions, Settings};
pub use status::{Begun, TrainProgress};

use super::{Outcome, common::text::accuracy_grid, metrics::end_scores_grid};
use data::{
    Error, Result,
    error::require,
    options::option,
    store::{OutputKind, Outputs, RUN_MANIFEST},
};
use text::{EndScore, TextTask};
use train::{Addition, Ending, Event, Live, Task, Training};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct TrainOptions {
    /// The folder for the run. It must be new or empty, unless you give --resume
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Resume the run in the --out folder, or start the run if the folder has none
    #[arg(long)]
    pub resume: bool,
    /// Start from this model's weights and sizes instead of random weights. Give a run or an imported model.
    /// For text, you can also give hf:NAME, a Hugging Face folder or RUN@after-K. For a pretrained model, the
    /// default learning rate is 5e-5
    #[arg(long, value_name = "RUN")]
    pub init: Option<String>,
    /// With --init, start from the snapshot saved after experience K [default: the last snapshot]
    #[arg(long, value_name = "K", requires = "init")]
    pub init_after: Option<usize>,
    /// Also write TensorBoard curves and attention images to this folder
    #[arg(long, value_name = "DIR")]
    pub tensorboard: Option<PathBuf>,
    #[command(flatten)]
    #[serde(flatten)]
    pub config: ConfigOptions,
}

/// What the caller adds to training. Only the addition for the config's kind of run is used.
#[derive(Default)]
pub struct Additions<'a> {
    pub lego: Addition<'a, lego::config::Config>,
    pub text: Addition<'a, TextTask>,
}

#[derive(Debug)]
pub enum FinalScores {
    /// Each test set's name, and its accuracy by chain position after the last epoch.
    Lego(Vec<(String, Vec<f64>)>),
    /// The scores at the start and after each experience.
    Text(Vec<EndScore>),
}

#[derive(Debug)]
pub struct TrainReport {
    pub folder: PathBuf,
    /// Whether the folder already held the finished run.
    pub was_finished: bool,
    pub scores: FinalScores,
    pub warnings: Vec<String>,
}

/// Once `stop` is set, it saves the run and fails with [`Error::Stopped`].
pub fn train(
    options: &TrainOptions,
    stop: &AtomicBool,
    additions: Additions<'_>,
    progress: &dyn TrainProgress,
) -> Result<TrainReport> {
    options.check()?;
    match options.is_on_text()? {
        true => texts::train(options, stop, additions.text, progress),
        false => chains::train(options, stop, additions.lego, progress),
    }
}

impl TrainOptions {
    fn holds_run(&self) -> bool {
        self.out.join(RUN_MANIFEST).exists()
    }

    fn has_begun(&self) -> bool {
        self.resume && self.holds_run()
    }

    /// Whether the settings, or the run that is resumed, have an `[[experience]]`.
    pub fn is_on_text(&self) -> Result<bool> {
        Ok(self.has_begun() && hub::text_run(&self.out).is_some() || self.config.settings.are_of_text()?)
    }

    fn check(&self) -> Result<()> {
        let mut outputs = Outputs::reading(self.config.settings.config.as_slice());
        outputs.add(&self.out, OutputKind::Folder)?;
        let events = if self.holds_run() { OutputKind::Folder } else { OutputKind::NewEvents };
        self.tensorboard.iter().try_for_each(|folder| outputs.add(folder, events))?;
        require!(
            self.init.is_some() || self.init_after.is_none(),
            "{} chooses a snapshot of {}; give that too",
            option("init-after"),
            option("init")
        );
        // Training would refuse the folder too, but only after the start has been fetched and the data read.
        train::runs::check_folder(&self.out, self.resume)
    }

    /// Trains, and says whether the run was finished already.
    fn run<T: Task>(
        &self,
        task: &T,
        stop: &AtomicBool,
        addition: Addition<'_, T>,
        observer: impl FnMut(Event<'_, T>, &mut Live<'_>) -> Result<()>,
    ) -> Result<bool> {
        let training = Training::new(task, &self.out).resume(self.resume).stop_on(stop);
        // Training must not be interrupted within a step. It stops between steps, where it can save.
        match data::interrupt::interruptible(|| false, || addition.train(training, observer))? {
            Ending::Stopped(step) => Err(Error::Stopped(format!(
                "stopped after step {step}; {} is saved, and {} goes on with it",
                self.out.display(),
                option("resume")
            ))),
            ending => Ok(ending == Ending::AlreadyFinished),
        }
    }
}

impl TrainReport {
    pub fn outcome(&self) -> Outcome {
        let Self { folder, scores, warnings, .. } = self;
        let mut json = json!({ "folder": folder.to_string_lossy() });
        let table = match scores {
            FinalScores::Lego(by_set) => {
                json["accuracy_by_set"] = Value::from_iter(by_set.clone());
                format!("Accuracy at the end:\n{}", accuracy_grid(by_set.clone()))
            }
            FinalScores::Text(scores) => {
                json["results"] = json!(scores);
                end_scores_grid(scores)
            }
        };
        json["warnings"] = json!(warnings);
        Outcome {
            notes: warnings.clone(),
            ..Outcome::new(format!("{table}\nSaved in {}", folder.display()), json)
        }
    }
}
