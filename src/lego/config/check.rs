//! The limits of a config.

use super::{Config, DeviceName, EngineChoice, StrategyName};
use crate::lego::task::{Encoding, LETTERS, MAX_CLAUSES, MAX_VARIABLES};
use data::{Result, error::require};
use model::Arch;

/// Over all experiences.
const MAX_CHAINS: usize = 300_000_000;
const MAX_TEST_CHAINS: usize = 1_000_000;
const MAX_BATCH: usize = 65_536;
const MAX_COUNT: usize = 1_000_000;
const MAX_MORE_LAYERS: usize = 256;
const MAX_THREADS: usize = 1024;

impl Config {
    /// Refuses settings that are out of range or contradict each other.
    pub fn check(&self) -> Result<()> {
        let Self { task, train, aids, record, compute, .. } = self;
        self.model.check()?;
        self.strategy.check(train.batch, task.supervised)?;
        let experiences = task.story.on(&task.group)?.experiences.len();
        require!(i64::try_from(self.seed).is_ok(), "seed must be at most {}", i64::MAX);
        let counts = [
            ("task.length", task.length, 2, MAX_CLAUSES),
            ("task.train_length", task.train_length, 1, task.length),
            ("task.supervised", task.supervised, 1, task.train_length),
            ("task.variables", task.variables, task.length.max(LETTERS), MAX_VARIABLES),
            ("task.train_chains", task.train_chains, 1, MAX_CHAINS / experiences),
            ("task.test_chains", task.test_chains, 1, MAX_TEST_CHAINS),
            ("train.epoch_steps", train.epoch_steps, 0, MAX_COUNT),
            ("train.batch", train.batch, 1, MAX_BATCH),
            ("train.warmup_steps", train.warmup_steps as usize, 0, MAX_COUNT),
            ("train.cosine_epochs", train.cosine_epochs, 1, MAX_COUNT),
            ("train.extra_layers", train.extra_layers, 0, MAX_MORE_LAYERS),
            ("train.decoy_layers", train.decoy_layers, 0, MAX_MORE_LAYERS),
            ("aids.warm_start_steps", aids.warm_start_steps as usize, 0, MAX_COUNT),
            ("aids.dropout_after_steps", aids.dropout_after_steps as usize, 0, MAX_COUNT),
            ("record.inputs", record.inputs, 1, MAX_TEST_CHAINS),
            ("record.every", record.every, 0, MAX_COUNT),
            ("compute.threads", compute.threads, 0, MAX_THREADS),
        ];
        let epochs = train.epochs.values().iter().map(|&epochs| ("train.epochs", epochs, 1, MAX_COUNT));
        for (key, value, least, most) in counts.into_iter().chain(epochs) {
            let why = if ["task.train_length", "task.supervised"].contains(&key) {
                " (supervised ≤ train_length ≤ length)"
            } else {
                ""
            };
            require!((least..=most).contains(&value), "{key} must be {least} to {most}{why}, not {value}");
        }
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
            (0.0..=1.0).contains(&train.replay),
            "train.replay is a fraction from 0 to 1 (0.01 is 1%), not {}",
            train.replay
        );
        require!(
            train.replay == 0.0 || self.strategy.name != StrategyName::Joint,
            "joint training already has every chain; set train.replay = 0"
        );
        require!(
            train.extra_layers + train.decoy_layers == 0
                || (self.model.arch == Arch::Albert && self.model.blocks() == 1),
            "train.extra_layers and train.decoy_layers run one shared block more often; use model.arch = \"albert\" \
             with one group, or set them to 0"
        );
        require!(
            train.decoy_layers == 0 || self.model.injection,
            "train.decoy_layers needs the input to be injected; set model.injection = true, or train.decoy_layers = 0"
        );
        require!(
            aids.warm_start_steps == 0 || !self.model.causal,
            "the attention warm start rewards looking at later tokens, which a causal model cannot; set \
             aids.warm_start_steps = 0"
        );
        require!(
            aids.warm_start_steps == 0 || task.encoding == Encoding::Tokens,
            "the attention warm start needs task.encoding = \"tokens\"; set aids.warm_start_steps = 0"
        );
        if aids.structured_start {
            let (model, remedy) = (&self.model, "or set aids.structured_start = false");
            require!(
                task.encoding == Encoding::Tokens,
                "the structured start needs position embeddings; use task.encoding = \"tokens\", {remedy}"
            );
            require!(
                model.embedding_width == 0 && model.width % 4 == 0,
                "the structured start splits the width between tokens and positions; use a model.width that 4 \
                 divides and model.embedding_width = 0, {remedy}"
            );
            require!(
                self.init.run.is_empty(),
                "init.run replaces the structured start; leave it out, {remedy}"
            );
        }
        require!(
            compute.engine != EngineChoice::Fused || compute.device == DeviceName::Cpu,
            "the fused engine runs only on the CPU; use compute.engine = \"auto\""
        );
        self.model.check_attention(task.encoding.positions(task.length))?;
        self.shape().check()
    }
}
