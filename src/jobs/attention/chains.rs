//! One layer's clause signatures on LEGO chains.

use ndarray::Array2;
use serde::Serialize;
use serde_json::{Value, json};

use super::{AttentionOptions, Focus, terminal};
use crate::jobs::{
    Texts,
    common::text::{caption_warnings, describe, grid, heading, merged, model, number},
};
use data::{Result, error::require, options::refuse};
use figure::Figure;
use lego::{
    figures::attention::style,
    inspect::{About, Inputs, SignatureRow, Subject, signature_rows},
    runs::Run,
    signatures::{AttentionSummary, Order, Queries, Signatures},
    task::Chain,
};
use model::Site;

#[derive(Debug)]
pub struct ChainFindings {
    pub about: About,
    pub inputs: Inputs,
    pub order: Order,
    /// The attention of every head in the layer.
    pub summary: AttentionSummary,
    /// The mean over the heads in focus.
    pub signatures: Signatures,
    pub heads: Vec<SignatureRow>,
    /// From each clause to each clause.
    pub clause_matrix: Array2<f64>,
    pub clause_profile: Vec<f64>,
    /// The model's answers, if the chain was typed.
    pub predictions: Option<Vec<Answer>>,
    /// The positions' own labels, if there is only one input.
    labels: Option<Vec<String>>,
    /// A caption's sentence about the inputs.
    source: String,
}

/// The model's answer for one variable of a typed chain.
#[derive(Debug, Serialize)]
pub struct Answer {
    pub position: usize,
    pub variable: String,
    pub truth: String,
    pub prediction: String,
    pub probability: f64,
}

impl ChainFindings {
    pub(super) fn measure(
        run: &Run,
        subject: &Subject<'_>,
        texts: Option<&Texts>,
        focus: Focus,
        sites: &[Site],
        options: &AttentionOptions,
    ) -> Result<Self> {
        let (config, order) = (subject.config(), options.order.unwrap_or(Order::Chain));
        let chain = texts.map(|texts| typed_chain(subject, texts, options)).transpose()?;
        let test_chains = || subject.test_inputs(options.inputs.unwrap_or(config.record.inputs));
        let inputs = chain.clone().map_or_else(test_chains, Inputs::One);
        if let Some(file) = &options.save {
            subject.save_capture(file, &inputs, sites)?;
        }
        let summary = subject.attention(&inputs)?.swap_remove(focus.layer - 1);
        let queries = Queries::of(focus.head, None);
        let mut heads = signature_rows(focus.layer, &summary)?;
        heads.retain(|row| focus.includes(row.head));
        Ok(Self {
            about: About { warnings: run.config().warnings(inputs.clauses()), ..subject.about() },
            signatures: summary.signatures(queries)?,
            clause_matrix: summary.clause_matrix(order, queries)?,
            clause_profile: summary.profile(order, queries)?,
            predictions: chain.as_ref().map(|chain| answers(subject, chain)).transpose()?,
            labels: own_labels(subject, &inputs, order)?,
            source: match &chain {
                Some(chain) => format!("The input is {}.", chain.text(&config.story().group)),
                None => format!("Mean over {}.", describe(&inputs)),
            },
            inputs,
            order,
            summary,
            heads,
        })
    }

    /// The end of the figure's default name.
    pub fn figure_name(&self, focus: Focus) -> String {
        let order = if self.order == Order::Chain { "" } else { "-shown" };
        format!("{}{order}{}", focus.file_name(), if self.inputs.set().is_some() { "" } else { "-typed" })
    }

    pub(super) fn json(&self, Focus { layer, head }: Focus) -> Value {
        let inputs = &self.inputs;
        let place = json!({ "tested_on": inputs.set(), "length": inputs.clauses(), "inputs": inputs.count(), "layer": layer, "head": head });
        let matrix = Vec::from_iter(self.clause_matrix.outer_iter().map(|row| row.to_vec()));
        let details = json!({
            "uniform": self.summary.uniform(), "heads": self.heads, "order": self.order, "clause_matrix": matrix,
            "clause_profile": self.clause_profile, "predictions": self.predictions,
        });
        merged([json!(self.about), place, json!(self.signatures), details])
    }

