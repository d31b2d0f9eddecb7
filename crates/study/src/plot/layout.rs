//! Giving every column that varies a place, so that no mean mixes rows without saying so.

use super::{
    Plot,
    source::{Repeats, Source, find},
};
use crate::Usual;
use data::{
    Result,
    analysis::{Row, Rows},
    error::{require, suggest, usage},
    options::option,
};

/// The most colours that are easy to tell apart.
const FEW_COLORS: usize = 8;
const MAX_COLORS: usize = 24;

pub(super) struct Layout<'a> {
    pub rows: Rows<'a>,
    pub y: Vec<&'a str>,
    pub x: Option<&'a str>,
    pub color: Option<&'a str>,
    pub facets: Vec<&'a str>,
    pub averaged: Vec<&'a str>,
    /// A column, and its value that is subtracted.
    pub against: Option<(&'a str, &'a str)>,
    /// Which rows were kept, in words.
    pub kept: Vec<String>,
}

/// The cell of a column that a user means: `Bert` is `bert`, `0.10` is `0.1`, and a key's prefix may be typed too.
fn find_value<'a>(source: &Source, rows: &Rows<'a>, column: &str, typed: &str) -> Result<&'a str> {
    let (known, typed) = (rows.distinct(column)?, typed.trim());
    let number = typed.to_lowercase().trim_start_matches(source.key(column).prefix).parse::<f64>().ok();
    let is_like =
        |cell: &&str| cell.eq_ignore_ascii_case(typed) || number.is_some() && cell.parse().ok() == number;
    let found =
        known.iter().copied().find(|cell| *cell == typed).or_else(|| known.iter().copied().find(is_like));
    let remedy = || {
        if number.is_some() { format!("choose from: {}", known.join(", ")) } else { suggest(typed, &known) }
    };
    found.ok_or_else(|| usage!("no row has {column} = `{typed}`; {}", remedy()))
}

impl<'a> Layout<'a> {
    pub fn new(source: &'a Source, plot: &Plot) -> Result<Self> {
        let label = |typed: &String| {
            find(typed, source.labels()).ok_or_else(|| {
                usage!("the seeds are the dots of every mean; choose another column than `{typed}`")
            })
        };
        let labels = |typed: &[String]| typed.iter().map(label).collect::<Result<Vec<_>>>();
        let mut layout = Self {
            rows: source.table.rows(),
            y: plot.y.iter().filter_map(|y| find(y, &source.values)).collect(),
            x: plot.x.as_ref().map(label).transpose()?,
            color: plot.color.as_ref().map(label).transpose()?,
            facets: labels(&plot.facet)?,
            averaged: labels(&plot.mean_over)?,
            against: None,
            kept: Vec::new(),
        };
        let placed = layout.placed();
        if let Some((_, twice)) =
            placed.iter().enumerate().find(|(index, column)| placed[..*index].contains(column))
        {
            return Err(usage!("{twice} is given two places; name it once"));
        }
        require!(
            source.has_seeds() || plot.against.is_none() && plot.mean_over.is_empty(),
            "the table {} holds only means over seeds; add `{}` to the study's `tables`, and run it again",
            source.table_name,
            source.values[0]
        );
        require!(
            source.repeats != Repeats::Rows || plot.against.is_none() && plot.mean_over.is_empty(),
            "several rows agree in every label, and nothing says which of them belong together; name the column that does with {}",
            option("seeds")
        );
        if source.is_sparse {
            let is_recorded =
                |row: Row<'_>| layout.y.iter().any(|y| row.text(y).is_ok_and(|cell| !cell.is_empty()));
            layout.rows = layout.rows.filter(is_recorded);
        }
        plot.filters.iter().try_for_each(|filter| layout.keep(source, filter))?;
        layout.against = plot.against.as_ref().map(|typed| layout.condition(source, typed)).transpose()?;
        layout.place_axes(source)?;
        source.keys.iter().try_for_each(|key| layout.place_key(source, key))?;
        if let Some(color) = layout.color {
            require!(
                layout.count(color)? <= MAX_COLORS,
                "{color} has too many values for a colour each; put it along x, or keep fewer"
            );
        }
        Ok(layout)
    }

