//! Taking over the weights of a model with another vocabulary, head or number of positions.

use super::{Arch, ModelConfig, Weights};
use data::{Result, error::require};

const TOKENS: &str = "embedding.tokens.weight";

/// The settings under which a model cannot use a donor's weights, as `key = the donor's (not ours)`.
fn changed_sizes(ours: &ModelConfig, donor: &ModelConfig) -> Vec<String> {
    // ALBERT runs its blocks to any depth, and BERT can leave out its last layers.
    let layers = (ours.arch == Arch::Bert && ours.layers > donor.layers).then_some("layers");
    let keys =
        ["arch", "heads", "groups", "group_blocks", "pre_norm", "width", "feed_forward", "embedding_width"];
    let [ours, donor] = [ours, donor].map(|model| serde_json::json!(model));
    let changed = keys.into_iter().chain(layers).filter(|&key| ours[key] != donor[key]);
    changed.map(|key| format!("model.{key} = {} (not {})", donor[key], ours[key])).collect()
}

impl Weights {
    /// Copies the donor's weights, except for the token table, and for the head if the donor has none. Errors are
    /// phrases that follow the donor's name.
    pub fn adopt(&mut self, donor: &Self) -> Result<()> {
        let (ours, theirs) = (self.shape().clone(), donor.shape());
        require!(
            ours.positions <= theirs.positions,
            "has only {} positions, and the task needs {}; lower task.length",
            theirs.positions,
            ours.positions
        );
        let changed = changed_sizes(&ours.model, &theirs.model);
        require!(
            changed.is_empty(),
            "is a model of another shape, with {}; keep its own settings, or train from random weights",
            changed.join(" and ")
        );
        for parameter in self.parameters().to_vec() {
            if parameter.name == TOKENS || (parameter.name.starts_with("head.") && theirs.classes == 0) {
                continue;
            }
            let is_table = parameter.name == "embedding.positions.weight";
            let fits = |other: &&super::Parameter| {
                other.name == parameter.name
                    && other.shape[usize::from(is_table)..] == parameter.shape[usize::from(is_table)..]
            };
            let found = donor.parameters().iter().find(fits);
            require!(
                found.is_some(),
                "is a model of another shape, with no weights for {}; keep its own {}",
                parameter.name,
                if parameter.name.starts_with("head.") { "task.group" } else { "task.encoding" }
            );
            let values =
                &donor.values()[found.map_or(0, |found| found.range.start)..][..parameter.range.len()];
            self.values_mut()[parameter.range].copy_from_slice(values);
        }
        Ok(())
    }

    /// After [`Weights::adopt`], sets each token's embedding to the mean of the donor's embeddings of its `pieces`. A
    /// token with no pieces keeps its embedding.
    pub fn adopt_tokens(&mut self, donor: &Self, pieces: &[Vec<u32>]) -> Result<()> {
        require!(
            pieces.iter().flatten().all(|&id| (id as usize) < donor.shape().vocabulary),
            "has a tokenizer with more tokens than the model; import it with its own tokenizer"
        );
        let (width, table) = (donor.shape().model.table_width(), donor.at(donor.layout().tokens));
        let rows = self.get_mut(TOKENS).unwrap_or_default().chunks_exact_mut(width);
        for (row, ids) in rows.zip(pieces).filter(|(_, ids)| !ids.is_empty()) {
            for (column, value) in row.iter_mut().enumerate() {
                *value =
                    ids.iter().map(|&id| table[id as usize * width + column]).sum::<f32>() / ids.len() as f32;
            }
        }
        Ok(())
    }
}
