//! From the chosen rows to means over seeds, or to means of each seed's difference.

use std::collections::{BTreeSet, HashMap};

use super::{
    PlotRow, Plotted,
    layout::Layout,
    looks::{Looks, Scale},
    source::{Repeats, Source},
};
use data::{
    Result,
    analysis::{Estimate, Interval, Rows, mean, range},
    error::require,
    options::option,
};

const MAX_PANELS: usize = 60;
const MAX_POINTS: usize = 500_000;
/// The most values along x, unless x is a numeric scale.
const MAX_CONDITIONS: usize = 200;

/// A column of numbers, or whether a column of words has one word.
struct Quantity<'a> {
    column: &'a str,
    word: Option<&'a str>,
    range: range::Range,
}

impl<'a> Quantity<'a> {
    fn all_in(column: &'a str, rows: &Rows<'a>, source: &Source) -> Result<Vec<Self>> {
        let cells = if source.has_seeds() { rows.distinct(column)? } else { Vec::new() };
        let words = BTreeSet::from_iter(cells.into_iter().filter(|cell| !cell.is_empty()));
        Ok(match words.iter().any(|word| word.parse::<f64>().is_ok()) || words.is_empty() {
            true => vec![Self { column, word: None, range: (source.range)(column) }],
            false => {
                words.into_iter().map(|word| Self { column, word: Some(word), range: range::SHARE }).collect()
            }
        })
    }

    fn name(&self) -> String {
        self.word.map_or(self.column.to_owned(), |word| format!("{} is {word}", self.column))
    }

    /// The value of each seed that has one.
    fn by_seed(&self, rows: &Rows<'a>) -> Result<Vec<(&'a str, f64)>> {
        let mut found = Vec::new();
        for (seed, rows) in rows.by("seed")? {
            let values = match self.word {
                None => rows.numbers(self.column)?,
                Some(word) => {
                    let cells = rows
                        .iter()
                        .filter_map(|row| row.text(self.column).ok())
                        .filter(|cell| !cell.is_empty());
                    cells.map(|cell| f64::from(cell == word)).collect()
                }
            };
            found.extend(mean(&values).map(|value| (seed, value)));
        }
        Ok(found)
    }

    fn interval(&self, values: &[f64], is_difference: bool) -> Option<Interval> {
        let found = Interval::student(values)?;
        Some(match self.word {
            _ if is_difference => found.within(range::of_difference(&self.range, &self.range)),
            // Student's interval would have no width where all seeds agree.
            Some(_) => {
                let Estimate { low, high, .. } = Estimate::share(found.mean, values.len());
                Interval { low: Some(low), high: Some(high), ..found }
            }
            None => found.within(self.range.clone()),
        })
    }
}

fn method(source: &Source, layout: &Layout<'_>, has_words: bool) -> String {
    let mut sentences = vec![format!("From the table {}.", source.table_name)];
    sentences.extend((!layout.kept.is_empty()).then(|| format!("Only {}.", layout.kept.join("; "))));
    let each = if source.repeats == Repeats::None { "Each value" } else { "Each seed's value" };
    sentences.extend(
        (!layout.averaged.is_empty())
            .then(|| format!("{each} is a mean over {}.", layout.averaged.join(" and "))),
    );
    sentences.extend(match (source.repeats, layout.against) {
        (Repeats::None, None) => None,
        (Repeats::None, Some((column, value))) => Some(format!("The value at {column} {value} is subtracted from the others.")),
        (Repeats::Rows, _) => Some(format!(
            "Rows that are drawn at one place count as independent repeats. {}",
            if has_words { "Shares have Wilson's 95% intervals." } else { "Their means have 95% t intervals." }
        )),
        (_, Some((column, value))) => Some(format!("Each seed's value at {column} {value} is subtracted from its others, and the mean differences have paired 95% t intervals.")),
        (_, None) if has_words => Some("Shares of seeds have Wilson's 95% intervals, and means have t intervals.".to_owned()),
        (_, None) => Some("Means over seeds have 95% t intervals.".to_owned()),
    });
    sentences.join(" ")
}

