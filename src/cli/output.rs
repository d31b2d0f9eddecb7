//! Results go to standard output, and everything else to standard error.

use std::{collections::BTreeSet, fmt::Display, io::Write, path::PathBuf, time::Duration};

use crate::{config::Config, inspect::About};
use comfy_table::{CellAlignment, presets};
use data::{Error, Result, analysis::Table, printable};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use serde::Serialize;

/// Text with every control character spelled out, but for line ends and the styles that we use on a terminal.
pub fn with_only_our_styles(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let mut shown = printable::lines(pieces.next().unwrap_or_default());
    for piece in pieces {
        shown += if console::colors_enabled() && starts_our_style(piece) { "\x1b" } else { "\\u001b" };
        shown += &printable::lines(piece);
    }
    shown
}

/// Whether what follows an escape is bold, plain, or a colour of the terminal's heatmap.
fn starts_our_style(sequence: &str) -> bool {
    let is_color = |code: &str| {
        let channels = code.strip_prefix("[38;2;").or(code.strip_prefix("[48;2;"));
        channels.is_some_and(|channels| {
            channels.split(';').map(|value| value.parse::<u8>().is_ok()).eq([true; 3])
        })
    };
    sequence.split_once('m').is_some_and(|(code, _)| matches!(code, "[0" | "[1") || is_color(code))
}

pub fn print(text: impl Display) -> Result<()> {
    writeln!(std::io::stdout(), "{}", with_only_our_styles(&text.to_string()))
        .map_err(|source| Error::Io { path: "standard output".into(), source })
}

pub fn note(text: impl Display) {
    let text = text.to_string();
    let text = if text.starts_with("warning: ") { printable::message(&text) } else { printable::lines(text) };
    // A closed standard error is no reason to stop.
    drop(writeln!(std::io::stderr(), "{text}"));
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(format!("{:#}", serde_json::json!(value)))
}

/// One JSON object with the fields of all the given ones.
pub fn merged(objects: impl IntoIterator<Item = serde_json::Value>) -> serde_json::Value {
    objects.into_iter().filter_map(|object| object.as_object().cloned()).flatten().collect()
}

pub fn number(value: impl Into<Option<f64>>) -> String {
    match value.into() {
        None => "-".to_owned(),
        Some(tiny) if tiny != 0.0 && tiny.abs() < 5e-4 => format!("{tiny:.1e}"),
        Some(value) => format!("{value:.3}"),
    }
}

/// Aligned columns under a header; columns that begin with numbers are set to the right.
pub fn grid<H: ToString>(
    header: impl IntoIterator<Item = H>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let rows =
        Vec::from_iter(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(printable::line))));
    let mut table = comfy_table::Table::new();
    table
        .load_style(presets::NOTHING)
        .set_header(header.into_iter().map(|name| printable::line(name.to_string())));
    table.add_rows(rows.clone());
    for (index, column) in table.column_iter_mut().enumerate() {
        let numeric = |cell: &String| cell == "-" || cell.parse::<f64>().is_ok();
        if rows.iter().filter_map(|row| row.get(index)).all(numeric) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// The same in Markdown; the cells stay text.
pub fn markdown_table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let escaped = |cell: &String| {
        cell.replace('\\', "\\\\")
            .replace('|', "\\|")
            .replace("<", "&lt;")
            .replace("](", "\\](")
            .replace('\n', " ")
    };
    let header = Vec::from_iter(header.into_iter().map(String::from));
    let rule = vec!["---".to_owned(); header.len()];
    let line = |row: Vec<String>| format!("| {} |", row.iter().map(escaped).collect::<Vec<_>>().join(" | "));
    [header, rule].into_iter().chain(rows).map(line).collect::<Vec<_>>().join("\n")
}

/// Each test set's accuracy by chain position.
pub fn accuracy_grid(sets: Vec<(String, Vec<f64>)>) -> String {
    let positions = (1..=sets.first().map_or(0, |set| set.1.len())).map(|at| format!("a{at}"));
    let rows = sets
        .into_iter()
        .map(|(name, accuracy)| [name].into_iter().chain(accuracy.into_iter().map(number)).collect());
    grid(["test set".to_owned()].into_iter().chain(positions), rows)
}

/// A tidy table, with its fractions rounded.
pub fn tidy(table: &Table) -> String {
    let fractional = |index: usize| {
        table.cells().iter().any(|row| row[index].parse::<f64>().is_ok_and(|value| value.fract() != 0.0))
    };
    let fractional: Vec<bool> = (0..table.columns().len()).map(fractional).collect();
    let cell = |(text, &fractional): (&String, &bool)| match text.parse::<f64>() {
        Ok(value) if fractional => number(value),
        _ if text.is_empty() => number(None),
        _ => text.clone(),
    };
    let header = table.columns().iter().map(|name| name.replace('_', " "));
    grid(header, table.cells().iter().map(|row| row.iter().zip(&fractional).map(cell).collect()))
}

/// The architecture, its depth and any variants.
pub fn model(About { arch, layers, variants, .. }: &About) -> String {
    let variants = if variants == "none" { String::new() } else { format!(", {variants}") };
    format!("{}, {layers} layers{variants}", arch.name().to_uppercase())
}

/// The line that says what a report is about, the aids that shaped the model, and any warnings.
pub fn heading(about: &About, inputs: impl Display) -> String {
    let About { run, encoding, snapshot, step, aids, .. } = about;
    let line =
        format!("{run}: {}, {encoding} encoding, snapshot {snapshot} (step {step}), {inputs}", model(about));
    let mut lines = vec![console::style(printable::line(line)).bold().to_string()];
    lines.extend((*aids != "none").then(|| format!("Trained with aids, which shape attention: {aids}")));
    lines.extend(about.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.join("\n")
}

/// Warnings as sentences for the end of a caption.
pub fn caption_warnings(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!(" Warning: {warning}")).collect()
}

/// Says on standard error what limits the meaning of some runs' logs and tables, and returns it for JSON.
pub fn warn_of<'a>(configs: impl IntoIterator<Item = &'a Config>) -> BTreeSet<String> {
    let warnings =
        BTreeSet::from_iter(configs.into_iter().flat_map(|config| config.warnings(config.task.length)));
    warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    warnings
}

pub fn print_files(files: &[PathBuf], json: bool) -> Result<()> {
    print_files_with(files, json.then_some(serde_json::Value::Null))
}

/// As text, or as JSON with the given fields too.
pub fn print_files_with(files: &[PathBuf], json: Option<serde_json::Value>) -> Result<()> {
    if let Some(more) = json {
        let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        return print_json(&merged([serde_json::json!({ "files": files }), more]));
    }
    files.iter().try_for_each(|file| print(format!("Wrote {}", printable::line(file.display()))))
}

pub fn duration(seconds: f64) -> String {
    HumanDuration(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::from_secs(u32::MAX.into())))
        .to_string()
}

/// Hidden unless standard error is a terminal.
pub fn progress_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:24} {percent:>3}%  {eta} left  {wide_msg}");
    ProgressBar::new(length).with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
}
