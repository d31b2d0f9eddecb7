//! A study of a domain that has no model: a run writes its rate times its seed into a file.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
    time::SystemTime,
};

use data::{
    Error, Result,
    analysis::{
        Table,
        range::{Range, SHARE},
    },
    names::named_enum,
    store::write_file,
};
use serde_json::json;
use study::{Cache, Domain, Hardware, Measure, Study, gather, run_locally};

named_enum! {
    enum Tables as "table" {
        Scores = "scores",
    }
}

impl Measure for Tables {
    const ALL: &[Self] = Self::ALL;
    const USUAL: &[Self] = Self::ALL;

    fn range(self, _: &str) -> Range {
        SHARE
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Products;

impl Domain for Products {
    type Settings = toml::Table;
    type Preset = u8;
    type Config = (f64, i64);
    type Run = String;
    type Measure = Tables;

    const NAME: &str = "products";
    const NUMERICS: u32 = 1;

    fn settings(_: Option<&Path>, _: &Path) -> Result<toml::Table> {
        Ok(toml::Table::new())
    }

    fn set(settings: toml::Table, more: toml::Table) -> Result<toml::Table> {
        Ok(settings.into_iter().chain(more).collect())
    }

    fn preset(_: &toml::Table) -> Result<u8> {
        Ok(0)
    }

    fn canonical(_: &toml::Table, _: &str, value: toml::Value) -> Result<toml::Value> {
        Ok(value)
    }

    fn config(settings: &toml::Table) -> Result<(f64, i64)> {
        Ok((settings["rate"].as_float().unwrap(), settings["seed"].as_integer().unwrap()))
    }

    fn identity(config: &(f64, i64)) -> String {
        format!("{config:?}")
    }

    fn describe(_: &(f64, i64)) -> serde_json::Value {
        json!({})
    }

    fn hardware(_: &(f64, i64)) -> Hardware {
        Hardware { uses_gpu: false, threads: 1, threads_are_fixed: true }
    }

    fn train(
        &(rate, seed): &(f64, i64),
        folder: &Path,
        _: Vec<(&(f64, i64), PathBuf)>,
        _: &AtomicBool,
        _: &dyn Fn(f64),
    ) -> Result<()> {
        match rate * seed as f64 {
            score if score > 1.0 => Err(Error::Failed("diverged".to_owned())),
            score => write_file(&folder.join("score"), score.to_string().as_bytes()),
        }
    }

    fn open(folder: &Path) -> Result<String> {
        fs::read_to_string(folder.join("score")).map_err(Error::io(folder))
    }

    fn is_finished(_: &String) -> bool {
        true
    }

    fn fingerprint(run: &String) -> Result<String> {
        Ok(run.clone())
    }

    fn last_written(_: &String) -> Option<SystemTime> {
        None
    }

    fn measure(_: Tables, run: &String, _: &(f64, i64)) -> Result<Table> {
        Ok(Table::of([json!({ "score": run })]))
    }
}

#[test]
fn a_grid_is_run_gathered_and_plotted_within_the_range_that_its_measure_states() {
    let folder = tempfile::tempdir().unwrap();
    let (file, cache) = (folder.path().join("study.toml"), Cache::new(folder.path().join("runs")));
    let open = |rates: &str| {
        fs::write(&file, format!("seeds = [1, 2]\n[axes]\nrate = [{rates}]\n")).unwrap();
        Study::<Products>::open(&file, folder.path(), None).unwrap()
    };
    let study = open("0.25, 0.75");
    run_locally(&study, &cache, 2, &AtomicBool::new(false), &());
    gather(&study, &cache).unwrap();
    let scores = fs::read_to_string(folder.path().join("scores.csv")).unwrap();
    assert_eq!(scores, "rate,seed,score\n0.25,1,0.25\n0.25,2,0.5\n0.75,1,0.75\n");
    assert!(study.require_finished(&cache).unwrap_err().to_string().ends_with("rate=0.75 seed=2: diverged"));

    let plotted = study.plot(&serde_json::from_value(json!({ "y": ["score"] })).unwrap()).unwrap();
    let first = &plotted.results[0];
    assert_eq!((first.mean, first.low, first.high), (0.375, Some(0.0), Some(1.0)));
    assert_eq!(plotted.warnings, ["1 of 4 runs failed, and is left out."]);

    let edited = open("0.25, 0.5");
    assert!(edited.has_stale_tables() && !study.has_stale_tables());
    assert_eq!(cache.tally(&edited).finished, 2);
}
