//! The viewer's page of a row of checkpoints, with their attention on one input.

use serde_json::json;

use data::{Result, error::require, options::is_command_line};
use figure::{
    Page,
    viewer::{Input, InputSet, Point, Shares, Timeline},
};
use interp::diff::{Attended, Stage};

const MAX_MEGABYTES: usize = 50;

#[derive(Clone, Debug)]
pub struct RowPage {
    timeline: Timeline,
    expected_checkpoints: usize,
    /// The size of the page once it has all its checkpoints.
    bytes: usize,
}

impl RowPage {
    /// A page for a series of at least `expected_checkpoints` checkpoints.
    pub fn of_checkpoints(expected_checkpoints: usize) -> Self {
        let timeline = Timeline { sets: vec![InputSet::default()], ..Timeline::default() };
        Self { timeline, expected_checkpoints, bytes: 0 }
    }

    /// `source` is what the checkpoint was opened by. Once the page is too large, no more attention is kept.
    pub fn add_checkpoint(&mut self, name: &str, source: &str, attended: &Attended) {
        let Attended { text, tokens, special, patterns, .. } = attended;
        let count = self.timeline.points.len() + 1;
        self.bytes = self.expected_checkpoints.max(count) * Shares::bytes(patterns.len() * patterns[0].len());
        let fits = self.check_size().is_ok();
        (self.timeline.causal, self.timeline.reads_text) = (attended.causal, attended.reads_text);
        let Timeline { layers, heads, points, sets, .. } = &mut self.timeline;
        (*layers, *heads) = (patterns.len(), patterns[0].dim().0);
        let checkpoint = is_command_line().then(|| source.to_owned());
        points.push(Point { checkpoint, ..Point::checkpoint(count, name) });
        sets[0].inputs = vec![Input {
            text: text.clone(),
            labels: tokens.clone(),
            special: special.clone(),
            places: None,
        }];
        if fits {
            sets[0].attention.push(patterns.iter().flatten().map(|&share| f64::from(share)).collect());
        }
    }

    pub fn check_size(&self) -> Result<()> {
        let needed = self.bytes.div_ceil(1_000_000);
        require!(
            needed <= MAX_MEGABYTES,
            "the page would take {needed} MB, past the limit of {MAX_MEGABYTES} MB; put a shorter input first, or give fewer checkpoints"
        );
        Ok(())
    }

    /// The page opens on `score` of the head at index `head`.
    pub fn page_with_curves(
        &self,
        [title, caption, measure]: [&str; 3],
        stages: &[Stage],
        (score, head): (&str, usize),
    ) -> Result<Page> {
        self.check_size()?;
        let timeline = Timeline {
            run: title.to_owned(),
            about: format!("{title}. {caption}"),
            details: json!({ "row": { "measure": measure, "stages": stages, "score": score, "head": head } }),
            ..self.timeline.clone()
        };
        Ok(Page::new(&[timeline], include_str!("row.js")))
    }
}
