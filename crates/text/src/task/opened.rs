//! Opening a config's data and its start, and checking them against each other.

use std::path::Path;

use crate::{Config, DataFile, Experiences, InitConfig, LossName, Run, config::defaults::Survey};
use data::{
    Error, Result,
    error::{require, usage},
    store::{RUN_MANIFEST, places},
};
use hub::{Checkpoint, Loading, RunSnapshot};
use model::{Dropout, Module, ModuleKind, NamedParameter, Output, Trainable};
use train::config::StrategyName;

/// The examples, and the model with its head and any LoRA.
pub(crate) struct Opened {
    pub experiences: Experiences,
    /// Shares the memory of `weights`, so that a large model is held once.
    pub checkpoint: Checkpoint,
    pub weights: Trainable,
    pub init: InitConfig,
    earlier_rate: Option<f64>,
}

impl Opened {
    /// If the folder holds a run that has begun, the data must be that run's, and the start is its first snapshot.
    pub fn new(config: &Config, folder: Option<&Path>) -> Result<Self> {
        let begun = folder.filter(|folder| folder.join(RUN_MANIFEST).exists()).map(Run::open).transpose()?;
        let mut experiences = Experiences::open(&config.experiences, config.seed)?;
        let recorded = begun.as_ref().map_or(config, Run::config);
        refuse_changed_files(recorded, &experiences)?;

        let loading = Loading { device: config.compute.device.open()?, widens: true, ..Loading::default() };
        let own_start = begun.as_ref().map(|run| run.location().join("step-0"));
        let own_start = own_start.filter(|start| is_saved(start) && has_start_of(config, recorded));
        let (start, init, earlier_rate) = match own_start {
            Some(start) => (Checkpoint::open(start, loading)?, recorded.init.clone(), None),
            None => open_start(config, &experiences, loading)?,
        };
        let output = config.train.loss.output(experiences.is_labelled(), start.model.is_causal());
        require!(
            config.strategy.name != StrategyName::Generative || output == Output::NextToken,
            "the strategy `generative` replays texts that the model writes, and this model predicts a {output}, so it \
             writes none; use `reservoir` or `der`, or train a decoder on the next token"
        );
        let start = start.with_head(output, &labels(output, &experiences)?, config.seed)?;
        let start = config.lora.iter().try_fold(start, |start, lora| start.with_lora(lora, config.seed))?;
        experiences.fit(&start)?;

        let frozen = Module::named(&config.train.freeze, &start.model)
            .map_err(|error| usage!("train.freeze: {error}"))?;
        let is_trained =
            |parameter: &NamedParameter| start.is_trained(parameter) && !is_in(parameter, &frozen);
        let weights = Trainable::new(&start.model, is_trained, Dropout::uniform(config.dropout))?;
        let checkpoint = start.with_weights(weights.model())?;
        Ok(Self { experiences, checkpoint, weights, init, earlier_rate })
    }

    pub fn files(&self) -> Vec<DataFile> {
        let files = self.experiences.iter().flat_map(|experience| &experience.files);
        files
            .map(|file| DataFile { path: file.path.clone(), sha256: file.sha256.clone(), found_at: None })
            .collect()
    }

    /// All of the model's parameters, trained or not.
    pub fn parameters(&self) -> usize {
        self.checkpoint.model.parameter_count()
    }

    pub fn survey(&self, config: &Config) -> Survey {
        let sizes = config.experiences.iter().zip(self.experiences.iter());
        let longest = self.experiences.iter().map(|one| one.train.longest().max(one.test.longest())).max();
        Survey {
            sizes: sizes.map(|(config, experience)| Survey::size_of(config, experience)).collect(),
            longest: longest.unwrap_or(1).next_power_of_two(),
            parameters: self.parameters().next_power_of_two(),
            loss: self.checkpoint.model.output().map_or(LossName::Auto, LossName::of),
            earlier_rate: self.earlier_rate,
        }
    }
}

