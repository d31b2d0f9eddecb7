//! The command line, with one file for each command.

mod ablate;
mod analyze;
mod attn;
mod attn_texts;
mod bench;
mod check;
mod checkpoint;
mod circuit;
mod claims;
mod default_name;
mod delivery;
mod dictionary;
mod diff;
mod eval;
mod experiences;
mod explain;
mod export;
mod figure_out;
mod figures;
mod forgetting;
mod generate;
mod import;
mod inspect;
mod interchange;
mod league;
mod lens;
mod list;
mod manual;
mod metrics;
mod options;
mod output;
mod overview;
mod pairs;
mod patch;
mod path_flags;
mod plot;
mod predict;
mod probe;
mod report;
mod sample;
mod signals;
mod study;
mod study_progress;
mod train;
mod view;

use std::{io::ErrorKind, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use default_name::ExplicitFlags;
use delivery::Delivery;

use data::{Error, Result, printable};

/// Find out what algorithm a transformer learned, in a pretrained model or in a model that you train.
#[derive(Parser)]
#[command(version, max_term_width = overview::MAX_WIDTH, after_help = overview::TERMS_AND_EXAMPLES)]
#[command(defer(overview::group_commands))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Attn(attn::Arguments),
    Train(train::Arguments),
    Eval(eval::Arguments),
    Analyze(analyze::Arguments),
    Plot(plot::Arguments),
    Figures(figures::Arguments),
    View(view::Arguments),
    List(list::Arguments),
    Sample(sample::Arguments),
    Experiences(experiences::Arguments),
    Metrics(metrics::Arguments),
    Predict(predict::Arguments),
    Generate(generate::Arguments),
    Ablate(ablate::Arguments),
    Patch(patch::Arguments),
    Lens(lens::Arguments),
    Circuit(circuit::Arguments),
    Inspect(inspect::Arguments),
    Dictionary(dictionary::Arguments),
    Probe(probe::Arguments),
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

pub fn main() -> ExitCode {
    let mut program = Cli::command();
    let matches = program.try_get_matches_from_mut(std::env::args_os()).unwrap_or_else(|error| refuse(error));
    let explicit = ExplicitFlags::of(&program, &matches);
    let Cli { command } = Cli::from_arg_matches(&matches).unwrap_or_else(|error| refuse(error));
    let saves_when_stopped = matches!(
        command,
        Command::Train(_) | Command::Dictionary(_) | Command::Study(_) | Command::StudyTask(_)
    );
    let listening = if saves_when_stopped { Ok(()) } else { signals::clean_up_when_stopped() };
    match listening
        .and_then(|()| command.run(&explicit))
        .and_then(|outcome| outcome.map_or(Ok(()), |outcome| outcome.deliver(explicit.has("json"))))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Usage(_)) { 2 } else { 1 })
        }
    }
}

/// Prints clap's message and exits. The message quotes what was typed, so it is made again from printable arguments.
fn refuse(error: clap::Error) -> ! {
    let arguments =
        Vec::from_iter(std::env::args_os().map(|argument| argument.to_string_lossy().into_owned()));
    let shown = Vec::from_iter(arguments.iter().map(printable::line));
    if shown == arguments { error } else { Cli::try_parse_from(shown).err().unwrap_or(error) }.exit()
}

impl Command {
    /// `None` from a command that prints as it goes.
    fn run(self, explicit: &ExplicitFlags) -> Result<Option<Delivery>> {
        explicit.paths.check()?;
        explicit.paths.shipped_inputs().iter().for_each(output::note);
        // At these sizes more threads gain nothing, and their number would show in the last digits.
        tch::set_num_threads(1);
        let printed = |done: Result<()>| done.map(|()| None);
        match self {
            Self::Attn(command) => command.run(explicit).map(Some),
            Self::Train(command) => command.run().map(Some),
            Self::Eval(command) => command.run().map(Some),
            Self::Plot(command) => command.run(explicit).map(Some),
            Self::View(command) => command.run(explicit).map(Some),
            Self::Predict(command) => command.run().map(Some),
            Self::Generate(command) => command.run(),
            Self::Ablate(command) => command.run(explicit).map(Some),
            Self::Patch(command) => command.run(explicit).map(Some),
            Self::Lens(command) => command.run(explicit).map(Some),
            Self::Circuit(command) => command.run(explicit).map(Some),
            Self::Inspect(command) => command.run(explicit).map(Some),
            Self::Dictionary(command) => command.run(explicit).map(Some),
            Self::Probe(command) => command.run(explicit).map(Some),
            Self::Interchange(command) => command.run(explicit).map(Some),
            Self::Explain(command) => command.run(explicit).map(Some),
            Self::Forgetting(command) => command.run(explicit).map(Some),
            Self::Diff(command) => command.run(explicit).map(Some),
            Self::Check(command) => command.run().map(Some),
            Self::Figures(command) => printed(command.run(explicit)),
            Self::Analyze(command) => printed(command.run()),
            Self::List(command) => printed(command.run()),
            Self::Sample(command) => printed(command.run()),
            Self::Experiences(command) => printed(command.run()),
            Self::Study(command) => command.run().map(Some),
            Self::Metrics(command) => command.run(explicit).map(Some),
            Self::Claims(command) => printed(command.run()),
            Self::League(command) => printed(command.run()),
            Self::Import(command) => printed(command.run()),
            Self::Export(command) => printed(command.run()),
            Self::Bench(command) => printed(command.run()),
            Self::StudyTask(command) => printed(command.run()),
            Self::Completions(command) => printed(command.run(Cli::command())),
            Self::Man(command) => printed(command.run(Cli::command())),
        }
    }
}
