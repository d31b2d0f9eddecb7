//! Taking over the weights of a model with another vocabulary, head or number of positions.

use super::Weights;
use crate::{Result, error::require};

const TOKENS: &str = "embedding.tokens.weight";

impl Weights {
    /// Copies all but the token table, and but the head if the donor has none. Errors are about the donor.
    pub(crate) fn adopt(&mut self, donor: &Self) -> Result<()> {
        let (ours, theirs) = (self.shape().clone(), donor.shape());
        require!(
            ours.positions <= theirs.positions,
            "has only {} positions, and the task needs {}; lower task.length",
            theirs.positions,
            ours.positions
        );
        // No tensor's shape shows these.
        let form = |model: &super::ModelConfig| {
            (model.arch, model.heads, model.groups, model.group_blocks, model.pre_norm)
        };
        let alike = form(&ours.model) == form(&theirs.model);
        for parameter in self.parameters().to_vec() {
            if parameter.name == TOKENS || (parameter.name.starts_with("head.") && theirs.classes == 0) {
                continue;
            }
            let is_table = parameter.name == "embedding.positions.weight";
            let fits = |other: &&super::Parameter| {
                other.name == parameter.name
                    && other.shape[usize::from(is_table)..] == parameter.shape[usize::from(is_table)..]
            };
            let found = donor.parameters().iter().find(fits).filter(|_| alike);
            require!(
                found.is_some(),
                "is a model of another shape, with no weights for {}; keep its own sizes",
                parameter.name
            );
            let values =
                &donor.values()[found.map_or(0, |found| found.range.start)..][..parameter.range.len()];
            self.values_mut()[parameter.range].copy_from_slice(values);
        }
        Ok(())
    }

    /// After [`Weights::adopt`]: makes each token the mean of some of the donor's. One with none stays as it is.
    pub(crate) fn adopt_tokens(&mut self, donor: &Self, pieces: &[Vec<u32>]) -> Result<()> {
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
