//! A text run's curves and attention, for TensorBoard.

use std::path::PathBuf;

use ndarray::s;
use serde_json::json;

use crate::{Report, TextTask};
use data::Result;
use figure::tensorboard::{Board, Summary, heads_side_by_side};
use interp::observe::PatternCapture;
use model::Model;
use train::{Event, Live};

/// A picture shows this many of an example's first tokens.
const PICTURED_TOKENS: usize = 64;

/// Writes one event file each time that training starts or goes on. Give every run a folder of its own.
#[derive(Debug)]
pub struct TensorBoard(Board);

impl TensorBoard {
    /// Checks that the folder can be written. It is made only when training begins, so it may lie in the run's.
    pub fn new(folder: impl Into<PathBuf>) -> Result<Self> {
        Board::new(folder).map(Self)
    }

    /// Call it with every event of training, after any observer that records measures.
    pub fn tell(&mut self, task: &TextTask, event: Event<'_, TextTask>, live: &Live<'_>) -> Result<()> {
        let (Self(board), step) = (self, event.step());
        // Only the event after `Begin` shows whether step 0 is told again.
        if !board.has_begun() && !matches!(event, Event::Begin(_)) {
            board.begin(step)?;
        }
        match event {
            Event::Epoch(_, reports) => board.write(step, &curves(reports))?,
            Event::Snapshot(_, weights) => board.write(step, &pictures(task, weights.model())?)?,
            _ => {}
        }
        board.measures(step, live.measures())
    }
}

/// The scores of one evaluation. Of each signature, it has the highest value among a layer's heads.
fn curves(reports: &[Report]) -> Summary {
    let mut summary = Summary::default();
    for Report { tested_on, test, train, signatures } in reports {
        for (examples, score) in [("test", test), ("train", train)] {
            summary.scalar(&format!("accuracy-on-{tested_on}/{examples}"), score.accuracy);
            summary.scalar(&format!("loss-on-{tested_on}/{examples}"), score.loss);
        }
        for (layer, scores) in signatures.iter().enumerate() {
            let heads = Vec::from_iter(scores.heads.iter().map(|head| json!(head)));
            for name in json!(scores.uniform).as_object().into_iter().flat_map(|scores| scores.keys()) {
                if let Some(highest) = heads.iter().filter_map(|head| head[name].as_f64()).reduce(f64::max) {
                    summary.scalar(&format!("{name}-on-{tested_on}/L{layer}-highest"), highest);
                }
            }
        }
    }
    summary
}

/// Each layer's attention on one example of every test set.
fn pictures(task: &TextTask, model: &Model) -> Result<Summary> {
    let mut summary = Summary::default();
    for experience in task.examples().iter() {
        let (name, watched) = (&experience.name, experience.watched(task.checkpoint(), 1)?);
        let prompts = Vec::from_iter(watched.into_iter().map(|(prompt, _)| prompt));
        let patterns =
            PatternCapture::compute(model, &prompts, prompts[0].tokens.len().min(PICTURED_TOKENS))?;
        for (layer, heads) in patterns.slice(s![0, .., .., .., ..]).outer_iter().enumerate() {
            let heads = Vec::from_iter(heads.outer_iter().map(|head| head.mapv(f64::from)));
            summary.image(&format!("attention-on-{name}/L{layer}"), &heads_side_by_side(&heads, None)?);
        }
    }
    Ok(summary)
}
