//! Heatmaps of attention.

use ndarray::Array2;

use crate::lego::{
    signatures::{AttentionSummary, Order},
    task::Encoding,
};
use data::{Result, analysis::Rows};
use figure::{
    Figure,
    heatmap::{Heatmap, Side},
    page::{Titled, titled},
    pattern::fit_scale,
};

/// The most cells along a side.
const BLOCKS: usize = 128;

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

/// A pattern, `[query, key]`, with clause borders and the uniform level.
fn pattern_heatmap(
    values: Array2<f64>,
    labels: Option<&[String]>,
    (encoding, causal): (Encoding, bool),
    order: Order,
) -> Heatmap {
    let positions = values.nrows();
    let clauses = positions.saturating_sub(encoding.positions(0)) / encoding.roles().len();
    let labels = labels.map_or_else(|| general_labels(encoding, clauses, order), <[String]>::to_vec);
    let side = |what: &str| {
        Side::new(
            &format!("{what}, {}", if order == Order::Chain { "in chain order" } else { "as shown" }),
            &labels,
        )
        .of_tokens(
            (0..positions).map(|at| !(encoding.span(0).start..encoding.span(clauses).start).contains(&at)),
        )
    };
    Heatmap {
        // Under a causal mask every row has a uniform level of its own.
        level: (!causal).then(|| 1.0 / positions as f64),
        borders: (0..=clauses)
            .map(|place| encoding.span(place).start)
            .filter(|&at| 0 < at && at < positions)
            .collect(),
        square: true,
        most_blocks: Some(BLOCKS),
        ..Heatmap::new(values, side("query"), side("key"), "attention", (0.0, 1.0))
    }
}

/// Titled patterns on one scale. Spread over many tokens, attention would be all dark on a scale up to 1.
pub(crate) fn on_one_scale(patterns: Vec<(String, Heatmap)>, encoding: Encoding) -> Vec<Titled> {
    let (titles, mut heatmaps): (Vec<_>, Vec<_>) = patterns.into_iter().unzip();
    if encoding != Encoding::Compact {
        fit_scale(&mut heatmaps);
    }
    titles.into_iter().zip(heatmaps).map(|(title, heatmap)| titled(title, heatmap)).collect()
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
    Ok(pattern_heatmap(values, None, (encoding, causal), Order::Chain))
}

/// With one label in the middle of each clause, for a panel too small to name every token.
pub(crate) fn labelled_by_clause(mut heatmap: Heatmap, encoding: Encoding) -> Heatmap {
    let mut labels = vec![String::new(); heatmap.values.nrows()];
    let middles = (0..).map(|clause| encoding.span(clause).start + encoding.roles().len() / 2);
    for (number, middle) in (1..).zip(middles.take_while(|&middle| middle < heatmap.values.nrows())) {
        labels[middle] = format!("a{number}");
    }
    (heatmap.rows.labels, heatmap.columns.labels) = (labels.clone(), labels);
    heatmap
}

/// The attention and labels that [`attention_figure`] draws.
#[derive(Clone, Copy, Debug)]
pub struct AttentionPicture<'a> {
    /// One layer's attention.
    pub summary: &'a AttentionSummary,
    /// How to arrange the clauses.
    pub order: Order,
    /// One head, from 1; `None` for a panel for each.
    pub head: Option<usize>,
    /// The positions' labels in that order, if there is only one input.
    pub labels: Option<&'a [String]>,
}

impl<'a> AttentionPicture<'a> {
    /// Every head, in chain order.
    pub fn new(summary: &'a AttentionSummary) -> Self {
        Self { summary, order: Order::Chain, head: None, labels: None }
    }
}

pub(crate) const READING: &str = "Each row is one query and sums to 1. White lines are clause borders, and any arrow beside the \
    colour bar marks uniform attention; a pointed end means that some values lie beyond it.";

/// A labelled heatmap of one layer; `source` begins the caption.
pub fn attention_figure(picture: AttentionPicture<'_>, title: &str, source: &str) -> Result<Figure> {
    let AttentionPicture { summary, order, head, labels } = picture;
    let heads = head.map_or(1..=summary.heads(), |head| head..=head);
    let panel = |head: usize| {
        let heatmap = pattern_heatmap(
            summary.token_matrix(order, Some(head))?,
            labels,
            (summary.encoding(), summary.is_causal()),
            order,
        );
        Ok((format!("head {head}"), heatmap))
    };
    let panels = on_one_scale(heads.map(panel).collect::<Result<_>>()?, summary.encoding());
    let mut figure = Figure::new(title, format!("{source} {READING}"));
    match panels.len() {
        1 if summary.encoding() == Encoding::Compact => {
            figure = figure.narrow(420.0);
            figure.row(385.0, panels);
        }
        1 => {
            figure = figure.narrow(560.0);
            figure.row(520.0, panels);
        }
        2 | 4 => figure.grid(315.0, 2, panels),
        _ => figure.grid(205.0, 3, panels),
    }
    Ok(figure)
}
