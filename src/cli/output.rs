//! Results go to standard output, and everything else to standard error.

use std::{collections::BTreeSet, fmt::Display, io::Write, path::PathBuf, time::Duration};

use data::{Error, Result, printable};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use lego::config::Config;
use serde::Serialize;

use crate::jobs::{
    Progress, ProgressLog,
    common::text::{merged, with_only_our_styles},
};

pub fn print(text: impl Display) -> Result<()> {
    print_piece(&format!("{text}\n"))
}

/// Prints at once, even a part of a line.
pub fn print_piece(text: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout
        .write_all(with_only_our_styles(text).as_bytes())
        .and_then(|()| stdout.flush())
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

/// Prints the files as text or, if `json` is given, as JSON together with its fields.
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

/// Stands in for a hidden bar, with a line now and then.
pub fn log_progress(bar: &ProgressBar, log: &ProgressLog, share: f64, message: &str) {
    if bar.is_hidden()
        && let Some(line) = log.line(share, message)
    {
        note(line);
    }
}

/// A job's progress as a bar on a terminal, which is cleared when this is dropped; elsewhere, as occasional lines.
pub struct Bar(ProgressBar, ProgressLog);

impl Bar {
    const STEPS: u64 = 1000;

    pub fn new() -> Self {
        Self(progress_bar(Self::STEPS), ProgressLog::default())
    }
}

impl Progress for Bar {
    fn report(&self, share: f64, message: &str) {
        self.0.set_message(message.to_owned());
        self.0.set_position((share * Self::STEPS as f64) as u64);
        log_progress(&self.0, &self.1, share, message);
    }

    fn note(&self, sentence: &str) {
        self.0.suspend(|| note(sentence));
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
