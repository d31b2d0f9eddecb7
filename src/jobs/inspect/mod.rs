//! What a unit does: from its weights, on texts, and on pairs of prompts.

mod panels;
mod report;
mod sections;
mod summary;

use std::ops::ControlFlow;

use serde::Deserialize;

pub use report::{InspectReport, PairFindings, TextFindings};

use super::{AnyModel, PairsInput, Progress, common::FOR_OWN_INPUTS};
use data::{
    Result,
    error::{require, usage},
    options::{option, refuse},
};
use hub::Checkpoint;
use interp::{
    causal::{Experiment, Objective},
    inspect::{Scan, TokenCircuits, Unembedding, compositions, on_pairs, roles},
    prompts::{Columns, Corpus, LeftOut, PairSet, Reason, tokenize_pairs},
    units::{AnyUnit, Bases, UnitName},
};
use model::Unit;
use text::watch::Subject;

const TOP: usize = 10;
const MAX_TOP: usize = 1000;
const CONTEXT: usize = 1024;
const MIN_CONTEXT: usize = 8;
/// A dictionary's fit is measured on the first texts, in pieces that are short enough for any dictionary.
const FITTED_TEXTS: usize = 32;
const FITTED_CONTEXT: usize = 64;
const GENERATED_PAIRS: usize = 32;
const OWN_EXAMPLES: usize = 1024;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct InspectOptions {
    /// The number of tokens, heads and examples to list from each end of a ranking [default: 10]
    #[arg(long, value_name = "K")]
    pub top: Option<usize>,
    /// Stop reading after the text that brings the total to N tokens [default: read all texts]
    #[arg(long, value_name = "N")]
    pub tokens: Option<usize>,
    /// Split longer texts into chunks of N tokens [default: 1024, or the context length of the model or the
    /// dictionary if shorter]
    #[arg(long, value_name = "N")]
    pub context: Option<usize>,
    /// The number of pairs [default: all pairs of a file, or else 32]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// The seed for generating the pairs of a built-in task or a run [default: 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// For a run, use the test examples and pairs of this experience [default: the experience that the
    /// snapshot was training on]
    #[arg(long, value_name = "SET")]
    pub on: Option<String>,
}

/// What the unit is watched on. With neither, a run on text reads its own, and any other model only shows its weights.
#[derive(Default)]
pub struct InspectInputs {
    pub texts: Option<Corpus>,
    pub pairs: Option<PairsInput>,
}

/// One map of columns as two: that of a file of texts, and that of a file of pairs.
pub fn split_columns(Columns(all): Columns) -> [Columns; 2] {
    let is_of_texts =
        |name: &str| ["text", "prompt", "answer", "messages"].contains(&data::names::normal(name).as_str());
    let (of_texts, of_pairs) = all.into_iter().partition(|(name, _)| is_of_texts(name));
    [Columns(of_texts), Columns(of_pairs)]
}

impl InspectOptions {
    /// Refuses options that conflict. It needs no model, so it can come before a download.
    pub fn check(&self, unit: &UnitName, inputs: &InspectInputs, is_run_on_text: bool) -> Result<()> {
        if let UnitName::Own(Unit::Attention { layer } | Unit::FeedForward { layer }) = *unit {
            let (head, neuron) = (Unit::Head { layer, head: 1 }, Unit::Neuron { layer, neuron: 1 });
            return Err(usage!(
                "{unit} is a whole block; name a head such as {head} or a neuron such as {neuron}, which `patch` and \
                 `lens` can rank"
            ));
        }
        require!(
            self.top.is_none_or(|top| (1..=MAX_TOP).contains(&top)),
            "{} must be 1 to {MAX_TOP}",
            option("top")
        );
        require!(self.tokens != Some(0), "{} must be at least 1", option("tokens"));
        require!(
            self.context.is_none_or(|context| context >= MIN_CONTEXT),
            "{} must be at least {MIN_CONTEXT}",
            option("context")
        );
        let reads_own = is_run_on_text && inputs.texts.is_none() && inputs.pairs.is_none();
        refuse(&[("on", self.on.is_some() && !reads_own)], FOR_OWN_INPUTS)?;
        let for_texts = [("tokens", self.tokens.is_some()), ("context", self.context.is_some())];
        refuse(if inputs.texts.is_some() { &[] } else { &for_texts }, "is for texts, and none are given")?;
        let for_pairs = [("inputs", self.inputs.is_some()), ("seed", self.seed.is_some())];
        refuse(
            if inputs.pairs.is_some() || reads_own { &[] } else { &for_pairs },
            "is for pairs, and none are given",
        )
    }
}

