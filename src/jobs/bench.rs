//! Timing training steps, or the capture of attention.

use std::time::Duration;

use ::train::{
    config::{DeviceName, Precision},
    engine::EngineInfo,
};
use serde::Serialize;
use serde_json::json;

use super::Outcome;
use data::Result;
use lego::{
    config::Config,
    train::{time_capture, time_steps},
};

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum Timing {
    Capture {
        inputs: usize,
        capture_seconds: f64,
    },
    Steps {
        examples_per_second: f64,
        /// The median over `steps`.
        seconds_per_step: f64,
        steps: usize,
        gflops: f64,
        /// The most that one core can do, in the steps' precision. `None` on a GPU.
        core_peak_gflops: Option<f64>,
        #[serde(flatten)]
        engine: EngineInfo,
    },
}

#[derive(Debug, Serialize)]
pub struct BenchReport {
    #[serde(flatten)]
    pub timing: Timing,
    pub config: Config,
}

/// Times training steps, or else capturing the attention of `capture` inputs.
pub fn bench(config: Config, capture: Option<usize>, duration: Duration) -> Result<BenchReport> {
    let timing = match capture {
        Some(inputs) => Timing::Capture { inputs, capture_seconds: time_capture(&config, inputs, duration)? },
        None => {
            let speed = time_steps(&config, duration)?;
            Timing::Steps {
                examples_per_second: config.train.batch as f64 / speed.seconds_per_step,
                seconds_per_step: speed.seconds_per_step,
                steps: speed.steps,
                gflops: speed.flops_per_step / speed.seconds_per_step / 1e9,
                core_peak_gflops: (config.compute.device == DeviceName::Cpu)
                    .then(|| cpu::peak_flops(config.compute.precision == Precision::Bf16) / 1e9),
                engine: EngineInfo::resolve(&config.compute),
            }
        }
    };
    Ok(BenchReport { timing, config })
}

impl BenchReport {
    pub fn outcome(&self) -> Outcome {
        let text = match &self.timing {
            Timing::Capture { inputs, capture_seconds } => {
                format!("{:.1} ms to capture {inputs} inputs", capture_seconds * 1e3)
            }
            Timing::Steps {
                examples_per_second: rate,
                seconds_per_step,
                steps,
                gflops,
                core_peak_gflops,
                engine,
            } => format!(
                "{rate:.0} examples a second: {:.2} ms a step of {} (median of {steps}), {gflops:.0} GFLOP/s{}\n\
                 {} engine, {}, threads: {}",
                seconds_per_step * 1e3,
                self.config.train.batch,
                core_peak_gflops.map(|peak| format!("; one core's peak is {peak:.0}")).unwrap_or_default(),
                engine.engine,
                engine.instruction_set,
                engine.threads
            ),
        };
        Outcome::new(text, json!(self))
    }
}
