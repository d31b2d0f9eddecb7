//! Which model a saved direction or dictionary belongs to. Names change when folders move, so weights decide.

use serde::{Deserialize, Serialize};
use tch::{Kind, Tensor};

use crate::{Checkpoint, RunSnapshot};
use data::Result;
use model::{ModuleKind, convert::to_vec};

const SAMPLED_WEIGHTS: usize = 256;
/// Unrelated models share half of the signs, give or take 0.03.
const SIGNS_SHARED_BY_A_FINE_TUNE: f64 = 0.8;
const DIGITS_OF_A_WEIGHT: usize = 4;

/// How a model is related to the one that something was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    Same,
    /// One of the two was trained on from the other, or both from one parent.
    FineTuned,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelIdentity {
    /// What the user called the model.
    pub name: String,
    /// A fixed sample of the layers' matrices, in hexadecimal. It is rounded to bfloat16, so that the precision in
    /// which a model is loaded makes no difference.
    weights: String,
    /// Of a snapshot's run. A small model can change most of its signs between two snapshots.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    lineage: Option<String>,
}

impl ModelIdentity {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let mut matrices = checkpoint.model.named_parameters();
        matrices.retain(|parameter| {
            matches!(parameter.module.part, ModuleKind::Attention | ModuleKind::FeedForward)
                && parameter.tensor.dim() == 2
                && !parameter.is_low_rank()
        });
        let sample = (0..SAMPLED_WEIGHTS).map(|index| {
            let matrix = &matrices[index * matrices.len() / SAMPLED_WEIGHTS].tensor;
            let ((rows, columns), index) = (matrix.size2()?, index as i64);
            // Two primes, which spread the sample over any shape.
            matrix.f_get(index * 7919 % rows)?.f_get(index * 104_729 / 7 % columns)?.f_to_kind(Kind::BFloat16)
        });
        let values = to_vec(&Tensor::f_stack(&sample.collect::<std::result::Result<Vec<_>, _>>()?, 0)?)?;
        let weights = values.iter().map(|value| format!("{:04x}", value.to_bits() >> 16)).collect();
        let lineage = checkpoint.snapshot.as_ref().and_then(RunSnapshot::lineage);
        Ok(Self { name: checkpoint.source.clone(), weights, lineage })
    }

    pub fn kinship(&self, checkpoint: &Checkpoint) -> Result<Kinship> {
        let other = Self::of(checkpoint)?;
        let shared = self.signs().zip(other.signs()).filter(|(own, other)| own == other).count();
        let is_one_run = self.lineage.is_some() && self.lineage == other.lineage;
        Ok(if self.weights == other.weights {
            Kinship::Same
        } else if is_one_run || shared as f64 >= SIGNS_SHARED_BY_A_FINE_TUNE * SAMPLED_WEIGHTS as f64 {
            Kinship::FineTuned
        } else {
            Kinship::Other
        })
    }

    fn signs(&self) -> impl Iterator<Item = bool> {
        self.weights.bytes().step_by(DIGITS_OF_A_WEIGHT).map(|first_digit| first_digit >= b'8')
    }
}
