//! Plots of anyone's tidy table, and of a run's logs.

use std::{collections::BTreeSet, path::Path};

use super::{
    Plot, Plotted,
    labels::{doubts, labels_of},
    looks::MAX_NAMED_NUMBERS,
    source::{Repeats, Source, are_numbers, find, reasons_in, with_a_column_for_each},
};
use crate::{Domain, Key, LevelOf, Usual};
use data::{
    Result,
    analysis::{Rows, Table, range::ANY},
    error::{require, suggest, usage},
    options::refuse,
    store::{column_name, parse_tidy_table},
};

/// The columns that mean the same in most tables about training.
const KEYS: &[Key] = &[
    Key { usual: Some((Usual::Value("all"), "all roles together (role)")), ..Key::new("role") },
    Key::STEP,
    Key::EPOCH,
    Key::TRAINED_ON,
    Key::sequence("position"),
    Key::sequence("layer"),
    Key::CONDITION,
];
/// In a long table, one of these columns names each row's `value`.
const NAMES: [&str; 2] = ["measure", "metric"];

impl Plot {
    /// Plots the text of a CSV file, as people and spreadsheets save it. Messages and the title name it by `path`.
    pub fn of_csv(&self, path: &Path, text: &str) -> Result<Plotted> {
        self.check()?;
        refuse(&[("table", self.table.is_some())], "chooses among the tables of a study or a run")?;
        let named = Vec::from_iter(self.y.iter().map(|y| column_name(y)));
        let wanted = Vec::from_iter(named.iter().map(String::as_str));
        let table = parse_tidy_table(path, text, &[&wanted, &[NAMES[0], "value"], &[NAMES[1], "value"]])?;
        let [name, file] =
            [path.file_stem(), path.file_name()].map(|name| name.unwrap_or_default().to_string_lossy());
        let is_long = !named.iter().all(|y| table.columns().contains(y));
        let reasons = reasons_in(&table, &wanted);
        let table = if is_long { widened(table, path)? } else { table };
        self.of_table([&name, &file], path, table, is_long, None, reasons)
    }

    /// Plots the first of a run's logs that has the columns. Each log comes with its name.
    pub fn of_logs<D: Domain>(
        &self,
        run: &str,
        config: &D::Config,
        logs: Vec<(&str, Table)>,
    ) -> Result<Plotted> {
        self.check()?;
        let mut logs = Vec::from_iter(logs.into_iter().filter(|(_, table)| !table.cells().is_empty()));
        require!(!logs.is_empty(), "{run} has no logs to draw; it was imported, or has only just begun");
        if let Some(asked) = self.table.as_deref().map(column_name) {
            let remedy = suggest(&asked, &Vec::from_iter(logs.iter().map(|log| log.0)));
            logs.retain(|log| log.0 == asked);
            require!(!logs.is_empty(), "{run} has no log `{asked}`; {remedy}");
        }
        let mut known = Vec::new();
        for (name, table) in logs {
            let path = Path::new(run).join(format!("{name}.csv"));
            let is_long = table.columns().iter().any(|column| column == "value");
            let table = if is_long { widened(table, &path)? } else { table };
            if self.y.iter().all(|y| find(y, table.columns()).is_some()) {
                let mut plotted = self.of_table(
                    [run, name],
                    &path,
                    table,
                    is_long,
                    Some(D::levels(vec![config])),
                    BTreeSet::new(),
                )?;
                plotted.warnings.extend(D::warnings(vec![config]));
                return Ok(plotted);
            }
            known.extend(table.columns().to_vec());
        }
        let known = Vec::from_iter(BTreeSet::from_iter(known));
        Err(match self.y.iter().find(|y| find(y, &known).is_none()) {
            Some(y) => usage!("the logs of {run} have no column `{y}`; {}", suggest(&column_name(y), &known)),
            None => usage!("no one log of {run} has all those columns; plot them one at a time"),
        })
    }

