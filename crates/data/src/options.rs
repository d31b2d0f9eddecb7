//! How messages name a job's options: as flags in the program, and as keywords in Python.

use std::cell::Cell;

/// Turns an option's name, such as `text-file`, and any value into what a user would type.
pub type Spelling = fn(&str, Option<&str>) -> String;

fn as_flag(name: &str, value: Option<&str>) -> String {
    value.map_or_else(|| format!("--{name}"), |value| format!("--{name} {value}"))
}

thread_local! {
    static SPELLING: Cell<Spelling> = Cell::new(as_flag);
}

/// Sets how options are spelled on this thread.
pub fn spell_with(spelling: Spelling) {
    SPELLING.set(spelling);
}

/// An option as the user would type it: `--text-file`, or `texts=`.
pub fn option(name: &str) -> String {
    SPELLING.get()(name, None)
}

/// An option with a value, as the user would type it: `--change relation`, or `change="relation"`.
pub fn option_with(name: &str, value: impl ToString) -> String {
    SPELLING.get()(name, Some(&value.to_string()))
}

/// Whether the user typed a command. In Python, a model in memory may have the name of files that hold other weights.
pub fn is_command_line() -> bool {
    option("ckpt") == as_flag("ckpt", None)
}

/// Refuses the first of `options` that was given. Each entry is an option's name and whether it was given.
pub fn refuse(options: &[(&str, bool)], reason: &str) -> crate::Result<()> {
    match options.iter().find(|(_, is_given)| *is_given) {
        Some((name, _)) => Err(crate::error::usage!("{} {reason}; leave it out", option(name))),
        None => Ok(()),
    }
}
