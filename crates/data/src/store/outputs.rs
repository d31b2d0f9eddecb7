//! The one rule for every path that a user names for writing.

use std::{
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use super::{IMPORT_MANIFEST, OutputKind, RUN_MANIFEST, names_in};
use crate::{Error, Result, error::require};

/// The paths that one piece of work reads and writes. Add every output before the work starts, so that a mistake
/// costs neither a file nor time.
#[derive(Clone, Debug, Default)]
pub struct Outputs {
    inputs: Vec<PathBuf>,
    outputs: Vec<(PathBuf, OutputKind)>,
}

impl Outputs {
    /// For work that reads these paths. They stay protected if the working folder changes.
    pub fn reading(inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        let inputs = inputs.into_iter().filter_map(|input| resolved(input.as_ref()).ok());
        Self { inputs: inputs.collect(), outputs: Vec::new() }
    }

    /// The paths that are read, each in full.
    pub fn inputs(&self) -> &[PathBuf] {
        &self.inputs
    }

    /// Adds an output, and writes nothing. An earlier output of the same kind may be replaced. It refuses:
    ///
    /// - an input, or another output, under any spelling or link;
    /// - a name with the ending of another kind;
    /// - data among a model's or a run's own files;
    /// - an existing file of another kind, a folder where a file is wanted, and the reverse;
    /// - a place that cannot be written.
    pub fn add(&mut self, path: impl AsRef<Path>, kind: OutputKind) -> Result<()> {
        let (path, place) = (path.as_ref(), resolved(path.as_ref())?);
        if kind.is_folder() {
            check_folder(path, &place, kind)?;
        } else {
            require!(
                !self.inputs.iter().any(|input| is_same(input, &place)),
                "{} is also an input, so it is left alone; choose another file",
                path.display()
            );
            check_name(path, kind)?;
            check_file(path, &place, kind)?;
        }
        let collides =
            |(other, other_kind): &(PathBuf, OutputKind)| match (kind.is_folder(), other_kind.is_folder()) {
                (true, true) => *other == place && [kind, *other_kind].contains(&OutputKind::NewFolder),
                (true, false) => place.starts_with(other),
                (false, true) => other.starts_with(&place),
                (false, false) => place.starts_with(other) || other.starts_with(&place),
            };
        require!(
            !self.outputs.iter().any(collides),
            "{} is also the place of another output; give each a name of its own",
            path.display()
        );
        // A new folder is made beside its place, and then renamed.
        let folder =
            if kind.is_folder() && kind != OutputKind::NewFolder { Some(&*place) } else { place.parent() };
        check_writable(path, folder.unwrap_or(&place))?;
        self.outputs.push((place, kind));
        Ok(())
    }

    /// Checks an output as [`Outputs::add`] does, without remembering it. This is for an output that is written at
    /// once.
    pub fn check(&self, path: impl AsRef<Path>, kind: OutputKind) -> Result<()> {
        self.clone().add(path, kind)
    }
}

/// Where a path leads through every link and `..`, once its missing folders are made.
fn resolved(path: &Path) -> Result<PathBuf> {
    let mut place = PathBuf::new();
    for component in std::path::absolute(path).map_err(Error::io(path))?.components() {
        if component == Component::ParentDir {
            place.pop();
        } else {
            place.push(component);
            place = place.canonicalize().unwrap_or(place);
        }
    }
    Ok(place)
}

/// Hard links, and names that a file system does not tell apart by case, share their identity.
fn is_same(first: &Path, second: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|about| (about.dev(), about.ino()));
    first == second || identity(first).is_some_and(|own| identity(second) == Some(own))
}

fn check_name(path: &Path, kind: OutputKind) -> Result<()> {
    let (endings, in_words) = kind.endings();
    let is_right = match path.extension() {
        Some(ending) => endings.iter().any(|known| ending.eq_ignore_ascii_case(known)),
        // The ending decides how a figure is drawn and a page is opened. Other files can do without.
        None => !matches!(kind, OutputKind::Figure | OutputKind::Page),
    };
    require!(is_right, "{}: a {}'s name must end in {in_words}", path.display(), kind.noun());
    let typed = path.to_string_lossy();
    require!(
        !typed.ends_with('/') && !typed.ends_with("/."),
        "{typed} names a folder; name an ordinary file"
    );
    Ok(())
}