/// Explains a unit of a pretrained model, or of a run on text.
pub fn inspect<'a>(
    model: AnyModel<'a>,
    name: &UnitName,
    mut inputs: InspectInputs,
    options: &InspectOptions,
    progress: &dyn Progress,
) -> Result<InspectReport<'a>> {
    let AnyModel::Pretrained(checkpoint) = model else { return Err(refusal_of_chains(&model.short_name())) };
    options.check(name, &inputs, checkpoint.snapshot.is_some())?;
    let (top, mut warnings) = (options.top.unwrap_or(TOP), checkpoint.warnings().to_vec());
    let reads_own = checkpoint.snapshot.is_some() && inputs.texts.is_none() && inputs.pairs.is_none();
    let own = reads_own.then(|| Subject::new(checkpoint, options.on.as_deref())).transpose()?;
    let tokenized = |pairs: &PairsInput| {
        tokenize_pairs(checkpoint, &pairs.texts(checkpoint, options.inputs, options.seed, GENERATED_PAIRS)?)
    };
    let pairs = match own.as_ref().map(|_| tokenized(&PairsInput::OfRun(options.on.clone()))) {
        Some(Err(error)) if options.inputs.is_none() && options.seed.is_none() => {
            warnings.push(format!("The unit was measured on no pairs: {error}."));
            None
        }
        own => own.or_else(|| inputs.pairs.as_ref().map(tokenized)).transpose()?,
    };

    let mut prompts = pairs.as_ref().map(PairSet::clean_prompts).unwrap_or_default();
    if let (UnitName::Saved { .. }, Some(corpus)) = (name, &mut inputs.texts) {
        prompts.extend(corpus.first_prompts(
            checkpoint,
            FITTED_TEXTS,
            options.context.unwrap_or(FITTED_CONTEXT),
        )?);
    } else if let (UnitName::Saved { .. }, Some(own)) = (name, &own) {
        prompts.extend(own.watched(Some(FITTED_TEXTS))?.into_iter().map(|(prompt, _)| prompt));
    }
    let mut bases = Bases::new(checkpoint, &prompts);
    let unit = bases.unit(name)?;
    let fit = bases.fits.pop();
    warnings.extend(bases.warnings);

    progress.report(0.0, "weights");
    let unembedding = if checkpoint.model.head.is_ok() { Unembedding::of(checkpoint, &unit)? } else { None };
    let answers = pairs.as_ref().map(answer_tokens).unwrap_or_default();
    let circuits = match unit {
        AnyUnit::Own(head @ Unit::Head { .. }) => {
            Some(TokenCircuits::of(checkpoint, head, unembedding.as_ref(), &answers, top)?)
        }
        _ => None,
    };
    let tokens = match (&circuits, &unembedding) {
        (Some(circuits), _) => circuits.output_value.clone(),
        (None, Some(unembedding)) => unembedding.token_weights(top)?,
        (None, None) => Default::default(),
    };
    let no_direction = format!("{unit} has no fixed direction in the residual stream");
    let reason = checkpoint.model.head.as_ref().err().or(unembedding.is_none().then_some(&no_direction));
    warnings.extend(reason.map(|reason| format!("No promoted tokens can be listed: {reason}.")));
    warnings.extend(unembedding.as_ref().filter(|unembedding| unembedding.is_rough).map(|_| {
        "In this model the path to the logits passes later norms or a non-linear head, so the token weights are a rough guide."
            .to_owned()
    }));
    let compositions = compositions(&checkpoint.model, &unit)?;

    let pairs = pairs.map(|pairs| measure_pairs(checkpoint, &unit, pairs, progress)).transpose()?;
    warnings.extend(pairs.iter().flat_map(|pairs| pairs.measured.warnings.clone()));
    let scan = || Scan::new(checkpoint, unit.clone(), top);
    let texts = match (inputs.texts, own) {
        (Some(corpus), _) => {
            let trained_on = fit.as_ref().and_then(|fit| fit.context_size).unwrap_or(CONTEXT);
            let context = options.context.unwrap_or(trained_on.clamp(MIN_CONTEXT, CONTEXT));
            Some(scan_corpus(
                checkpoint,
                scan()?,
                corpus,
                [context, options.tokens.unwrap_or(usize::MAX)],
                progress,
                &mut warnings,
            )?)
        }
        (None, own) => own.map(|own| scan_examples(scan()?, &own)).transpose()?,
    };
    warnings.extend(texts.as_ref().and_then(|texts| {
        let highest = texts.scanned.highest_at_sinks.filter(|&at_sinks| at_sinks > texts.scanned.highest.abs())?;
        Some(format!("The unit is most active, at {highest:.3}, on first or special tokens, which the examples and the histogram leave out."))
    }));
    Ok(InspectReport {
        checkpoint,
        unit,
        fit,
        top,
        unembedding,
        tokens,
        circuits,
        compositions,
        texts,
        pairs,
        warnings,
    })
}

