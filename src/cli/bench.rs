use std::time::Duration;

use crate::{
    config::ConfigBuilder,
    engine::EngineInfo,
    train::{time_capture, time_steps},
};
use data::Result;
use serde_json::json;

use super::{
    options::{ConfigOptions, Json},
    output::{merged, print, print_json},
};

/// Time whole training steps, or capturing attention
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp bench --preset compact --threads 1 --json")]
pub struct Arguments {
    /// How long to measure; at least one step is timed
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Time capturing every layer's attention for this many inputs, instead of training
    #[arg(long, value_name = "N")]
    capture: Option<usize>,
    #[command(flatten)]
    config: ConfigOptions,
    #[command(flatten)]
    json: Json,
}

fn seconds(text: &str) -> std::result::Result<Duration, String> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| (0.0..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| "give a number from 0 to 3600".to_owned())
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let config = self.config.over(ConfigBuilder::new())?.build()?;
        let info = EngineInfo::resolve(&config.compute);
        let (text, results) = if let Some(inputs) = self.capture {
            let seconds = time_capture(&config, inputs, self.seconds)?;
            (
                format!("{:.1} ms to capture {inputs} inputs", seconds * 1e3),
                json!({ "inputs": inputs, "capture_seconds": seconds }),
            )
        } else {
            let speed = time_steps(&config, self.seconds)?;
            let (seconds, batch) = (speed.seconds_per_step, config.train.batch);
            let (rate, gflops) = (batch as f64 / seconds, speed.flops_per_step / seconds / 1e9);
            let EngineInfo { engine, threads, instruction_set, .. } = info;
            let text = format!(
                "{rate:.0} examples a second: {:.2} ms a step of {batch} (median of {}), {gflops:.0} GFLOP/s\n\
                 {engine} engine, {instruction_set}, threads: {threads}",
                seconds * 1e3,
                speed.steps
            );
            let results = json!({ "examples_per_second": rate, "seconds_per_step": seconds, "steps": speed.steps, "gflops": gflops });
            (text, merged([results, json!(info)]))
        };
        if self.json.json { print_json(&merged([results, json!({ "config": config })])) } else { print(text) }
    }
}
