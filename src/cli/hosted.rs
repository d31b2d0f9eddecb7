//! The commands for a host such as Python: the same arguments and messages, with nothing printed or drawn to a file.

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches};

use super::{Cli, call::Call, default_name::Typed};
pub use super::{
    call::{Host, Supplied},
    diff_row::TextRow,
};
use crate::jobs::Outcome;
use data::{Error, Result, error::usage};

/// The cause alone, without the program's usage.
fn refused(error: clap::Error) -> Error {
    let text = error.render().to_string();
    let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    Error::Usage(Vec::from_iter(cause.lines().map(str::trim)).join(" "))
}

/// Runs the command that `arguments` begin with.
pub fn run(arguments: &[OsString], supplied: Supplied<'_>, host: &dyn Host) -> Result<Outcome> {
    let mut program = Cli::command().no_binary_name(true);
    let matches = program.try_get_matches_from_mut(arguments).map_err(refused)?;
    let call = Call { typed: Typed::of(&program, &matches), supplied, host: Some(host) };
    let Cli { command } = Cli::from_arg_matches(&matches).map_err(refused)?;
    let threads = tch::get_num_threads();
    let outcome = command.run(&call);
    // The host shares this libtorch.
    tch::set_num_threads(threads);
    let outcome = outcome?.ok_or_else(|| usage!("that command only prints; run it in a terminal"))?.outcome;
    Ok(outcome)
}
