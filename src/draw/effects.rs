//! The figure of an experiment on pairs: where the effects are, and the largest with their intervals.

use ndarray::Array2;

use figure::{
    Figure,
    chart::Chart,
    heatmap::{Heatmap, Side},
    page::titled,
    series::{Datum, Mark, Series},
    side::Token,
    style::{Dash, INK},
};
use interp::causal::{Effect, Place};

/// The number of rows that get a dot and an interval.
const DOTS: usize = 12;
/// The senders, and the receivers, that a heatmap of paths has room for.
const PATH_ENDS: usize = 20;

/// What a row's place is called in a table or on an axis; `tokens` has a label for each position.
pub fn place_label(place: &Place, tokens: &[String]) -> [String; 2] {
    let receiver = place
        .receiver
        .as_ref()
        .filter(|receiver| *receiver != "logits")
        .map(|receiver| format!("→ {receiver}"));
    let position = place.position.map(|position| {
        let token = tokens.get(position - 1).map_or("", |token| token.trim());
        format!("{position} {}", token)
    });
    let name = match place.window {
        Some([first, last]) if first < last => {
            format!(
                "L{}-{}{}",
                first - 1,
                last - 1,
                place.name.trim_start_matches(|letter: char| letter == 'L' || letter.is_ascii_digit())
            )
        }
        _ => place.name.clone(),
    };
    [name, receiver.or(position).or(place.span.clone()).unwrap_or_default()]
}

/// A feature's name without the folders above its dictionary, for a figure. Any other name stays as it is.
pub fn short_unit(name: &str) -> String {
    name.rsplit('/').next().unwrap_or(name).replace(".safetensors", "")
}

/// A span's label, with the number of pairs that have it if not all do. A position's label has that already.
pub(super) fn counted(label: String, row: &Effect) -> String {
    row.pairs
        .filter(|_| row.place.span.is_some())
        .map_or(label.clone(), |count| format!("{label} (n={count})"))
}

/// A row's labels on the two sides of a heatmap, each after a number to sort by.
fn cell(row: &Effect, tokens: &[String]) -> Option<[(usize, String); 2]> {
    let (place, [name, within]) = (&row.place, place_label(&row.place, tokens));
    let layer =
        (place.layer, place.layer.checked_sub(1).map_or("embedding".to_owned(), |layer| format!("L{layer}")));
    let layer = if place.dictionary.is_some() { (place.layer, short_unit(&name)) } else { layer };
    let span = place.span.as_ref().map(|_| place.order);
    match (place.position.or(span), place.head) {
        (Some(order), _) => Some([layer, (order, counted(within, row))]),
        _ if !within.is_empty() => Some([(place.layer, name), (0, within.replace("→ ", ""))]),
        (_, Some(head)) => Some([layer, (head, format!("H{}", head - 1))]),
        _ => name.ends_with("MLP").then(|| [layer, (usize::MAX, "MLP".to_owned())]),
    }
}

fn heatmap(
    rows: &[Effect],
    (tokens, special): (&[String], &[bool]),
    unit: &str,
    reach: f64,
) -> Option<Heatmap> {
    let is_paths = rows[0].place.receiver.as_ref().is_some_and(|receiver| receiver != "logits");
    let down = if rows[0].place.dictionary.is_some() { "unit" } else { "layer" };
    let titles = match &rows[0].place {
        _ if is_paths => ["sender", "receiver"],
        Place { position: Some(_), .. } => [down, "position, with its token or <span>"],
        Place { span: Some(_), .. } => [down, "span"],
        _ if rows.iter().any(|row| row.place.head.is_some()) => ["layer", "head"],
        _ => return None,
    };
    let mut cells = Vec::from_iter(rows.iter().filter_map(|row| Some((cell(row, tokens)?, row.effect))));
    cells.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
    let [down, across] = [0, 1].map(|side| {
        let mut seen = std::collections::BTreeSet::new();
        let strongest = cells.iter().map(|(labels, _)| &labels[side]).filter(|label| seen.insert(*label));
        let mut labels = Vec::from_iter(strongest.take(if is_paths { PATH_ENDS } else { usize::MAX }));
        labels.sort_by_key(|(order, label)| (*order, numbers_in(label)));
        labels
    });
    let mut values = Array2::from_elem((down.len(), across.len()), f64::NAN);
    for ([row, column], effect) in &cells {
        let place =
            down.iter().position(|label| *label == row).zip(across.iter().position(|label| *label == column));
        place.into_iter().for_each(|place| values[place] = *effect);
    }
    let side = |title, labels: &[&(usize, String)]| Side::new(title, labels.iter().map(|(_, label)| label));
    let mut columns = side(titles[1], &across);
    if rows[0].place.position.is_some() && !is_paths {
        let token = |&&(position, _): &&(usize, String)| Token {
            position,
            is_special: special.get(position - 1) == Some(&true),
        };
        columns.tokens = across.iter().map(token).collect();
    }
    Some(Heatmap::new(values, side(titles[0], &down), columns, unit, (0.0, 1.0)).diverging(reach))
}

