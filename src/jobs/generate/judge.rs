//! Measuring generated texts: what a classifier makes of them, and how fluent they are.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use ndarray::Array2;
use serde::Serialize;

use super::{GenerateReport, GeneratedText};
use crate::jobs::{causal::estimate, common::text::grid};
use data::{
    Result,
    analysis::{Estimate, PromptEstimate, grouped_bootstrap, mean, numbered_groups},
    error::require,
    options::option,
    printable,
};
use hub::{Checkpoint, Loading};
use interp::observe::predict;
use model::{Model, NoHook, Output, Prompt, Prompts, convert::to_vec};

/// The most tokens whose logits are held at once.
const BATCH_TOKENS: usize = 256;
/// With fewer prompts, a percentile interval over them is markedly too narrow.
const FEW_PROMPTS: usize = 10;

/// The measures of one text, without its prompt.
#[derive(Clone, Debug, Serialize)]
pub struct TextMeasures {
    /// The judge's likeliest label.
    pub label: String,
    pub probabilities: BTreeMap<String, f64>,
    /// The untouched model's mean loss on the new tokens, in nats.
    pub loss: f64,
    /// The share of the text's pairs of neighbouring tokens that it has had before. A loop has a low loss too.
    pub repetition: f64,
}

/// One measure's mean over the texts. Intervals resample the prompts.
#[derive(Clone, Debug, Serialize)]
pub struct JudgedRow {
    /// `share of LABEL`, `loss` or `repetition`.
    pub measure: String,
    pub value: PromptEstimate,
    /// With an intervention: the value on the untouched model's texts, and the paired difference from it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchanged: Option<PromptEstimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<PromptEstimate>,
}

