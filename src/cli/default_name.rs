//! Default file names that differ whenever the arguments do, so that one result never replaces another.

use std::{ffi::OsString, path::Path};

use clap::{ArgMatches, Command, parser::ValueSource};
use sha2::{Digest, Sha256};

use super::path_flags::PathFlags;
use data::store::{places, split_snapshot};

/// Flags that change nothing in a figure.
const OUTPUT_FLAGS: [&str; 6] = ["json", "numbers", "out", "per-pair", "save", "sites"];
/// Longer text is replaced by its hash, to stay within the limit of a file's name.
const LONGEST_VALUE: usize = 24;
const LONGEST_SUFFIX: usize = 80;

/// A command's arguments. Taken from the parser, a flag that is added later counts too.
#[derive(Default)]
pub struct ExplicitFlags {
    /// Each argument that is not at its default, with its values.
    changed: Vec<(String, Vec<OsString>)>,
    /// The arguments that were typed, even if at their defaults.
    ids: Vec<String>,
    pub paths: PathFlags,
}

impl ExplicitFlags {
    pub fn of(program: &Command, matches: &ArgMatches) -> Self {
        let Some((name, matches)) = matches.subcommand() else { return Self::default() };
        let Some(command) = program.find_subcommand(name) else { return Self::default() };
        let changed = command.get_arguments().filter_map(|argument| {
            let id = argument.get_id().as_str();
            let values: Vec<OsString> = matches.get_raw(id)?.map(OsString::from).collect();
            let is_default = matches.value_source(id) == Some(ValueSource::DefaultValue)
                || values.iter().eq(argument.get_default_values().iter().map(|value| value.as_os_str()));
            // Unless its method is typed, `patch` chooses one that suits the sweep.
            let decides = (name, id) == ("patch", "method")
                && matches.value_source(id) == Some(ValueSource::CommandLine);
            (!is_default || decides).then(|| (argument.get_long().unwrap_or(id).to_owned(), values))
        });
        let ids =
            matches.ids().filter(|id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine));
        Self {
            changed: changed.collect(),
            ids: ids.map(ToString::to_string).collect(),
            paths: PathFlags::of(command, matches),
        }
    }

    /// Whether an argument was typed. Some defaults hold for chains and not for text.
    pub fn has(&self, id: &str) -> bool {
        self.ids.iter().any(|known| known == id)
    }

    /// The end of a default name, such as `-by-head-layer-2`; empty if all arguments are at their defaults.
    /// `spelled` are the flags that the start of the name already shows.
    pub fn suffix(&self, spelled: &[&str]) -> String {
        let parts = self.changed.iter().filter(|(flag, values)| {
            let is_named_model =
                flag == "ckpt" && values.iter().all(|value| is_known_by_name(value.as_ref()));
            !is_named_model && !OUTPUT_FLAGS.contains(&flag.as_str()) && !spelled.contains(&flag.as_str())
        });
        let suffix = String::from_iter(parts.map(|(flag, values)| format!("-{flag}-{}", short(values))));
        if suffix.len() <= LONGEST_SUFFIX { suffix } else { format!("-{}", hash(&suffix)) }
    }
}

/// Whether a model's bare name leads to it. `a/run` and `b/run` need more than their name.
fn is_known_by_name(model: &Path) -> bool {
    let name = Path::new(model.file_name().unwrap_or_default());
    if let Some(on_hub) = name.to_str().and_then(|name| name.strip_prefix("hf:")) {
        // Default names leave `hf:` out, so `hf:gpt2` must be told from a folder `gpt2`.
        return model == name && !places(on_hub.as_ref()).iter().any(|place| place.exists());
    }
    // A default name shows the snapshot.
    let (model, name) = (split_snapshot(model).0, split_snapshot(name).0);
    let found = name.canonicalize().or_else(|_| Path::new("checkpoints").join(name).canonicalize());
    model == name || found.is_ok_and(|found| model.canonicalize().is_ok_and(|model| model == found))
}

/// Values as they were typed, if any file system keeps those apart, or else their hash.
fn short(values: &[OsString]) -> String {
    let is_plain = |value: &OsString| {
        value.as_encoded_bytes().iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
    };
    let joined = values.join("+".as_ref());
    match joined.to_str() {
        Some(text) if values.iter().all(is_plain) && text.len() <= LONGEST_VALUE => text.to_owned(),
        _ => hash(&format!("{values:?}")),
    }
}

fn hash(text: &str) -> String {
    format!("{:.8x}", Sha256::digest(text))
}
