use std::path::PathBuf;

use data::Result;
use interp::observe::Prediction;
use model::{Output, Prompt};
use serde_json::json;

use super::{
    call::Call,
    checkpoint::{CheckpointOptions, quoted},
    options::Json,
    outcome::Outcome,
    output::{grid, merged, number},
};

/// Show a pretrained model's likeliest next tokens, masked tokens or labels
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  lego-interp predict --ckpt hf:openai-community/gpt2 --text \"The capital of France is\"\n  \
    lego-interp predict --ckpt hf:google-bert/bert-base-uncased --text \"The keys [MASK] on the table.\""
)]
#[command(group = clap::ArgGroup::new("texts").required(true))]
pub struct Arguments {
    /// A Hugging Face folder, hf:NAME[@REVISION], or an import
    #[arg(long, value_name = "MODEL")]
    ckpt: PathBuf,
    /// A text; may be repeated
    #[arg(long, group = "texts", allow_hyphen_values = true)]
    text: Vec<String>,
    /// A UTF-8 file with one text on each line
    #[arg(long, value_name = "FILE", group = "texts")]
    text_file: Option<PathBuf>,
    /// A second sentence, for a model that reads two; one for each --text
    #[arg(long, value_name = "TEXT", conflicts_with = "text_file", allow_hyphen_values = true)]
    pair: Vec<String>,
    /// The number of answers to show
    #[arg(long, value_name = "K", default_value_t = 5)]
    top: usize,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let texts = self.text_file.as_deref().map_or(Ok(self.text), |path| call.texts(path))?;
        let checkpoint = self.checkpoint.open(call, &self.ckpt)?;
        let (output, prompts) = (checkpoint.model().output()?, checkpoint.prompts(&texts, &self.pair)?);
        let warnings = [checkpoint.warnings(), &checkpoint.warnings_about(&prompts)].concat();
        let all = interp::observe::predict(&checkpoint, &prompts, self.top)?;
        let mut rows = Vec::new();
        for (index, (prompt, predictions)) in prompts.iter().zip(&all).enumerate() {
            let about = json!({ "text": texts[index], "pair": self.pair.get(index), "tokens": checkpoint.tokens(prompt.tokens()) });
            rows.extend(predictions.iter().map(|prediction| merged([about.clone(), json!(prediction)])));
        }
        let json =
            json!({ "source": checkpoint.source(), "output": output, "warnings": warnings, "results": rows });
        warnings.iter().for_each(|warning| call.note(format!("warning: {warning}")));
        let table = |prompt: &Prompt, predictions: &[Prediction]| {
            let is_label = matches!(output, Output::SequenceLabel | Output::TokenLabel);
            let mut rows = Vec::new();
            for Prediction { position, top, .. } in predictions {
                for (rank, answer) in top.iter().enumerate() {
                    let at = if rank == 0 {
                        format!(
                            "{position} {}",
                            quoted(&checkpoint, &prompt.tokens()[position - 1..*position])
                        )
                    } else {
                        String::new()
                    };
                    let shown = if is_label { answer.token.clone() } else { format!("{:?}", answer.token) };
                    rows.push(vec![
                        at,
                        shown,
                        answer.id.to_string(),
                        number(answer.logit),
                        number(answer.probability),
                    ]);
                }
            }
            grid(["read at", output.name(), "id", "logit", "probability"], rows)
        };
        let report = |(prompt, predictions): (&Prompt, &Vec<Prediction>)| {
            format!("Tokens: {}\n{}", quoted(&checkpoint, prompt.tokens()), table(prompt, predictions))
        };
        let reports = Vec::from_iter(prompts.iter().zip(&all).map(report)).join("\n\n");
        Ok(Outcome::new(format!("{}\n{reports}", console::style(checkpoint.source()).bold()), json))
    }
}
