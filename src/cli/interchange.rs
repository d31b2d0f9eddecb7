use lego_interp::{
    Error, Result,
    causal::{interchange, lens, solved_layers},
    inspect::Subject,
    task::Change,
};
use serde_json::json;

use super::{options::SubjectOptions, report::ReportOptions};

/// Swap in another chain's state for one clause, and see whether later variables follow from it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp interchange --ckpt run7")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    #[command(flatten)]
    report: ReportOptions,
}

pub const TITLE: &str = "Later variables follow the swapped state";

/// What a caption must add about the swap.
pub fn holding(subject: &Subject<'_>) -> &'static str {
    if subject.config().model.injection {
        " The input is injected, so a swap is held in every later layer."
    } else {
        ""
    }
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut report = self.report.begin("interchange", "interchange", &subject)?;
        let (rows, solved) =
            (interchange(&subject, self.report.inputs)?, solved_layers(&lens(&subject, self.report.inputs)?));
        if rows.is_empty() {
            return Err(Error::Usage(
                "only a1 is supervised, so no later variable can follow; use a run and a length with more"
                    .into(),
            ));
        }
        report.expect_answer(&subject, subject.config().task.supervised)?;
        report.expect_partners(&subject, Change::Root, 2)?;
        report.add(TITLE, &rows, ["layer", "clause", "accuracy"], report.accuracy)?;
        let at_solved = rows.iter().filter(|row| solved[row.clause - 1] == Some(row.layer));
        let summary: Vec<_> = at_solved
            .map(|row| {
                format!(
                    "Clause {} is solved in layer {}, where the swap scores {:.2}.",
                    row.clause, row.layer, row.accuracy
                )
            })
            .collect();
        let method = "One clause's residual stream is replaced after a layer (0 is the embedding). A model that answers, and ignores the swap, scores 0.";
        report.finish(
            "interchange test",
            &format!("{method}{}", holding(&subject)),
            &summary.join("\n"),
            json!({ "solved_layers": solved, "results": rows }),
        )
    }
}
