use std::path::PathBuf;

use crate::{
    figure::{
        Figure,
        attention::{AttentionPicture, attention_figure},
    },
    inspect::{About, Inputs, SignatureRow, Subject, signature_rows},
    lego::signatures::{AttentionSummary, Order, Queries, Signatures},
    task::Chain,
};
use data::Result;
use model::{HeadName, Part, Site};
use serde::Serialize;
use serde_json::json;

use super::{
    attn_text::{SharedFlags, TextOptions},
    call::Call,
    figure_out::FigureOut,
    options::{Json, SubjectOptions, describe, sites_named},
    outcome::Outcome,
    output::{caption_warnings, grid, heading, merged, model, number},
    selection::layers_and_heads,
    terminal,
};

/// Measure one layer's attention, on chains or any text, and draw its heatmap
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp attn --ckpt run7 --layer 4\n  \
    lego-interp attn --ckpt run7 --layer 2 --after 1 --input \"b = a * val, a = spin, c = b * reflect\"\n  \
    lego-interp attn --ckpt hf:google-bert/bert-base-uncased --layer 5 --text \"The cat sat on the mat.\"")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    /// The layer, from 1 [default: the last]
    #[arg(long, value_name = "L")]
    layer: Option<usize>,
    /// One head, by number from 1 or by a name such as L9H9, which counts from 0 [default: all]
    #[arg(id = "head", long = "head", value_name = "H")]
    head_name: Option<HeadName>,
    #[arg(skip)]
    head: Option<usize>,
    /// A chain to use instead of test chains, such as "a = spin, b = a * reflect"
    #[arg(long, value_name = "CHAIN", conflicts_with_all = ["on", "inputs", "length"])]
    input: Option<String>,
    /// The number of test chains to average [default: the run's record.inputs]
    #[arg(long, value_name = "N")]
    inputs: Option<usize>,
    /// How the heatmap arranges clauses: chain or shown
    #[arg(long, default_value = "chain")]
    order: Order,
    #[command(flatten)]
    out: FigureOut,
    /// Also write the capture, of every layer, to this safetensors file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// What to capture: embedding, queries, keys, values, scores, pattern, head_outputs, head_results,
    /// attention_output, residual_mid, neurons, feed_forward_output, residual or final_norm; several may be joined by commas
    #[arg(long, value_delimiter = ',', default_value = "pattern", requires = "save")]
    sites: Vec<String>,
    #[command(flatten)]
    json: Json,
    #[command(flatten)]
    text: TextOptions,
}

/// The model's answer for one variable of a typed chain.
#[derive(Serialize)]
struct Answer {
    position: usize,
    variable: String,
    truth: String,
    prediction: String,
    probability: f64,
}

