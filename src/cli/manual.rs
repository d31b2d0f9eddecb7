//! Shell completions and the man page.

use std::path::PathBuf;

use clap::Command;
use data::{Error, Result, printable};

use super::output::print;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp completions bash")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut program: Command) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut program, env!("CARGO_PKG_NAME"), &mut script);
        print(String::from_utf8_lossy(&script).trim_end())
    }
}

/// Write man pages for the program and for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  lego-interp man --out man/man1")]
pub struct Man {
    /// The output folder
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Man {
    pub fn run(self, program: Command) -> Result<()> {
        let written =
            std::fs::create_dir_all(&self.out).and_then(|()| clap_mangen::generate_to(program, &self.out));
        written.map_err(|source| Error::Io { path: self.out.clone(), source })?;
        print(format!("Wrote the pages into {}", printable::line(self.out.display())))
    }
}
