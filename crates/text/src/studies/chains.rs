//! A snapshot of a decoder, with the LEGO chains that it was being trained on.

use crate::{
    Run,
    generators::{ChainTexts, Chains, Generator},
};
use data::{Result, analysis::Table, error::require};
use hub::{Checkpoint, Loading};
use interp::prompts::{Masks, TextExample, TokenizedExample};
use model::Output;
use train::runs::Pick;

/// The most test chains that a table rests on.
const CHAINS: usize = 256;
/// The chains in one pass.
pub(super) const BATCH: usize = 32;

pub(super) struct ChainSubject<'a> {
    pub checkpoint: Checkpoint,
    pub task: &'a Chains,
    pub texts: ChainTexts,
}

impl ChainSubject<'_> {
    pub fn chains(&self) -> usize {
        CHAINS.min(self.task.test_examples)
    }

    pub fn tokenize(&self, example: &TextExample) -> Result<TokenizedExample> {
        example.tokenize(&self.checkpoint, "a test chain", Masks::Fixed)
    }

    /// Joins the tables of the start and of the end of each experience of chains.
    pub fn table(run: &Run, measure: impl Fn(&ChainSubject<'_>) -> Result<Table>) -> Result<Table> {
        let (config, mut table) = (run.config(), Table::default());
        for snapshot in run.landmarks() {
            let experience = &config.experiences[run.index_at(snapshot)?];
            let Some(Generator::Lego(task)) = experience.generator() else { continue };
            let checkpoint = run.checkpoint(Pick::Step(snapshot.step), Loading::default())?;
            require!(
                checkpoint.model.output()? == Output::NextToken,
                "the tables `chain_accuracy` and `carriers` are for decoders; leave them out of this study"
            );
            let subject =
                ChainSubject { checkpoint, task, texts: task.open(experience.seed.unwrap_or(config.seed))? };
            table.append(&[("snapshot".to_owned(), snapshot.label.clone())], &measure(&subject)?);
        }
        Ok(table)
    }
}