impl Arguments {
    pub fn run(mut self, call: &Call<'_>) -> Result<Outcome> {
        let [layers, heads] = layers_and_heads(self.layer.as_slice(), self.head_name.as_slice())?;
        (self.layer, self.head) = (layers.first().copied(), heads.first().copied());
        if self.text.are_given() {
            let Self { layer, head, ref out, ref save, ref sites, .. } = self;
            return self.text.run(
                call,
                &self.subject.snapshot.ckpt,
                &SharedFlags { layer, head, out, save, sites },
            );
        }
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let config = subject.config();
        let (mut about, layer) = (subject.about(), self.layer.unwrap_or(config.model.layers));
        Site::Layer(layer, Part::Pattern).check(config.model.layers)?;
        let sites = sites_named(&self.sites, config.model.layers)?;
        let chain = self.input.as_ref().map(|text| Chain::parse(text, &config.story().group)).transpose()?;
        let tests = || subject.test_inputs(self.inputs.unwrap_or(config.record.inputs));
        let inputs = chain.clone().map_or_else(tests, Inputs::One);
        about.warnings = run.config().warnings(inputs.clauses());
        let file = self.out.of_snapshot(call, "attn", &about, &self.figure_name(layer, &inputs))?;

        self.save.as_deref().map(|file| subject.save_capture(file, &inputs, &sites)).transpose()?;
        let summary = &subject.attention(&inputs)?[layer - 1];
        let queries = Queries::of(self.head, None);
        let (signatures, matrix) =
            (summary.signatures(queries)?, summary.clause_matrix(self.order, queries)?);
        let mut rows = signature_rows(layer, summary)?;
        rows.retain(|row| self.head.is_none_or(|head| head == row.head));
        let answers = chain.as_ref().map(|chain| answers(&subject, chain)).transpose()?;
        let figure = self.draw(&subject, &about, (layer, summary), &inputs);

        let cells: Vec<_> = matrix.outer_iter().map(|row| row.to_vec()).collect();
        let place = json!({ "tested_on": inputs.set(), "length": inputs.clauses(), "inputs": inputs.count(), "layer": layer, "head": self.head });
        let details = json!({
            "uniform": summary.uniform(), "heads": rows, "order": self.order, "clause_matrix": cells,
            "clause_profile": summary.profile(self.order, queries)?, "predictions": answers,
            "capture": self.save.as_ref().map(|file| file.to_string_lossy()),
        });
        let json = merged([json!(about), place, json!(signatures), details]);
        let mut lines = vec![format!("{}\n", heading(&about, describe(&inputs)))];
        lines.extend(answers.map(|answers| format!("{}\n", answer_table(&answers))));
        let mean = (self.head.is_none() && summary.heads() > 1).then_some(signatures);
        lines.push(format!(
            "Layer {layer}; in brackets, what uniform attention gives\n{}\n",
            signature_table(&rows, mean, summary.encoding().roles().len())
        ));
        let (prefix, arranged) =
            if self.order == Order::Chain { ("a", "in chain order") } else { ("", "as shown") };
        let labels: Vec<_> = (1..=summary.clauses()).map(|clause| format!("{prefix}{clause}")).collect();
        lines.push(format!(
            "From each clause (rows) to each clause (columns), {arranged}\n{}\n",
            terminal::heatmap(&matrix, &labels)
        ));
        lines.extend(self.save.iter().map(|file| format!("Wrote the capture to {}", file.display())));
        Ok(Outcome::new(lines.join("\n"), json).with_figure(figure, file, "heatmap"))
    }

    fn figure_name(&self, layer: usize, inputs: &Inputs) -> String {
        let head = self.head.map(|head| format!("-head{head}")).unwrap_or_default();
        let order = if self.order == Order::Chain { "" } else { "-shown" };
        format!("layer{layer}{head}{}{order}", if inputs.set().is_some() { "" } else { "-typed" })
    }

    fn draw(
        &self,
        subject: &Subject<'_>,
        about: &About,
        (layer, summary): (usize, &AttentionSummary),
        inputs: &Inputs,
    ) -> Result<Figure> {
        let (About { run, snapshot, step, aids, warnings, .. }, config) = (about, subject.config());
        let mut labels = None;
        if let Some(batch) = inputs.batches(config)?.next().filter(|_| inputs.count() == 1).transpose()? {
            let mut placed: Vec<_> = batch
                .places_in_chain_order(0)
                .into_iter()
                .zip(config.vocabulary().position_labels(&batch, 0))
                .collect();
            if self.order == Order::Chain {
                placed.sort();
            }
            labels = Some(placed.into_iter().map(|(_, label)| label).collect::<Vec<_>>());
        }
        let mut picture = AttentionPicture::new(summary);
        (picture.order, picture.head, picture.labels) = (self.order, self.head, labels.as_deref());
        let source = match inputs {
            Inputs::One(chain) => format!("The input is {}.", chain.text(&config.story().group)),
            _ => format!("Mean over {}.", describe(inputs)),
        };
        let title = format!("{run} ({}): attention in layer {layer}", model(about));
        attention_figure(
            picture,
            &title,
            &format!(
                "{source} Snapshot {snapshot} (step {step}); aids: {aids}.{}",
                caption_warnings(warnings)
            ),
        )
    }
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
