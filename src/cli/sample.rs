use crate::jobs::{SampleOptions, SampledChain, sample};
use data::Result;
use serde_json::json;

use super::{
    options::Json,
    output::{print, print_json},
};

/// Print sample LEGO chains with their answers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp sample --story compositional --on full --encoding tokens")]
pub struct Arguments {
    #[command(flatten)]
    options: SampleOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let chains = sample(&self.options)?;
        if self.json.json {
            return print_json(&json!({ "chains": chains }));
        }
        for SampledChain { chain, variables, values, tokens } in chains {
            let answers = variables.iter().zip(values).map(|(name, value)| format!("{name} = {value}"));
            print(format!("{chain}\n  answers, a1 first: {}", Vec::from_iter(answers).join(", ")))?;
            tokens.iter().try_for_each(|tokens| print(format!("  positions: {}", tokens.join(" | "))))?;
        }
        Ok(())
    }
}