    pub(super) fn text(&self, Focus { layer, head }: Focus) -> String {
        let mut sections = vec![heading(&self.about, describe(&self.inputs))];
        sections.extend(self.predictions.as_deref().map(answer_table));
        let mean = (head.is_none() && self.summary.heads() > 1).then_some(self.signatures);
        sections.push(format!(
            "Layer {layer}; in brackets, what uniform attention gives\n{}",
            signature_table(&self.heads, mean, self.summary.encoding().roles().len())
        ));
        let (prefix, arranged) =
            if self.order == Order::Chain { ("a", "in chain order") } else { ("", "as shown") };
        let labels = Vec::from_iter((1..=self.summary.clauses()).map(|clause| format!("{prefix}{clause}")));
        sections.push(format!(
            "From each clause (rows) to each clause (columns), {arranged}\n{}\n",
            terminal::heatmap(&self.clause_matrix, &labels)
        ));
        sections.join("\n\n")
    }

    pub(super) fn figure(&self, focus: Focus) -> Result<Figure> {
        let (About { run, snapshot, step, aids, warnings, .. }, summary) = (&self.about, &self.summary);
        let mut style = style(summary.encoding(), summary.clauses(), self.order, summary.is_causal());
        style.labels = self.labels.clone().unwrap_or(style.labels);
        let pattern = |head| Ok((format!("head {head}"), summary.token_matrix(self.order, Some(head))?));
        let patterns =
            (1..=summary.heads()).filter(|&head| focus.includes(head)).map(pattern).collect::<Result<_>>()?;
        let title = format!("{run} ({}): attention in layer {}", model(&self.about), focus.layer);
        let source = format!(
            "{} Snapshot {snapshot} (step {step}); aids: {aids}.{}",
            self.source,
            caption_warnings(warnings)
        );
        Ok(style.figure(&title, &source, "attention", patterns))
    }
}

fn typed_chain(
    subject: &Subject<'_>,
    Texts { examples, seconds, .. }: &Texts,
    options: &AttentionOptions,
) -> Result<Chain> {
    require!(
        examples.len() == 1 && seconds.is_empty(),
        "a LEGO run reads one typed chain at a time, with no second sentence"
    );
    let given = [
        ("on", options.chains.on.is_some()),
        ("inputs", options.inputs.is_some()),
        ("length", options.chains.length.is_some()),
    ];
    refuse(&given, "is for test chains, and a chain was typed")?;
    Chain::parse(&examples[0].text, &subject.config().story().group)
}

fn own_labels(subject: &Subject<'_>, inputs: &Inputs, order: Order) -> Result<Option<Vec<String>>> {
    let config = subject.config();
    let Some(batch) = inputs.batches(config)?.next().filter(|_| inputs.count() == 1).transpose()? else {
        return Ok(None);
    };
    let labels = config.vocabulary().position_labels(&batch, 0);
    let mut placed = Vec::from_iter(batch.places_in_chain_order(0).into_iter().zip(labels));
    if order == Order::Chain {
        placed.sort();
    }
    Ok(Some(placed.into_iter().map(|(_, label)| label).collect()))
}

fn answers(subject: &Subject<'_>, chain: &Chain) -> Result<Vec<Answer>> {
    let group = subject.config().story().group;
    let answer = |(index, (prediction, probability)): (usize, (usize, f64))| Answer {
        position: index + 1,
        variable: chain.variable_name(index, &group),
        truth: group.name(chain.values()[index]).to_owned(),
        prediction: group.name(prediction).to_owned(),
        probability,
    };
    Ok(subject.answers(chain)?.into_iter().enumerate().map(answer).collect())
}

fn answer_table(answers: &[Answer]) -> String {
    let row = |Answer { position, variable, truth, prediction, probability }: &Answer| {
        let mark = if truth == prediction { "right" } else { "wrong" };
        vec![
            format!("a{position}"),
            variable.clone(),
            truth.clone(),
            prediction.clone(),
            number(*probability),
            mark.to_owned(),
        ]
    };
    grid(["", "variable", "truth", "prediction", "probability", ""], answers.iter().map(row))
}

fn signature_table(rows: &[SignatureRow], mean: Option<Signatures>, clause_tokens: usize) -> String {
    let row = |head: String, of: &SignatureRow, found: Signatures| {
        let (role, token) = (of.role, of.uniform_concentration);
        let values = [
            (found.previous_clause_mass, of.uniform_mass),
            (found.first_clause_mass, token.map(|each| each * clause_tokens as f64)),
            (found.first_clause_concentration, token),
        ];
        let cells = values.into_iter().map(|(value, uniform)| match value {
            Some(value) => format!("{value:.3} ({})", number(uniform)),
            None => "chain too short".to_owned(),
        });
        [head, role.to_owned()].into_iter().chain(cells).collect()
    };
    let heads = rows.iter().map(|one| row(one.head.to_string(), one, one.signatures));
    let header =
        ["head", "query role", "previous-clause mass", "first-clause mass", "first-clause concentration"];
    grid(header, heads.chain(mean.map(|mean| row("mean".to_owned(), &rows[0], mean))))
}
