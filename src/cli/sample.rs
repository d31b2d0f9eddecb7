use crate::{
    config::{Config, ConfigBuilder},
    task::{Dataset, Encoding, MAX_CLAUSES, Split, Vocabulary},
};
use data::Result;
use serde_json::json;

use super::{
    options::{Json, Settings},
    output::{print, print_json},
};

/// Print chains with their answers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp sample --story compositional --on full --encoding tokens")]
pub struct Arguments {
    /// flipflop, compositional, incremental or full, or a story's file; short for --set task.story=…
    #[arg(long)]
    story: Option<String>,
    /// An experience's number, or full
    #[arg(long, value_name = "SET", default_value = "1")]
    on: String,
    /// The number of chains
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    inputs: u32,
    /// Clauses in a chain [default: the config's task.length]
    #[arg(long, value_name = "T")]
    length: Option<usize>,
    /// The seed of the run whose chains these are [default: 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// train or test
    #[arg(long, default_value = "test")]
    split: Split,
    /// Also show what the model reads: compact or tokens
    #[arg(long)]
    encoding: Option<Encoding>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    /// The names decide which chains are drawn, so there are more only if the settings leave the count open.
    fn config(&self) -> Result<Config> {
        let flags = [
            self.story.as_ref().map(|story| format!("task.story={story}")),
            self.seed.map(|seed| format!("seed={seed}")),
        ];
        let over = |beneath| self.settings.over(beneath, flags.iter().flatten().cloned())?.build();
        let config = over(ConfigBuilder::new())?;
        match self.length.filter(|&length| length > config.task.variables && length <= MAX_CLAUSES) {
            Some(length) => over(ConfigBuilder::new().set(&format!("task.variables={length}"))?),
            None => Ok(config),
        }
    }

    pub fn run(self) -> Result<()> {
        let config = self.config()?;
        let (story, length) = (config.story(), self.length.unwrap_or(config.task.length));
        let group = &story.group;
        let chains = Dataset::new(&story, &story.test_set(&self.on)?.graph, self.split, config.seed, length)?;
        let mut records = Vec::new();
        for chain in (0..self.inputs as usize).map(|index| chains.chain(index)) {
            let variables: Vec<_> =
                (0..chain.clauses()).map(|index| chain.variable_name(index, group)).collect();
            let values: Vec<_> = chain.values().iter().map(|&value| group.name(value)).collect();
            let encode = |vocabulary: Vocabulary| {
                vocabulary
                    .encode(std::slice::from_ref(&chain))
                    .map(|batch| vocabulary.position_labels(&batch, 0))
            };
            let positions =
                self.encoding.map(|encoding| encode(Vocabulary::new(&story, encoding))).transpose()?;
            if self.json.json {
                records.push(json!({ "chain": chain.text(group), "variables": variables, "values": values, "tokens": positions }));
                continue;
            }
            let answers: Vec<_> =
                variables.iter().zip(values).map(|(name, value)| format!("{name} = {value}")).collect();
            print(format!("{}\n  answers, a1 first: {}", chain.text(group), answers.join(", ")))?;
            positions
                .map(|positions| print(format!("  positions: {}", positions.join(" | "))))
                .transpose()?;
        }
        if self.json.json { print_json(&json!({ "chains": records })) } else { Ok(()) }
    }
}
