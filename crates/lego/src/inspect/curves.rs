//! A run's logs as dense arrays over its epochs.

use ndarray::Array3;
use serde::Serialize;

use super::Logs;
use crate::config::Config;
use data::Result;
use figure::viewer::{CurveIndex, Point, Shares};

const SIGNATURES: [&str; 3] = ["previous_clause_mass", "first_clause_mass", "first_clause_concentration"];

/// Whatever a log lacks is marked as missing, since a run may be unfinished or have no log at all.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Curves {
    epochs: Vec<Point>,
    positions: Vec<usize>,
    /// `[set, position, epoch]`.
    accuracy: Shares,
    kinds: [&'static str; 3],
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
        let index = CurveIndex::new(sets, &epochs);
        let mut accuracy = Array3::default((sets.len(), positions.len(), epochs.len()));
        for row in logs.accuracy()?.rows().iter() {
            let position = row.count("position")?;
            if let Some(((set, time), at)) =
                index.place(row)?.zip(positions.iter().position(|&at| at == position))
            {
                accuracy[[set, at, time]] = row.optional("accuracy")?;
            }
        }

        let log = logs.signatures()?;
        let of_all_roles =
            if log.cells().is_empty() { log.rows() } else { log.rows().matching("role", "all")? };
        let signatures = index.signatures(&of_all_roles, &SIGNATURES, [model.layers, model.heads])?;
        Ok(Self {
            epochs,
            positions,
            accuracy: accuracy.into_iter().collect(),
            kinds: SIGNATURES,
            signatures,
        })
    }
}
