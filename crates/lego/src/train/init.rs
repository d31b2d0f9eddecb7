//! The weights that training starts from.

use sha2::{Digest, Sha256};

use super::structured_start::structure;
use crate::{
    config::{Config, ConfigBuilder},
    runs::Run,
    task::Encoding,
};
use data::{Error, Result, error::require, options::option};
use hub::trainable::ImportedModel;
use model::Weights;
use train::runs::Pick;

/// The rate at which a pretrained model is fine-tuned, and the steps over which it is reached.
const PRETRAINED_RATE: f64 = 5e-5;
const PRETRAINED_WARMUP_STEPS: i64 = 100;

/// A run and the step of its snapshot, or an imported model that is no run.
enum Origin {
    Run(Box<Run>, u64),
    Text(ImportedModel),
}

impl Origin {
    /// Whether the model was trained elsewhere, or never at a higher rate than such a model takes.
    fn is_pretrained(&self) -> bool {
        match self {
            Self::Text(_) => true,
            Self::Run(run, _) => {
                run.is_imported()
                    || run.config().train.lr.values().iter().all(|&rate| rate <= PRETRAINED_RATE)
            }
        }
    }

    /// The defaults that replace a preset's values, which are meant for random weights.
    fn defaults(&self) -> toml::Table {
        // The warm start would overwrite the model's attention, at a rate of its own.
        let mut defaults = toml::toml! { aids = { warm_start_steps = 0 } };
        if self.is_pretrained() {
            defaults.extend(
                toml::toml! { train = { lr = PRETRAINED_RATE, warmup_steps = PRETRAINED_WARMUP_STEPS } },
            );
        }
        defaults
    }
}

fn open(name: &str, pick: Pick) -> Result<(Origin, Weights)> {
    match (Run::open(name), ImportedModel::open(name)) {
        (Err(Error::Usage(_)), Ok(model)) => {
            require!(
                !matches!(pick, Pick::After(_)),
                "{name} has no experiences; leave out {}",
                option("init-after")
            );
            train::runs::read_weights(&model.weights_file(), model.shape())
                .map(|weights| (Origin::Text(model), weights))
        }
        (run, _) => {
            let run = run?;
            let snapshot = run.snapshot(pick)?;
            let (step, weights) = (snapshot.step, run.weights(snapshot)?);
            Ok((Origin::Run(run.into(), step), weights))
        }
    }
}

fn digest(weights: &Weights) -> String {
    format!("{:x}", Sha256::digest(bytemuck::cast_slice(weights.values())))
}

/// Adds the settings that start training from a run's snapshot or an imported model: the `[init]` section, that model's
/// `[model]` section, and the task settings that its vocabulary needs. Unless a setting says otherwise, there is no
/// warm start, and a pretrained model gets a learning rate that suits it.
pub fn start_from(builder: ConfigBuilder, name: &str, pick: Pick) -> Result<ConfigBuilder> {
    let (origin, weights) = open(name, pick)?;
    let builder = builder.with_defaults(origin.defaults());
    let (builder, step) = match origin {
        Origin::Text(_) => (builder.value("task.encoding", Encoding::Tokens.name().into())?, 0),
        Origin::Run(run, step) => (builder.task(&run.config().task), step as i64),
    };
    let init = toml::toml! { init = { run = name, step = step, sha256 = (digest(&weights)) }
    aids = { structured_start = false } };
    builder.model(&weights.shape().model).table(init)
}

/// Gives a config file that names its start under `[init]` the defaults that [`start_from`] would.
pub fn with_defaults_of_its_start(builder: ConfigBuilder) -> Result<ConfigBuilder> {
    let init = builder.build()?.init;
    if init.run.is_empty() {
        return Ok(builder);
    }
    Ok(builder.with_defaults(open(&init.run, Pick::Step(init.step))?.0.defaults()))
}

pub(super) fn starting_weights(config: &Config) -> Result<Weights> {
    let (mut weights, name) = (Weights::random(&config.shape(), config.seed), &config.init.run);
    if name.is_empty() {
        if config.aids.structured_start {
            structure(&mut weights);
        }
        return Ok(weights);
    }
    let (origin, donor) = open(name, Pick::Step(config.init.step))?;
    require!(
        digest(&donor) == config.init.sha256,
        "{name} does not hold the weights that init.sha256 names; start from it with `train --init {name}`"
    );
    let vocabulary = config.vocabulary();
    let tokens: Vec<Vec<u32>> = match &origin {
        Origin::Run(theirs, _) => {
            require!(
                theirs.config().vocabulary().words() == vocabulary.words(),
                "{name} has another vocabulary; keep its task.encoding, task.group and task.variables"
            );
            (0..vocabulary.words().len() as u32).map(|id| vec![id]).collect()
        }
        Origin::Text(model) => {
            require!(
                config.task.encoding == Encoding::Tokens,
                "{name} reads tokens; keep task.encoding = \"tokens\""
            );
            let tokenizer = model.tokenizer()?;
            vocabulary.words().iter().map(|word| tokenizer.pieces(word)).collect()
        }
    };
    let adopted = weights.adopt(&donor).and_then(|()| weights.adopt_tokens(&donor, &tokens));
    adopted.map(|()| weights).map_err(|error| Error::Usage(format!("{name} {error}")))
}
