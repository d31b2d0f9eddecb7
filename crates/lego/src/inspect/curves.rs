//! A run's logs as dense arrays over its epochs.

use std::collections::HashMap;

use ndarray::{Array3, Array5};
use serde::Serialize;

use super::{Logs, point::Point};
use crate::config::Config;
use data::{Result, analysis::Row};
use figure::viewer::Shares;

const SIGNATURES: [&str; 3] = ["previous_clause_mass", "first_clause_mass", "first_clause_concentration"];

/// Whatever a log lacks is marked as missing, since a run may be unfinished or have no log at all.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Curves {
    epochs: Vec<Point>,
    positions: Vec<usize>,
    /// `[set, position, epoch]`.
    accuracy: Shares,
    /// `[set, signature, layer, head, epoch]`, over all query roles.
    signatures: Shares,
}

/// The last supervised variable, the first one past it, and the chain's last.
fn positions(config: &Config) -> Vec<usize> {
    let (supervised, length) = (config.task.supervised, config.task.length);
    let mut positions = vec![supervised, length.min(supervised + 1), length];
    positions.dedup();
    positions
}

impl Curves {
    /// The most bytes that curves take when serialised.
    pub fn bytes(config: &Config, sets: usize, epochs: usize) -> usize {
        let each = positions(config).len() + SIGNATURES.len() * config.model.layers * config.model.heads;
        Shares::bytes(sets * each * epochs) + epochs * Point::BYTES
    }

    pub fn read(config: &Config, logs: &Logs<'_>, sets: &[String], epochs: Vec<Point>) -> Result<Self> {
        let (model, positions) = (&config.model, positions(config));
        let times: HashMap<_, _> = epochs.iter().enumerate().map(|(index, at)| (at.epoch, index)).collect();
        let place = |row: Row<'_>| {
            let name = row.text("tested_on")?;
            Result::Ok(sets.iter().position(|set| set == name).zip(times.get(&row.count("epoch")?).copied()))
        };

        let mut accuracy = Array3::default((sets.len(), positions.len(), epochs.len()));
        for row in logs.accuracy()?.rows().iter() {
            let position = row.count("position")?;
            if let Some(((set, time), at)) = place(row)?.zip(positions.iter().position(|&at| at == position))
            {
                accuracy[[set, at, time]] = row.optional("accuracy")?;
            }
        }

        let mut signatures =
            Array5::default((sets.len(), SIGNATURES.len(), model.layers, model.heads, epochs.len()));
        for row in logs.signatures()?.rows().iter() {
            let (Some((set, time)), "all") = (place(row)?, row.text("role")?) else { continue };
            let [layer, head] =
                [row.count("layer")?, row.count("head")?].map(|number| number.wrapping_sub(1));
            for (kind, column) in SIGNATURES.into_iter().enumerate() {
                *signatures.get_mut([set, kind, layer, head, time]).ok_or_else(|| {
                    row.problem("the layer or head is not one of this run's; restore the run's own file")
                })? = row.optional(column)?;
            }
        }
        let (accuracy, signatures) = (accuracy.into_iter().collect(), signatures.into_iter().collect());
        Ok(Self { epochs, positions, accuracy, signatures })
    }
}
