//! What the tests share.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
    time::{Duration, Instant},
};

use lego_interp::{
    config::{Config, ConfigBuilder},
    store::Run,
    train::Training,
};
use proptest::test_runner::{Config as Cases, RngSeed};
use tch::Tensor;
use tempfile::TempDir;

/// Settings for a run that takes a moment.
pub const TINY: &str = "model.layers=4 model.heads=2 model.width=16 train.epochs=3 train.epoch_steps=4 train.batch=16 \
    task.train_chains=100 task.test_chains=20 record.inputs=10";

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub fn shipped(name: &str) -> Run {
    tch::set_num_threads(1);
    Run::open(root().join("checkpoints").join(name)).unwrap()
}

/// A config from settings with spaces between them.
pub fn config(settings: &str) -> Config {
    tch::set_num_threads(1);
    settings.split_whitespace().try_fold(ConfigBuilder::new(), ConfigBuilder::set).unwrap().build().unwrap()
}

/// The same settings as flags.
pub fn flags(settings: &str) -> String {
    settings.split_whitespace().map(|setting| format!("--set {setting} ")).collect()
}

/// So many cases, the same on every run.
pub fn cases(cases: u32) -> Cases {
    Cases { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, tolerance: f64) {
    assert!((found - expected).abs() <= tolerance, "{found} is not within {tolerance} of {expected}");
}

pub fn distance(a: &Tensor, b: &Tensor) -> f64 {
    assert_eq!(a.size(), b.size());
    (a - b).abs().max().double_value(&[])
}

/// Every file below a folder, but for the lock.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in
        fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != ".lock")
    {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

#[track_caller]
pub fn assert_same_files(a: &Path, b: &Path) {
    let (a, b) = (files(a), files(b));
    assert_eq!(Vec::from_iter(a.keys()), Vec::from_iter(b.keys()));
    assert_eq!(Vec::from_iter(a.keys().filter(|name| a[*name] != b[*name])), Vec::<&PathBuf>::new());
}

pub fn copy(from: &Path, to: &Path) {
    for (name, bytes) in files(from) {
        fs::create_dir_all(to.join(&name).parent().unwrap()).unwrap();
        fs::write(to.join(name), bytes).unwrap();
    }
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < Duration::from_secs(240), "what the test waits for never happened");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// An empty folder to run the program in.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::Builder::new().prefix("lego é ").tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn train(&self, name: &str, settings: &str) -> Run {
        Training::new(&config(settings), self.path(name)).run(&mut []).unwrap();
        Run::open(self.path(name)).unwrap()
    }

    /// The program with no environment. Arguments are split at spaces, except between backquotes.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lego-interp"));
        for (index, part) in line.split('`').enumerate() {
            command.args(if index % 2 == 0 { part.split_whitespace().collect() } else { vec![part] });
        }
        command.env_clear().current_dir(self.0.path());
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// Checks that a command ends with this code and one error that holds these words.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, words: &[&str]) {
        let output = self.run(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(code), "{line}: {message}");
        assert_eq!(message.lines().filter(|line| line.starts_with("error:")).count(), 1, "{line}: {message}");
        assert!(
            words.iter().all(|word| message.contains(word)) && !message.contains("panicked"),
            "{line}: {message}"
        );
    }
}
