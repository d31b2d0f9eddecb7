use crate::{
    figure::Scale,
    inspect::Subject,
    lego::causal::{InterchangeRow, interchange, lens, solved_layers},
    task::Change,
};
use data::{Error, Result};
use serde_json::json;

use super::{
    call::Call,
    options::SubjectOptions,
    outcome::Outcome,
    report::{Report, ReportOptions},
};

/// Swap in another chain's state for one clause, and see whether later variables follow from it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp interchange --ckpt run7")]
pub struct Arguments {
    #[command(flatten)]
    subject: SubjectOptions,
    #[command(flatten)]
    report: ReportOptions,
}

pub const TRANSFER: &str = "Transfer is how much more often later variables follow a swapped-in value than after a control \
    swap that keeps the value: 0 is none, and 1 is all.";

pub fn add_transfer(report: &mut Report, rows: &[InterchangeRow]) -> Result<()> {
    report.add("Transfer of a swapped state's value", rows, ["layer", "clause", "transfer"], Scale::Effect)
}

/// What a caption must add about the swap.
pub fn holding(subject: &Subject<'_>) -> &'static str {
    if subject.config().model.injection {
        " The input is injected, so a swap is held in every later layer."
    } else {
        ""
    }
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        self.report.out.check(3)?;
        let run = self.subject.run()?;
        let subject = self.subject.subject(&run)?;
        let mut report = self.report.begin(call, "interchange", "interchange", &subject)?;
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
        add_transfer(&mut report, &rows)?;
        for (title, column) in [
            ("Later variables follow the swapped state", "accuracy"),
            ("They take those values after the control swap", "chance"),
        ] {
            report.add(title, &rows, ["layer", "clause", column], Scale::Share(None))?;
        }
        let at_solved = rows.iter().filter(|row| solved[row.clause - 1] == Some(row.layer));
        let summary: Vec<_> = at_solved
            .map(|InterchangeRow { clause, layer, transfer, low, high, .. }| {
                format!("Clause {clause} is solved in layer {layer}, where the transfer is {transfer:.2} [{low:.2}, {high:.2}].")
            })
            .collect();
        let method = "One clause's residual stream is replaced after a layer (0 is the embedding).";
        report.finish(
            "interchange test",
            &format!("{method} {TRANSFER}{} Brackets hold 95% intervals over chains.", holding(&subject)),
            &summary.join("\n"),
            json!({ "solved_layers": solved, "results": rows }),
        )
    }
}
