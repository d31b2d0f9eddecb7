//! The measures of a pretrained model, on texts and on pairs of prompts.

use sha2::{Digest, Sha256};
use tch::{Kind, Tensor};

use super::{
    fingerprint::Fingerprint,
    measure::{Measurement, SIGNATURES, Wanted, by_head, score_of},
};
use data::{Error, Result, names::normal, random::stable_hash};
use hub::Checkpoint;
use interp::{
    causal::{CustomObjective, Experiment, Objective},
    diff::{EvalSet, Target},
    observe::{Signature, Spans, attention_between_spans, without_spans},
    prompts::{LeftOut, PairSet, TextPrompts, TextUse, Texts},
};
use model::{Model, NoHook, Output, Pass, Prompt, Prompts};

/// The tokens that go through the model at once.
const CHUNK: usize = 512;
/// The rows of logits over a whole vocabulary that are held at once.
const ROWS: i64 = 256;

/// What a pretrained model is measured on: texts, pairs of prompts, or both.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextInputs<'a> {
    /// The texts. Without any, attention and fingerprints are measured on the pairs' clean prompts.
    pub texts: Option<&'a Texts>,
    /// The pairs, tokenised for the model.
    pub pairs: Option<&'a PairSet>,
    /// What is measured on the pairs; by default, the baseline's objective, or the logit difference.
    pub objective: Option<Objective>,
    /// What [`Objective::Custom`] stands for.
    pub custom: Option<&'a CustomObjective>,
}

