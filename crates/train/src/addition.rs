//! What a caller may add to a run of any task.

use std::sync::atomic::AtomicBool;

use crate::{Ending, Event, Live, Task, Training, strategy::Strategy};
use data::{Error, Result};

pub type BoxedObserver<'a, T> = Box<dyn FnMut(&T, Event<'_, T>, &mut Live<'_>) -> Result<()> + 'a>;

/// An observer, and the strategy of a config whose `strategy.name` is `custom`.
pub struct Addition<'a, T: Task> {
    pub observer: Option<BoxedObserver<'a, T>>,
    pub strategy: Option<Box<dyn Strategy<T> + 'a>>,
}

impl<T: Task> Default for Addition<'_, T> {
    fn default() -> Self {
        Self { observer: None, strategy: None }
    }
}

impl<'a, T: Task> Addition<'a, T> {
    /// Trains. `then` is told of each event after the added observer, and so sees what that has recorded.
    pub fn train<'b>(
        self,
        training: Training<'b, T>,
        mut then: impl FnMut(Event<'_, T>, &mut Live<'_>) -> Result<()>,
    ) -> Result<Ending>
    where
        'a: 'b,
    {
        let Self { mut observer, strategy } = self;
        let training = match strategy {
            Some(strategy) => training.with_strategy(strategy),
            None => training,
        };
        let task = training.task;
        training.run(|event, live| {
            observer.iter_mut().try_for_each(|observer| observer(task, event, live))?;
            then(event, live)
        })
    }

    /// Trains from wherever the folder stands to the end, and tells `progress` the share of the steps that is done.
    /// Once `stop` is set, it saves and fails with [`Error::Stopped`].
    pub fn finish<'b>(
        self,
        training: Training<'b, T>,
        stop: &'b AtomicBool,
        progress: &dyn Fn(f64),
    ) -> Result<()>
    where
        'a: 'b,
    {
        let ending = self.train(training.resume(true).stop_on(stop), |event, _| {
            if let Event::Step(moment) = event {
                progress(moment.step as f64 / moment.steps as f64);
            }
            Ok(())
        });
        match ending? {
            Ending::Stopped(step) => Err(Error::Stopped(format!("stopped and saved after step {step}"))),
            Ending::Finished | Ending::AlreadyFinished => Ok(()),
        }
    }
}
