//! DER++ (Buzzega et al., arXiv 2004.07211): one sample of the buffer is held to the logits that it once
//! had, and another to its labels.

mod kept;
mod loss;

use ndarray::{Array3, Axis};
use tch::{Device, Tensor};

use super::{Step, Strategy, buffer::Buffer, ensure_fits};
use crate::{
    Drawn, Task,
    engine::{Batch, Engine, Loss, pieces, target_logits},
    runs::Memory,
};
use data::Result;
use kept::Form;
use loss::{DerLoss, OnHost};
use model::{
    Trainable,
    convert::{to_tensor, to_vec},
};

#[derive(Default)]
pub(super) struct Der {
    buffer: Buffer,
    /// For each slot, the step in which it was filled, and what is kept of its logits as `[target, width]`.
    kept: Vec<(u64, Tensor)>,
    /// What is kept of the examples at the end of this step's batch.
    replayed: Vec<Tensor>,
    /// The input and the slot of each example of this step that has entered the buffer, and still lacks its logits.
    admitted: Vec<(usize, usize)>,
    /// Whether examples may differ in their number of targets, or have masks. An encoder's never do.
    has_varied_examples: bool,
}

/// What is kept of this model's logits, and how many numbers that is for a target.
fn form_of(weights: &Trainable) -> Result<(Form, i64)> {
    let classes = weights.model().head()?.logits.weight.size()[0];
    let form = if weights.encoder_shape().is_some() { Form::Logits } else { Form::for_classes(classes) };
    Ok((form, form.width(classes)))
}

impl Der {
    fn store(&mut self, slot: usize, step: u64, logits: Tensor) {
        match self.kept.get_mut(slot) {
            Some(replaced) => *replaced = (step, logits),
            None => self.kept.push((step, logits)),
        }
    }

    /// Runs only the admitted examples, which are few once the buffer is full. The step itself then needs no logits.
    fn store_from_model<T: Task>(
        &mut self,
        step: Step<'_, T>,
        weights: &Trainable,
        batch: &Batch,
    ) -> Result<()> {
        let (inputs, slots): (Vec<_>, Vec<_>) = std::mem::take(&mut self.admitted).into_iter().unzip();
        let (admitted, supervised, form) =
            (batch.select(&inputs), step.sets.supervised(), form_of(weights)?.0);
        for range in pieces(weights.model(), &admitted)? {
            let piece = admitted.select(&Vec::from_iter(range.clone()));
            let counts = Vec::from_iter(piece.targets.iter().map(|&targets| targets.min(supervised) as i64));
            let kept = form.keep(&target_logits(weights.model(), &piece, supervised)?)?;
            // Copies, so that one example does not keep the memory of its whole batch.
            for (&slot, logits) in slots[range].iter().zip(kept.f_split_with_sizes(&counts, 0)?) {
                self.store(slot, step.taken, Tensor::f_cat(&[logits], 0)?);
            }
        }
        Ok(())
    }
}

impl<T: Task> Strategy<T> for Der {
    fn fill(&mut self, step: Step<'_, T>, drawn: &mut Vec<Drawn<T::Example>>) -> Result<()> {
        // A masked text must have the masks that its logits were for.
        let slots = self.buffer.replay(step, drawn, |slot| self.kept[slot].0)?;
        self.replayed = slots.into_iter().map(|slot| self.kept[slot].1.shallow_clone()).collect();
        (self.admitted, self.has_varied_examples) = (self.buffer.admit(step, drawn), !step.trains_encoder());
        Ok(())
    }

    fn backward(&mut self, step: Step<'_, T>, engine: &mut dyn Engine, batch: &Batch) -> Result<()> {
        if !self.admitted.is_empty() && !step.takes_losses_on_host() {
            self.store_from_model(step, &engine.weights()?, batch)?;
        }
        if self.replayed.is_empty() {
            return step.backward(engine, batch, Loss::CrossEntropy);
        }
        let kept = &self.replayed[..self.replayed.len().div_ceil(2)];
        let loss = DerLoss {
            batch,
            supervised: step.sets.supervised(),
            new: batch.inputs() - self.replayed.len(),
            held: kept.len(),
            alpha: step.config().weight as f32,
            beta: step.config().label_weight as f32,
        };
        if step.takes_losses_on_host() {
            let loss = OnHost(loss, kept.iter().map(to_vec).collect::<Result<_>>()?);
            return step.backward(engine, batch, Loss::Custom(&loss));
        }
        let form = form_of(&engine.weights()?)?.0;
        step.backward(
            engine,
            batch,
            Loss::OnLogits(&|piece, first, logits| loss.of_piece((form, kept), piece, first, logits)),
        )
    }

    fn needs_logits(&self) -> bool {
        !self.admitted.is_empty()
    }

    fn observe(
        &mut self,
        step: Step<'_, T>,
        _: &[Drawn<T::Example>],
        logits: Option<&Array3<f32>>,
    ) -> Result<()> {
        let Some(logits) = logits else { return Ok(()) };
        for (input, slot) in std::mem::take(&mut self.admitted) {
            self.store(slot, step.taken, to_tensor(logits.index_axis(Axis(0), input), Device::Cpu)?);
        }
        Ok(())
    }

    /// The counts are the buffer's own. For varied examples, the step and the number of targets of each slot follow.
    fn save(&self) -> Result<Memory> {
        let mut counts = self.buffer.save();
        counts.extend(
            self.kept
                .iter()
                .filter(|_| self.has_varied_examples)
                .flat_map(|(step, logits)| [*step as i64, logits.size()[0]]),
        );
        Ok(Memory { values: self.kept.iter().map(|(_, logits)| logits.shallow_clone()).collect(), counts })
    }

    fn restore(&mut self, task: &T, engine: &dyn Engine, memory: Memory) -> Result<()> {
        let (weights, counts) = (engine.weights()?, &memory.counts);
        let has_varied_examples = task.settings().model.is_none();
        let (own, details) =
            counts.split_at(if has_varied_examples { counts.len().div_ceil(2) } else { counts.len() });
        let buffer = Buffer::restore(task, own)?;
        let details = match has_varied_examples {
            true => details.as_chunks::<2>().0.to_vec(),
            false => vec![[0, task.training_sets(None)?.supervised() as i64]; buffer.examples()],
        };
        let (values, width) =
            (memory.joined()?.f_to_device(weights.values().device())?, form_of(&weights)?.1);
        let targets = Vec::from_iter(details.iter().map(|[_, targets]| *targets));
        let numbers = targets.iter().map(|&targets| i128::from(targets) * i128::from(width)).sum::<i128>();
        ensure_fits(details.len() == buffer.examples() && numbers == values.numel() as i128)?;
        let logits = values.f_view([values.size1()? / width, width])?.f_split_with_sizes(&targets, 0)?;
        let kept = details.iter().map(|[step, _]| *step as u64).zip(logits).collect();
        *self = Self { buffer, kept, has_varied_examples, ..Self::default() };
        Ok(())
    }

    fn numbers_kept(&self, task: &T) -> usize {
        self.kept.iter().map(|(_, logits)| task.numbers_in_an_example() + logits.numel()).sum()
    }
}
