//! The viewer's page of LEGO runs.

use super::attention::general_labels;
use crate::lego::{
    inspect::{Contents, Timeline},
    signatures::Order,
};
use data::{Result, error::require};
use figure::{Page, style::layer_color, viewer::hex};
use serde_json::{Value, json};

pub fn page(timelines: &[Timeline]) -> Result<Page> {
    require!(!timelines.is_empty(), "a page needs at least one run");
    let looks: Vec<_> = timelines.iter().map(|timeline| look(timeline.contents())).collect();
    Ok(Page::new(json!({ "kind": "runs", "runs": timelines, "looks": looks })))
}

/// The colours of a run's layers, and the labels of a mean over its chains.
fn look(&Contents { encoding, clauses, layers, .. }: &Contents) -> Value {
    json!({
        "layer_colors": Vec::from_iter((1..=layers).map(|layer| hex(layer_color(layer, layers)))),
        "mean_labels": {
            "chain": general_labels(encoding, clauses, Order::Chain),
            "shown": general_labels(encoding, clauses, Order::Shown),
        },
    })
}
