//! Which columns of anyone's table tell its rows apart, and which are further results.

use std::collections::HashMap;

use data::{Result, analysis::Table};
use unicode_normalization_alignments::UnicodeNormalization;

/// A column with a value of its own in more than this share of the rows is a result or an id, and no condition.
const MOSTLY_DISTINCT: f64 = 0.8;

/// The `named` columns, and the fewest others that tell the rows of one seed apart, in the table's order.
///
/// Columns with few values are preferred, so that `model` and `rate` win over a `run_id` that says the same.
/// If nothing is along x yet, any column to the left of the `values` may be that, however many values it has.
pub(super) fn labels_of(
    table: &Table,
    values: &[String],
    named: &[String],
    has_x: bool,
) -> Result<Vec<String>> {
    let (rows, columns) = (table.rows(), table.columns());
    let first_value = columns.iter().position(|column| values.contains(column)).unwrap_or(0);
    let mut chosen =
        Vec::from_iter(columns.iter().filter(|column| named.contains(column) || *column == "seed"));
    let mut candidates = Vec::new();
    for (place, column) in columns.iter().enumerate() {
        let count = rows.distinct(column)?.len();
        let is_condition = count as f64 <= MOSTLY_DISTINCT * table.cells().len() as f64;
        if (is_condition || !has_x && place < first_value)
            && !chosen.contains(&column)
            && !values.contains(column)
        {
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

/// A warning for each sign that a label was mistyped, or that a row is no observation.
pub(super) fn doubts(table: &Table, labels: &[String]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for column in labels {
        let (values, mut spellings) = (table.rows().distinct(column)?, HashMap::new());
        let mut words = values.iter().filter(|value| !value.is_empty() && value.parse::<f64>().is_err());
        let is_mixed = words.clone().count() < values.iter().filter(|value| !value.is_empty()).count();
        let twins =
            words.clone().find_map(|&word| Some((spellings.insert(plainly_spelled(word), word)?, word)));
        let total =
            values.iter().find(|value| ["total", "sum", "average"].contains(&&*plainly_spelled(value)));
        let found = [
            twins.map(|(one, other)| {
                format!("`{one}` and `{other}` look alike, but count as two values of {column}.")
            }),
            total.map(|total| format!("The row `{total}` is drawn as a value of {column}, like any other.")),
            words.next().filter(|_| is_mixed).map(|word| format!("{column} has `{word}` among its numbers.")),
            values.contains(&"").then(|| format!("Rows with no {column} are drawn apart from the others.")),
        ];
        warnings.extend(found.into_iter().flatten());
    }
    Ok(warnings)
}

/// Without the differences of letter case, of Unicode form, and of a full stop or a control character at its end.
fn plainly_spelled(word: &str) -> String {
    let word = word.trim_end_matches(|letter: char| letter == '.' || letter.is_control());
    word.nfkc().flat_map(|(letter, _)| letter.to_lowercase()).collect()
}
