//! One pass over whole prompts, with logits laid out as `transformers` gives them.

use tch::Tensor;

use data::{Result, error::require};
use hub::Checkpoint;
use model::{Hook, Output, Pass, Prompt, Prompts, gather};

/// The side on which shorter prompts are filled up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// So that all end together.
    Left,
    /// So that all start together.
    Right,
}

/// The logits at every position, `[input, position, class]`; or a sequence classifier's, `[input, class]`; or
/// `None` from a model without a head.
pub fn logits(
    checkpoint: &Checkpoint,
    prompts: &[Prompt],
    padding: Padding,
    hook: &mut dyn Hook,
) -> Result<Option<Tensor>> {
    let longest = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0);
    require!(longest > 0, "there is no prompt to run; give at least one");
    let mut input = checkpoint.model.input(&match padding {
        Padding::Left => Prompts::new(prompts),
        Padding::Right => Prompts::starting_together(prompts, longest),
    })?;
    let pooled = input.readout.take();
    let states = Pass::new(&checkpoint.model, &input, hook)?.run()?;
    match (checkpoint.model.output(), pooled) {
        (Err(_), _) => Ok(None),
        (Ok(Output::SequenceLabel), Some(pooled)) => {
            Ok(Some(checkpoint.model.logits(&gather(&states, &pooled)?)?.f_squeeze_dim(1)?))
        }
        _ => checkpoint.model.logits(&states).map(Some),
    }
}
