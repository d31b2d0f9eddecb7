use lego_interp::{
    Result,
    task::{Dataset, Encoding, Split, Story, StoryName, Vocabulary},
};
use serde_json::json;

use super::{
    options::Json,
    output::{print, print_json},
};

/// Print chains with their answers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp sample --story compositional --on full --encoding tokens")]
pub struct Arguments {
    /// flipflop, compositional, incremental or full
    #[arg(long, default_value = "flipflop")]
    story: StoryName,
    /// An experience's number, or full
    #[arg(long, value_name = "SET", default_value = "1")]
    on: String,
    /// The number of chains
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    inputs: u32,
    /// Clauses in a chain
    #[arg(long, value_name = "T", default_value_t = 6)]
    length: usize,
    /// The seed of the run whose chains these are
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// train or test
    #[arg(long, default_value = "test")]
    split: Split,
    /// Also show what the model reads: compact or tokens
    #[arg(long)]
    encoding: Option<Encoding>,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let story = Story::new(self.story);
        let group = &story.group;
        let chains =
            Dataset::new(group, &story.test_set(&self.on)?.graph, self.split, self.seed, self.length)?;
        let mut records = Vec::new();
        for chain in (0..self.inputs as usize).map(|index| chains.chain(index)) {
            let variables: Vec<_> = (0..chain.clauses()).map(|index| chain.variable_name(index)).collect();
            let values: Vec<_> = chain.values().iter().map(|&value| group.name(value)).collect();
            let encode = |vocabulary: Vocabulary| {
                vocabulary
                    .encode(std::slice::from_ref(&chain))
                    .map(|batch| vocabulary.position_labels(&batch, 0))
            };
            let positions =
                self.encoding.map(|encoding| encode(Vocabulary::new(group, encoding))).transpose()?;
            if self.json.json {
                records.push(json!({ "chain": chain.text(group), "variables": variables, "values": values, "positions": positions }));
                continue;
            }
            let answers: Vec<_> =
                variables.iter().zip(values).map(|(name, value)| format!("{name} = {value}")).collect();
            print(format!("{}\n  answers, a1 first: {}", chain.text(group), answers.join(", ")))?;
            positions
                .map(|positions| print(format!("  positions: {}", positions.join(" | "))))
                .transpose()?;
        }
        if self.json.json { print_json(&records) } else { Ok(()) }
    }
}
