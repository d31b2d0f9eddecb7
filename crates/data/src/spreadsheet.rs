//! CSV as spreadsheets write and read it.

/// What may stand between cells.
pub const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Rows of any length, with the space around each cell removed.
pub fn records(text: &str, separator: u8) -> impl Iterator<Item = csv::Result<csv::StringRecord>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true).trim(csv::Trim::All);
    builder.from_reader(text.as_bytes()).into_records()
}

/// Whether a spreadsheet would run a cell as a formula, or it looks like one that was guarded.
fn needs_guard(cell: &str) -> bool {
    cell.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r'])
        && cell.parse::<f64>().is_err()
}

/// A cell that a spreadsheet shows as text.
pub(crate) fn guarded(cell: &str) -> String {
    if needs_guard(cell) { format!("'{cell}") } else { cell.to_owned() }
}

/// The inverse of [`guarded`].
pub fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|_| needs_guard(cell)).unwrap_or(cell)
}

/// `0,95`, `95%` and `0.950` all become `0.95`; other text is put in lower case.
pub(crate) fn one_spelling(cell: &str, is_fraction: bool) -> String {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || c == '"');
    let (digits, exponent) = cell.strip_suffix('%').map_or((cell, ""), |digits| (digits.trim_end(), "e-2"));
    // In a count, `1,000` may be one or a thousand, so it is left to be refused as no number.
    let ambiguous = !is_fraction && digits.split_once(',').is_some_and(|(_, rest)| rest.len() == 3);
    match format!("{}{exponent}", digits.replace(',', ".")).parse::<f64>() {
        Ok(number) if !ambiguous => number.to_string(),
        _ => cell.to_lowercase(),
    }
}
