//! Activation patching and path patching on chains, with rows that are named by clause, role or head.

use serde::Serialize;

use super::{By, ChainPairs, Selection};
use crate::inspect::Subject;
use data::{Result, error::require};
use interp::causal::{Components, Direction, Effect, Method, Place, Receivers, Sweep, Unit};
use model::Part;

/// The effect of one patch, as a normalised logit difference: 0 is no change, and 1 the other chain's answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PatchRow {
    pub direction: Direction,
    /// 0 for the embedding.
    pub layer: usize,
    /// The clause, role or head; `all` in a sweep over layers alone.
    pub patched: String,
    /// The exact effect. Under attribution, only the rows with the highest and the lowest estimates have one.
    pub effect: Option<f64>,
    /// The effect as attribution estimates it.
    pub attribution: Option<f64>,
    /// The estimate minus the exact effect.
    pub error: Option<f64>,
}

/// Patches each of a selection's sites, in each clause, role or head alone.
pub fn patch(
    subject: &Subject<'_>,
    pairs: &ChainPairs,
    selection: &Selection,
    by: By,
    method: Method,
) -> Result<Vec<PatchRow>> {
    let (sweep, spans) = selection.sweep(by, subject.config())?;
    let effects = pairs
        .effects(subject, &spans, |experiment, directions| experiment.patch(&sweep, directions, method))?;
    let row = |Effect { direction, place, effect, attribution, error, .. }| {
        let head = place.head.map(|head| format!("head {head}"));
        Some(PatchRow {
            direction: direction?,
            layer: place.layer,
            patched: place.span.or(head).unwrap_or("all".to_owned()),
            effect: (attribution.is_none() || error.is_some()).then_some(effect),
            attribution,
            error,
        })
    };
    Ok(effects.into_iter().filter_map(row).collect())
}

/// Which direct paths to patch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    /// The receiver's input: queries, keys or values.
    pub input: Part,
    /// Whether each head is a separate sender and receiver. If not, only the heads that are named are kept separate.
    pub by_head: bool,
    /// A layer sends by its attention and by its feed-forward block; with no layer named, the embedding sends too.
    /// If a head is named, only attention sends.
    pub senders: Components,
    pub receivers: Components,
}

impl Paths {
    /// From every component to this input of every later layer.
    pub fn to(input: Part) -> Self {
        Self { input, by_head: false, senders: Components::default(), receivers: Components::default() }
    }
}

/// The effect of one path, as a normalised logit difference.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PathRow {
    pub direction: Direction,
    /// `embedding`, `attention 2`, `head 2.1` (layer, then head) or `feed-forward 2`.
    pub sender: String,
    /// `attention 4` or `head 4.1`.
    pub receiver: String,
    /// 0 is no change, and 1 the other chain's answer.
    pub effect: f64,
}

/// Patches every chosen path.
pub fn patch_paths(subject: &Subject<'_>, pairs: &ChainPairs, paths: &Paths) -> Result<Vec<PathRow>> {
    let Paths { input, by_head, senders, receivers } = paths.clone();
    require!(
        matches!(input, Part::Queries | Part::Keys | Part::Values),
        "a path ends in queries, keys or values, not in {input}"
    );
    let unit = |ends: &Components| if by_head || !ends.heads.is_empty() { Unit::Head } else { Unit::Layer };
    let receivers = Receivers::Heads { input, by: unit(&receivers), components: receivers };
    let mut sweep = Sweep::new(None, Some(unit(&senders)))?;
    sweep.components = senders;
    let mut effects = pairs.effects(subject, &[], |experiment, directions| {
        experiment.patch_paths(&sweep, &receivers, directions)
    })?;
    for rows in effects.chunk_by_mut(|a, b| a.direction == b.direction) {
        rows.sort_by_key(|row| row.place.layer);
    }
    let row = |row: &Effect| {
        Some(PathRow {
            direction: row.direction?,
            sender: name_from_one(&row.place),
            receiver: name_from_one(row.place.receiver_place.as_ref()?),
            effect: row.effect,
        })
    };
    Ok(effects.iter().filter_map(row).collect())
}

/// A component's name in the paper's numbers, which count from 1.
fn name_from_one(place: &Place) -> String {
    match (place.layer, place.head) {
        (0, _) => "embedding".to_owned(),
        (layer, Some(head)) => format!("head {layer}.{head}"),
        (layer, None) if place.name.ends_with("MLP") => format!("feed-forward {layer}"),
        (layer, None) => format!("attention {layer}"),
    }
}
