use data::Result;
use serde_json::json;

use super::{
    call::Call,
    options::{Json, SubjectOptions, describe},
    outcome::Outcome,
    output::{grid, heading, merged, number},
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
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, _: &Call<'_>) -> Result<Outcome> {
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let inputs = subject.test_inputs(self.inputs);
        let score = subject.score(&inputs)?;
        let (accuracy, loss) = (score.accuracy(), score.loss());
        let chance =
            (1..=accuracy.len()).map(|position| subject.chance_at(position)).collect::<Result<Vec<_>>>()?;
        let results =
            json!({ "inputs": inputs.count(), "accuracy": accuracy, "chance": chance, "loss": loss });

        let row = |index: usize| {
            let trained = if index < run.config().task.supervised { "yes" } else { "no" };
            vec![
                format!("a{}", index + 1),
                number(accuracy[index]),
                number(chance[index]),
                number(loss[index]),
                trained.to_owned(),
            ]
        };
        let table =
            grid(["variable", "accuracy", "chance", "loss", "supervised"], (0..accuracy.len()).map(row));
        let about = subject.about();
        Ok(Outcome::new(
            format!("{}\n{table}", heading(&about, describe(&inputs))),
            merged([json!(about), results]),
        ))
    }
}
