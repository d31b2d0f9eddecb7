//! `study.toml`: a base config, the axes to vary and the seeds.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde::Deserialize;
use toml::{Table, Value};

use crate::{
    Domain, Job, Measure, earlier,
    location::{FILE, find_file, tables_folder},
};
use data::{
    Result,
    error::{require, usage},
    names::normal,
    options::option,
    store::{check_format, names_in},
    toml_file::{dotted, parse_toml, unquoted},
};

const FORMAT: i64 = 1;
const MAX_RUNS: usize = 100_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, bound = "")]
struct StudyFile<D: Domain> {
    #[serde(rename = "format")]
    _format: Option<u32>,
    #[serde(default)]
    description: String,
    seeds: Vec<u64>,
    tables: Option<Vec<D::Measure>>,
    base: Option<Value>,
    /// The folder that paths in the settings start at, from the file's own.
    paths_from: Option<PathBuf>,
    #[serde(default)]
    axes: Table,
    #[serde(default)]
    conditions: Table,
    #[serde(default)]
    presets: std::collections::BTreeMap<D::Preset, ForPreset>,
}

/// The settings that apply only under one preset.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct ForPreset {
    base: Table,
    axes: Table,
    seeds: Option<Vec<u64>>,
}

/// One column of the grid: each value's label, and the settings that it stands for.
struct Axis {
    column: String,
    values: Vec<(String, Table)>,
}

#[derive(Clone, Debug)]
pub struct StudyRun<D: Domain> {
    /// The run's column and value on each axis, then its seed.
    pub labels: Vec<(String, String)>,
    pub job: Job<D>,
}

impl<D: Domain> std::fmt::Display for StudyRun<D> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&describe(&self.labels))
    }
}

/// A checked study, with every run's config resolved.
#[derive(Clone, Debug)]
pub struct Study<D: Domain> {
    /// The name of the study's folder, or of its file if that is not `study.toml`.
    pub name: String,
    pub description: String,
    /// The folder that the study's tables are written to.
    pub folder: PathBuf,
    pub tables: Vec<D::Measure>,
    /// The seed changes fastest.
    pub runs: Vec<StudyRun<D>>,
    /// A built-in study's file and text; it is written out with the first tables.
    pub(super) unwritten: Option<(PathBuf, &'static str)>,
}

impl<D: Domain> Study<D> {
    /// The studies in a folder of analyses, and the built-in ones.
    pub fn known_names(analyses: &Path) -> Vec<String> {
        let own = names_in(analyses)
            .unwrap_or_default()
            .into_iter()
            .filter(|name| analyses.join(name).join(FILE).exists());
        let names: BTreeSet<_> = own.chain(D::BUILT_IN.iter().map(|(name, _)| name.to_string())).collect();
        names.into_iter().collect()
    }

    pub fn is_built_in(name: &str) -> bool {
        D::BUILT_IN.iter().any(|(known, _)| *known == name)
    }

    /// The description of one of [`Study::known_names`]. No run's config is built.
    pub fn description_of(name: &str, analyses: &Path) -> Result<String> {
        let file = analyses.join(name).join(FILE);
        let table: toml::Table = match D::BUILT_IN.iter().find(|(known, _)| *known == name && !file.exists())
        {
            Some((_, text)) => text.parse().expect("the built-in studies are valid"),
            None => parse_toml(&file)?,
        };
        Ok(table.get("description").and_then(toml::Value::as_str).unwrap_or_default().to_owned())
    }

