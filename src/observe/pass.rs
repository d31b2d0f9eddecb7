//! One pass over whole prompts, with logits laid out as `transformers` gives them.

use tch::Tensor;

use crate::{
    Result,
    error::require,
    hub::Checkpoint,
    model::{Hook, Output, Pass, gather},
    prompts::{Prompt, Prompts},
};

/// The side on which shorter prompts are filled up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// So that all end together.
    Left,
    /// So that all start together.
    Right,
}

impl Checkpoint {
    /// The logits at every position, `[input, position, class]`; or a sequence classifier's, `[input, class]`; or
    /// `None` from a model without a head.
    pub fn logits(
        &self,
        prompts: &[Prompt],
        padding: Padding,
        hook: &mut dyn Hook,
    ) -> Result<Option<Tensor>> {
        let longest = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0);
        require!(longest > 0, "there is no prompt to run; give at least one");
        let mut input = self.model.input(&match padding {
            Padding::Left => Prompts::new(prompts),
            Padding::Right => Prompts::starting_together(prompts, longest),
        })?;
        let pooled = input.readout.take();
        let states = Pass::new(&self.model, &input, hook)?.run()?;
        match (self.model.output(), pooled) {
            (Err(_), _) => Ok(None),
            (Ok(Output::SequenceLabel), Some(pooled)) => {
                Ok(Some(self.model.logits(&gather(&states, &pooled)?)?.f_squeeze_dim(1)?))
            }
            _ => self.model.logits(&states).map(Some),
        }
    }
}
