//! How much disk a run needs.

use std::path::Path;

use super::TextTask;
use data::{Error, Result, store::free_bytes};
use train::{FRAMES, Plan, config::StrategyName, runs::FRAME_INPUTS};

/// About what one token of the vocabulary takes in a tokenizer's files, and one row in a log.
const TOKEN_BYTES: u64 = 100;
const ROW_BYTES: u64 = 160;

/// A run's bytes on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUse {
    pub finished: u64,
    /// While the run trains, it also holds the state that it would resume from.
    pub peak: u64,
}

/// A size as people read it.
pub fn readable_bytes(bytes: u64) -> String {
    match bytes {
        ..1_000_000 => format!("{} kB", bytes.div_ceil(1000)),
        1_000_000..1_000_000_000 => format!("{:.0} MB", bytes as f64 / 1e6),
        _ => format!("{:.1} GB", bytes as f64 / 1e9),
    }
}

fn bytes_in(path: &Path) -> u64 {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

impl TextTask {
    /// An estimate, from the sizes of the model and of its captures.
    pub fn disk_use(&self) -> Result<DiskUse> {
        let (config, plan, model) = (&self.config, Plan::new(self), &self.opened.checkpoint.model);
        let (sets, trained) = (config.experiences.len() as u64, 4 * self.trained_parameters() as u64);
        // A file holds a shared block once for each layer.
        let repeats = (model.layers() / model.blocks.len()) as u64;
        let in_blocks = model.named_parameters().into_iter().filter(|one| one.name.starts_with("blocks."));
        let repeated = (repeats - 1) * in_blocks.map(|one| one.tensor.numel() as u64).sum::<u64>();
        let tokenizer = TOKEN_BYTES * self.opened.checkpoint.tokenizer.vocabulary_size() as u64;
        let whole = 4 * (self.parameters() as u64 + repeated) + tokenizer;
        let later = if config.lora.is_some() { repeats * trained } else { whole };
        let snapshots = sets + plan.epochs().checked_div(config.record.every).unwrap_or(0) as u64;

        let capture = |inputs: usize| {
            let captured = self.examples().iter().filter(|_| config.record.capture);
            captured.map(|set| self.watched.capture_bytes(model, &set.name, inputs)).sum::<Result<u64>>()
        };
        let frames = plan.epochs().min(FRAMES) as u64;
        let captures = (snapshots + 1) * capture(config.record.inputs)? + frames * capture(FRAME_INPUTS)?;
        let evaluations = (0..sets as usize).map(|index| {
            let steps = plan.end_of(index) - index.checked_sub(1).map_or(0, |earlier| plan.end_of(earlier));
            1 + steps
                .checked_div(config.record.evaluate_every.at(index))
                .unwrap_or(config.train.epochs.at(index) as u64)
        });
        let logs = evaluations.sum::<u64>() * sets * (1 + model.layers() * model.heads()) as u64 * ROW_BYTES;
        let finished = whole + snapshots * later + captures + logs;

        let moments = config.train.rule().moments() as u64;
        let remembered = match config.strategy.name {
            StrategyName::Ewc => 2,
            StrategyName::Lwf | StrategyName::Attention | StrategyName::Generative => 1,
            _ => 0,
        };
        // A new state is written before the old one goes, but never while the last snapshot is.
        let state = (1 + moments + remembered) * trained;
        Ok(DiskUse { finished, peak: finished + state + state.saturating_sub(later) })
    }

    /// Refuses a run that the folder's disk has no room for.
    pub(super) fn check_disk(&self, folder: &Path) -> Result<()> {
        let (needed, free) = (self.disk_use()?.peak.saturating_sub(bytes_in(folder)), free_bytes(folder)?);
        if needed <= free {
            return Ok(());
        }
        let problem = format!(
            "the run needs about {} of disk space, and {} is free; make room, choose a folder on another disk, or save \
             less with record.every = 0, record.capture = false or [lora]",
            readable_bytes(needed),
            readable_bytes(free)
        );
        Err(Error::file(folder, problem))
    }
}