fn numbers_in(label: &str) -> Vec<usize> {
    label.split(|letter: char| !letter.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

fn datum(x: usize, row: &Effect) -> Datum {
    Datum { x: x as f64, y: row.effect, spread: row.low.zip(row.high) }
}

/// The rows that lie furthest from 0, in the order of their rank. As in the ranking, each is weighted by its pairs.
fn largest(rows: &[Effect], tokens: &[String], pairs: usize, chart: Chart) -> Chart {
    let mut rows = Vec::from_iter(rows);
    let size = |row: &Effect| row.effect.abs() * row.pairs.unwrap_or(pairs) as f64;
    rows.sort_by(|a, b| size(b).total_cmp(&size(a)));
    rows.truncate(DOTS);
    rows.sort_by_key(|row| row.rank);
    let names = rows.iter().map(|row| {
        let [mut name, within] = place_label(&row.place, tokens);
        if row.place.dictionary.is_some() {
            name = short_unit(&name).replace(':', "\n:");
        }
        [name, within].join("\n").trim().replacen(' ', "\n", usize::from(row.place.span.is_some()))
    });
    let mut chart = chart.named(names);
    chart.add(Series::new("", INK, Mark::Dots, rows.iter().zip(1..).map(|(row, x)| datum(x, row)).collect()));
    chart
}

/// For each direction, a heatmap if the rows form one, and the largest effects. All share one scale.
pub fn effects_figure(
    mut figure: Figure,
    unit: &str,
    rows: &[Effect],
    pairs: usize,
    (tokens, special): (&[String], &[bool]),
) -> Figure {
    let ends = rows.iter().flat_map(|row| [row.low, row.high].map(|end| end.unwrap_or(row.effect)));
    let (low, high) = ends.fold((0.0, 0.0), |(low, high): (f64, f64), end| (low.min(end), high.max(end)));
    let drawn = rows.iter().filter(|row| row.place.name != "biases");
    let reach = drawn.fold(1e-6, |reach: f64, row| reach.max(row.effect.abs()));
    let chart = |x_label| Chart::new(x_label, unit).reaching(low).reaching(high).level("", 0.0);
    let groups = Vec::from_iter(rows.chunk_by(|a, b| a.direction == b.direction));
    let heading = |what: &str, rows: &[Effect]| {
        rows[0].direction.map_or(what.to_owned(), |direction| format!("{what}, {direction}"))
    };

    let maps = groups.iter().filter_map(|rows| {
        Some((heatmap(rows, (tokens, special), unit, reach)?, heading("Mean over pairs", rows)))
    });
    let (maps, headings): (Vec<_>, Vec<_>) = maps.unzip();
    if let Some(first) = maps.first() {
        let (down, across) = first.values.dim();
        let longest = first.columns.labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
        let height = (down as f64 * 15.0).clamp(80.0, 480.0)
            + if longest > 3 { 45.0 + 4.5 * longest.min(20) as f64 } else { 52.0 };
        let abreast = if across > 16 { 1 } else { maps.len() };
        figure.grid(
            height,
            abreast,
            headings.into_iter().zip(maps).map(|(heading, map)| titled(heading, map)).collect(),
        );
    } else if rows.iter().all(|row| row.rank.is_none()) {
        let names = rows.iter().map(|row| row.place.name.replace("embedding", "emb."));
        let mut curve = chart("the stream after this layer").named(names);
        curve.add(Series::new(
            "",
            INK,
            Mark::Line(Dash::Solid),
            rows.iter().zip(1..).map(|(row, x)| datum(x, row)).collect(),
        ));
        figure.row(220.0, [titled("", curve)]);
    }
    for rows in groups.iter().filter(|rows| rows[0].rank.is_some()) {
        figure.row(
            165.0,
            [titled(heading("The largest effects", rows), largest(rows, tokens, pairs, chart("")))],
        );
    }
    figure
}