/// Whether a snapshot's folder holds all of a model. Its config is written last.
pub(super) fn is_saved(folder: &Path) -> bool {
    folder.join("config.json").exists()
}

/// A matrix that is tied to the token table belongs to the embedding.
fn is_in(parameter: &NamedParameter, modules: &[Module]) -> bool {
    match parameter.is_tied {
        true => modules.iter().any(|module| module.part == ModuleKind::Embedding),
        false => modules.contains(&parameter.module),
    }
}

/// Whether a config names the start that a run recorded. A run's snapshot is recorded by its step.
fn has_start_of(config: &Config, recorded: &Config) -> bool {
    let start = |config: &Config| (config.model.clone(), config.init.run.clone(), config.init.only_words);
    start(config) == start(recorded)
}

/// Refuses files whose contents are not those that a config recorded.
pub(crate) fn refuse_changed_files(recorded: &Config, experiences: &Experiences) -> Result<()> {
    let found = Vec::from_iter(experiences.iter().flat_map(|experience| &experience.files));
    // With another number of files, the settings themselves differ, and that is what the user is told.
    let mut pairs = found.iter().zip(&recorded.files).filter(|_| found.len() == recorded.files.len());
    match pairs.find(|(found, recorded)| found.sha256 != recorded.sha256) {
        Some((found, recorded)) => Err(Error::file(
            &found.path,
            format!(
                "has changed: its SHA-256 begins with {:.12}, and that of the run's file with {:.12}; restore the file, \
                 or train into a new folder",
                found.sha256, recorded.sha256
            ),
        )),
        None => Ok(()),
    }
}

fn labels(output: Output, experiences: &Experiences) -> Result<Vec<String>> {
    if output != Output::SequenceLabel {
        return Ok(Vec::new());
    }
    require!(
        experiences.is_labelled(),
        "train.loss = \"label\" needs examples with `text` and `label`, and these have no labels; leave the key out"
    );
    experiences.labels()
}

/// The start before it gets its head, its record, and the last rate of the run that it is a snapshot of.
fn open_start(
    config: &Config,
    experiences: &Experiences,
    loading: Loading,
) -> Result<(Checkpoint, InitConfig, Option<f64>)> {
    if let Some(model) = &config.model {
        let output = config.train.loss.output(experiences.is_labelled(), model.is_causal()?);
        let words = if model.tokenizer.is_none() { experiences.words()? } else { Vec::new() };
        let start =
            Checkpoint::random(model, &words, output, &labels(output, experiences)?, config.seed, loading)?;
        return Ok((start, InitConfig::default(), None));
    }
    let InitConfig { run: name, sha256: expected, only_words } = &config.init;
    let snapshot = RunSnapshot::find(name)?;
    require!(
        snapshot.is_some() || !places(name.as_ref()).iter().any(|folder| folder.join(RUN_MANIFEST).exists()),
        "{name} is a LEGO run, which reads no text; start from a text run, a Hugging Face folder or hf:NAME"
    );
    require!(
        hub::is_pretrained(name),
        "there is no model `{name}` to start from; give a text run, a Hugging Face folder, or hf:{name} for one on the hub"
    );
    let start = Checkpoint::open(name, loading)?;
    let sha256 = start.digest()?;
    require!(
        expected.is_empty() || *expected == sha256,
        "{name} does not hold the weights that init.sha256 names; remove that key to start from its present weights"
    );
    let start = if *only_words { start.with_only_words(&experiences.words()?)? } else { start };
    let init = InitConfig { sha256, ..config.init.clone() };
    let Some(RunSnapshot { run, step, .. }) = snapshot else {
        return Ok((start, init, None));
    };
    let earlier = Run::open(&run)?;
    let Config { train, lora, .. } = earlier.config();
    let rate = train.lr.values().last().copied().filter(|&rate| lora.is_none() && rate > 0.0);
    Ok((start, InitConfig { run: format!("{}@step-{step}", run.display()), ..init }, rate))
}