    /// `level` is that of a run's domain, if the table is a run's log.
    fn of_table(
        &self,
        [name, table_name]: [&str; 2],
        path: &Path,
        table: Table,
        is_sparse: bool,
        level: Option<LevelOf>,
        reasons: BTreeSet<(String, String)>,
    ) -> Result<Plotted> {
        let is_a_log = level.is_some();
        let table = with_seeds(table, self.seeds.as_deref(), path)?;
        let column = |typed: &str| {
            let remedy = || suggest(&column_name(typed), table.columns());
            let found = find(typed, table.columns()).map(String::from);
            found.ok_or_else(|| table.problem(format!("has no column `{typed}`; {}", remedy())))
        };
        let values = self.y.iter().map(|y| column(y)).collect::<Result<Vec<_>>>()?;
        let mut plot = self.clone();
        let mut named = self.labels().into_iter().map(column).collect::<Result<Vec<_>>>()?;
        if let Some(both) = values.iter().find(|y| named.contains(y) || *y == "seed") {
            return Err(usage!("{both} is drawn on the y axis, so it can have no other place; name it once"));
        }
        // A table that follows training is drawn as curves.
        let varies =
            |column: &str| table.rows().distinct(column).is_ok_and(|all| all.len() > 1 && are_numbers(&all));
        let is_free = |time: &&str| !named.iter().chain(&values).any(|column| column == time);
        let times = Vec::from_iter(["step", "epoch"].into_iter().filter(|time| varies(time)));
        if plot.x.is_none() && times.iter().all(is_free) {
            plot.x = times.first().map(ToString::to_string);
        }
        named.extend(times.into_iter().filter(is_free).map(String::from).collect::<Vec<_>>());
        let labels = labels_of(&table, &values, &named, plot.x.is_some())?;
        if plot.x.is_none() {
            let is_dense = |column: &&String| {
                let values = table.rows().distinct(column).unwrap_or_default();
                !named.contains(column) && values.len() > MAX_NAMED_NUMBERS && are_numbers(&values)
            };
            plot.x = labels.iter().find(is_dense).cloned();
        }
        // A run's logs are our own, and may well have the test sets `1` and `full`.
        let doubts = if is_a_log { Vec::new() } else { doubts(&table, &labels)? };
        let keys = KEYS.iter().filter(|key| key.usual.is_some()).map(|key| key.name.to_owned());
        let keys = Vec::from_iter(keys.filter(|key| labels.contains(key)));
        let axes = Vec::from_iter(labels.iter().filter(|label| !keys.contains(label)).cloned());
        let (table, repeats) = with_repeats(table, &labels, path)?;
        let chance = move |column: &str, rows: &Rows<'_>| {
            let chances =
                rows.distinct("chance").ok().filter(|all| column.ends_with("accuracy") && all.len() == 1);
            level
                .as_ref()
                .and_then(|level| level(column, rows))
                .or_else(|| Some(("chance", chances?[0].parse().ok()?)))
        };
        let source = Source {
            name: name.to_owned(),
            table_name: table_name.to_owned(),
            table,
            axes,
            keys,
            values,
            repeats,
            is_in_order: false,
            is_sparse,
            known_keys: KEYS,
            range: Box::new(|_| ANY),
            color: |_, _, _| None,
            level: Box::new(chance),
            reasons,
        };
        let mut plotted = source.plot(&plot)?;
        plotted.warnings.extend(doubts);
        Ok(plotted)
    }
}

fn widened(table: Table, path: &Path) -> Result<Table> {
    let columns = table.columns().iter().map(String::as_str);
    let Some(names) = columns.clone().find(|column| NAMES.contains(column)) else { return Ok(table) };
    let labels = Vec::from_iter(columns.filter(|column| ![names, "value", crate::REASON].contains(column)));
    with_a_column_for_each(names, &labels, &table, path)
}

/// Renames the column that the user calls the seeds to `seed`.
fn with_seeds(table: Table, typed: Option<&str>, path: &Path) -> Result<Table> {
    let Some(typed) = typed else { return Ok(table) };
    let remedy = || suggest(&column_name(typed), table.columns());
    let seeds = find(typed, table.columns())
        .ok_or_else(|| table.problem(format!("has no column `{typed}`; {}", remedy())))?;
    let renamed = |column: &String| match column.as_str() {
        column if column == seeds => "seed".to_owned(),
        "seed" => "axis_seed".to_owned(),
        other => other.to_owned(),
    };
    Ok(Table::new(path, table.columns().iter().map(renamed).collect(), table.cells().to_vec()))
}

/// Gives a table without seeds a column `seed` that numbers the rows which agree in all labels.
fn with_repeats(table: Table, labels: &[String], path: &Path) -> Result<(Table, Repeats)> {
    if table.columns().iter().any(|column| column == "seed") {
        return Ok((table, Repeats::Seeds));
    }
    let places =
        Vec::from_iter((0..table.columns().len()).filter(|&at| labels.contains(&table.columns()[at])));
    let (mut counts, mut cells) = (std::collections::HashMap::new(), Vec::new());
    for row in table.cells() {
        let count = counts.entry(Vec::from_iter(places.iter().map(|&at| &row[at]))).or_insert(0);
        *count += 1;
        cells.push([&row[..], &[count.to_string()]].concat());
    }
    let repeats = if counts.len() < cells.len() { Repeats::Rows } else { Repeats::None };
    Ok((Table::new(path, [table.columns(), &["seed".to_owned()]].concat(), cells), repeats))
}
