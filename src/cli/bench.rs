use std::time::Duration;

use crate::jobs::bench;
use data::Result;
use lego::config::ConfigBuilder;

use super::{delivery::Delivery, options::Json};
use crate::jobs::ConfigOptions;

/// Time training steps or attention capture
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp bench --preset compact --threads 1 --json")]
pub struct Arguments {
    /// How many seconds to measure for. At least one step is always timed
    #[arg(long, default_value = "3", value_parser = seconds)]
    seconds: Duration,
    /// Instead of training, time the capture of every layer's attention on N inputs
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
        Delivery::from(bench(config, self.capture, self.seconds)?.outcome()).deliver(self.json.json)
    }
}