fn check_file(path: &Path, place: &Path, kind: OutputKind) -> Result<()> {
    // A model's file may be a link, as in Hugging Face's cache, so the link's own folder counts too.
    let named_in = resolved(&std::path::absolute(path).map_err(Error::io(path))?.with_file_name(""))?;
    let folders = place.parent().into_iter().chain([&*named_in]);
    if let Some(owner) = folders.filter(|_| !kind.is_picture()).find_map(owner_of) {
        return Err(Error::Usage(format!(
            "{} is among a {owner}'s files, which are left alone; choose another folder",
            path.display()
        )));
    }
    let about = match place.metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(()),
        about => about.map_err(Error::io(path))?,
    };
    let shown = path.display();
    require!(
        about.is_file(),
        "{shown} is a folder, a pipe or a device, and is left alone; name an ordinary file"
    );
    require!(
        about.len() == 0 || kind.describes(place)?,
        "{shown} exists and is no {} of lego-interp, so it is left alone; delete it, or choose another file",
        kind.noun()
    );
    // Renaming a new file over it would succeed.
    require!(
        !about.permissions().readonly(),
        "{shown} is read-only, so it is left alone; choose another file"
    );
    Ok(())
}

/// `run` or `model`, if the folder holds the files of one.
fn owner_of(folder: &Path) -> Option<&'static str> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_part =
        name.starts_with("step-") || ["resume", "text", "additional_chat_templates"].contains(&&*name);
    let whole = folder.parent().filter(|_| is_part).unwrap_or(folder);
    let has = |file: &str| whole.join(file).is_file();
    let is_weights = |name: &String| {
        ["model", "pytorch_model"].iter().any(|start| name.starts_with(start))
            && [".safetensors", ".bin"].iter().any(|end| name.ends_with(end))
    };
    // Many a project has a config.json of its own.
    let has_weights = || names_in(whole).is_ok_and(|names| names.iter().any(is_weights));
    let has_logs = || has("snapshots.csv") || has("accuracy.csv") || whole.join("step-0").is_dir() || is_part;
    if has(RUN_MANIFEST) && has_logs() {
        Some("run")
    } else {
        (has(IMPORT_MANIFEST) || has("adapter_config.json") || (has("config.json") && has_weights()))
            .then_some("model")
    }
}

fn check_folder(path: &Path, place: &Path, kind: OutputKind) -> Result<()> {
    if place.exists() {
        require!(place.is_dir(), "{} is a file, and is left alone; name a folder", path.display());
        require!(
            kind != OutputKind::NewFolder || names_in(place)?.is_empty(),
            "{} is not empty; choose a new folder",
            path.display()
        );
        require!(
            kind != OutputKind::NewEvents || !names_in(place)?.iter().any(|name| name.contains("tfevents")),
            "{} holds another run's TensorBoard events, which a new run would hide; delete them, or choose another folder",
            path.display()
        );
    }
    Ok(())
}

/// Tries a file with no name in the nearest folder that exists, since permissions alone do not tell.
fn check_writable(path: &Path, folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|folder| folder.symlink_metadata().is_ok()).unwrap_or(folder);
    let cause = match nearest.is_dir() {
        true => tempfile::tempfile_in(nearest).err().map(|error| error.kind().to_string()),
        false => Some("not a folder".to_owned()),
    };
    cause.map_or(Ok(()), |cause| {
        Err(Error::file(
            path,
            format!("cannot be written ({}: {cause}); choose another place", nearest.display()),
        ))
    })
}

#[test]
fn an_input_is_no_output() {
    let mut outputs = Outputs::reading(["pairs.json"]);
    assert!(outputs.add("pairs.json", OutputKind::Circuit).is_err());
    outputs.add("circuit.json", OutputKind::Circuit).unwrap();
}
