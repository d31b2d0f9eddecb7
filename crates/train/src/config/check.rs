//! The limits of the settings that every task has.

use super::{DeviceName, EngineChoice, Settings, StrategyName};
use data::{Result, error::require};
use model::{Arch, ModelConfig};

/// The most steps or epochs that a setting may ask for.
pub const MAX_COUNT: usize = 1_000_000;
pub const MAX_TEST_EXAMPLES: usize = 1_000_000;
const MAX_BATCH: usize = 65_536;
const MAX_MORE_LAYERS: usize = 256;
const MAX_THREADS: usize = 1024;

pub fn check_range(key: &str, value: usize, least: usize, most: usize) -> Result<()> {
    require!((least..=most).contains(&value), "{key} must be {least} to {most}, not {value}");
    Ok(())
}

impl Settings<'_> {
    /// Refuses settings that are out of range or contradict each other.
    pub fn check(&self) -> Result<()> {
        let Self { train, record, compute, .. } = self;
        self.model.map(ModelConfig::check).transpose()?;
        self.strategy.check(train.batch, self.model.is_none())?;
        require!(i64::try_from(self.seed).is_ok(), "seed must be at most {}", i64::MAX);
        check_range("train.epoch_steps", train.epoch_steps, 0, MAX_COUNT)?;
        check_range("train.batch", train.batch, 1, MAX_BATCH)?;
        check_range("train.warmup_steps", train.warmup_steps as usize, 0, MAX_COUNT)?;
        check_range("train.cosine_epochs", train.cosine_epochs, 1, MAX_COUNT)?;
        check_range("train.extra_layers", train.extra_layers, 0, MAX_MORE_LAYERS)?;
        check_range("train.decoy_layers", train.decoy_layers, 0, MAX_MORE_LAYERS)?;
        check_range("record.inputs", record.inputs, 1, MAX_TEST_EXAMPLES)?;
        check_range("record.every", record.every, 0, MAX_COUNT)?;
        check_range("compute.threads", compute.threads, 0, MAX_THREADS)?;
        train
            .epochs
            .values()
            .iter()
            .try_for_each(|&epochs| check_range("train.epochs", epochs, 1, MAX_COUNT))?;
        let rates = train.lr.values().iter().map(|&rate| ("train.lr", rate));
        for (key, value) in
            rates.chain([("train.clip", train.clip), ("train.weight_decay", train.weight_decay)])
        {
            require!(
                value >= 0.0 && value.is_finite(),
                "{key} must be a finite number from 0 up, not {value}"
            );
        }
        require!(
            train.betas.iter().all(|beta| (0.0..1.0).contains(beta)),
            "train.betas must be two numbers from 0 to below 1, such as [0.9, 0.999], not {:?}",
            train.betas
        );
        require!(
            !record.mastery || self.model.is_some(),
            "record.mastery is measured only in LEGO's own encoders; set it to false"
        );
        require!(
            (0.0..=1.0).contains(&train.replay),
            "train.replay is a fraction from 0 to 1 (0.01 is 1%), not {}",
            train.replay
        );
        require!(
            train.replay == 0.0 || self.strategy.name != StrategyName::Joint,
            "joint training already has every example; set train.replay = 0"
        );
        require!(
            train.extra_layers + train.decoy_layers == 0
                || self.model.is_some_and(|model| model.arch == Arch::Albert && model.blocks() == 1),
            "train.extra_layers and train.decoy_layers run one shared block more often; use model.arch = \"albert\" \
             with one group, or set them to 0"
        );
        require!(
            train.decoy_layers == 0 || self.model.is_some_and(|model| model.injection),
            "train.decoy_layers needs the input to be injected; set model.injection = true, or train.decoy_layers = 0"
        );
        require!(
            compute.engine != EngineChoice::Fused || compute.device == DeviceName::Cpu,
            "the fused engine runs only on the CPU; use compute.engine = \"auto\""
        );
        Ok(())
    }
}