/// Why a LEGO run cannot be inspected.
pub fn refusal_of_chains(run: &str) -> data::Error {
    usage!("{run} is a LEGO run, which reads chains and no text; `attn` and `explain` say what its heads do")
}

/// The first token of every answer, once.
fn answer_tokens(set: &PairSet) -> Vec<u32> {
    let answers = set.pairs.iter().flat_map(|pair| pair.answers.iter().flatten());
    std::collections::BTreeSet::from_iter(answers.map(|answer| answer[0].1)).into_iter().collect()
}

fn measure_pairs(
    checkpoint: &Checkpoint,
    unit: &AnyUnit,
    set: PairSet,
    progress: &dyn Progress,
) -> Result<PairFindings> {
    let report = |share| progress.report(share, "pairs");
    let experiment =
        Experiment::new(&checkpoint.model, &set, Objective::LogitDifference).with_progress(&report);
    let measured = on_pairs(&experiment, unit)?;
    let role = if let AnyUnit::Own(unit) = *unit { roles(&experiment, &[unit])?.remove(0) } else { None };
    Ok(PairFindings { set, measured, role })
}

fn scan_corpus(
    checkpoint: &Checkpoint,
    mut scan: Scan<'_>,
    corpus: Corpus,
    [context, most]: [usize; 2],
    progress: &dyn Progress,
    warnings: &mut Vec<String>,
) -> Result<TextFindings> {
    let (source, size) = (corpus.source.clone(), corpus.bytes);
    let (mut texts, mut tokens, mut bytes, mut noun) = (0, 0, 0, "text");
    let left_out = corpus.for_each_prompt(checkpoint, Some(context), |text| {
        (texts, tokens, bytes) = (texts + 1, tokens + text.prompt.tokens.len(), bytes + text.text.len());
        noun = if text.example.line.is_some() { "line" } else { "text" };
        scan.add(text.example.line.unwrap_or(texts), text.prompt)?;
        let read = size.map_or(0.0, |size| bytes as f64 / size as f64);
        progress.report(read.max(tokens as f64 / most as f64).min(1.0), "texts");
        Ok(if tokens < most { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    warnings.extend(left_out.warnings(&source));
    if left_out.count(Reason::TooLong) > 0 && context < checkpoint.numbering.limit {
        warnings.push(format!(
            "Only {context} positions were used; raise {} to read longer examples.",
            option("context")
        ));
    }
    Ok(TextFindings { source, noun, scanned: scan.finish()?, left_out })
}

fn scan_examples(mut scan: Scan<'_>, subject: &Subject<'_>) -> Result<TextFindings> {
    let test = &subject.experience.test;
    for (index, (prompt, _)) in
        test.sample(OWN_EXAMPLES).into_iter().zip(subject.watched(Some(OWN_EXAMPLES))?)
    {
        scan.add(index + 1, prompt)?;
    }
    let source = format!("the test examples of {}", subject.experience.name);
    Ok(TextFindings { source, noun: "example", scanned: scan.finish()?, left_out: LeftOut::default() })
}
