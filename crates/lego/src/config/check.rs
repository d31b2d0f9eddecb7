//! The limits of a config.

use super::Config;
use crate::task::{Encoding, LETTERS, MAX_CLAUSES, MAX_VARIABLES};
use data::{Result, error::require};
use train::config::{MAX_COUNT, MAX_TEST_EXAMPLES, RunConfig, StrategyName, check_range};

/// Over all experiences.
const MAX_CHAINS: usize = 300_000_000;

impl Config {
    /// Refuses settings that are out of range or contradict each other.
    pub fn check(&self) -> Result<()> {
        let Self { task, aids, .. } = self;
        self.settings().check()?;
        require!(
            self.strategy.name != StrategyName::Generative || task.supervised > 1,
            "a generator learns from two labels in a row; raise task.supervised"
        );
        let experiences = task.story.on(&task.group)?.experiences.len();
        check_range("task.length", task.length, 2, MAX_CLAUSES)?;
        for (key, value, most) in [
            ("train_length", task.train_length, task.length),
            ("supervised", task.supervised, task.train_length),
        ] {
            require!(
                (1..=most).contains(&value),
                "task.{key} must be 1 to {most} (supervised ≤ train_length ≤ length), not {value}"
            );
        }
        check_range("task.variables", task.variables, task.length.max(LETTERS), MAX_VARIABLES)?;
        check_range("task.train_chains", task.train_chains, 1, MAX_CHAINS / experiences)?;
        check_range("task.test_chains", task.test_chains, 1, MAX_TEST_EXAMPLES)?;
        check_range("aids.warm_start_steps", aids.warm_start_steps as usize, 0, MAX_COUNT)?;
        check_range("aids.dropout_after_steps", aids.dropout_after_steps as usize, 0, MAX_COUNT)?;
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
        self.model.check_attention(task.encoding.positions(task.length))?;
        self.shape().check()
    }
}
