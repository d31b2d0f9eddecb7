//! How attention on chains is drawn: with clause borders, and with labels that hold for a mean over chains.

use ndarray::Array2;

use crate::{signatures::Order, task::Encoding};
use data::{Result, analysis::Rows};
use figure::{
    attention::{self, LARGE_BLOCKS, PatternStyle},
    heatmap::Heatmap,
    page::Titled,
};

pub(crate) const READING: &str = "Each row is one query and sums to 1. White lines are clause borders, and any arrow beside the \
    colour bar marks uniform attention; a pointed end means that some values lie beyond it.";

/// What stands at each position in the mean of many chains: `a3 = x3 a2 ,` is the third clause.
pub(crate) fn general_labels(encoding: Encoding, clauses: usize, order: Order) -> Vec<String> {
    let clause = |t: usize| match (encoding, order) {
        (Encoding::Compact, Order::Chain) => format!("a{t}"),
        (Encoding::Compact, Order::Shown) => t.to_string(),
        (Encoding::Tokens, Order::Chain) if t == 1 => "a1 = id x1 ,".to_owned(),
        (Encoding::Tokens, Order::Chain) => format!("a{t} = x{t} a{} ,", t - 1),
        (Encoding::Tokens, Order::Shown) => "variable = relation operand ,".to_owned(),
    };
    let inside = (1..=clauses).map(clause).collect::<Vec<_>>().join(" ");
    let all = if encoding == Encoding::Tokens { format!("[CLS] {inside} [SEP]") } else { inside };
    all.split(' ').map(String::from).collect()
}

/// Where each clause begins, and where the last one ends.
pub(crate) fn clause_borders(encoding: Encoding, clauses: usize) -> Vec<usize> {
    (0..=clauses).map(|clause| encoding.span(clause).start).collect()
}

/// Whether each position is outside all clauses, as `[CLS]` and `[SEP]` are.
pub(crate) fn special_positions(encoding: Encoding, clauses: usize) -> Vec<bool> {
    let inside = encoding.span(0).start..encoding.span(clauses).start;
    (0..encoding.positions(clauses)).map(|at| !inside.contains(&at)).collect()
}

/// The style of a mean pattern over chains of length `clauses`.
pub fn style(encoding: Encoding, clauses: usize, order: Order, causal: bool) -> PatternStyle {
    let inside = 1..encoding.positions(clauses);
    PatternStyle {
        labels: general_labels(encoding, clauses, order),
        special: special_positions(encoding, clauses),
        borders: clause_borders(encoding, clauses).into_iter().filter(|at| inside.contains(at)).collect(),
        arrangement: if order == Order::Chain { ", in chain order" } else { ", as shown" },
        // Under a causal mask every row has a uniform level of its own.
        marks_uniform: !causal,
        fits_scale: encoding != Encoding::Compact,
        most_blocks: LARGE_BLOCKS,
        single_size: if encoding == Encoding::Compact { (420.0, 385.0) } else { (560.0, 520.0) },
        needs_wide_panels: false,
        reading: READING,
    }
}

pub(crate) fn on_one_scale(heatmaps: Vec<(String, Heatmap)>, encoding: Encoding) -> Vec<Titled> {
    attention::on_one_scale(heatmaps, encoding != Encoding::Compact)
}

/// The heatmap in some rows of a `heatmap.csv`.
pub(crate) fn from_rows(rows: &Rows<'_>, encoding: Encoding, causal: bool) -> Result<Heatmap> {
    let size = rows.iter().count().isqrt();
    let mut values = Array2::from_elem((size, size), f64::NAN);
    for row in rows.iter() {
        let place = [row.count("query")?, row.count("key")?].map(|number| number.wrapping_sub(1));
        *values
            .get_mut(place)
            .ok_or_else(|| row.problem("the pattern is not square; make the table again"))? =
            row.number("attention")?;
    }
    let clauses = size.saturating_sub(encoding.positions(0)) / encoding.roles().len();
    if size != encoding.positions(clauses) {
        return Err(rows.first()?.problem("the pattern does not hold whole clauses; make the table again"));
    }
    Ok(style(encoding, clauses, Order::Chain, causal).heatmap(values, "attention"))
}

/// Relabels a heatmap with one label in the middle of each clause, for a panel too small to name every token.
pub(crate) fn labelled_by_clause(mut heatmap: Heatmap, encoding: Encoding) -> Heatmap {
    let mut labels = vec![String::new(); heatmap.values.nrows()];
    let middles = (0..).map(|clause| encoding.span(clause).start + encoding.roles().len() / 2);
    for (number, middle) in (1..).zip(middles.take_while(|&middle| middle < heatmap.values.nrows())) {
        labels[middle] = format!("a{number}");
    }
    (heatmap.rows.labels, heatmap.columns.labels) = (labels.clone(), labels);
    heatmap
}
