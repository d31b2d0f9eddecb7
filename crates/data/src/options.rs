//! How messages name a job's options: as flags in the program, and as keywords in Python.

use std::cell::Cell;

/// From an option's name, such as `text-file`, and any value, to what a user would type.
pub type Spelling = fn(&str, Option<&str>) -> String;

fn as_flag(name: &str, value: Option<&str>) -> String {
    value.map_or_else(|| format!("--{name}"), |value| format!("--{name} {value}"))
}

thread_local! {
    static SPELLING: Cell<Spelling> = Cell::new(as_flag);
}

/// Spells options in another way on this thread from now on.
pub fn spell_with(spelling: Spelling) {
    SPELLING.set(spelling);
}

/// An option as the user would type it: `--text-file`, or `texts=`.
pub fn option(name: &str) -> String {
    SPELLING.get()(name, None)
}

/// The same with a value: `--change relation`, or `change="relation"`.
pub fn option_with(name: &str, value: impl ToString) -> String {
    SPELLING.get()(name, Some(&value.to_string()))
}

/// Refuses the first of some options that was given. Each is a name, and whether it was.
pub fn refuse(options: &[(&str, bool)], reason: &str) -> crate::Result<()> {
    match options.iter().find(|(_, is_given)| *is_given) {
        Some((name, _)) => Err(crate::error::usage!("{} {reason}; leave it out", option(name))),
        None => Ok(()),
    }
}
