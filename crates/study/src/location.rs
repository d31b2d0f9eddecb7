//! Finding a study's file and its tables.

use std::path::{Path, PathBuf};

use data::{
    Result,
    names::normal,
    toml_file::{dotted, parse_toml},
};
use toml::Value;

use crate::earlier;

pub(super) const FILE: &str = "study.toml";

/// The file of a study that is given by its file, its folder, its name under `analyses`, or a folder of earlier tables.
pub fn find_file(study: &Path, analyses: &Path) -> Option<PathBuf> {
    let earlier = earlier::study_file(study).map(|(file, _)| file);
    let mut places =
        earlier.into_iter().chain([study.to_owned(), study.join(FILE), analyses.join(study).join(FILE)]);
    let path = places.find(|path| path.is_file())?;
    Some(if path.parent() == Some(Path::new("")) { Path::new(".").join(path) } else { path })
}

/// Whether a study's file, or the config that is its base, has a key of this name at any depth, or its plural. That can
/// tell the study's domain.
pub fn gives_key(file: &Path, name: &str) -> Result<bool> {
    let mut settings = dotted(parse_toml(file)?);
    let path =
        |key: &str| Some(PathBuf::from(settings.iter().find(|pair| normal(&pair.0) == key)?.1.as_str()?));
    let folder = file.parent().unwrap_or(file).join(path("paths_from").unwrap_or_default());
    if let Some(base) = path("base").map(|base| folder.join(base)).filter(|base| base.is_file()) {
        settings.extend(dotted(parse_toml(&base)?));
    }
    let is_it = |(key, _): &(String, Value)| {
        // The part after `conditions` is a name that the user chose.
        let key = normal(key);
        let parts = key.split('.').skip(if key.starts_with("conditions.") { 2 } else { 0 });
        parts.map(|part| part.trim_end_matches('s')).any(|part| part == name)
    };
    Ok(settings.iter().any(is_it))
}

/// Where a study's tables are: beside its file, or in a folder of their own if a preset was asked for.
pub fn tables_folder(study: &Path, preset: Option<impl std::fmt::Display>) -> PathBuf {
    preset.map_or(study.to_owned(), |preset| study.join(format!("preset-{preset}")))
}
