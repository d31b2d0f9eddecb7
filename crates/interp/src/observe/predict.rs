//! The likeliest answers to a prompt.

use serde::Serialize;
use tch::{Device, Kind};

use data::{Error, Result, error::require};
use hub::Checkpoint;
use model::{NoHook, Prompt, Prompts};

/// The tokens that go through the model at once.
const CHUNK: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Candidate {
    /// The token as readable text, or a classifier's label.
    pub token: String,
    /// The token's id, or the class.
    pub id: u32,
    pub logit: f64,
    pub probability: f64,
}

/// The answers at one read-out.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Prediction {
    /// The token at which the answers are read, from 1.
    pub position: usize,
    /// The likeliest first.
    pub top: Vec<Candidate>,
}

/// For each prompt, the `top` likeliest answers at each of its read-outs.
pub fn predict(checkpoint: &Checkpoint, prompts: &[Prompt], top: usize) -> Result<Vec<Vec<Prediction>>> {
    require!(top > 0, "the number of answers must be at least 1");
    prompts
        .iter()
        .zip(1..)
        .try_for_each(|(prompt, number)| checkpoint.check_readouts(&format!("text {number}"), prompt))?;
    let longest = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(1);
    let mut all = Vec::new();
    for chunk in prompts.chunks(checkpoint.model.batch_tokens(CHUNK, longest, 0)?.div_ceil(longest)) {
        let logits = checkpoint.model.forward(&checkpoint.model.input(&Prompts::new(chunk))?, &mut NoHook)?;
        if logits.f_isfinite()?.f_all()?.f_int64_value(&[])? == 0 {
            return Err(Error::file(
                &checkpoint.source,
                "gives NaN or infinity; check its weights, or copy them again",
            ));
        }
        let logits = logits.f_to_device(Device::Cpu)?.f_to_kind(Kind::Double)?;
        for (prompt, input) in chunk.iter().zip(0..) {
            let prediction = |(&index, readout): (&usize, i64)| {
                let logits = logits.f_get(input)?.f_get(readout)?;
                let total = logits.f_logsumexp(0, false)?.f_double_value(&[])?;
                let (values, ids) = logits.f_topk(top.min(logits.numel()) as i64, 0, true, true)?;
                let candidate = |(logit, id): (f64, i64)| Candidate {
                    token: checkpoint.class_name(id as u32),
                    id: id as u32,
                    logit,
                    probability: (logit - total).exp(),
                };
                let top =
                    Vec::<f64>::try_from(values)?.into_iter().zip(Vec::<i64>::try_from(ids)?).map(candidate);
                Ok(Prediction { position: index + 1, top: top.collect() })
            };
            all.push(prompt.readouts.iter().zip(0..).map(prediction).collect::<Result<_>>()?);
        }
    }
    Ok(all)
}
