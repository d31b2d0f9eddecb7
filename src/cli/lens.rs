use lego_interp::{
    Result,
    analysis::{Order, Queries},
    causal::{lens, rollout, solved_layers},
    figure::Scale,
};
use serde_json::json;

use super::{options::SubjectOptions, report::ReportOptions};

/// Find the layer at which each variable's value first exists: logit lens, linear probes and rollout
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp lens --ckpt run7 --after 1")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    #[command(flatten)]
    report: ReportOptions,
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
    pub fn run(self) -> Result<()> {
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut report = self.report.begin("lens", "lens", &subject)?;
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
