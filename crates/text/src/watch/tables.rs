//! Tidy tables about a whole run on text.

use serde::Serialize;
use serde_json::json;

use super::{TestSets, fourier, watched::prompts_of};
use crate::{Experience, Run};
use data::{
    Result,
    analysis::{NamedTables, Table, mean},
    store::TABLES_FORMAT,
};
use hub::Checkpoint;
use interp::{diff::CosineRow, observe};
use train::runs::Snapshot;

/// How alike one layer's attention is in two snapshots: the mean over its heads of what `diff` reports for each.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LayerCosine {
    pub layer: usize,
    /// Without the attention on the sinks: a decoder's first token, or an encoder's `[CLS]` and `[SEP]`.
    pub attention_cosine: Option<f64>,
    /// The same, after uniform attention is subtracted.
    pub attention_cosine_centered: Option<f64>,
    pub attention_cosine_with_sinks: Option<f64>,
}

/// Each layer's cosine on at most `count` test examples of an experience.
pub fn layer_cosines(
    checkpoints: [&Checkpoint; 2],
    experience: &Experience,
    count: usize,
) -> Result<Vec<LayerCosine>> {
    let prompts = prompts_of(&experience.watched(checkpoints[0], count)?);
    let separator = checkpoints[0].tokenizer.separator_id();
    let heads = observe::attention_cosine(checkpoints.map(Checkpoint::model), &prompts, separator)?;
    let layer = |heads: &[CosineRow]| {
        let over_heads =
            |value: fn(&CosineRow) -> Option<f64>| mean(&Vec::from_iter(heads.iter().filter_map(value)));
        LayerCosine {
            layer: heads[0].layer,
            attention_cosine: over_heads(|head| head.cosine),
            attention_cosine_centered: over_heads(|head| head.centered_cosine),
            attention_cosine_with_sinks: over_heads(|head| head.cosine_with_sinks),
        }
    };
    Ok(heads.chunk_by(|a, b| a.layer == b.layer).map(layer).collect())
}

fn labels<const N: usize>(pairs: [(&str, &String); N]) -> [(String, String); N] {
    pairs.map(|(column, value)| (column.to_owned(), value.clone()))
}

impl TestSets<'_> {
    fn signatures(&self) -> Result<Table> {
        let (config, mut table) = (self.run.config(), Table::default());
        for snapshot in self.run.landmarks() {
            let checkpoint = self.checkpoint(snapshot.step)?;
            for experience in &self.experiences {
                let inputs = experience.watched(&checkpoint, config.record.inputs)?;
                let separator = checkpoint.tokenizer.separator_id();
                let layers =
                    observe::signatures(&checkpoint.model, &inputs, &config.all_signatures(), separator)?;
                let place = labels([("snapshot", &snapshot.label), ("tested_on", &experience.name)]);
                layers.iter().zip(1..).for_each(|(scores, layer)| table.append(&place, &scores.rows(layer)));
            }
        }
        Ok(table)
    }

    fn cosines(&self) -> Result<Table> {
        let mut table = Table::default();
        for ([from, to], is_on_every_set) in Snapshot::pairs_to_compare(&self.run.landmarks()) {
            let checkpoints = [self.checkpoint(from.step)?, self.checkpoint(to.step)?];
            for (experience, number) in self.experiences.iter().zip(1..) {
                if is_on_every_set || [from.trained_on, to.trained_on].contains(&number) {
                    let layers =
                        layer_cosines(checkpoints.each_ref(), experience, self.run.config().record.inputs)?;
                    let place =
                        labels([("from", &from.label), ("to", &to.label), ("tested_on", &experience.name)]);
                    table.append(&place, &Table::of(layers));
                }
            }
        }
        Ok(table)
    }
}

/// Each head's signatures and general scores at the start and at the end of each experience, on every test set.
pub fn signatures_table(run: &Run) -> Result<Table> {
    TestSets::on_cpu(run)?.signatures()
}

/// The attention cosine between the start and the ends of experiences, by test set and layer.
pub fn cosine_table(run: &Run) -> Result<Table> {
    TestSets::on_cpu(run)?.cosines()
}

/// One row that describes the run.
fn about_table(run: &Run) -> Table {
    let config = run.config();
    Table::of([json!({
        "run": run.name(), "model": config.start_name(), "experiences": config.names().join(", "),
        "strategy": config.strategy.name, "replay": config.train.replay, "seed": config.seed,
        "inputs": config.record.inputs, "test_examples": config.record.test_examples, "format": TABLES_FORMAT,
    })])
}

/// All that `analyze` writes of a run: each table under its file's name, and any warnings.
pub fn analysis(run: &Run) -> Result<(NamedTables, Vec<String>)> {
    let (sets, spectra) = (TestSets::on_cpu(run)?, fourier::Spectra::of(run)?);
    let tables = [
        ("accuracy", run.accuracy()?),
        ("signatures", sets.signatures()?),
        ("training", run.signatures()?),
        ("cosine", sets.cosines()?),
        ("fourier", spectra.shares),
        ("fourier_top", spectra.top),
        ("metrics", Table::of(run.metrics()?)),
        ("run", about_table(run)),
    ];
    let warnings = sets.warning()?.into_iter().chain(spectra.warning).collect();
    Ok((tables.map(|(name, table)| (format!("{name}.csv"), table)).into(), warnings))
}
