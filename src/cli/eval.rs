use lego_interp::Result;
use serde_json::json;

use super::{
    options::{Json, SubjectOptions, describe, test_inputs},
    output::{grid, heading, merged, number, print, print_json},
};

/// Measure a snapshot's accuracy at each chain position
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp eval --ckpt run7 --after 2 --on 1")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// The number of test chains
    #[arg(long, value_name = "N", default_value_t = 6000)]
    inputs: usize,
    /// Clauses in a chain [default: the run's own]
    #[arg(long, value_name = "T")]
    length: Option<usize>,
    /// Run ALBERT's block this many times, or only the first layers of BERT [default: the run's own depth]
    #[arg(long, value_name = "L")]
    layers: Option<usize>,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let (inputs, layers) = (
            test_inputs(&subject, self.inputs, self.length),
            self.layers.unwrap_or(run.config().model.layers),
        );
        let score = subject.score(&inputs, Some(layers))?;
        let (accuracy, loss) = (score.accuracy(), score.loss());
        if self.json.json {
            let results = json!({ "inputs": inputs.count(), "length": inputs.clauses(), "layers": layers, "accuracy": accuracy, "loss": loss });
            return print_json(&merged([json!(subject.about()), results]));
        }
        let row = |index: usize| {
            let trained = if index < run.config().task.supervised { "yes" } else { "no" };
            vec![format!("a{}", index + 1), number(accuracy[index]), number(loss[index]), trained.to_owned()]
        };
        print(heading(&subject.about(), format!("{}, {layers} layers", describe(&inputs))))?;
        print(grid(["variable", "accuracy", "loss", "supervised"], (0..accuracy.len()).map(row)))
    }
}
