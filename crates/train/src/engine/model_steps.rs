//! The gradient of any model. Autograd takes the layers. The two tables with a row for each token are done by hand,
//! straight into the gradient, since autograd would make and add a copy of each in every step.

use tch::{Kind, Tensor};

use super::{
    head::{self, Logits},
    inputs::{packed, piece_bytes, pieces_within},
    own_loss::own_loss,
    sums::Sums,
};
use data::{Result, error::require};
use kernels::{Batch, Loss};
use model::{Backward, Model, ModuleKind, NamedParameter, Noise, Trainable};

const TOKEN_TABLE: &str = "embedding.tokens";

pub(super) struct ModelSteps {
    weights: Trainable,
    /// The bfloat16 copy of the trained weights, if the products use one.
    pub rounded: Option<Tensor>,
    /// The model that steps run.
    learner: Model,
    /// The parameters that autograd differentiates, by name.
    leaves: Vec<(String, Tensor)>,
    /// Kept between steps, since fresh memory of that size is slow to get.
    logits: Option<Tensor>,
    pub piece_bytes: usize,
}

/// Whether bfloat16 steps round a parameter. Tables, norms, biases and low-rank factors stay in f32. So do the
/// queries and keys, whose errors the softmax magnifies.
fn is_rounded(parameter: &NamedParameter) -> bool {
    let is_matrix = parameter.tensor.dim() == 2 && !parameter.is_low_rank();
    let is_in_a_layer = matches!(parameter.module.part, ModuleKind::Attention | ModuleKind::FeedForward);
    let makes_scores = [".query.", ".key."].iter().any(|part| parameter.name.contains(part));
    is_matrix && (is_in_a_layer && !makes_scores || parameter.name == "head.logits.weight")
}

impl ModelSteps {
    pub fn new(weights: &Trainable, in_bf16: bool) -> Result<Self> {
        weights.model().head()?;
        let rounded = in_bf16.then(|| weights.values().f_to_kind(Kind::BFloat16)).transpose()?;
        let exact_views = weights.views(weights.values())?;
        let rounded_views = rounded.as_ref().map(|rounded| weights.views(rounded)).transpose()?;
        let mut leaves = Vec::new();
        let mut learner = weights.model().map_parameters(|parameter| {
            let rounded_views = rounded_views.as_ref().filter(|_| is_rounded(parameter));
            let Some(index) = weights.index_of(&parameter.name) else {
                let kind = if rounded_views.is_some() { Kind::BFloat16 } else { parameter.tensor.kind() };
                return Ok(parameter.tensor.f_to_kind(kind)?);
            };
            let view = &rounded_views.unwrap_or(&exact_views)[index];
            if !parameter.is_by_token() && !view.requires_grad() {
                leaves.push((parameter.name.clone(), view.f_set_requires_grad(true)?));
            }
            Ok(view.shallow_clone())
        })?;
        for matrix in learner.blocks.iter_mut().flat_map(|block| block.matrices_mut()) {
            matrix.rounds_input = in_bf16;
            matrix.prepare_for_tuning()?;
        }
        learner.head.iter_mut().for_each(|head| head.logits.rounds_input = in_bf16);
        Ok(Self {
            weights: weights.clone(),
            rounded,
            piece_bytes: piece_bytes(&learner),
            learner,
            leaves,
            logits: None,
        })
    }

    pub fn check(&self, batch: &Batch, supervised: usize) -> Result<()> {
        require!(
            batch.target_places(supervised).next().is_some(),
            "no example of the batch has anything to predict"
        );
        batch.check_for(&self.learner)
    }

    /// Overwrites the gradient, and returns the loss.
    pub fn backward(
        &mut self,
        batch: &Batch,
        supervised: usize,
        loss: Loss<'_>,
        noise: Noise,
        gradient: &Tensor,
    ) -> Result<Tensor> {
        let (mut sums, mut values) = (Sums::new(&self.weights, gradient)?, Vec::new());
        let (head, mut memory) = (self.learner.head()?, self.logits.take());
        let share = 1.0 / batch.target_places(supervised).count() as f64;
        for inputs in pieces_within(&self.learner, batch, self.piece_bytes)? {
            let (first, piece) = (inputs.start, batch.select(&Vec::from_iter(inputs)));
            let loss_of = |features: &Tensor| {
                if let Loss::CrossEntropy = loss {
                    return Logits::new(head, features, &mut memory)?
                        .through_cap(|logits| logits.cross_entropy(&piece.target_labels(supervised), share));
                }
                // In memory of their own, since the caller may keep them.
                Logits::new(head, features, &mut None)?.through_cap(|logits| {
                    let logits = logits.values()?.f_detach()?.f_set_requires_grad(true)?;
                    let own = own_loss(loss, &piece, first, supervised, &logits)?;
                    let (objective, value) = own.expect("the loss is the caller's own");
                    Ok((value, Tensor::f_run_backward(&[objective], &[logits], false, false)?.remove(0)))
                })
            };
            if piece.readouts() > 0 {
                values.push(self.add_piece(&piece, supervised, noise.skip(first), loss_of, &mut sums)?);
            }
        }
        sums.finish()?;
        self.logits = memory;
        Ok(Tensor::f_stack(&values, 0)?.f_sum(None)?)
    }

    /// `loss_of` takes what the last matrix reads, and gives the loss and its gradient at that matrix's results.
    fn add_piece(
        &self,
        piece: &Batch,
        supervised: usize,
        noise: Noise,
        loss_of: impl FnOnce(&Tensor) -> Result<(Tensor, Tensor)>,
        sums: &mut Sums<'_>,
    ) -> Result<Tensor> {
        let (mut model, dropout) = (self.learner.clone(), *self.weights.dropout());
        let mut input = packed(&model, piece, supervised, &dropout)?;
        // The pass reads a table that has one row for each token of the piece.
        let (ids, trains_table) =
            (input.row.tokens.f_flatten(0, -1)?, self.weights.index_of(TOKEN_TABLE).is_some());
        let rows = model.embedding.tokens.f_index_select(0, &ids)?.f_set_requires_grad(trains_table)?;
        model.embedding.tokens = model.embedding.tokens.with_values(rows.shallow_clone());
        input.row.tokens =
            Tensor::f_arange(ids.size1()?, (Kind::Int64, ids.device()))?.f_view_as(&input.row.tokens)?;

        let (head, states) = (model.head()?, model.packed_states(&input, Some((noise, dropout)))?);
        let features = head.features(&states, Backward::Gradient)?;
        let (value, slopes) = loss_of(&features)?;
        let Some(at_features) = head::backward(&head.logits, &features, &slopes, sums)? else {
            return Ok(value);
        };
        drop(slopes);

        let leaves =
            Vec::from_iter(self.leaves.iter().map(|(_, leaf)| leaf).chain(trains_table.then_some(&rows)));
        let objective = features.f_mul(&at_features)?.f_sum(None)?;
        let mut slopes = Tensor::f_run_backward(&[objective], &leaves, false, false)?.into_iter();
        for ((name, _), slope) in self.leaves.iter().zip(slopes.by_ref()).filter(|(_, slope)| slope.defined())
        {
            sums.add(name, &slope)?;
        }
        slopes.try_for_each(|slope| sums.add_to_rows(TOKEN_TABLE, &ids, &slope))?;
        Ok(value)
    }
}