impl JudgedRow {
    /// A bootstrap interval has no width if all cases agree. A share's interval is therefore at least Wilson's, and a
    /// difference's is at least as wide as Wilson's bound on a share of 0.
    fn of_shares(self, cases: usize) -> Self {
        let widened = |own: PromptEstimate, low: f64, high: f64| PromptEstimate {
            low: own.low.map(|own| own.min(low)),
            high: own.high.map(|own| own.max(high)),
            ..own
        };
        let share = |own: PromptEstimate| {
            let wilson = Estimate::share(own.mean.clamp(0.0, 1.0), cases);
            widened(own, wilson.low, wilson.high)
        };
        let unseen = Estimate::share(0.0, cases).high;
        let difference =
            |own: PromptEstimate| widened(own, (own.mean - unseen).max(-1.0), (own.mean + unseen).min(1.0));
        Self {
            value: share(self.value),
            unchanged: self.unchanged.map(share),
            difference: self.difference.map(difference),
            ..self
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Judgement {
    pub judge: String,
    /// The number of rows that were judged.
    pub judged_texts: usize,
    pub judgement: Vec<JudgedRow>,
}

impl Judgement {
    pub fn text(&self) -> String {
        let is_compared = self.judgement[0].unchanged.is_some();
        let header: &[&str] =
            if is_compared { &["", "without", "with", "difference"] } else { &["", "mean"] };
        let cells = |row: &JudgedRow| {
            let estimates =
                [row.unchanged, Some(row.value), row.difference].into_iter().flatten().map(estimate);
            [row.measure.clone()].into_iter().chain(estimates).collect()
        };
        format!(
            "\n\n{} judged {} texts, without their prompts. The loss is the untouched model's, in nats for each token. The \
             95% intervals resample the prompts.\n{}",
            printable::line(&self.judge),
            self.judged_texts,
            grid(header, self.judgement.iter().map(cells))
        )
    }
}

/// A classifier of texts.
pub(super) struct Judge(Checkpoint);

impl Judge {
    /// Opens it on the device of the model that it judges.
    pub fn open(name: &Path, model: &Model) -> Result<Self> {
        let judge = Checkpoint::open(name, Loading { device: model.device(), ..Loading::default() })?;
        require!(
            judge.model.output().is_ok_and(|output| output == Output::SequenceLabel)
                && judge.labels.len() > 1,
            "{} needs a model that gives a text one of several labels, and {} is none; give a classifier",
            option("judge"),
            judge.source
        );
        Ok(Self(judge))
    }

    /// Gives each text its measures, unless it is empty or too long for the judge.
    fn measure(
        &self,
        model: &Model,
        texts: Vec<(&[u32], &mut GeneratedText)>,
        is_untouched: bool,
    ) -> Result<()> {
        let (prompts, mut texts): (Vec<_>, Vec<_>) = texts
            .into_iter()
            .filter(|(_, own)| !own.text.trim().is_empty())
            .filter_map(|both| Some((self.0.named_prompt("a text", both.1.text.trim(), None).ok()?.0, both)))
            .unzip();
        let predictions = predict(&self.0, &prompts, self.0.labels.len())?;
        let log_probabilities = match is_untouched {
            true => texts.iter().map(|(_, own)| own.log_probabilities.clone()).collect(),
            false => log_probabilities(
                model,
                &Vec::from_iter(texts.iter().map(|(prompt, own)| [*prompt, &own.ids])),
            )?,
        };
        for (((_, own), predicted), values) in texts.iter_mut().zip(predictions).zip(log_probabilities) {
            let (top, mut seen) = (&predicted[0].top, HashSet::new());
            let repeats =
                Vec::from_iter(own.ids.windows(2).map(|pair| f64::from(!seen.insert(pair.to_vec()))));
            own.judged = Some(TextMeasures {
                label: top[0].token.clone(),
                probabilities: top.iter().map(|label| (label.token.clone(), label.probability)).collect(),
                loss: -f64::from(values.iter().sum::<f32>()) / values.len() as f64,
                repetition: mean(&repeats).unwrap_or(0.0),
            });
        }
        Ok(())
    }

    /// Adds the measures of a report's texts, and their means. `is_untouched` says that nothing changed `model` while
    /// it wrote them.
    pub fn judge(&self, model: &Model, report: &mut GenerateReport, is_untouched: bool) -> Result<()> {
        let own = report.rows.iter_mut().map(|row| (&row.prompt_ids[..], &mut row.generated));
        self.measure(model, own.collect(), is_untouched)?;
        let unchanged =
            report.rows.iter_mut().filter_map(|row| Some((&row.prompt_ids[..], row.unchanged.as_mut()?)));
        self.measure(model, unchanged.collect(), true)?;

        let (mut judged, mut prompts) = (Vec::new(), Vec::new());
        for row in &report.rows {
            let (own, unchanged) = (&row.generated, row.unchanged.as_ref().unwrap_or(&row.generated));
            if let Some((own, unchanged)) = own.judged.as_ref().zip(unchanged.judged.as_ref()) {
                judged.push([own, unchanged]);
                prompts.push(&row.prompt_ids);
            }
        }
        let mut groups = numbered_groups(prompts);
        // The samples of a single prompt are independent evidence about that prompt.
        if groups.iter().all(|&group| group == 0) {
            groups = (0..judged.len()).collect();
        }
        let independent = groups.iter().max().map_or(0, |last| last + 1);
        report.warnings.extend((2..FEW_PROMPTS).contains(&independent).then(|| {
            format!("The judge's intervals rest on only {independent} independent cases, and are too narrow; give more prompts.")
        }));
        let row = |measure: String, of: &dyn Fn(&TextMeasures) -> f64| {
            let values = Array2::from_shape_fn((3, judged.len()), |(quantity, text)| {
                let [own, unchanged] = judged[text].map(of);
                [own, unchanged, own - unchanged][quantity] as f32
            });
            let means = grouped_bootstrap(values.view(), |_, _| 1.0, &groups);
            let [unchanged, difference] = [1, 2].map(|at| (!report.steering.is_empty()).then_some(means[at]));
            JudgedRow { measure, value: means[0], unchanged, difference }
        };
        let (left_out, source) = (report.rows.len() - judged.len(), &self.0.source);
        report.judgement = (!judged.is_empty()).then(|| {
            let shares = self.0.labels.iter().map(|label| {
                row(format!("share of {label}"), &|text| f64::from(text.label == *label))
                    .of_shares(independent)
            });
            let fluency = [
                row("loss".to_owned(), &|text| text.loss),
                row("repetition".to_owned(), &|text| text.repetition),
            ];
            Judgement {
                judge: source.clone(),
                judged_texts: judged.len(),
                judgement: shares.chain(fluency).collect(),
            }
        });
        report.warnings.extend((left_out > 0).then(|| {
            format!(
                "{left_out} of {} texts were not judged, because they are empty or too long for {source}.",
                report.rows.len()
            )
        }));
        Ok(())
    }
}

/// For each prompt with its continuation, the model's log-probability of each token of the continuation.
fn log_probabilities(model: &Model, texts: &[[&[u32]; 2]]) -> Result<Vec<Vec<f32>>> {
    let longest = texts.iter().map(|[prompt, new]| prompt.len() + new.len()).max().unwrap_or(1);
    let mut all = Vec::new();
    for batch in texts.chunks(BATCH_TOKENS.div_ceil(longest)) {
        let prompts = Vec::from_iter(batch.iter().map(|&[prompt, new]| {
            let tokens = [prompt, &new[..new.len() - 1]].concat();
            Prompt { readouts: (prompt.len() - 1..tokens.len()).collect(), ..Prompt::new(tokens) }
        }));
        let logits = model.forward(&model.input(&Prompts::new(&prompts))?, &mut NoHook)?;
        for ([_, new], logits) in batch.iter().zip(logits.f_unbind(0)?) {
            let ids = tch::Tensor::f_from_slice(&Vec::from_iter(new.iter().map(|&id| i64::from(id))))?;
            let ids = ids.f_unsqueeze(1)?.f_to_device(model.device())?;
            all.push(to_vec(&logits.f_log_softmax(1, None)?.f_gather(1, &ids, false)?)?);
        }
    }
    Ok(all)
}
