//! The figures that rest on studies: the six of Redman, Johnson and Robinson, and ours.

mod composition;
mod d4;
mod deep;
mod dots;
mod forgetting;
mod graphs;
mod league;
mod looped;
mod mechanism;
mod optimizers;
mod replay;
mod signatures;
mod sweep;
mod task;
mod variants;

use std::path::Path;

use crate::{
    Result,
    analysis::Table,
    figure::Figure,
    lego::config::Preset,
    store::{read_index, read_table},
    study::tables_folder,
};

pub(super) struct Recipe {
    pub name: &'static str,
    pub studies: &'static [&'static str],
    pub draw: fn(&Studies<'_>) -> Result<Figure>,
}

pub(super) const FIGURES: &[Recipe] = &[
    Recipe { name: "fig1", studies: &[], draw: task::figure },
    Recipe { name: "fig2", studies: &["deep"], draw: deep::figure },
    Recipe { name: "fig3", studies: &["sweep"], draw: sweep::figure },
    Recipe { name: "fig4", studies: &["minimal", "tokens"], draw: signatures::figure },
    Recipe { name: "fig5", studies: &["replay"], draw: replay::figure },
    Recipe { name: "fig6", studies: &["composition"], draw: composition::figure },
    Recipe { name: "fig7", studies: &["optimizers"], draw: optimizers::figure },
    Recipe { name: "mechanism", studies: &["mechanism", "tokens"], draw: mechanism::figure },
    Recipe { name: "forgetting", studies: &["mechanism"], draw: forgetting::figure },
    Recipe { name: "league", studies: &["league"], draw: league::league },
    Recipe { name: "generative", studies: &["generative"], draw: league::generative },
    Recipe { name: "d4", studies: &["d4"], draw: d4::figure },
    Recipe { name: "sharing", studies: &["sharing"], draw: variants::sharing },
    Recipe { name: "variants", studies: &["variants"], draw: variants::variants },
    Recipe { name: "looped", studies: &["looped"], draw: looped::figure },
];

/// The models in the paper's order.
const MODELS: [&str; 2] = ["bert", "albert"];

pub(super) struct Studies<'a> {
    pub analyses: &'a Path,
    pub preset: Option<Preset>,
}

impl Studies<'_> {
    fn path(&self, study: &str, table: &str) -> std::path::PathBuf {
        tables_folder(&self.analyses.join(study), self.preset).join(format!("{table}.csv"))
    }

    pub fn has(&self, study: &str) -> bool {
        self.path(study, "runs").exists()
    }

    fn read(&self, study: &str, table: &str) -> Result<Table> {
        read_index(&self.path(study, "runs"))?;
        read_table(&self.path(study, table))
    }

    /// For a caption: the seeds, size, encoding and aids of a study, and any runs that it lacks.
    fn describe(&self, study: &str) -> Result<String> {
        let table = self.read(study, "runs")?;
        let (runs, first) = (table.rows(), table.rows().first()?);
        let lacking = table.cells().len() - runs.matching("status", "finished")?.iter().count();
        Ok(format!(
            "{} seeds, width {}, {} encoding, {} epochs an experience, aids: {}{}",
            runs.distinct("seed")?.len(),
            first.text("width")?,
            first.text("encoding")?,
            first.text("epochs")?.trim_matches(['[', ']']).replace(',', " then "),
            first.text("aids")?,
            if lacking == 0 {
                String::new()
            } else {
                format!("; {lacking} runs failed or did not finish, and are left out")
            }
        ))
    }
}