pub(super) fn sum_up(source: &Source, layout: &Layout<'_>) -> Result<Plotted> {
    let (rows, drawn) = (&layout.rows, layout.drawn());
    let quantities =
        layout.y.iter().map(|y| Quantity::all_in(y, rows, source)).collect::<Result<Vec<_>>>()?;
    let quantities = Vec::from_iter(quantities.into_iter().flatten());
    let panels = quantities.len() * rows.groups(&layout.facets)?.len();
    require!(
        panels <= MAX_PANELS,
        "that takes {panels} panels, by {}, past the limit of {MAX_PANELS}; keep fewer values with {}, or average with {}",
        [&layout.facets[..], &layout.y].concat().join(", "),
        option("where"),
        option("mean-over")
    );
    let [along, colors] = [layout.x, layout.color]
        .map(|column| column.map_or(Ok(vec![""]), |column| source.levels(rows, column)));
    let (along, colors) = (along?, colors?);
    let scale = Scale::of(source, layout.x, &along);
    require!(
        along.len() <= MAX_CONDITIONS || scale == Scale::Numbers,
        "{} values of {} are past the limit of {MAX_CONDITIONS}; keep fewer with {}",
        along.len(),
        layout.x.unwrap_or_default(),
        option("where")
    );
    let settled = [layout.placed(), Vec::from_iter(source.has_seeds().then_some("seed"))].concat();
    for (labels, rows) in rows.groups(&settled)? {
        if let Some(second) = rows.iter().nth(1) {
            return Err(second.problem(&format!(
                "{} comes a second time; remove one of the rows, or add a column that tells them apart",
                Vec::from_iter(settled.iter().zip(labels).map(|(column, label)| format!("{column} {label}")))
                    .join(", ")
            )));
        }
    }

    let (mut cells, mut orders) = (rows.groups(&drawn)?, Vec::<HashMap<_, _>>::new());
    require!(
        cells.len() * quantities.len() <= MAX_POINTS,
        "that takes {} points, past the limit of {MAX_POINTS}; keep fewer rows",
        cells.len() * quantities.len()
    );
    for column in &drawn {
        orders.push(source.levels(rows, column)?.into_iter().zip(0usize..).collect());
    }
    cells.sort_by_cached_key(|(labels, _)| {
        Vec::from_iter(labels.iter().zip(&orders).map(|(label, order)| order[label]))
    });
    let by_labels: HashMap<_, _> = cells.iter().map(|(labels, rows)| (labels, rows)).collect();
    let against = layout
        .against
        .and_then(|(column, value)| Some((drawn.iter().position(|&drawn| drawn == column)?, value)));
    let (mut results, mut warnings) = (Vec::new(), Vec::new());
    for quantity in &quantities {
        let (mut lacking, mut all) = (0, 0);
        for (labels, rows) in
            cells.iter().filter(|(labels, _)| against.is_none_or(|(at, value)| labels[at] != value))
        {
            let (found, values) = if source.has_seeds() {
                let mut seeds = quantity.by_seed(rows)?;
                if let Some((at, value)) = against {
                    let mut labels = labels.clone();
                    labels[at] = value;
                    let others =
                        by_labels.get(&labels).map_or(Ok(Vec::new()), |rows| quantity.by_seed(rows))?;
                    let others = HashMap::<_, _>::from_iter(others);
                    seeds = seeds
                        .into_iter()
                        .filter_map(|(seed, own)| Some((seed, own - others.get(seed)?)))
                        .collect();
                }
                let (values, count) =
                    (Vec::from_iter(seeds.into_iter().map(|seed| seed.1)), rows.distinct("seed")?.len());
                (lacking, all) = (lacking + count - values.len(), all + count);
                (quantity.interval(&values, against.is_some()), values)
            } else {
                let row = rows.first()?;
                let (low, high) = (row.optional("low")?, row.optional("high")?);
                (
                    Some(Interval { mean: row.number("mean")?, low, high, seeds: row.count("seeds")? }),
                    Vec::new(),
                )
            };
            results.extend(found.map(|Interval { mean, low, high, seeds }| {
                PlotRow {
                    y: quantity.name(),
                    labels: drawn
                        .iter()
                        .zip(labels)
                        .map(|(column, &label)| (column.to_string(), label.into()))
                        .collect(),
                    mean,
                    low,
                    high,
                    seeds,
                    values,
                    level: if against.is_some() {
                        Some(("no difference", 0.0))
                    } else {
                        (source.level)(quantity.column, rows)
                    },
                }
            }));
        }
        let reason = if against.is_some() { "are undefined or have no partner" } else { "are undefined" };
        warnings.extend((lacking > 0 && !(source.is_sparse && scale == Scale::Numbers)).then(|| {
            let why = source.why_undefined(&[quantity.column]);
            format!("{lacking} of {all} values of {} {reason}, and are left out{why}.", quantity.column)
        }));
    }
    warnings.dedup();
    require!(
        !results.is_empty(),
        "{} has no value in these rows{}; choose another column, or other rows",
        layout.y.join(", "),
        source.why_undefined(&layout.y)
    );
    let owned = |names: &[&str]| Vec::from_iter(names.iter().map(ToString::to_string));
    let levels = [(layout.x, along), (layout.color, colors)].map(|(column, mut levels)| {
        levels.retain(|&level| {
            layout.against.is_none_or(|against| (column, level) != (Some(against.0), against.1))
                || column == layout.color
        });
        owned(&levels)
    });
    let by = layout.x.map(|x| format!(" by {x}")).unwrap_or_default();
    let what = if layout.y.len() > 2 { source.table_name.clone() } else { layout.y.join(" and ") };
    Ok(Plotted {
        title: format!("{}: {}", source.name, format!("{what}{by}").replace('_', " ")),
        table: source.table_name.clone(),
        x: layout.x.map(String::from),
        color: layout.color.map(String::from),
        facets: owned(&layout.facets),
        against: layout.against.map(|(column, value)| format!("{column}={value}")),
        method: method(source, layout, quantities.iter().any(|quantity| quantity.word.is_some())),
        warnings,
        results,
        looks: Looks::new(source, layout, levels, scale)?,
    })
}