    /// Reads a study by its file, its folder, its name under `analyses` or a built-in name, in that order; perhaps
    /// at another preset's size. A folder under a study's `earlier` gives that study with those tables.
    pub fn open(study: &Path, analyses: &Path, preset: Option<D::Preset>) -> Result<Self> {
        if let Some((file, preset)) = earlier::study_file(study) {
            let preset = preset.and_then(|name| name.parse().ok());
            return Ok(Self { folder: study.to_owned(), ..Self::open(&file, analyses, preset)? });
        }
        let built_in = D::BUILT_IN.iter().find(|(name, _)| study == Path::new(name)).map(|(_, text)| *text);
        match (find_file(study, analyses), built_in) {
            (Some(path), _) => Self::of_table(parse_toml(&path)?, &path, preset),
            (None, Some(text)) => {
                let named = analyses.join(study).join(FILE);
                let study =
                    Self::of_table(text.parse().expect("the built-in studies are valid"), &named, preset)?;
                Ok(Self { unwritten: Some((named, text)), ..study })
            }
            (None, None) => Err(usage!(
                "there is no study `{}`; give a {FILE} or its folder, or one of: {}",
                study.display(),
                Self::known_names(analyses).join(", ")
            )),
        }
    }

    /// [`Study::open`] for a name alone, which nothing in the working folder can shadow.
    pub fn named(name: &str, analyses: &Path, preset: Option<D::Preset>) -> Result<Self> {
        let file = analyses.join(name).join(FILE);
        Self::open(if file.exists() { &file } else { Path::new(name) }, analyses, preset)
    }

    pub fn configs(&self) -> impl Iterator<Item = &D::Config> {
        self.runs.iter().map(|run| &run.job.config)
    }

    fn of_table(table: Table, path: &Path, preset: Option<D::Preset>) -> Result<Self> {
        let mut table = in_lower_case(table);
        if let Some(seeds) = table.get_mut("seeds") {
            *seeds = unquoted(seeds.clone());
        }
        check_format(table.get("format").and_then(Value::as_integer).unwrap_or(FORMAT), FORMAT, path)?;
        let written = table
            .try_into()
            .map_err(|error: toml::de::Error| usage!("{}", error.to_string().trim().replace('\n', " ")));
        let study = written.and_then(|written| Self::resolve(written, path, preset));
        study.map_err(|error| usage!("{}: {error}", path.display()))
    }

    fn resolve(mut written: StudyFile<D>, file: &Path, preset: Option<D::Preset>) -> Result<Self> {
        let folder = file.parent().unwrap_or(file);
        let with_preset =
            |settings, name: String| D::set(settings, Table::from_iter([("preset".to_owned(), name.into())]));
        let paths = &written.paths_from.map_or(folder.to_owned(), |other| folder.join(other));
        let mut base = match written.base {
            None => D::settings(None, paths)?,
            Some(Value::Table(settings)) => D::set(D::settings(None, paths)?, settings)?,
            Some(Value::String(name)) if name.parse::<D::Preset>().is_ok() => {
                with_preset(D::settings(None, paths)?, name)?
            }
            Some(Value::String(file)) => D::settings(Some(&paths.join(file)), paths)?,
            Some(_) => {
                return Err(usage!(
                    "`base` must be a table of settings, a preset's name or a config file's path"
                ));
            }
        };
        if let Some(preset) = preset {
            base = with_preset(base, preset.to_string())?;
        }
        let sized = written.presets.remove(&D::preset(&base)?).unwrap_or_default();
        let base = D::set(base, sized.base)?;
        let mut lists: Table =
            dotted(written.axes).into_iter().map(|(key, list)| (normal(&key), list)).collect();
        lists.extend(dotted(sized.axes).into_iter().map(|(key, list)| (normal(&key), list)));
        require!(
            preset.is_none() || !lists.contains_key("preset"),
            "the preset is an axis, so {} cannot set it",
            option("preset")
        );
        require!(!lists.contains_key("seed"), "the seed is no axis; list the seeds under `seeds`");
        let mut axes = Vec::from_iter(conditions(written.conditions)?);
        for (key, list) in lists {
            axes.push(axis::<D>(&base, &key, list)?);
        }
        let seeds = sized
            .seeds
            .unwrap_or(written.seeds)
            .iter()
            .map(|&seed| Value::from(seed as i64))
            .collect::<Vec<_>>();
        axes.push(axis::<D>(&base, "seed", seeds.into())?);
        let size = axes.iter().fold(1, |size: usize, axis| size.saturating_mul(axis.values.len()));
        require!(size <= MAX_RUNS, "the grid has {size} runs, past the limit of {MAX_RUNS}; split the study");

        let mut tables = written.tables.unwrap_or(D::Measure::USUAL.to_vec());
        tables.sort();
        tables.dedup();
        let run = |number: usize| {
            let (mut builder, mut labels, mut block) = (base.clone(), Vec::new(), size);
            for axis in &axes {
                block /= axis.values.len();
                let (label, settings) = &axis.values[number / block % axis.values.len()];
                builder = D::set(builder, settings.clone())?;
                labels.push((axis.column.clone(), label.clone()));
            }
            let config =
                D::config(&builder).map_err(|error| usage!("with {}: {error}", describe(&labels)))?;
            Ok(StudyRun { labels, job: Job { config, tables: tables.clone(), own_code: String::new() } })
        };
        let runs = (0..size).map(run).collect::<Result<_>>()?;
        // Several files of other names may share a folder, so each has a folder of its own for its tables.
        let (named, folder) = match file.ends_with(FILE) {
            true => (folder.canonicalize().unwrap_or_else(|_| folder.to_owned()), folder.to_owned()),
            false => (file.with_extension(""), file.with_extension("tables")),
        };
        let name = named.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self {
            name,
            description: written.description,
            folder: tables_folder(&folder, preset),
            tables,
            runs,
            unwritten: None,
        })
    }
}

