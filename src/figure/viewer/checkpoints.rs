//! The viewer's page for a row of checkpoints of any model.

use serde_json::json;

use super::{Viewer, colors};
use crate::{
    Result,
    diff::{Attended, Stage},
    error::require,
    lego::inspect::Shares,
};

const PAGE: &str = include_str!("checkpoints.html");
const SCRIPTS: [&str; 4] = [
    include_str!("embedded.js"),
    include_str!("svg.js"),
    include_str!("heatmap.js"),
    include_str!("checkpoints.js"),
];
/// About 50 MB.
const MAX_VALUES: usize = 20_000_000;

/// The attention on one input at each checkpoint, gathered as they go by.
#[doc(hidden)]
pub struct CheckpointsPage<'a> {
    viewer: Viewer<'a>,
    checkpoints: usize,
    tokens: Vec<String>,
    attention: Vec<Shares>,
}

impl<'a> CheckpointsPage<'a> {
    /// For so many checkpoints.
    pub fn new(viewer: Viewer<'a>, checkpoints: usize) -> Self {
        Self { viewer, checkpoints, tokens: Vec::new(), attention: Vec::new() }
    }

    /// Adds the next; the first is refused if all would be too large.
    pub fn add(&mut self, attended: &Attended) -> Result<()> {
        let values = self.checkpoints * attended.patterns.iter().map(|layer| layer.len()).sum::<usize>();
        require!(
            values <= MAX_VALUES,
            "the page would hold {values} attention values, past the limit of {MAX_VALUES}; put a shorter input first, or give fewer checkpoints"
        );
        self.tokens.clone_from(&attended.tokens);
        self.attention.push(attended.patterns.iter().flatten().map(|&share| f64::from(share)).collect());
        Ok(())
    }

    /// Writes the page, which opens on one score of the head with an index.
    pub fn save(
        &self,
        [title, caption, measure]: [&str; 3],
        stages: &[Stage],
        (score, head): (&str, usize),
    ) -> Result<usize> {
        let data = json!({
            "title": title, "caption": caption, "measure": measure, "stages": stages, "score": score, "head": head,
            "tokens": self.tokens, "attention": self.attention, "colors": colors(),
        });
        self.viewer.write(PAGE, &SCRIPTS, &data)
    }
}