impl TextInputs<'_> {
    pub(super) fn digest_of_texts(&self) -> Option<String> {
        let digest = Sha256::digest(
            Vec::from_iter(self.texts?.examples.iter().map(|example| &example.text[..])).join("\n"),
        );
        Some(digest[..8].iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// A digest of the tokens, so that the same pairs may come from any kind of file.
    pub(super) fn digest_of_pairs(&self) -> Option<String> {
        let of_tokens = |tokens: &[u32]| stable_hash(tokens.iter().map(|&token| u64::from(token)));
        let pairs = self.pairs?.pairs.iter().flat_map(|pair| {
            let [correct, incorrect] = pair.first_answers();
            [pair.clean.tokens(), pair.corrupted.tokens(), &correct, &incorrect].map(of_tokens)
        });
        Some(format!("{:016x}", stable_hash(pairs)))
    }
}

/// The section of a baseline that holds an objective.
pub(super) fn section_of_objective(objective: Objective) -> String {
    normal(objective.name())
}

/// The measures of behaviour, then those of attention, then the fingerprint.
pub(super) fn measure(
    checkpoint: &Checkpoint,
    inputs: &TextInputs<'_>,
    wanted: Wanted<'_>,
) -> Result<Vec<Measurement>> {
    let model = checkpoint.model();
    let prompts = match (inputs.texts, inputs.pairs) {
        (Some(texts), _) => texts.prompts(checkpoint, TextUse::Read)?.prompts(),
        (None, Some(pairs)) => pairs.pairs.iter().map(|pair| pair.clean.without_answers()).collect(),
        (None, None) => return Err(super::needs_inputs()),
    };
    // The fingerprint is always taken, since it shows NaN in any part.
    let fingerprint = fingerprint(checkpoint, &prompts)?;
    if fingerprint.iter().any(|found| !found.value.is_finite()) {
        return Ok(fingerprint);
    }

    let mut values = Vec::new();
    match (model.output(), inputs.texts) {
        (Ok(Output::SequenceLabel | Output::TokenLabel), _) => {
            values.extend(label_probabilities(model, &prompts)?)
        }
        (Ok(_), Some(texts)) if wanted.has("loss.t", true) || wanted.has("accuracy.t", true) => {
            values.extend(loss_and_accuracy(checkpoint, texts)?)
        }
        _ => {}
    }
    if let Some(pairs) = inputs.pairs {
        let is_named =
            |objective: &Objective| wanted.has(&format!("{}.", section_of_objective(*objective)), false);
        let objective = inputs.objective.or_else(|| Objective::ALL.iter().copied().find(is_named));
        values.extend(on_pairs(model, pairs, objective.unwrap_or(Objective::usual(pairs)), inputs.custom)?);
    }
    values.extend(head_scores(checkpoint, &without_spans(prompts), &[])?);
    values.extend(fingerprint);
    Ok(values)
}

pub(super) fn fingerprint(checkpoint: &Checkpoint, prompts: &[Prompt]) -> Result<Vec<Measurement>> {
    let (model, mut fingerprint) = (checkpoint.model(), Fingerprint::default());
    for chunk in chunks(prompts) {
        fingerprint.add(model, model.input(&Prompts::new(chunk))?)?;
    }
    // A head that cannot be run is guarded by its weights.
    if let (Err(_), Some(origin)) = (model.output(), &checkpoint.origin) {
        origin.unused().try_for_each(|name| fingerprint.add_weights(name, &origin.raw(name)?))?;
    }
    Ok(broken_embedding(model)?.into_iter().chain(fingerprint.values()).collect())
}

fn chunks(prompts: &[Prompt]) -> impl Iterator<Item = &[Prompt]> {
    prompts.chunks(CHUNK.div_ceil(prompts.iter().map(|prompt| prompt.tokens.len()).max().unwrap_or(1)))
}

/// A NaN measurement, if an embedding table holds NaN or infinity. NaN in any other weight reaches every input's
/// result, but the inputs read only some rows of these tables.
fn broken_embedding(model: &Model) -> Result<Option<Measurement>> {
    let tables = &model.embedding;
    for table in [&tables.tokens].into_iter().chain(&tables.types).chain(&tables.positions) {
        for extreme in [table.f_min()?, table.f_max()?] {
            if !extreme.f_double_value(&[])?.is_finite() {
                return Ok(Some(Measurement::new("embedding.weights", f64::NAN)));
            }
        }
    }
    Ok(None)
}

/// Hands `each` the log-probabilities at the prompts' read-outs, `[read-out, class]`, in order and a piece at a time.
fn for_each_prediction(
    model: &Model,
    prompts: &[Prompt],
    mut each: impl FnMut(Tensor) -> Result<()>,
) -> Result<()> {
    for chunk in chunks(prompts) {
        let states = Pass::new(model, &model.input(&Prompts::new(chunk))?, &mut NoHook)?.run()?;
        let own = |(prompt, input): (&Prompt, i64)| {
            states.f_get(input)?.f_narrow(0, 0, prompt.readouts.len() as i64)
        };
        let rows = chunk.iter().zip(0..).map(own).collect::<std::result::Result<Vec<_>, _>>()?;
        for piece in Tensor::f_cat(&rows, 0)?.f_split(ROWS, 0)? {
            each(model.logits(&piece)?.f_log_softmax(-1, None)?)?;
        }
    }
    Ok(())
}

/// The texts on which a language model has a loss. Prompts without answers have none.
fn scored(checkpoint: &Checkpoint, texts: &Texts) -> Result<Option<TextPrompts>> {
    let has_loss = matches!(checkpoint.model.output(), Ok(Output::NextToken | Output::MaskedToken))
        && texts.examples.iter().any(|example| example.require_target("").is_ok());
    has_loss.then(|| texts.prompts(checkpoint, TextUse::Scored)).transpose()
}

/// What a baseline leaves out of the texts, and the warnings that say so.
pub(crate) fn describe_texts(checkpoint: &Checkpoint, texts: &Texts) -> Result<(LeftOut, Vec<String>)> {
    let fitted = scored(checkpoint, texts)?.map_or_else(|| texts.prompts(checkpoint, TextUse::Read), Ok)?;
    let mut warnings = fitted.left_out.warnings(&texts.source);
    if texts.examples.iter().all(|example| example.require_target("").is_err()) {
        warnings.push(format!(
            "No prompt of {} has an answer, so the baseline has no loss or accuracy.",
            texts.source
        ));
    }
    Ok((fitted.left_out, warnings))
}

/// A language model's mean loss on the tokens that `diff` scores, and the share of them that it ranks first.
fn loss_and_accuracy(checkpoint: &Checkpoint, texts: &Texts) -> Result<Vec<Measurement>> {
    let (model, Some(scored)) = (checkpoint.model(), scored(checkpoint, texts)?) else {
        return Ok(Vec::new());
    };
    let scored = scored.examples();
    let (mut prompts, mut targets) = (Vec::new(), Vec::new());
    for example in EvalSet::of_texts(checkpoint, &texts.source, &scored)?.examples {
        if let Target::Classes(classes) = example.target {
            targets.extend(classes.into_iter().map(i64::from));
            prompts.push(example.prompt);
        }
    }
    let targets = Tensor::f_from_slice(&targets)?.f_to_device(model.device())?.f_unsqueeze(1)?;
    let (mut count, mut loss, mut right) = (0, 0.0, 0.0);
    for_each_prediction(model, &prompts, |predicted| {
        let own = targets.f_narrow(0, count, predicted.size2()?.0)?;
        let sum = |values: Tensor| Ok::<_, Error>(values.f_sum(Kind::Double)?.f_double_value(&[])?);
        loss -= sum(predicted.f_gather(1, &own, false)?)?;
        right += sum(predicted.f_argmax(1, true)?.f_eq_tensor(&own)?)?;
        count += predicted.size2()?.0;
        Ok(())
    })?;
    Ok(vec![
        Measurement::new("loss.texts", loss / count as f64),
        Measurement::new("accuracy.texts", right / count as f64),
    ])
}

/// The mean probability that a classifier gives each of its classes.
fn label_probabilities(model: &Model, prompts: &[Prompt]) -> Result<Vec<Measurement>> {
    let (mut count, mut sums) = (0, Vec::new());
    for_each_prediction(model, prompts, |predicted| {
        let own = Vec::<f64>::try_from(predicted.f_exp()?.f_sum_dim_intlist(0, false, Kind::Double)?)?;
        sums.resize(own.len(), 0.0);
        sums.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        count += predicted.size2()?.0;
        Ok(())
    })?;
    let mean = |(class, sum): (usize, f64)| {
        Measurement::new(format!("label_probability.class{class}"), sum / count as f64)
    };
    Ok(sums.into_iter().enumerate().map(mean).collect())
}

/// The loss of the correct answers and how often they beat the incorrect ones, and the objective on each side.
fn on_pairs(
    model: &Model,
    pairs: &PairSet,
    objective: Objective,
    custom: Option<&CustomObjective>,
) -> Result<Vec<Measurement>> {
    // The rows are the objective on the clean prompts, that on the corrupted ones, and the clean logit difference.
    let untouched = |experiment: Experiment<'_>| {
        Ok::<_, Error>(experiment.measure(&[], 0, |_, _| Ok(()))?.untouched().mapv(f64::from))
    };
    let correct = untouched(Experiment::new(model, pairs, Objective::LogProbability))?;
    let chosen = untouched(
        custom.into_iter().fold(Experiment::new(model, pairs, objective), Experiment::with_objective),
    )?;
    let mean = |row: ndarray::ArrayView1<'_, f64>| row.mean().unwrap_or(f64::NAN);
    let section = section_of_objective(if custom.is_some() { Objective::Custom } else { objective });
    let mut values = vec![
        Measurement::new("loss.pairs", -mean(correct.row(0))),
        Measurement::new(
            "accuracy.pairs",
            mean(correct.row(2).mapv(|difference| f64::from(difference > 0.0)).view()),
        ),
    ];
    // The KL divergence of the clean run from itself is 0 for any model.
    if objective != Objective::Kl {
        values.push(Measurement::new(format!("{section}.clean"), mean(chosen.row(0))));
    }
    values.push(Measurement::new(format!("{section}.corrupted"), mean(chosen.row(1))));
    Ok(values)
}

pub(super) fn head_scores(
    checkpoint: &Checkpoint,
    inputs: &[(Prompt, Spans)],
    signatures: &[Signature],
) -> Result<Vec<Measurement>> {
    let (report, mut values) = (attention_between_spans(checkpoint, inputs, signatures, 1)?, Vec::new());
    for score in report.uniform.defined() {
        let is_signature = report.uniform.signatures.contains_key(&score);
        let name = if is_signature { format!("{SIGNATURES}.{score}") } else { score.clone() };
        for heads in report.heads.chunk_by(|a, b| a.layer == b.layer) {
            let found = Vec::from_iter(heads.iter().map(|head| score_of(&head.scores, &score)));
            values.extend(by_head(&name, heads[0].layer, &found));
        }
    }
    Ok(values)
}
