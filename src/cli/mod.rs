//! The command line: one file for each command.

mod ablate;
mod analyze;
mod attn;
mod attn_text;
mod bench;
mod check;
mod checkpoint;
mod circuit;
mod circuit_report;
mod claims;
mod default_name;
mod diff;
mod diff_inputs;
mod diff_report;
mod diff_row;
mod eval;
mod experiences;
mod explain;
mod export;
mod figure_out;
mod figures;
mod forgetting;
mod import;
mod interchange;
mod league;
mod lens;
mod list;
mod manual;
mod metrics;
mod options;
mod output;
mod pairs;
mod pairs_report;
mod pairs_source;
mod patch;
mod predict;
mod report;
mod sample;
mod selection;
mod signals;
mod study;
mod study_progress;
mod terminal;
mod train;
mod view;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use lego_interp::Result;
pub use output::note;

/// Find out what algorithm a transformer learned: in a pretrained model, or in BERT and ALBERT on continual LEGO.
#[derive(Parser)]
#[command(version, max_term_width = 110, after_help = "Example:\n  lego-interp attn --ckpt run7 --layer 4")]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Attn(attn::Arguments),
    Train(train::Arguments),
    Eval(eval::Arguments),
    Analyze(analyze::Arguments),
    Figures(figures::Arguments),
    View(view::Arguments),
    List(list::Arguments),
    Sample(sample::Arguments),
    Experiences(experiences::Arguments),
    Metrics(metrics::Arguments),
    Predict(predict::Arguments),
    Ablate(ablate::Arguments),
    Patch(patch::Arguments),
    Lens(lens::Arguments),
    Circuit(circuit::Arguments),
    Interchange(interchange::Arguments),
    Explain(explain::Arguments),
    Forgetting(forgetting::Arguments),
    Diff(diff::Arguments),
    Check(check::Arguments),
    Study(study::Arguments),
    Claims(claims::Arguments),
    League(league::Arguments),
    Import(import::Arguments),
    Export(export::Arguments),
    Bench(bench::Arguments),
    Completions(manual::Completions),
    Man(manual::Man),
    #[command(hide = true)]
    StudyTask(study::TaskArguments),
}

impl Cli {
    /// Reads the command line, or exits with its help or its error.
    pub fn read() -> Self {
        let mut program = Self::command();
        let matches = program.get_matches_mut();
        default_name::remember(&program, &matches);
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn run(self) -> Result<()> {
        // At these sizes more threads gain nothing, and their number would show in the last digits.
        tch::set_num_threads(1);
        match self.command {
            Command::Attn(command) => command.run(),
            Command::Figures(command) => command.run(),
            Command::Train(command) => command.run(),
            Command::Eval(command) => command.run(),
            Command::Analyze(command) => command.run(),
            Command::View(command) => command.run(),
            Command::List(command) => command.run(),
            Command::Sample(command) => command.run(),
            Command::Experiences(command) => command.run(),
            Command::Metrics(command) => command.run(),
            Command::Predict(command) => command.run(),
            Command::Ablate(command) => command.run(),
            Command::Patch(command) => command.run(),
            Command::Lens(command) => command.run(),
            Command::Circuit(command) => command.run(),
            Command::Interchange(command) => command.run(),
            Command::Explain(command) => command.run(),
            Command::Forgetting(command) => command.run(),
            Command::Diff(command) => command.run(),
            Command::Check(command) => command.run(),
            Command::Study(command) => command.run(),
            Command::Claims(command) => command.run(),
            Command::League(command) => command.run(),
            Command::Import(command) => command.run(),
            Command::Export(command) => command.run(),
            Command::Completions(command) => command.run(Self::command()),
            Command::Man(command) => command.run(Self::command()),
            Command::Bench(command) => command.run(),
            Command::StudyTask(command) => command.run(),
        }
    }
}
