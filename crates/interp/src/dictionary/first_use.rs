//! The quick measure of a dictionary on a job's own prompts, so that one which does not fit is never used silently.

use serde::Serialize;

use super::{Dictionary, Fit, SparseCoder, fit::Splice, measure_fits};
use crate::diff::{EvalSet, Example, Target};
use data::{Error, Result};
use hub::Checkpoint;
use model::{
    Generation, GenerationOptions, Model, NoHook, Output, Pass, Prompt, Prompts, Sampling, Site,
    convert::to_vec,
};

/// A variance needs about this many tokens.
const FEWEST_TOKENS: usize = 32;
/// Every job pays for these twice, so there are few.
const MOST_TOKENS: usize = 256;
const POOR_VARIANCE_EXPLAINED: f64 = 0.5;
const POOR_ADDED_LOSS: f64 = 1.0;
/// Below this, a dictionary that names another model is taken at its word.
const FOREIGN_VARIANCE_EXPLAINED: f64 = 0.1;

/// What a job's report says of its dictionary.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct FitReport {
    pub name: String,
    pub site: String,
    pub features: usize,
    /// The most tokens in a text that it was trained on, if its files say.
    pub context_size: Option<usize>,
    #[serde(flatten)]
    pub fit: Fit,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl FitReport {
    pub fn sentence(&self) -> String {
        let Self { name, site, features, fit, .. } = self;
        let about = format!("{name} has {features} features at {site}");
        if fit.variance_explained.is_nan() {
            return format!("{about}.");
        }
        let loss = match fit.added_loss.mean {
            added if added.is_nan() => String::new(),
            added => format!(", and its reconstruction adds {added:.3} nats to the loss"),
        };
        format!(
            "{about}. On {} tokens, with {:.1} features active, it explains {:.2} of the variance{loss}.",
            fit.tokens, fit.active, fit.variance_explained
        )
    }
}

impl Dictionary {
    /// Measures the reconstruction on a sample of a job's prompts, and compares the job with the dictionary's training.
    pub fn check(&self, checkpoint: &Checkpoint, prompts: &[Prompt]) -> Result<FitReport> {
        let (name, source) = (&self.name, &checkpoint.source);
        let fit = self.fit_on(&checkpoint.model, sample(checkpoint, prompts)?)?;
        let explained = fit.variance_explained;
        if let Some(model) = &self.trained_on.model_name
            && explained < FOREIGN_VARIANCE_EXPLAINED
            && self.trained_on.kinship(checkpoint)?.is_none()
        {
            let problem = format!(
                "was trained on {model}, and explains only {explained:.2} of the variance in {source}; give the model \
                 that it was trained on"
            );
            return Err(Error::file(name, problem));
        }
        let mut warnings = self.trained_on.warnings(name, checkpoint, prompts)?;
        if explained.is_nan() {
            warnings.push(format!(
                "The inputs have too few different tokens to measure whether {name} fits {source}."
            ));
        } else if explained < POOR_VARIANCE_EXPLAINED || fit.added_loss.mean > POOR_ADDED_LOSS {
            let added = Some(fit.added_loss.mean).filter(|added| !added.is_nan());
            warnings.push(format!(
                "{name} fits {source} poorly on these inputs (variance explained {explained:.2}{}), so much of what the \
                 model does lies in the remainder and not in the features. Check its model and site, or train a \
                 dictionary on similar text.",
                added.map(|added| format!(", added loss {added:.2} nats")).unwrap_or_default()
            ));
        }
        warnings.extend((self.coder.normalization != super::Normalization::None).then(|| {
            format!(
                "{name} normalizes each token. Its activations here are those of SAELens times the token's scale, so that \
                 each feature keeps one direction."
            )
        }));
        let (site, features) = (self.site_names(&checkpoint.model), self.coder.features());
        let context_size = self.trained_on.context_size;
        Ok(FitReport { name: name.clone(), site, features, context_size, fit, warnings })
    }

    fn fit_on(&self, model: &Model, prompts: Vec<Prompt>) -> Result<Fit> {
        let sites = [self.input, self.output];
        let examples =
            prompts.iter().map(|prompt| example(model, prompt)).collect::<Result<Option<Vec<_>>>>()?;
        if let Some(examples) = examples.filter(|examples| !examples.is_empty()) {
            let eval_set = EvalSet::new(format!("the check of {}", self.name), String::new(), examples);
            return Ok(measure_fits(model, &eval_set, sites, &[&self.coder])?[0]);
        }
        fit_without_loss(model, &prompts, sites, &self.coder)
    }
}

/// The fit on prompts at which the model predicts nothing. Its losses are NaN.
pub fn fit_without_loss(
    model: &Model,
    prompts: &[Prompt],
    sites: [Site; 2],
    coder: &SparseCoder,
) -> Result<Fit> {
    let mut splice = Splice::new(coder, sites)?;
    for batch in prompts.iter().map(|prompt| Prompts::new([prompt])) {
        Pass::new(model, &model.input(&batch)?, splice.for_batch(model, &batch)?)?.run_through(sites[1])?;
    }
    splice.fit()
}

/// Prompts from all over the list. A language model lengthens too short a sample with text of its own.
fn sample(checkpoint: &Checkpoint, prompts: &[Prompt]) -> Result<Vec<Prompt>> {
    let (model, length) = (&checkpoint.model, |prompt: &Prompt| prompt.tokens().len());
    let step = prompts.iter().map(length).sum::<usize>().div_ceil(MOST_TOKENS).max(1);
    let mut chosen = Vec::from_iter(prompts.iter().step_by(step).map(Prompt::without_answers));
    if model.check_generates().is_err() {
        return Ok(chosen);
    }
    if chosen.is_empty() {
        chosen.push(Prompt::new(vec![checkpoint.tokenizer.start_id().unwrap_or(0)]));
    }
    let options = GenerationOptions {
        tokens: FEWEST_TOKENS.saturating_sub(chosen.iter().map(length).sum()).div_ceil(chosen.len()),
        sampling: Sampling::Random { temperature: 1.0, seed: 0, first_prompt: 0 },
        positions: Some(checkpoint.numbering.limit),
        ..GenerationOptions::default()
    };
    let mut generation = Generation::new(model, &chosen, &options)?;
    while generation.step(&mut NoHook)?.is_some() {}
    let texts = chosen.iter().zip(generation.continuations()).map(|(prompt, continuation)| {
        prompt.tokens.iter().chain(&continuation.tokens).copied().take(MOST_TOKENS).collect::<Vec<_>>()
    });
    Ok(texts.filter(|tokens| tokens.len() > 1).map(Prompt::new).collect())
}

/// A language model is scored on each next token, and any other model against its own predictions.
fn example(model: &Model, prompt: &Prompt) -> Result<Option<Example>> {
    let mut prompt = prompt.clone();
    let target = match model.output() {
        Ok(Output::NextToken) if prompt.tokens.len() > 1 => {
            prompt.readouts = (0..prompt.tokens.len() - 1).collect();
            Target::Classes(prompt.tokens[1..].to_vec())
        }
        Ok(_) if !prompt.readouts.is_empty() => {
            let logits = model.forward(&model.input(&Prompts::new([&prompt]))?, &mut NoHook)?;
            Target::Distribution(to_vec(&logits.f_log_softmax(-1, None)?)?)
        }
        _ => return Ok(None),
    };
    Ok(Some(Example { number: 1, name: String::new(), prompt, target, answer: None, subject: None }))
}