fn describe(labels: &[(String, String)]) -> String {
    labels.iter().map(|(column, value)| format!("{column}={value}")).collect::<Vec<_>>().join(" ")
}

/// The file's own keys in any letter case; the names of conditions are the user's text.
fn in_lower_case(table: Table) -> Table {
    table.into_iter().map(|(key, value)| (normal(&key), value)).collect()
}

fn axis<D: Domain>(base: &D::Settings, key: &str, list: Value) -> Result<Axis> {
    let Value::Array(list) = list else {
        return Err(usage!("the axis {key} must be a list, such as [{list}]"));
    };
    require!(!list.is_empty(), "the axis {key} is empty; list at least one value");
    require!(
        list.len() <= MAX_RUNS,
        "the axis {key} alone is past the limit of {MAX_RUNS} runs; split the study"
    );
    let (mut values, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for value in list {
        let label = match D::canonical(base, key, value.clone())? {
            Value::String(text) => text,
            Value::Float(number) => number.to_string(),
            other => other.to_string(),
        };
        require!(
            seen.insert(label.clone()),
            "the axis {key} lists {label} twice, which would count one run as two"
        );
        values.push((label, Table::from_iter([(key.to_owned(), value)])));
    }
    Ok(Axis { column: column_of(key).to_owned(), values })
}

/// The column of the axis that varies a setting: `lr` for `train.lr`, and `strategy` for `strategy.name`.
pub(super) fn column_of(key: &str) -> &str {
    key.trim_end_matches(".name").trim_end_matches(".run").rsplit('.').next().unwrap_or(key)
}

/// Named sets of settings, as one more axis.
fn conditions(conditions: Table) -> Result<Option<Axis>> {
    let condition = |(name, settings): (String, Value)| match settings {
        Value::Table(settings) if settings.keys().any(|key| normal(key) == "seed") => {
            Err(usage!("the condition {name} sets the seed; list the seeds under `seeds`"))
        }
        Value::Table(settings) => Ok((name, settings)),
        _ => {
            Err(usage!("the condition {name} must be a table of settings, such as {{ train.replay = 0.1 }}"))
        }
    };
    let values = conditions.into_iter().map(condition).collect::<Result<Vec<_>>>()?;
    Ok((!values.is_empty()).then(|| Axis { column: "condition".to_owned(), values }))
}
