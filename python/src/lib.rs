//! The native half of the Python package. It converts values and errors; the library does the work.

mod guard;
mod hooks;
mod jobs;
mod live;
mod observer;
mod outcome;
mod progress;
mod run_model;
mod strategy;
mod tensor;
mod text_model;
mod units;
mod weights;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        jobs::{
            Job,
            attention::{attn, loading_of, view},
            causal::{ablate, circuit, compare_circuits, explain, interchange, lens, patch},
            dictionary::dictionary,
            diff::{Row, check, diff, forgetting},
            generate::{PackedCopy, generate},
            inspect::inspect,
            observe::{evaluate, predict},
            probe::probe,
            studies::{plot, study, study_tables},
            training::{as_start, check_run_folder, metrics, train},
        },
        live::Live,
        outcome::{Outcome, save_table},
        progress::ProgressLog,
        run_model::RunModel,
        strategy::StrategyStep,
        text_model::{TextModel, is_run_on_text, names_snapshot, reads_text},
        units::{Basis, Unit, unit_source},
    };

    /// Says where this module is, since a wheel keeps the shipped files beside it.
    #[pyo3::pyfunction]
    fn find_shipped_beside(module: std::path::PathBuf) {
        lego_interp::store::shipped::look_beside(&module);
    }

    /// The folder that holds the shipped runs, tables and examples.
    #[pyo3::pyfunction]
    fn shipped_folder() -> std::path::PathBuf {
        lego_interp::store::shipped::folder().to_owned()
    }

    /// Says which GPU `cuda` means on this thread.
    #[pyo3::pyfunction]
    fn set_current_gpu(index: usize) {
        lego_interp::engine::set_current_gpu(index);
    }

    /// Whether this machine, or its container, has the memory for so many bytes.
    #[pyo3::pyfunction]
    fn fits_in_memory(bytes: u128) -> pyo3::PyResult<bool> {
        lego_interp::model::memory::fits(lego_interp::tch::Device::Cpu, bytes)
            .map_err(crate::guard::exception)
    }

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