    /// The columns that are drawn, from the outermost in.
    pub fn drawn(&self) -> Vec<&'a str> {
        self.facets.iter().copied().chain(self.color).chain(self.x).collect()
    }

    pub fn placed(&self) -> Vec<&'a str> {
        [self.drawn(), self.averaged.clone()].concat()
    }

    fn count(&self, column: &str) -> Result<usize> {
        Ok(self.rows.distinct(column)?.len())
    }

    fn keep(&mut self, source: &Source, filter: &str) -> Result<()> {
        let unclear =
            || usage!("the filter `{filter}` names no value; write it as COLUMN=VALUE, such as position=5");
        let (column, typed) = filter.split_once('=').ok_or_else(unclear)?;
        let column = find(column, source.labels()).unwrap_or("seed");
        // A condition's name may itself hold a comma.
        let values = match find_value(source, &self.rows, column, typed) {
            Ok(whole) => vec![whole],
            Err(_) => typed
                .split(',')
                .map(|value| find_value(source, &self.rows, column, value))
                .collect::<Result<_>>()?,
        };
        self.rows = self.rows.within(column, &values)?;
        self.kept.push(format!("{column} {}", values.join(", ")));
        Ok(())
    }

    fn condition(&self, source: &'a Source, typed: &str) -> Result<(&'a str, &'a str)> {
        let (column, value) = match typed.split_once('=') {
            Some((column, value)) => (find(column, source.labels()).unwrap_or("seed"), value),
            None => {
                let holding =
                    source.axes.iter().filter(|axis| find_value(source, &self.rows, axis, typed).is_ok());
                match Vec::from_iter(holding)[..] {
                    [axis] => (axis.as_str(), typed),
                    _ => {
                        return Err(usage!(
                            "`{typed}` is not the value of just one axis; write AXIS={typed}, with one of: {}",
                            source.axes.join(", ")
                        ));
                    }
                }
            }
        };
        require!(
            column != "seed" && !self.averaged.contains(&column) && self.count(column)? > 1,
            "no other value of {column} is drawn to compare with; keep at least two, and do not average over it"
        );
        Ok((column, find_value(source, &self.rows, column, value)?))
    }

    /// Puts a column along x if that is free, or else in colours if they are free and suffice, or else in panels.
    fn place(&mut self, column: &'a str) -> Result<()> {
        if self.x.is_none() {
            self.x = Some(column);
        } else if self.color.is_none() && self.count(column)? <= FEW_COLORS {
            self.color = Some(column);
        } else {
            self.facets.push(column);
        }
        Ok(())
    }

    fn place_axes(&mut self, source: &'a Source) -> Result<()> {
        let mut free = Vec::new();
        for axis in source.axes.iter().map(String::as_str).chain(self.against.map(|against| against.0)) {
            if !self.placed().contains(&axis) && !free.contains(&axis) && self.count(axis)? > 1 {
                free.push(axis);
            }
        }
        if self.color.is_none() && (self.x.is_some() || free.len() > 1) {
            self.color = free.extract_if(.., |axis| source.key(axis).has_own_colors).next();
        }
        free.into_iter().try_for_each(|axis| self.place(axis))
    }

    fn place_key(&mut self, source: &Source, key: &'a str) -> Result<()> {
        let settled = [self.placed(), Vec::from_iter(source.has_seeds().then_some("seed"))].concat();
        let groups = Vec::from_iter(self.rows.groups(&settled)?.into_iter().map(|(_, rows)| rows));
        if groups.iter().all(|rows| rows.distinct(key).is_ok_and(|values| values.len() == 1)) {
            return Ok(());
        }
        let Some((usual, words)) = source.key(key).usual else { return self.place(key) };
        let usual_rows = |rows: &Rows<'a>| match usual {
            Usual::Value(value) => rows.matching(key, value),
            Usual::Last => rows.matching(key, source.levels(rows, key)?.last().unwrap_or(&"")),
            Usual::OfRow(value) => Ok(rows.filter(|row| row.text(key).ok() == value(row))),
        };
        let kept = groups.iter().map(usual_rows).collect::<Result<Vec<_>>>()?;
        if kept.iter().any(|rows| rows.first().is_err()) {
            return self.place(key);
        }
        self.rows = self.rows.union(kept);
        self.kept.push(words.to_owned());
        Ok(())
    }
}
