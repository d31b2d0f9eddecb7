//! The routes by which the root's value reaches a4, and what is left of a circuit after experience 2.

use std::collections::HashSet;

use super::{MODELS, Studies, dots::READING, seeds::mean_at};
use data::{
    Result,
    analysis::{
        Interval, Rows, mean,
        range::{ANY, Range, SHARE},
    },
};
use figure::{
    Figure,
    chart::Chart,
    grids::{Scale, heatmap},
    page::titled,
    series::{Datum, Mark, Series},
    style::model_color,
};

/// The snapshot, test set and replay of each group of dots.
const LATER: [(&str, &str, &str, &str); 5] = [
    ("same model,\nother pairs", "after-1", "1", "0"),
    ("old task,\nno replay", "after-2", "1", "0"),
    ("old task,\nreplay", "after-2", "1", "0.1"),
    ("new task,\nno replay", "after-2", "2", "0"),
    ("new task,\nreplay", "after-2", "2", "0.1"),
];

/// Each model's seeds in some named groups, with their means. A group after those of [`LATER`] compares the seeds
/// with each other.
fn dots(chart: Chart, quantity: &str, groups: impl Fn(&str) -> Result<Vec<Vec<f64>>>) -> Result<Chart> {
    let mut chart = chart;
    for (model, side) in MODELS.into_iter().zip([-1.0, 1.0]) {
        let (mut means, mut seeds) = (Vec::new(), Vec::new());
        for (values, x) in groups(model)?.into_iter().zip((1..).map(f64::from)) {
            let sample = if x > LATER.len() as f64 { pseudo_values(&values) } else { values.clone() };
            means.extend(mean_at(x + 0.1 * side, quantity, &sample));
            seeds.extend(values.into_iter().map(|value| Datum::plain(x + 0.25 * side, value)));
        }
        chart.add(Series::new(model.to_uppercase(), model_color(model), Mark::Dots, means));
        chart.add(Series::new("", model_color(model), Mark::Specks, seeds));
    }
    Ok(chart)
}

/// For each seed, how much less often the answer follows clause 3 where that clause's relation is the identity.
fn skipping(rows: &Rows<'_>) -> Result<Vec<f64>> {
    let difference = |(_, rows): (&str, Rows<'_>)| {
        let mut shares = [Vec::new(), Vec::new()];
        for row in rows.iter() {
            let is_identity = row.text("relations")?.split(' ').nth(1) == Some("val");
            shares[usize::from(is_identity)].push(row.number("followed")?);
        }
        Ok(mean(&shares[0]).zip(mean(&shares[1])).map(|(changing, identity)| changing - identity))
    };
    rows.by("seed")?.into_iter().map(difference).filter_map(Result::transpose).collect()
}

/// Each seed's mean overlap with the circuits of the others.
fn between_seeds(rows: &Rows<'_>) -> Result<Vec<f64>> {
    let mut circuits = Vec::new();
    for (_, rows) in rows.by("seed")? {
        let edges = rows.groups(&["from", "to", "from_span", "to_span"])?;
        circuits.push(HashSet::<Vec<&str>>::from_iter(edges.into_iter().map(|(edge, _)| edge)));
    }
    let with_others = |own: usize| {
        let others = circuits.iter().enumerate().filter(|(other, _)| *other != own);
        mean(&Vec::from_iter(others.filter_map(|(_, other)| interp::circuit::overlap(&circuits[own], other))))
    };
    Ok((0..circuits.len()).filter_map(with_others).collect())
}

/// Jackknife pseudo-values of the mean overlap, from each seed's mean with the others. Those means share their pairs,
/// so Student's interval on them would be too narrow. On the pseudo-values it has the right width. Two seeds have one
/// overlap, and no interval.
fn pseudo_values(with_others: &[f64]) -> Vec<f64> {
    let (Some(overall), seeds) = (mean(with_others), with_others.len() as f64) else { return Vec::new() };
    if seeds < 3.0 {
        return vec![overall];
    }
    let without = |own: f64| (seeds * overall - 2.0 * own) / (seeds - 2.0);
    with_others.iter().map(|&own| seeds * overall - (seeds - 1.0) * without(own)).collect()
}

