//! The columns that tell one run's rows apart, and which of their values a plot shows unless it is told otherwise.

use data::analysis::Row;
use study::{Key, Usual};

pub(super) const KEYS: &[Key] = &[
    Key { usual: Some((Usual::Value("all"), "all roles together (role)")), ..Key::new("role") },
    Key { usual: Some((Usual::Value("chain"), "chain order")), ..Key::new("order") },
    Key::EPOCH,
    Key::STEP,
    Key { divides_time: false, ..Key::TRAINED_ON },
    Key { usual: Some((Usual::Last, "the last snapshot")), ..Key::new("snapshot") },
    Key::new("from"),
    Key::new("to"),
    Key {
        usual: Some((Usual::OfRow(being_trained), "the test set then being trained (tested_on)")),
        ..Key::new("tested_on")
    },
    Key::sequence("length"),
    Key::sequence("layers"),
    Key { prefix: "a", ..Key::sequence("position") },
    Key::sequence("layer"),
    Key::new("head"),
    Key::sequence("clause"),
    Key::new("query"),
    Key::new("key"),
    Key::new("direction"),
    Key::new("restored"),
    Key::new("site"),
    Key::new("test"),
    Key::new("carrier"),
    Key::new("relations"),
    Key::new("from_span"),
    Key::new("to_span"),
    Key::CONDITION,
    Key { is_in_capitals: true, needs_no_label: true, has_own_colors: true, ..Key::new("arch") },
];

/// The experience that was being trained when a row was measured.
fn being_trained(row: Row<'_>) -> Option<&str> {
    let of_snapshot = || row.text("snapshot").ok().map(|label| label.strip_prefix("after-").unwrap_or("1"));
    row.text("trained_on").ok().or_else(of_snapshot)
}
