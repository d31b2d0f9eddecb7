//! A plot's figure.

use std::collections::HashMap;

use super::{
    PlotRow, Plotted,
    looks::{Scale, in_words},
    source::Repeats,
};
use figure::{
    Figure,
    chart::Chart,
    page::titled,
    series::{Datum, Mark, Series, beside_their_seeds},
    style::Dash,
};

/// With more values along x, single seeds would hide the curve.
const MAX_POINTS_WITH_SEEDS: usize = 16;

fn label<'a>(row: &'a PlotRow, column: Option<&str>) -> &'a str {
    column.and_then(|column| row.labels.get(column)?.as_str()).unwrap_or_default()
}

impl PlotRow {
    fn is_of_words(&self) -> bool {
        self.y.contains(" is ")
    }
}

impl Plotted {
    fn has_lines(&self) -> bool {
        self.looks.scale != Scale::Names
    }

    /// The seeds of a column of words would all lie at 0 or 1.
    fn shows_seeds(&self, row: &PlotRow) -> bool {
        !row.values.is_empty()
            && self.looks.repeats != Repeats::None
            && !row.is_of_words()
            && (!self.has_lines() || self.looks.levels[0].len() <= MAX_POINTS_WITH_SEEDS)
    }

    fn chart(&self, rows: &[&PlotRow]) -> Chart {
        let ([along, colors], x) = (&self.looks.levels, self.x.as_deref().unwrap_or_default());
        let quantity = if rows[0].is_of_words() {
            format!("share of {}s", self.looks.repeat())
        } else {
            in_words(&rows[0].y)
        };
        let unit = if self.against.is_some() { format!("difference in {quantity}") } else { quantity };
        let mut chart =
            Chart::new(&if self.looks.needs_no_label(x) { String::new() } else { in_words(x) }, &unit);
        if self.looks.scale == Scale::Numbers {
            chart = chart.starting_at(self.looks.origin).divided(self.looks.dividers.clone());
        } else {
            let broken = |name: String| {
                if name.len() > 10 && along.len() > 3 { name.replace(' ', "\n") } else { name }
            };
            chart = chart.named(along.iter().map(|value| broken(self.looks.shown(x, value))));
        }
        // Panels of one quantity share their scale.
        for row in self.results.iter().filter(|row| row.y == rows[0].y) {
            let ends =
                [row.low, row.high, Some(row.mean), row.level.map(|level| level.1)].into_iter().flatten();
            chart = ends.chain(row.values.iter().copied()).fold(chart, Chart::reaching);
        }
        if let Some((name, level)) =
            rows[0].level.filter(|&first| rows.iter().all(|row| row.level == Some(first)))
        {
            chart = chart.level(name, level);
        }
        let places: HashMap<_, _> = along.iter().map(String::as_str).zip(1u32..).collect();
        let has_rows =
            |color: &&String| self.results.iter().any(|row| label(row, self.color.as_deref()) == *color);
        let drawn = Vec::from_iter(colors.iter().enumerate().filter(|(_, color)| has_rows(color)));
        for (place, &(index, value)) in drawn.iter().enumerate() {
            let mean = |row: &&PlotRow| {
                let at = label(row, self.x.as_deref());
                let x = at
                    .parse()
                    .ok()
                    .filter(|_| self.looks.scale == Scale::Numbers)
                    .unwrap_or_else(|| places[at].into());
                (Datum { x, y: row.mean, spread: row.low.zip(row.high) }, row.values.clone())
            };
            let mut means = Vec::from_iter(
                rows.iter().filter(|row| label(row, self.color.as_deref()) == value).map(mean),
            );
            means.sort_by(|a, b| a.0.x.total_cmp(&b.0.x));
            let (name, color) = (
                self.looks.named(self.color.as_deref().unwrap_or_default(), value),
                self.looks.colors[index],
            );
            let curve =
                Series::new(&name, color, Mark::Line(Dash::Solid), means.iter().map(|mean| mean.0).collect());
            let [dots, mut seeds] = beside_their_seeds((&name, color), (place, drawn.len()), means.clone());
            if self.has_lines() {
                let shift = self.looks.spacing * (place as f64 - (drawn.len() - 1) as f64 / 2.0);
                let each = means
                    .iter()
                    .flat_map(|(mean, seeds)| seeds.iter().map(|&y| Datum::plain(mean.x + shift, y)));
                seeds.data = each.collect();
            }
            chart.add(if self.has_lines() { curve } else { dots });
            if self.shows_seeds(rows[0]) {
                chart.add(seeds);
            }
        }
        chart
    }

    /// A panel for each quantity and each value of the facets.
    pub fn figure(&self) -> Figure {
        let mut panels = Vec::<(String, Vec<&PlotRow>)>::new();
        let has_several = self.results.iter().any(|row| row.y != self.results[0].y || row.is_of_words());
        for row in &self.results {
            let facets = self.facets.iter().map(|facet| self.looks.named(facet, label(row, Some(facet))));
            let title =
                Vec::from_iter(has_several.then(|| in_words(&row.y)).into_iter().chain(facets)).join(", ");
            match panels.iter_mut().find(|(known, _)| *known == title) {
                Some((_, rows)) => rows.push(row),
                None => panels.push((title, vec![row])),
            }
        }
        let seeds = || self.results.iter().map(|row| row.seeds);
        let seeds = match (seeds().min().unwrap_or(0), seeds().max().unwrap_or(0)) {
            (fewest, most) if fewest == most => most.to_string(),
            (fewest, most) => format!("{fewest} to {most}"),
        };
        let has_seed_dots = self.results.iter().any(|row| self.shows_seeds(row));
        let repeat = self.looks.repeat();
        let marks = match self.looks.repeats {
            Repeats::None => String::new(),
            _ => format!(
                " {} are means ({repeat}s: {seeds}){}.",
                if self.has_lines() { "Lines with bands" } else { "Large dots with bars" },
                if has_seed_dots { format!(", and small dots are single {repeat}s") } else { String::new() },
            ),
        };
        let dividers =
            if self.looks.dividers.is_empty() { "" } else { " Upright lines mark the ends of experiences." };
        let caption = format!("{}{marks}{dividers} {}", self.method, self.warnings.join(" "));
        let marks =
            if self.has_lines() { 0 } else { self.looks.levels[0].len() * self.looks.levels[1].len() };
        let longest =
            self.looks.levels[0].iter().flat_map(|name| name.split(' ')).map(str::len).max().unwrap_or(0);
        let needed = 50
            + (14 * marks).max(if self.has_lines() { 0 } else { 5 * longest * self.looks.levels[0].len() });
        let across = (680 / needed).clamp(1, if panels.len() == 4 { 2 } else { 3 }).min(panels.len());
        let mut figure = Figure::new(&self.title, caption).narrow(if panels.len() == 1 && needed < 400 {
            420.0
        } else {
            700.0
        });
        let charts = Vec::from_iter(panels.into_iter().map(|(title, rows)| titled(title, self.chart(&rows))));
        figure.grid(if charts.len() == 1 { 250.0 } else { 180.0 }, across, charts);
        figure
    }
}
