//! The gradient of any model. Autograd takes the layers. The two tables with a row for each token are done by hand,
//! straight into the gradient, since autograd would make and add a copy of each in every step.
//!
//! Shapes: T targets, C classes, D width.

use tch::{Device, Kind, Tensor};

use super::{
    head::{cross_entropy, own_loss},
    inputs::{at_targets, model_input, pieces},
};
use data::{Result, error::require};
use kernels::{Batch, Loss};
use model::{Backward, Model, ModuleKind, NamedParameter, NoHook, Noise, Pass, Trainable};

const TOKEN_TABLE: &str = "embedding.tokens";
const LAST_MATRIX: &str = "head.logits.weight";
const LAST_BIAS: &str = "head.logits.bias";

pub(super) struct ModelSteps {
    weights: Trainable,
    /// The bfloat16 copy of the trained weights, if the products use one.
    pub rounded: Option<Tensor>,
    /// The model that steps run.
    learner: Model,
    /// The parameters that autograd differentiates, each with its index among the trained ones.
    leaves: Vec<(usize, Tensor)>,
}

/// Whether bfloat16 steps round a parameter. Tables, norms, biases and low-rank factors stay in f32.
fn is_rounded(parameter: &NamedParameter) -> bool {
    let is_in_a_layer = matches!(parameter.module.part, ModuleKind::Attention | ModuleKind::FeedForward);
    parameter.name == LAST_MATRIX
        || is_in_a_layer && parameter.tensor.dim() == 2 && parameter.name.ends_with(".weight")
}

/// The gradient's part for each trained parameter. A step's first term overwrites a part, which saves clearing it.
struct Sums {
    parts: Vec<Tensor>,
    is_begun: Vec<bool>,
}

impl Sums {
    fn add(&mut self, index: usize, term: &Tensor) -> Result<()> {
        match std::mem::replace(&mut self.is_begun[index], true) {
            true => drop(self.parts[index].f_add_(term)?),
            false => self.parts[index].f_copy_(term)?,
        }
        Ok(())
    }

    /// Adds the product of two matrices.
    fn add_product(&mut self, index: usize, left: &Tensor, right: &Tensor) -> Result<()> {
        if left.kind() != Kind::Float {
            return self.add(index, &left.f_mm(right)?);
        }
        let sum = &mut self.parts[index];
        drop(match std::mem::replace(&mut self.is_begun[index], true) {
            true => sum.f_addmm_(left, right)?,
            false => left.f_mm_out(sum, right)?,
        });
        Ok(())
    }

    fn add_rows(&mut self, index: usize, rows: &Tensor, terms: &Tensor) -> Result<()> {
        self.begin(index)?;
        let sum = &mut self.parts[index];
        // On each device, this is the operation that adds the terms of a repeated row in a fixed order.
        drop(match sum.device() {
            Device::Cpu => sum.f_index_add_(0, rows, terms)?,
            _ => sum.f_index_put_(&[Some(rows)], terms, true)?,
        });
        Ok(())
    }

    fn begin(&mut self, index: usize) -> Result<()> {
        if !std::mem::replace(&mut self.is_begun[index], true) {
            drop(self.parts[index].f_zero_()?);
        }
        Ok(())
    }
}

impl ModelSteps {
    pub fn new(weights: &Trainable, in_bf16: bool) -> Result<Self> {
        weights.model().head()?;
        let rounded = in_bf16.then(|| weights.values().f_to_kind(Kind::BFloat16)).transpose()?;
        let exact_views = weights.views(weights.values())?;
        let rounded_views = rounded.as_ref().map(|rounded| weights.views(rounded)).transpose()?;
        let mut leaves = Vec::<(usize, Tensor)>::new();
        let learner = weights.model().map_parameters(|parameter| {
            let rounded_views = rounded_views.as_ref().filter(|_| is_rounded(parameter));
            let Some(index) = weights.index_of(&parameter.name) else {
                let kind = if rounded_views.is_some() { Kind::BFloat16 } else { parameter.tensor.kind() };
                return Ok(parameter.tensor.f_to_kind(kind)?);
            };
            let view = &rounded_views.unwrap_or(&exact_views)[index];
            if ![TOKEN_TABLE, LAST_MATRIX, LAST_BIAS].contains(&parameter.name.as_str())
                && !view.requires_grad()
            {
                leaves.push((index, view.f_set_requires_grad(true)?));
            }
            Ok(view.shallow_clone())
        })?;
        Ok(Self { weights: weights.clone(), rounded, learner, leaves })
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
        &self,
        batch: &Batch,
        supervised: usize,
        loss: Loss<'_>,
        noise: Noise,
        gradient: &Tensor,
    ) -> Result<Tensor> {
        let parts = self.weights.views(gradient)?;
        let (mut sums, mut values) = (Sums { is_begun: vec![false; parts.len()], parts }, Vec::new());
        let share = 1.0 / batch.target_places(supervised).count() as f64;
        for inputs in pieces(&self.learner, batch)? {
            let (first, piece) = (inputs.start, batch.select(&Vec::from_iter(inputs)));
            let at_logits = |logits: Tensor| {
                if let Loss::CrossEntropy = loss {
                    return cross_entropy(logits, &piece.target_labels(supervised), share);
                }
                let logits = logits.f_to_kind(Kind::Float)?.f_set_requires_grad(true)?;
                let own = own_loss(loss, &piece, first, supervised, &logits)?;
                let (objective, value) = own.expect("the loss is the caller's own");
                Ok((value, Tensor::f_run_backward(&[objective], &[logits], false, false)?.remove(0)))
            };
            if piece.readouts() > 0 {
                values.push(self.add_piece(&piece, supervised, noise.skip(first), at_logits, &mut sums)?);
            }
        }
        (0..sums.parts.len()).try_for_each(|index| sums.begin(index))?;
        Ok(Tensor::f_stack(&values, 0)?.f_sum(None)?)
    }

