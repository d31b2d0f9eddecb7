//! Continuing texts, with and without a change to the model.

mod decoder;
mod judge;
mod options;
mod prompts;
mod report;

use std::{
    num::NonZeroUsize,
    ops::Range,
    sync::{Mutex, PoisonError},
};

use tch::{Device, Tensor};

use self::{decoder::StreamDecoder, judge::Judge};
pub use self::{
    judge::{JudgedRow, Judgement, TextMeasures},
    options::{Decoding, GenerateOptions},
    prompts::GenerateInput,
    report::{Ending, GenerateReport, GeneratedRow, GeneratedText},
};
use super::Progress;
use data::{
    Result,
    error::require,
    options::{option, refuse},
};
use hub::{Checkpoint, MAX_TEXTS};
use interp::{steer::Steering, units::Bases};
use kernels::PackedModel;
use model::{
    GeneratedStep, Generation, GenerationOptions, Hook, HookChain, Model, Prompt, Site, StopReason,
    convert::to_vec, memory,
};

/// The columns of the prompts that are read at a time.
const PIECE: Option<NonZeroUsize> = NonZeroUsize::new(256);

/// A model's packed matrices, which the first call makes. Keep it for further calls on the same checkpoint.
#[derive(Debug, Default)]
pub struct PackedCopy(Mutex<Option<PackedModel>>);

impl PackedCopy {
    fn of(&self, model: &Model) -> Result<PackedModel> {
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let table = |model: &Model| model.embedding.tokens.data_ptr();
        if let Some(packed) = kept.as_ref().filter(|kept| table(&kept.model) == table(model)) {
            return Ok(packed.clone());
        }
        let bytes = |tensor: &Tensor| (tensor.numel() * tensor.kind().elt_size_in_bytes()) as u128;
        let weights: u128 = model.named_parameters().iter().map(|parameter| bytes(&parameter.tensor)).sum();
        if !memory::fits(Device::Cpu, 2 * weights)? {
            return Ok(PackedModel::unpacked(model));
        }
        Ok(kept.insert(PackedModel::new(model)?).clone())
    }
}

/// A hook that is told where the texts stand before each step.
pub trait StepHook: Hook {
    /// `positions` is `[text, column]`, for the columns that the step reads. It has -1 at padding, and in a text that
    /// has ended.
    fn begin_step(&mut self, positions: ndarray::Array2<i64>) -> Result<()>;
}

/// Text that has just become final.
pub struct NewText<'a> {
    /// The report so far, which has the new text too.
    pub report: &'a GenerateReport,
    pub row: usize,
    /// Whether it is of the text that a change is compared with.
    pub is_unchanged: bool,
    /// It may be empty.
    pub text: &'a str,
}

pub type OnText<'a> = dyn FnMut(NewText<'_>) -> Result<()> + 'a;

/// What a caller may add to `generate`.
#[derive(Default)]
pub struct GenerateExtras<'a> {
    pub packed: Option<&'a PackedCopy>,
    /// It sees all texts as one batch, after any ablation or steering. It does not see the unchanged texts.
    pub hook: Option<&'a mut dyn StepHook>,
    pub on_text: Option<&'a mut OnText<'a>>,
}

