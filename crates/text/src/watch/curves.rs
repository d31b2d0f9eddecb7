//! A text run's logs as the viewer draws them.

use serde::Serialize;

use crate::{Config, Run};
use data::Result;
use figure::viewer::{CurveIndex, Point, Shares};

/// The general scores that are shares of attention, in the order of the page's menu.
const GENERAL: [&str; 6] =
    ["previous_token", "induction", "duplicate_token", "first_token", "next_token", "separator"];
/// The columns of `accuracy.csv` that are drawn.
const SCORES: [&str; 5] = ["accuracy", "train_accuracy", "chance", "loss", "train_loss"];
/// The most bytes that one of their numbers takes.
const NUMBER_BYTES: usize = 14;

/// Whatever a log lacks is marked as missing, since a run may be unfinished.
#[derive(Debug, Serialize)]
pub(super) struct Curves {
    epochs: Vec<Point>,
    /// `[set][column of SCORES][epoch]`.
    scores: Vec<[Vec<Option<f64>>; SCORES.len()]>,
    /// The signatures and general scores that have a value on some set.
    kinds: Vec<String>,
    /// `[set][kind]`.
    uniform: Vec<Vec<Option<f64>>>,
    /// `[set, kind, layer, head, epoch]`.
    signatures: Shares,
}

fn all_kinds(config: &Config) -> Vec<String> {
    config
        .all_signatures()
        .into_iter()
        .map(|signature| signature.name)
        .chain(GENERAL.map(String::from))
        .collect()
}

impl Curves {
    /// The most bytes that curves take when serialised, with the other details of a run. `heads` is over all layers.
    pub fn bytes(config: &Config, heads: usize, sets: usize, epochs: usize) -> usize {
        let kinds = all_kinds(config).len();
        let numbers = sets * (SCORES.len() * epochs + kinds) * NUMBER_BYTES;
        let names = 4000 + 1000 * (config.experiences.len() + kinds);
        names + numbers + Shares::bytes(sets * kinds * heads * epochs) + epochs * Point::BYTES
    }

    pub fn read(
        run: &Run,
        sets: &[String],
        epochs: Vec<Point>,
        layers_and_heads: [usize; 2],
    ) -> Result<Self> {
        let (index, log) = (CurveIndex::new(sets, &epochs), run.signatures()?);
        let mut scores = vec![SCORES.map(|_| vec![None; epochs.len()]); sets.len()];
        for row in run.accuracy()?.rows().iter() {
            let Some((set, time)) = index.place(row)? else { continue };
            for (curve, column) in scores[set].iter_mut().zip(SCORES) {
                curve[time] = row.optional(column)?;
            }
        }
        let (mut kinds, mut uniform) = (Vec::new(), vec![Vec::new(); sets.len()]);
        let by_set = if log.cells().is_empty() { Vec::new() } else { log.rows().by("tested_on")? };
        for kind in all_kinds(run.config()) {
            let level = |set: &String| match by_set.iter().find(|(name, _)| name == set) {
                Some((_, rows)) => rows.first()?.optional(&format!("uniform_{kind}")),
                None => Ok(None),
            };
            let levels = sets.iter().map(level).collect::<Result<Vec<_>>>()?;
            if levels.iter().any(Option::is_some) {
                uniform.iter_mut().zip(levels).for_each(|(of_set, level)| of_set.push(level));
                kinds.push(kind);
            }
        }
        let columns = Vec::from_iter(kinds.iter().map(String::as_str));
        let signatures = index.signatures(&log.rows(), &columns, layers_and_heads)?;
        Ok(Self { epochs, scores, kinds, uniform, signatures })
    }
}
