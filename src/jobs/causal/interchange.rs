//! The interchange test on a LEGO run.

use serde::Serialize;

use super::{ChainTestOptions, GridReport, Grids, options::CHAINS};
use crate::jobs::AnyModel;
use data::{Result, error::require};
use figure::Scale;
use lego::{
    causal::{self, InterchangeRow, solved_layers},
    inspect::Subject,
    task::Change,
};

#[derive(Debug, Serialize)]
pub struct InterchangeResults {
    /// For each variable, the first depth at which a probe reads it.
    pub solved_layers: Vec<Option<usize>>,
    pub results: Vec<InterchangeRow>,
}

/// Swaps in another chain's state for one clause, and sees whether later variables follow from it.
pub fn interchange(
    model: AnyModel<'_>,
    options: &ChainTestOptions,
) -> Result<GridReport<InterchangeResults>> {
    let (subject, inputs) = (model.subject(&options.chains)?, options.inputs.unwrap_or(CHAINS));
    let rows = causal::interchange(&subject, inputs)?;
    require!(
        !rows.is_empty(),
        "only a1 is supervised, so no later variable can follow; use a run and a length with more"
    );
    let solved_layers = solved_layers(&causal::lens(&subject, inputs)?);
    let mut grids = Grids::new(&subject, inputs, "interchange")?;
    grids.warn_unless_answered(&subject, subject.config().task.supervised)?;
    grids.warn_of_missing_partners(&subject, Change::Root, 2)?;
    add_transfer(&mut grids, &rows)?;
    for (title, column) in [
        ("Later variables follow the swapped state", "accuracy"),
        ("They take those values after the control swap", "chance"),
    ] {
        grids.add(title, &rows, ["layer", "clause", column], Scale::Share(None))?;
    }
    let at_solved = rows.iter().filter(|row| solved_layers[row.clause - 1] == Some(row.layer));
    let lines = at_solved.map(|InterchangeRow { clause, layer, transfer, low, high, .. }| {
        format!("Clause {clause} is solved in layer {layer}, where the transfer is {transfer:.2} [{low:.2}, {high:.2}].")
    });
    Ok(GridReport {
        title: "interchange test".to_owned(),
        method: format!(
            "One clause's residual stream is replaced after a layer (0 is the embedding). {}",
            transfer_method(&subject)
        ),
        summary: Vec::from_iter(lines).join("\n"),
        grids,
        results: InterchangeResults { solved_layers, results: rows },
    })
}

pub(super) fn add_transfer(grids: &mut Grids, rows: &[InterchangeRow]) -> Result<()> {
    grids.add("Transfer of a swapped state's value", rows, ["layer", "clause", "transfer"], Scale::Effect)
}

/// What a caption must say about the transfer.
pub(super) fn transfer_method(subject: &Subject<'_>) -> String {
    let held = if subject.config().model.injection {
        " The input is injected, so a swap is held in every later layer."
    } else {
        ""
    };
    format!(
        "Transfer is how much more often later variables follow a swapped-in value than after a control swap that keeps \
         the value: 0 is none, and 1 is all.{held} Brackets hold 95% intervals over chains."
    )
}