pub fn generate(
    checkpoint: &Checkpoint,
    input: GenerateInput<'_>,
    options: &GenerateOptions,
    extras: GenerateExtras<'_>,
    progress: &dyn Progress,
) -> Result<GenerateReport> {
    let decoding = options.decoding()?;
    checkpoint.model.check_generates()?;
    let has_hook = extras.hook.is_some();
    refuse(
        &[("batch", has_hook && options.batch.is_some())],
        "cannot be used with hooks, which see all texts at once",
    )?;
    let read = input.read(checkpoint, options)?;
    let count = read.prompts.len().saturating_mul(decoding.samples);
    require!(
        count <= MAX_TEXTS,
        "that makes {count} texts, past the limit of {MAX_TEXTS}; lower {}",
        option("samples")
    );

    let prompts = Vec::from_iter(read.prompts.iter().map(|(_, prompt)| prompt.clone()));
    let mut bases = Bases::new(checkpoint, &prompts);
    let steering = Steering::new(&mut bases, &options.ablate, &options.steer)?;

    let judge = options.judge.as_deref().map(|name| Judge::open(name, &checkpoint.model)).transpose()?;

    let mut stop_tokens = Vec::new();
    if !options.ignore_eos {
        stop_tokens = checkpoint.end_tokens()?;
        stop_tokens.extend(read.has_chat.then(|| checkpoint.end_of_turn()).transpose()?.flatten());
    }
    let rows = read.prompts.iter().flat_map(|(text, prompt)| {
        (1..=decoding.samples).map(|sample| GeneratedRow {
            prompt: text.clone(),
            prompt_ids: prompt.tokens.clone(),
            sample,
            generated: GeneratedText::default(),
            unchanged: (!steering.is_empty()).then(GeneratedText::default),
        })
    });
    let positions = checkpoint.numbering.limit;
    let mut job = Job {
        checkpoint,
        packed: extras.packed.unwrap_or(&PackedCopy::default()).of(&checkpoint.model)?,
        stops: &options.stop,
        stop_tokens,
        progress,
        on_text: extras.on_text,
        report: GenerateReport {
            source: checkpoint.source().to_owned(),
            decoding,
            rows: rows.collect(),
            changes: steering.describe(&checkpoint.model),
            steering,
            fits: bases.fits,
            judgement: None,
            positions,
            left_out: read.left_out,
            warnings: [read.warnings, bases.warnings].concat(),
        },
    };
    let longest = prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(0);
    let length = longest.saturating_add(decoding.tokens).min(positions);
    let (batch, mut hook) =
        (if has_hook { count } else { options.batch(&checkpoint.model, count, length)? }, extras.hook);
    for first in (0..count).step_by(batch) {
        let rows = first..count.min(first + batch);
        let prompts = Vec::from_iter(rows.clone().map(|row| prompts[row / decoding.samples].clone()));
        if !job.report.steering.is_empty() {
            job.run(rows.clone(), &prompts, true, hook.as_deref_mut())?;
        }
        job.run(rows, &prompts, false, hook.take())?;
    }
    let mut report = job.report;
    let is_untouched = report.steering.is_empty() && !has_hook;
    judge.iter().try_for_each(|judge| judge.judge(&checkpoint.model, &mut report, is_untouched))?;
    let cut =
        report.rows.iter().filter(|row| row.generated.stop_reason == Some(Ending::LastPosition)).count();
    report.warnings.extend((cut > 0).then(|| {
        format!("{cut} of {count} texts stopped early, because they fill the model's {positions} positions.")
    }));
    Ok(report)
}

/// Wants another hook's sites, and changes nothing. The pass then fuses the same layers as with that hook, and rounds
/// alike. Other rounding alone would make most sampled texts differ.
struct Idle<'a>(&'a dyn Hook);

impl Hook for Idle<'_> {
    fn visit(&mut self, _: Site, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor)
    }

    fn wants(&self, site: Site) -> bool {
        self.0.wants(site)
    }
}

struct Job<'a, 'caller> {
    checkpoint: &'a Checkpoint,
    packed: PackedModel,
    stops: &'a [String],
    stop_tokens: Vec<u32>,
    progress: &'a dyn Progress,
    on_text: Option<&'caller mut OnText<'caller>>,
    report: GenerateReport,
}

