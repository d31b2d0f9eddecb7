//! A pretrained model with the vocabulary of a task. In a small model, the token tables are most of the work of a step.

use tch::Tensor;

use super::start::{is_classifier, word_tokenizer};
use crate::{Checkpoint, Origin, TextTokenizer, side_files::SideFiles};
use data::{Result, error::require};
use model::NamedParameter;

impl Checkpoint {
    /// For each token of a tokenizer of words, the tokens of this model that stand for it.
    fn pieces_of(&self, words: &TextTokenizer) -> Result<Vec<Vec<i64>>> {
        let roles = [
            TextTokenizer::start_id,
            TextTokenizer::end_id,
            TextTokenizer::separator_id,
            TextTokenizer::mask_id,
            TextTokenizer::padding_id,
        ];
        let pieces = |id: u32| -> Result<Vec<i64>> {
            let word = words.token(id).unwrap_or_default();
            let pieces = match words.is_special(id) {
                true => {
                    let own = roles.iter().filter(|role| role(words) == Some(id));
                    own.chain(&roles).find_map(|role| role(&self.tokenizer)).into_iter().collect()
                }
                false => self.ids_of(&format!(" {word}"))?,
            };
            require!(
                !pieces.is_empty(),
                "the tokenizer of {} has no token for `{word}`; leave init.only_words out",
                self.source
            );
            Ok(pieces.into_iter().map(i64::from).collect())
        };
        (0..words.vocabulary_size() as u32).map(pieces).collect()
    }

    /// This model with one token for each of `words`, and no others. A word gets the rows of the token that it is after
    /// a space, or the mean of those of its pieces.
    pub fn with_only_words(mut self, words: &[String]) -> Result<Self> {
        let origin = self.take_stored()?;
        let mut whole = origin.whole.share(origin.loading);
        require!(
            self.numbering.after_padding.is_none(),
            "{} numbers its positions from its padding token, so it needs its own vocabulary; leave init.only_words out",
            self.source
        );
        let (tokenizer, tokenizer_files) = word_tokenizer(words, &whole.config, &self.model)?;
        let pieces = self.pieces_of(&tokenizer)?;

        let has_classes = self.model.output().is_ok_and(is_classifier);
        let is_by_word =
            |table: &NamedParameter| table.is_by_token() && !(has_classes && table.name.starts_with("head."));
        for NamedParameter { stored_name, tensor, .. } in
            self.model.named_parameters().iter().filter(|table| is_by_word(table))
        {
            let row = |ids: &Vec<i64>| {
                let ids = Tensor::from_slice(ids).f_to_device(tensor.device())?;
                Ok(tensor.f_index_select(0, &ids)?.f_mean_dim(0, false, None)?)
            };
            whole.tensors.supply(
                stored_name,
                Tensor::f_stack(&pieces.iter().map(row).collect::<Result<Vec<_>>>()?, 0)?,
            );
        }
        whole.config["vocab_size"] = pieces.len().into();
        for (role, id) in
            [("pad", tokenizer.padding_id()), ("bos", tokenizer.start_id()), ("eos", tokenizer.end_id())]
        {
            whole.config[format!("{role}_token_id")] = id.into();
        }
        // It names tokens by their old ids.
        whole.generation_config = SideFiles::of_json([]);
        let loaded = whole.read()?;
        whole.tensors.drop_unused();
        let checkpoint = Self::new(&self.source, whole.config.clone(), loaded, tokenizer, origin.loading)?;
        let origin =
            Origin { base: whole.share(origin.loading), whole, tokenizer_files, on_hub: None, ..origin };
        Ok(Self { origin: Some(origin), ..checkpoint })
    }
}
