//! Which arguments name outputs, so that all are checked before any command starts.

use std::{any::TypeId, collections::BTreeSet, path::PathBuf};

use clap::{ArgMatches, Command};

use crate::jobs::common::manuscript::numbers_file;
use data::{
    Result,
    store::{OutputKind, Outputs, RUN_MANIFEST, shipped},
};

/// What a flag writes; `None` for an input. `study` checks its own folders, since some of its modes only read them.
fn kind_of(command: &str, flag: &str, matches: &ArgMatches) -> Option<OutputKind> {
    let is_resumed = || matches.get_one::<PathBuf>("out").is_some_and(|run| run.join(RUN_MANIFEST).exists());
    Some(match (command, flag) {
        ("train", "tensorboard") if !is_resumed() => OutputKind::NewEvents,
        ("view", "out") | (_, "view") => OutputKind::Page,
        ("import" | "export", "out") | ("diff", "save") => OutputKind::NewFolder,
        ("train" | "dictionary" | "figures" | "man", "out")
        | ("analyze", "analyses")
        | (_, "tensorboard") => OutputKind::Folder,
        ("attn", "save") => OutputKind::Capture,
        ("probe", "save") => OutputKind::Direction,
        ("circuit", "save") => OutputKind::Circuit,
        (_, "out" | "figure") => OutputKind::Figure,
        (_, "dot") => OutputKind::Dot,
        (_, "per-pair") => OutputKind::PerPair,
        (_, "save-pairs") => OutputKind::Pairs,
        (_, "save-baseline") => OutputKind::Baseline,
        _ => return None,
    })
}

/// The paths among a command's arguments.
#[derive(Default)]
pub struct PathFlags {
    inputs: Vec<PathBuf>,
    outputs: Vec<(PathBuf, OutputKind)>,
}

impl PathFlags {
    pub fn of(command: &Command, matches: &ArgMatches) -> Self {
        let mut paths = Self::default();
        let has_numbers = matches!(matches.try_get_one("numbers"), Ok(Some(true)));
        for argument in command.get_arguments() {
            if argument.get_value_parser().type_id() != TypeId::of::<PathBuf>() {
                continue;
            }
            let kind = argument.get_long().and_then(|flag| kind_of(command.get_name(), flag, matches));
            for path in matches.get_raw(argument.get_id().as_str()).into_iter().flatten().map(PathBuf::from) {
                let Some(kind) = kind else {
                    paths.inputs.push(path);
                    continue;
                };
                let numbers = (has_numbers && kind == OutputKind::Figure).then(|| numbers_file(&path));
                paths.outputs.push((path, kind));
                paths.outputs.extend(numbers.map(|numbers| (numbers, OutputKind::Table)));
            }
        }
        paths
    }

    /// The rule for any file that is written beside or after those that the flags name.
    pub fn protecting_inputs(&self) -> Outputs {
        Outputs::reading(&self.inputs)
    }

    /// A note for each input that is not here, and is read from the shipped examples.
    pub fn shipped_inputs(&self) -> BTreeSet<String> {
        let note = |path: &PathBuf| {
            let file = shipped::example(path)?;
            Some(format!("{} is not here, so the shipped copy is read: {}", path.display(), file.display()))
        };
        self.inputs.iter().filter_map(note).collect()
    }

    pub fn check(&self) -> Result<()> {
        let mut outputs = self.protecting_inputs();
        self.outputs.iter().try_for_each(|(path, kind)| outputs.add(path, *kind))
    }
}