impl Job<'_, '_> {
    /// Generates one batch of rows: their unchanged texts, or their own.
    fn run(
        &mut self,
        rows: Range<usize>,
        prompts: &[Prompt],
        is_unchanged: bool,
        mut hook: Option<&mut (dyn StepHook + '_)>,
    ) -> Result<()> {
        let (decoding, PackedModel { model, layers }) = (self.report.decoding, self.packed.clone());
        let options = GenerationOptions {
            tokens: decoding.tokens,
            sampling: decoding.sampling(rows.start),
            truncation: decoding.truncation(),
            stop_tokens: self.stop_tokens.clone(),
            positions: Some(self.report.positions),
            // A caller's hook is promised one pass for each step.
            piece: PIECE.filter(|_| hook.is_none()),
            guesses: hook.is_none(),
        };
        let changes = self.report.steering.clone();
        let mut steering = changes.hook(&self.checkpoint.model, prompts);
        let mut generation = Generation::new(&model, prompts, &options)?.fusing(layers);
        let (tokenizer, stops) = (&self.checkpoint.tokenizer, self.stops);
        let mut decoders =
            Vec::from_iter(prompts.iter().map(|prompt| StreamDecoder::new(tokenizer, &prompt.tokens, stops)));
        for taken in 0.. {
            let step = match &mut hook {
                Some(hook) if is_unchanged => generation.step(&mut Idle(&HookChain(&mut steering, *hook)))?,
                None if is_unchanged => generation.step(&mut Idle(&steering))?,
                Some(hook) if !generation.has_ended() => {
                    hook.begin_step(generation.positions())?;
                    generation.step(&mut HookChain(&mut steering, *hook))?
                }
                _ => generation.step(&mut steering)?,
            };
            let chosen = step.as_ref().map_or_else(|| Ok(vec![None; rows.len()]), with_log_probabilities)?;
            for (index, (row, chosen)) in rows.clone().zip(chosen).enumerate() {
                let reason = generation.continuations()[index].stop_reason;
                if self.extend(row, is_unchanged, &mut decoders[index], chosen, reason)? {
                    generation.end(index);
                }
            }
            if step.is_none() {
                break;
            }
            let share = f64::from(taken + 1) / decoding.tokens as f64;
            let share = match (self.report.steering.is_empty(), is_unchanged) {
                (true, _) => share,
                (false, is_first) => (share + f64::from(u8::from(!is_first))) / 2.0,
            };
            self.progress
                .report((rows.start as f64 + share * rows.len() as f64) / self.report.rows.len() as f64, "");
        }
        Ok(())
    }

    /// Adds what a step chose to a row's text. Returns whether a stop text has now ended it.
    fn extend(
        &mut self,
        row: usize,
        is_unchanged: bool,
        decoder: &mut StreamDecoder<'_>,
        chosen: Option<(u32, f32)>,
        reason: Option<StopReason>,
    ) -> Result<bool> {
        let GeneratedRow { generated, unchanged, .. } = &mut self.report.rows[row];
        let text = unchanged.as_mut().filter(|_| is_unchanged).unwrap_or(generated);
        if text.stop_reason.is_some() {
            return Ok(false);
        }
        text.ids.extend(chosen.map(|(id, _)| id));
        text.log_probabilities.extend(chosen.map(|(_, log_probability)| log_probability));
        let written = chosen.map(|(id, _)| id).filter(|_| reason != Some(StopReason::StopToken));
        let (new, is_stopped) = decoder.push(written, reason.is_some());
        text.text += &new;
        text.stop_reason = if is_stopped { Some(StopReason::Ended) } else { reason }.map(Ending::from);
        if let Some(on_text) = &mut self.on_text {
            on_text(NewText { report: &self.report, row, is_unchanged, text: &new })?;
        }
        Ok(is_stopped)
    }
}

/// Each text's new token, with its log-probability.
fn with_log_probabilities(step: &GeneratedStep) -> Result<Vec<Option<(u32, f32)>>> {
    let ids = Vec::from_iter(step.tokens.iter().map(|token| i64::from(token.unwrap_or(0))));
    let ids = Tensor::f_from_slice(&ids)?.f_unsqueeze(1)?.f_to_device(step.logits.device())?;
    let values = to_vec(&step.logits.f_log_softmax(1, None)?.f_gather(1, &ids, false)?)?;
    Ok(step.tokens.iter().zip(values).map(|(token, value)| token.map(|token| (token, value))).collect())
}
