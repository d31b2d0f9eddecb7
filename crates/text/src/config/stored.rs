//! A config as TOML, its limits, and what makes two configs the same run.

use toml::{Table, Value};

use super::{
    Config, LossName,
    keys::{UNUSED, fixed_defaults, section},
};
use data::{
    Result,
    error::require,
    settings::{lay, merged},
    toml_file::dotted,
};
use hub::{Architecture, LoraConfig};
use train::config::{MAX_TEST_EXAMPLES, RunConfig, Settings, check_range};

impl Config {
    /// Reads a table that has every fixed default. Nothing is checked but the types of the values.
    pub(super) fn of_whole_table(mut table: Table) -> Result<Self> {
        table.insert("dropout".to_owned(), table["model"]["dropout"].clone());
        if table["init"]["run"].as_str().is_some_and(|run| !run.is_empty()) {
            let model = table.remove("model").and_then(|model| model.as_table().cloned()).unwrap_or_default();
            let sizes = Vec::from_iter(
                model.keys().filter(|key| *key != "dropout").map(|key| format!("model.{key}")),
            );
            require!(
                sizes.is_empty(),
                "training starts from {}, which has its own family, sizes and tokenizer; leave out {}",
                table["init"]["run"],
                sizes.join(", ")
            );
        }
        merged(table, [])
    }

    /// Refuses settings that are out of range or contradict each other. No file is read.
    pub fn check(&self) -> Result<()> {
        let Self { train, record, dropout, .. } = self;
        self.settings().check()?;
        self.model.as_ref().map(Architecture::check).transpose()?;
        self.lora.as_ref().map(LoraConfig::check).transpose()?;
        require!((0.0..1.0).contains(dropout), "model.dropout must be at least 0 and below 1, not {dropout}");
        check_range("record.test_examples", record.test_examples, 1, MAX_TEST_EXAMPLES)?;
        let count = self.experiences.len();
        require!(count > 0, "the config has no [[experience]]; add one, with a file as `train` or a `task`");
        for (key, values) in [
            ("train.epochs", train.epochs.values().len()),
            ("train.lr", train.lr.values().len()),
            ("record.evaluate_every", record.evaluate_every.values().len()),
        ] {
            require!(values <= count, "{key} has {values} values for {count} experiences; give one for each");
        }
        Ok(())
    }

    /// The settings, with the digest of each file and of the start in place of its path.
    fn by_contents(&self) -> Table {
        let mut config = self.clone();
        let paths = config.experiences.iter_mut().flat_map(|experience| experience.paths_mut());
        for (path, file) in paths.zip(std::mem::take(&mut config.files)) {
            // The ending says how a file is read.
            let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
            *path = format!("sha256:{}.{}", file.sha256, ending.display()).into();
        }
        config.init.run.clear();
        let mut table = config.to_table();
        for (experience, number) in config.experiences.iter().zip(1..) {
            table.insert(format!("experience.{number}"), section(experience));
        }
        table.remove("experience");
        table
    }

    /// All that decides a run's results, as text: a line for each setting that is not at its fixed default. It covers
    /// the contents of the data and of the start, and not where they lie.
    pub fn identity(&self) -> String {
        let (defaults, mut settings) = (dotted(fixed_defaults()), dotted(self.by_contents()));
        settings.retain(|setting| !defaults.contains(setting));
        settings.sort_by(|a, b| a.0.cmp(&b.0));
        settings.iter().map(|(key, value)| format!("{key} = {value}\n")).collect()
    }
}

impl RunConfig for Config {
    const TASK_NAME: &str = "text";
    const FORMAT: i64 = 2;

    fn from_table(table: Table) -> Result<Self> {
        let mut whole = fixed_defaults();
        dotted(table).into_iter().for_each(|(key, value)| lay(&mut whole, &key, value));
        let mut config = Self::of_whole_table(whole)?;
        let paths =
            config.experiences.iter_mut().map(|experience| experience.paths_mut().len()).sum::<usize>();
        require!(paths == config.files.len(), "it must have one [[file]] for each file of examples");
        require!(config.train.loss != LossName::Auto, "it does not say which train.loss was used");
        config.check().map(|()| config)
    }

    fn check(&self) -> Result<()> {
        self.check()
    }

    fn settings(&self) -> Settings<'_> {
        let Self { seed, train, strategy, record, compute, .. } = self;
        Settings {
            seed: *seed,
            model: None,
            train,
            strategy,
            record,
            compute,
            warm_start_steps: 0,
            dropout_after_steps: 0,
        }
    }

    fn experience_count(&self) -> usize {
        self.experiences.len()
    }

    fn to_table(&self) -> Table {
        let mut table = Table::try_from(self).expect("a checked config holds only what TOML can");
        lay(&mut table, "model.dropout", self.dropout.into());
        for (section, key) in UNUSED {
            table[section].as_table_mut().map(|section| section.remove(key));
        }
        let is_empty = |key: &str, value: &Value| match key {
            "init" => self.init == Default::default(),
            _ => value.as_array().is_some_and(Vec::is_empty),
        };
        table.retain(|key, value| key != "dropout" && !is_empty(key, value));
        table
    }

    fn compared(&self) -> Table {
        self.by_contents()
    }
}
