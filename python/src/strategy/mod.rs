//! A Python object as a strategy. It is an `Adapter` of `_strategy.py`, which checks what the user's methods return.

mod live;

use lego_interp::training::{
    Drawn, Origin, Task,
    engine::{Batch, Engine, Loss},
    runs::Memory,
    strategy::{Step, Strategy, ensure_fits},
};
use lego_interp::{Result, model::Model, tch::Tensor};
use pyo3::{prelude::*, types::PyBytes};

use crate::{guard::Guard, tensor::PyTensor};
pub use live::StrategyStep;
use live::{Format, LiveStep, Row};

pub fn boxed<T: Task>(guard: &Guard, adapter: &Py<PyAny>) -> Result<Box<dyn Strategy<T>>> {
    let (adapter, defined) =
        guard.call(|py| Ok((adapter.clone_ref(py), adapter.getattr(py, "defined")?.extract(py)?)))?;
    Ok(Box::new(PyStrategy { guard: guard.clone(), adapter, defined, encoded: None }))
}

struct PyStrategy {
    guard: Guard,
    adapter: Py<PyAny>,
    /// The methods that the user has written. The others cost nothing.
    defined: Vec<String>,
    /// This step's batch, and the origin of each input.
    encoded: Option<(Batch, Vec<Option<Origin>>)>,
}

impl PyStrategy {
    fn defines(&self, method: &str) -> bool {
        self.defined.iter().any(|defined| defined == method)
    }

    /// A Ctrl-C that is already waiting is set aside first, so that the step ends and the run is saved.
    fn call<R>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<R>) -> Result<R> {
        drop(self.guard.call(|py| py.check_signals()));
        self.guard.call(|py| work(self.adapter.bind(py)))
    }

    /// Calls a method with a view of the step. `model` is the one that is being differentiated, if any is.
    fn show<T: Task, R: for<'py> pyo3::conversion::FromPyObjectOwned<'py>>(
        &self,
        method: &str,
        step: Step<'_, T>,
        weights: lego_interp::model::Trainable,
        model: Option<&Model>,
    ) -> Result<R> {
        let (batch, origins) = self.encoded.clone().expect("every step has encoded a batch by now");
        let model = model.cloned().map_or_else(|| weights.differentiable().map(|(model, _)| model), Ok)?;
        let format = Format::of(&batch, step.sets.supervised());
        let live = StrategyStep::from(LiveStep { weights, model, batch, origins, format, noise: step.noise });
        let place = (step.task.settings().seed, step.taken, step.place.experience + 1, step.place.epoch);
        self.call(|adapter| adapter.call_method1(method, (live, place))?.extract().map_err(Into::into))
    }

    /// Calls a method that may change the parameters, and has the engine renew whatever it derives from them.
    fn between_steps<T: Task>(&self, method: &str, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        if !self.defines(method) {
            return Ok(());
        }
        let weights = engine.weights()?;
        self.show::<T, Py<PyAny>>(method, step, weights.clone(), None)?;
        let state = engine.optimizer_state()?;
        engine.restore(weights.copy()?.values(), state)
    }
}

impl<T: Task> Strategy<T> for PyStrategy {
    fn encode(
        &mut self,
        step: Step<'_, T>,
        engine: &mut dyn Engine,
        drawn: &[Drawn<T::Example>],
    ) -> Result<(Batch, Vec<Option<Origin>>)> {
        let mut encoded = step.encode(drawn)?;
        self.encoded = Some(encoded.clone());
        if step.place.step_in_experience == 0 {
            self.between_steps("begin_experience", step, engine)?;
        }
        if self.defines("batch") {
            // Each row comes with its place among the drawn examples, if it is one of them.
            let (rows, places): (Vec<Row>, Vec<Option<usize>>) =
                self.show("batch", step, engine.weights()?, None)?;
            let batch = Format::of(&encoded.0, step.sets.supervised()).batch(rows)?;
            encoded = (batch, places.into_iter().map(|place| drawn.get(place?)?.origin).collect());
            self.encoded = Some(encoded.clone());
        }
        Ok(encoded)
    }

    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        step.backward(engine, batch, Loss::CrossEntropy)?;
        if !self.defines("loss") {
            return Ok(());
        }
        let weights = engine.weights()?;
        engine.add_gradient_of(&mut |model| {
            let loss: Option<PyTensor> = self.show("loss", step, weights.clone(), Some(model))?;
            Ok(loss.map_or_else(|| Tensor::from(0f32), |loss| loss.0))
        })
    }

    fn end_experience(&mut self, step: Step<'_, T>, engine: &mut dyn Engine) -> Result<()> {
        self.between_steps("end_experience", step, engine)
    }

    /// The counts hold the bytes of the adapter, which pads them to whole words.
    fn save(&self) -> Result<Memory> {
        let counts = self.call(|adapter| {
            let bytes = adapter.call_method0("save")?.cast_into::<PyBytes>()?;
            Ok(bytes.as_bytes().as_chunks().0.iter().map(|&word| i64::from_le_bytes(word)).collect())
        })?;
        Ok(Memory { values: Vec::new(), counts })
    }

    fn restore(&mut self, _: &T, _: &dyn Engine, memory: Memory) -> Result<()> {
        ensure_fits(!memory.counts.is_empty())?;
        let bytes = Vec::from_iter(memory.counts.into_iter().flat_map(i64::to_le_bytes));
        self.call(|adapter| adapter.call_method1("restore", (PyBytes::new(adapter.py(), &bytes),)).map(drop))
    }
}
