use crate::{
    figure::Scale,
    lego::{
        causal::{lens, rollout, solved_layers},
        signatures::{Order, Queries},
    },
};
use data::Result;
use interp::causal::Unit;
use model::HeadName;
use serde_json::json;

use super::{
    call::Call,
    options::SubjectOptions,
    outcome::Outcome,
    pairs::{PairsOptions, components},
    pairs_report::{Wording, in_words},
    report::ReportOptions,
};

/// Find the layer at which an answer first exists: logit lens, probes, rollout, and direct logit attribution
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp lens --ckpt run7 --after 1\n  \
    lego-interp lens --ckpt hf:openai-community/gpt2 --pairs ioi --by head")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    pairs: PairsOptions,
    /// layer, position or span for the logit lens; head or neuron for direct logit attribution [default: layer]
    #[arg(long, requires = "pairs")]
    by: Option<Unit>,
    /// Direct logit attribution by layer too: each attention and feed-forward block's share
    #[arg(long, requires = "pairs")]
    direct: bool,
    /// Only these layers, joined by commas
    #[arg(long, value_name = "L", value_delimiter = ',', requires = "pairs")]
    layer: Vec<usize>,
    /// Only these heads, by number from 1 or by a name such as L9H9
    #[arg(long, value_name = "H", value_delimiter = ',', requires = "pairs")]
    head: Vec<HeadName>,
}

/// Where each variable is solved, as a sentence.
pub fn solved_sentence(solved: &[Option<usize>]) -> String {
    let place = |(layer, position): (&Option<usize>, usize)| {
        layer.map_or(format!("a{position} never"), |layer| format!("a{position} in layer {layer}"))
    };
    format!(
        "A probe first reaches 0.9 for {}.",
        solved.iter().zip(1..).map(place).collect::<Vec<_>>().join(", ")
    )
}

impl Arguments {
    fn on_pairs(&self, call: &Call<'_>) -> Result<Outcome> {
        let by = self.by.unwrap_or(if self.head.is_empty() { Unit::Layer } else { Unit::Head });
        let sweep = self.pairs.sweep(None, Some(by.name()), components(&self.layer, &self.head))?;
        let (is_direct, objective) =
            (self.direct || matches!(by, Unit::Head | Unit::Neuron), in_words(self.pairs.objective()));
        let (name, method) = match is_direct {
            true => (
                "direct logit attribution",
                format!(
                    "The effect is a part's direct share of the {objective} on the clean prompts, with each norm's scale held fixed."
                ),
            ),
            false => (
                "logit lens",
                format!(
                    "The value is the {objective} on the clean prompts if the stream after a layer went straight to the final norm and the head."
                ),
            ),
        };
        let wording = Wording {
            command: "lens",
            name: format!("{name} by {by}"),
            method,
            unit: objective,
            sweep: &sweep,
            settings: json!({ "method": name }),
        };
        self.pairs.run(call, (&self.subject.snapshot.ckpt, &self.report), wording, |experiment| {
            if is_direct { experiment.direct_attribution(&sweep) } else { experiment.logit_lens(&sweep) }
        })
    }

    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        self.report.out.check(if self.pairs.are_given() { 2 } else { 4 })?;
        if self.pairs.are_given() {
            return self.on_pairs(call);
        }
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut report = self.report.begin(call, "lens", "lens", &subject)?;
        let (rows, flow) = (lens(&subject, self.report.inputs)?, rollout(&subject, self.report.inputs)?);
        for (column, title) in [
            ("logit_lens", "The model's own classifier"),
            ("probe", "A linear probe"),
            ("shuffled_probe", "The probe on shuffled labels"),
        ] {
            report.add(title, &rows, ["layer", "position", column], report.accuracy)?;
        }
        let matrix = flow.clause_matrix(Order::Chain, Queries::default())?;
        let cells = matrix.indexed_iter().map(
            |((to, from), share)| json!({ "to_clause": to + 1, "from_clause": from + 1, "rollout": share }),
        );
        let cells: Vec<_> = cells.collect();
        report.add(
            "Attention rollout",
            &cells,
            ["to_clause", "from_clause", "rollout"],
            Scale::Share(flow.uniform().previous_clause_mass.filter(|_| !flow.is_causal())),
        )?;
        let method = "Accuracy of reading each variable from the residual stream; layer 0 is the embedding. Probes are fitted on training chains.";
        let solved = solved_layers(&rows);
        report.finish(
            "where each value first exists",
            method,
            &solved_sentence(&solved),
            json!({ "solved_layers": solved, "results": rows, "rollout": cells }),
        )
    }
}
