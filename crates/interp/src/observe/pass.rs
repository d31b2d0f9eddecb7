//! One pass over whole prompts, with logits laid out as `transformers` gives them.

use tch::{Kind, Tensor};

use data::{Result, error::require};
use hub::Checkpoint;
use model::{Hook, Input, Model, Output, Pass, Prompt, Prompts, gather};

/// The side on which shorter prompts are filled up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// So that all end together.
    Left,
    /// So that all start together.
    Right,
}

/// Prompts as one input on the model's device.
pub fn padded(model: &Model, prompts: &[Prompt], padding: Padding) -> Result<Input> {
    let longest = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0);
    require!(longest > 0, "there is no prompt to run; give at least one");
    model.input(&match padding {
        Padding::Left => Prompts::new(prompts),
        Padding::Right => Prompts::starting_together(prompts, longest),
    })
}

/// The logits at every position, `[input, position, class]`; or a sequence classifier's, `[input, class]`; or
/// `None` from a model without a head.
pub fn logits(
    checkpoint: &Checkpoint,
    prompts: &[Prompt],
    padding: Padding,
    hook: &mut dyn Hook,
) -> Result<Option<Tensor>> {
    let mut input = padded(&checkpoint.model, prompts, padding)?;
    let pooled = input.readout.take();
    check_room_for_logits(&checkpoint.model, &input)?;
    let states = Pass::new(&checkpoint.model, &input, hook)?.run()?;
    match (checkpoint.model.output(), pooled) {
        (Err(_), _) => Ok(None),
        (Ok(Output::SequenceLabel), Some(pooled)) => {
            Ok(Some(checkpoint.model.logits(&gather(&states, &pooled)?)?.f_squeeze_dim(1)?))
        }
        _ => logits_in_pieces(&checkpoint.model, &states).map(Some),
    }
}

fn check_room_for_logits(model: &Model, input: &Input) -> Result<()> {
    let Some(head) = model.head().ok().filter(|head| head.output != Output::SequenceLabel) else {
        return Ok(());
    };
    let (inputs, positions, _) = input.tokens.size3()?;
    let bytes = 4 * (inputs * positions) as u128 * head.logits.weight.size2()?.0 as u128;
    let subject = format!("the logits of {inputs} inputs take");
    model::memory::require_room(model.device(), bytes, &subject, "give fewer inputs at a time")
}

/// A matrix product may copy its result, and the logits can be larger than all else together.
fn logits_in_pieces(model: &Model, states: &Tensor) -> Result<Tensor> {
    let (inputs, positions, _) = states.size3()?;
    if inputs * positions <= model.logit_rows() || states.requires_grad() {
        return model.logits(states);
    }
    let classes = model.head()?.logits.weight.size2()?.0;
    let all = Tensor::f_empty([inputs, positions, classes], (Kind::Float, states.device()))?;
    let pieces = |whole: &Tensor| whole.f_flatten(0, 1)?.f_split(model.logit_rows(), 0);
    for (mut logits, states) in pieces(&all)?.into_iter().zip(pieces(states)?) {
        logits.f_copy_(&model.logits(&states)?)?;
    }
    Ok(all)
}