fn interval_text(range: Range, values: &[f64]) -> String {
    match Interval::student_within(values, range) {
        Some(Interval { mean, low: Some(low), high: Some(high), .. }) => {
            format!("{mean:.2} [{low:.2}, {high:.2}]")
        }
        other => other.map_or("-".to_owned(), |interval| format!("{:.2}", interval.mean)),
    }
}

pub(super) fn figure(studies: &Studies<'_>) -> Result<Figure> {
    let [carriers, edges, survival] =
        ["carriers", "circuit", "survival"].map(|table| studies.read("circuits", table));
    let (carriers, edges, survival) = (carriers?, edges?, survival?);
    let routes = |model: &str| {
        carriers
            .rows()
            .with("arch", model)?
            .with("replay", "0")?
            .with("snapshot", "after-3")?
            .with("carrier", 3)
    };
    let seeds = |model: &str| between_seeds(&edges.rows().with("arch", model)?.with("replay", "0")?);
    let later = |model: &str, column: &str| {
        let of_group = |(_, snapshot, set, replay): (&str, &str, &str, &str)| {
            let rows = survival.rows().with("arch", model)?.with("replay", replay)?;
            rows.with("snapshot", snapshot)?.with("tested_on", set)?.numbers(column)
        };
        LATER.into_iter().map(of_group).collect::<Result<Vec<_>>>()
    };

    let caption = format!(
        "A, B: after experience 3, with no replay, clause 3 has the states of a chain with another root, and all other \
         clauses but the fourth keep theirs; a cell is the share of answers for a4 that follow clause 3. Where clause 3's relation \
         is val, the identity, that share is lower by {} in BERT and by {} in ALBERT. C: the 300 edges, by clause, that EAP-IG finds \
         after experience 1, against those found anew: after experience 2, on its chains (new task) or those of experience 1 (old \
         task). Between seeds the overlap is {} in BERT and {} in ALBERT, with jackknife intervals. D: the first circuit's faithfulness there; without replay \
         the old answers are no longer given, and it is that of the difference between their logits. {READING} ({}.)",
        interval_text(ANY, &skipping(&routes("bert")?)?),
        interval_text(ANY, &skipping(&routes("albert")?)?),
        interval_text(SHARE, &pseudo_values(&seeds("bert")?)),
        interval_text(SHARE, &pseudo_values(&seeds("albert")?)),
        studies.describe("circuits")?
    );
    let mut figure = Figure::new("How a value reaches a4, and what is left of its circuit", caption);
    let map = |model: &str| {
        let mut grid = routes(model)?.grid("relations", "seed", "followed")?;
        grid.names = ["relations of clauses 2, 3 and 4", "seed", "share by clause 3"].map(String::from);
        Ok(titled(model.to_uppercase(), heatmap(&grid, Scale::Share(None))))
    };
    figure.row(195.0, MODELS.into_iter().map(map).collect::<Result<Vec<_>>>()?);

    let names = || LATER.into_iter().map(|group| group.0);
    let chance = mean(&survival.rows().numbers("chance_overlap")?).unwrap_or(0.0);
    let overlaps = Chart::new("", "overlap of edges")
        .named(names().chain(["another\nseed"]))
        .of_shares()
        .level("chance", chance);
    let overlaps =
        dots(overlaps, "overlap", |model| Ok([later(model, "overlap")?, vec![seeds(model)?]].concat()))?;
    let shares = Chart::new("", "faithfulness").named(names()).reaching(0.0).reaching(1.0);
    let shares = dots(shares, "faithfulness", |model| later(model, "faithfulness"))?;
    figure.row(180.0, [titled("the same edges?", overlaps), titled("the same function?", shares)]);
    Ok(figure)
}
