//! The tokens that a direction of the residual stream promotes and suppresses.

use tch::Tensor;

use super::residual_path::{centred, directions, matrix, norms_on_stream, through};
use crate::units::AnyUnit;
use data::{Error, Result};
use hub::Checkpoint;
use model::{Output, Wiring, convert};

/// What a unit adds to one logit, relative to the mean of all logits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenWeight {
    /// A token, or a classifier's label.
    pub id: u32,
    pub weight: f32,
    /// For a head, the token that it must attend to for this effect.
    pub source: Option<u32>,
}

/// Both ends of a ranking of tokens. Each list begins with its most extreme.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TokenWeights {
    pub promoted: Vec<TokenWeight>,
    pub suppressed: Vec<TokenWeight>,
}

impl TokenWeights {
    /// The `top` largest of the positive weights, and as many of the negative ones.
    pub(super) fn extremes(mut all: Vec<TokenWeight>, top: usize) -> Self {
        all.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        Self {
            promoted: all.iter().take(top).filter(|row| row.weight > 0.0).copied().collect(),
            suppressed: all.iter().rev().take(top).filter(|row| row.weight < 0.0).copied().collect(),
        }
    }
}

/// The direct path from each feature of a unit to the logits, with every norm's scale held at 1.
pub struct Unembedding {
    /// `[feature, class]`. Adding one number to all logits changes no probability, so each row has a mean of 0.
    pub(super) weights: Tensor,
    /// Whether the classes are the tokens that the model reads.
    pub gives_tokens: bool,
    /// Whether the path is only a sketch of the true one: it passes a norm in every later block, or a
    /// non-linearity of the output head, which is left out.
    pub is_rough: bool,
}

impl Unembedding {
    /// An error if the model has no output head. `None` if the unit has no fixed direction in the residual stream.
    pub fn of(checkpoint: &Checkpoint, unit: &AnyUnit) -> Result<Option<Self>> {
        let (model, head) = (&checkpoint.model, checkpoint.model.head()?);
        let Some((entry, directions)) = directions(model, unit)? else { return Ok(None) };
        let norms = norms_on_stream(model, entry.next_norm..2 * model.layers() + 1);
        let mut directions = norms.chain(&model.final_norm).try_fold(directions, through)?;
        if let Some((map, _)) = &head.hidden {
            directions = directions.f_matmul(&matrix(map)?.f_tr()?)?;
        }
        let mut weights =
            head.norm.iter().try_fold(directions, through)?.f_matmul(&matrix(&head.logits)?.f_tr()?)?;
        let gives_tokens = matches!(head.output, Output::NextToken | Output::MaskedToken);
        if gives_tokens {
            // Many models have more rows than their tokenizer has tokens.
            weights = weights.f_slice(1, 0, checkpoint.tokenizer.vocabulary_size() as i64, 1)?;
        }
        require_finite(&weights, unit)?;
        // A single output is a regression's value, and no logit among others.
        let weights = if weights.size2()?.1 > 1 { centred(&weights, 1)? } else { weights };
        Ok(Some(Self {
            weights,
            gives_tokens,
            is_rough: model.wiring == Wiring::PostNorm || head.hidden.is_some(),
        }))
    }

    /// The ranking of a unit that has one feature, such as a neuron, for an activation of 1.
    pub fn token_weights(&self, top: usize) -> Result<TokenWeights> {
        let weights = convert::to_vec(&self.weights.f_get(0)?)?.into_iter().zip(0..);
        Ok(TokenWeights::extremes(
            weights.map(|(weight, id)| TokenWeight { id, weight, source: None }).collect(),
            top,
        ))
    }
}

pub(super) fn require_finite(values: &Tensor, unit: impl std::fmt::Display) -> Result<()> {
    if convert::is_finite(values)? {
        return Ok(());
    }
    Err(Error::Failed(format!(
        "{unit} gives NaN or infinite values; check the model's weights, or copy them again"
    )))
}
