//! Which columns of anyone's table tell its rows apart, and which are further results.

use data::{Result, analysis::Table};

/// A column with a value of its own in more than this share of the rows is a result or an id, and no condition.
const MOSTLY_DISTINCT: f64 = 0.8;

/// The `named` columns, and the fewest others that tell the rows of one seed apart, in the table's order.
///
/// Columns with few values are preferred, so that `model` and `rate` win over a `run_id` that says the same.
/// If nothing is along x yet, any column to the left of the `values` may be that, however many values it has.
pub(super) fn labels_of(table: &Table, values: &[String], named: &[String], has_x: bool) -> Result<Vec<String>> {
    let (rows, columns) = (table.rows(), table.columns());
    let first_value = columns.iter().position(|column| values.contains(column)).unwrap_or(0);
    let mut chosen = Vec::from_iter(columns.iter().filter(|column| named.contains(column) || *column == "seed"));
    let mut candidates = Vec::new();
    for (place, column) in columns.iter().enumerate() {
        let count = rows.distinct(column)?.len();
        let is_condition = count as f64 <= MOSTLY_DISTINCT * table.cells().len() as f64;
        if (is_condition || !has_x && place < first_value) && !chosen.contains(&column) && !values.contains(column) {
            candidates.push((count, column));
        }
    }
    candidates.sort_by_key(|candidate| candidate.0);

    let groups = |chosen: &[&String]| {
        rows.groups(&Vec::from_iter(chosen.iter().map(|column| column.as_str()))).map(|groups| groups.len())
    };
    let (settled, mut most) = (chosen.len(), groups(&chosen)?);
    for (_, column) in candidates {
        if most == table.cells().len() {
            break;
        }
        chosen.push(column);
        match groups(&chosen)? {
            count if count > most => most = count,
            _ => drop(chosen.pop()),
        }
    }
    // A result with few values, such as `converged`, may have been taken before the conditions that decide it.
    let mut added = chosen[settled..].to_vec();
    added.sort_by_key(|column| std::cmp::Reverse(columns.iter().position(|known| known == *column)));
    for column in added {
        let others = Vec::from_iter(chosen.iter().copied().filter(|other| *other != column));
        if groups(&others)? == most {
            chosen = others;
        }
    }
    Ok(columns.iter().filter(|column| chosen.contains(column) && *column != "seed").cloned().collect())
}
