//! Reports as text: numbers, tables and headings.

use std::fmt::Display;

use comfy_table::{CellAlignment, presets};

use data::{analysis::Table, printable};
use hub::Checkpoint;
use lego::inspect::{About, Inputs};

/// Bold on a terminal, and plain elsewhere.
pub fn bold(text: impl Display) -> String {
    console::style(text).bold().to_string()
}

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

/// A table in Markdown. The cells are escaped, so that they stay text.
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
    let mut lines = vec![bold(printable::line(line))];
    lines.extend((*aids != "none").then(|| format!("Trained with aids, which shape attention: {aids}")));
    lines.extend(about.warnings.iter().map(|warning| format!("Warning: {warning}")));
    lines.join("\n")
}

/// Warnings as sentences for the end of a caption.
pub fn caption_warnings(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!(" Warning: {warning}")).collect()
}

/// Tokens on one line, each in quotes so that its spaces show.
pub fn quoted(checkpoint: &Checkpoint, ids: &[u32]) -> String {
    Vec::from_iter(checkpoint.readable(ids).iter().map(|token| format!("{token:?}"))).join(" ")
}

pub fn describe(inputs: &Inputs) -> String {
    match inputs.set() {
        Some(set) => format!("{} chains of test set {set}", inputs.count()),
        None => "one typed chain".to_owned(),
    }
}