    /// `at_logits` turns the logits, `[T, C]`, into the loss and its gradient.
    fn add_piece(
        &self,
        piece: &Batch,
        supervised: usize,
        noise: Noise,
        at_logits: impl FnOnce(Tensor) -> Result<(Tensor, Tensor)>,
        sums: &mut Sums,
    ) -> Result<Tensor> {
        let (mut model, table) = (self.learner.clone(), self.weights.index_of(TOKEN_TABLE));
        let mut input = model_input(piece, supervised, model.device())?;
        // The pass reads a table that has one row for each token of the piece.
        let ids = input.tokens.f_flatten(0, -1)?;
        let rows = model.embedding.tokens.f_index_select(0, &ids)?.f_set_requires_grad(table.is_some())?;
        model.embedding.tokens = model.embedding.tokens.with_values(rows.shallow_clone());
        input.tokens =
            Tensor::f_arange(ids.size1()?, (Kind::Int64, ids.device()))?.f_view_as(&input.tokens)?;

        let mut hook = NoHook;
        let mut pass = Pass::new(&model, &input, &mut hook)?;
        pass.noise = Some((noise, *self.weights.dropout()));
        let features =
            model.head()?.features(&at_targets(&pass.run()?, piece, supervised)?, Backward::Gradient)?;
        let (value, at_features) = self.add_head(&features, at_logits, sums)?;
        let Some(at_features) = at_features else { return Ok(value) };

        let leaves = Vec::from_iter(self.leaves.iter().map(|(_, leaf)| leaf).chain(table.map(|_| &rows)));
        let objective = features.f_mul(&at_features)?.f_sum(None)?;
        let slopes = Tensor::f_run_backward(&[objective], &leaves, false, false)?;
        let mut slopes = slopes.into_iter();
        for ((index, _), slope) in
            self.leaves.iter().zip(slopes.by_ref()).filter(|(_, slope)| slope.defined())
        {
            sums.add(*index, &slope)?;
        }
        table.zip(slopes.next()).map(|(table, slope)| sums.add_rows(table, &ids, &slope)).transpose()?;
        Ok(value)
    }

    /// Goes through the last matrix and back. Returns the loss, and its gradient at the features if they need one.
    fn add_head(
        &self,
        features: &Tensor,
        at_logits: impl FnOnce(Tensor) -> Result<(Tensor, Tensor)>,
        sums: &mut Sums,
    ) -> Result<(Tensor, Option<Tensor>)> {
        let last = &self.learner.head()?.logits;
        let read = features.f_detach()?; // [T, D]
        let (value, slopes) = at_logits(last.apply(&read)?)?;
        if let Some(index) = self.weights.index_of(LAST_BIAS) {
            sums.add(index, &slopes.f_sum_dim_intlist(0, false, Kind::Float)?)?;
        }
        let slopes = slopes.f_to_kind(last.weight.kind())?;
        if let Some(index) = self.weights.index_of(LAST_MATRIX) {
            sums.add_product(index, &slopes.f_tr()?, &read.f_to_kind(slopes.kind())?)?;
        }
        let at_features = features.requires_grad().then(|| slopes.f_mm(&last.weight)?.f_to_kind(Kind::Float));
        Ok((value, at_features.transpose()?))
    }
}
