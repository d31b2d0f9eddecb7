//! Chains with their answers.

use serde::Serialize;

use super::Settings;
use data::Result;
use lego::{
    config::{Config, ConfigBuilder},
    task::{Dataset, Encoding, MAX_CLAUSES, Split, Vocabulary},
};

#[derive(Clone, Debug, clap::Args)]
pub struct SampleOptions {
    /// The sequence of experiences: flipflop, compositional, incremental, full, or a story file. Short for
    /// --set task.story=…
    #[arg(long)]
    pub story: Option<String>,
    /// The experience to sample from: its number, or full
    #[arg(long, value_name = "SET", default_value = "1")]
    pub on: String,
    /// The number of chains
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub inputs: u32,
    /// The number of clauses per chain [default: the config's task.length]
    #[arg(long, value_name = "T")]
    pub length: Option<usize>,
    /// Print the chains that a run with this seed would get [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The split to sample from: train or test
    #[arg(long, default_value = "test")]
    pub split: Split,
    /// Also show the model's input in this encoding: compact or tokens
    #[arg(long)]
    pub encoding: Option<Encoding>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Debug, Serialize)]
pub struct SampledChain {
    pub chain: String,
    /// In chain order.
    pub variables: Vec<String>,
    pub values: Vec<String>,
    /// What the model reads at each position, if an encoding was asked for.
    pub tokens: Option<Vec<String>>,
}

pub fn sample(options: &SampleOptions) -> Result<Vec<SampledChain>> {
    let config = options.config()?;
    let (story, length) = (config.story(), options.length.unwrap_or(config.task.length));
    let chains =
        Dataset::new(&story, &story.test_set(&options.on)?.graph, options.split, config.seed, length)?;
    let (group, vocabulary) =
        (&story.group, options.encoding.map(|encoding| Vocabulary::new(&story, encoding)));
    let sampled = |index| {
        let chain = chains.chain(index);
        let encode = |vocabulary: &Vocabulary| {
            vocabulary.encode(std::slice::from_ref(&chain)).map(|batch| vocabulary.position_labels(&batch, 0))
        };
        Ok(SampledChain {
            chain: chain.text(group),
            variables: (0..chain.clauses())
                .map(|index| chain.variable_name(index, group).to_string())
                .collect(),
            values: chain.values().iter().map(|&value| group.name(value).to_string()).collect(),
            tokens: vocabulary.as_ref().map(encode).transpose()?,
        })
    };
    (0..options.inputs as usize).map(sampled).collect()
}

impl SampleOptions {
    /// The number of variable names decides which chains are drawn. So a long chain gets more names only if the
    /// settings leave that number open.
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
}
