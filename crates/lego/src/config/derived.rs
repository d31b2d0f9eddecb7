//! The story, vocabulary, model shape and datasets that a config determines.

use std::sync::LazyLock;

use include_dir::include_dir;

use super::{Config, ConfigBuilder};
use crate::task::{Dataset, Encoding, Split, Story, Vocabulary};
use data::Result;
use model::Shape;
use train::{
    config::{RunConfig, Settings},
    runs::BuiltInRun,
};

/// The `compact` preset.
impl Default for Config {
    fn default() -> Self {
        static COMPACT: LazyLock<Config> =
            LazyLock::new(|| ConfigBuilder::new().build().expect("the built-in preset is valid"));
        COMPACT.clone()
    }
}

impl Config {
    /// The experiences and test sets. Panics if the task was changed to one that [`Config::check`] refuses.
    pub fn story(&self) -> Story {
        let mut story = self.task.story.on(&self.task.group).expect("the config was checked");
        (story.variables, story.ordered) = (self.task.variables, self.model.causal);
        story
    }

    pub fn vocabulary(&self) -> Vocabulary {
        Vocabulary::new(&self.story(), self.task.encoding)
    }

    pub fn shape(&self) -> Shape {
        Shape {
            model: self.model.clone(),
            vocabulary: self.vocabulary().words().len(),
            positions: match self.task.encoding {
                Encoding::Compact => 0,
                Encoding::Tokens => self.task.encoding.positions(self.task.length),
            },
            classes: self.story().group.order(),
        }
    }

    /// The held-out chains of a named test set.
    pub fn test_chains(&self, set: &str, clauses: usize) -> Result<Dataset> {
        let story = self.story();
        Dataset::new(&story, &story.test_set(set)?.graph, Split::Test, self.seed, clauses)
    }

    /// The classes that a variable of a named test set can take.
    pub fn answer_classes(&self, set: &str) -> Result<Vec<u32>> {
        Ok(self.story().test_set(set)?.graph.elements().into_iter().map(|element| element as u32).collect())
    }

    /// The training chains of each experience.
    pub(crate) fn training_chains(&self, clauses: usize) -> Result<Vec<Dataset>> {
        let story = self.story();
        let graphs = story.experiences.iter().map(|experience| &experience.graph);
        graphs.map(|graph| Dataset::new(&story, graph, Split::Train, self.seed, clauses)).collect()
    }

    /// How the model, or the way it runs in training, departs from a plain BERT or ALBERT; or `none`.
    pub(crate) fn variants(&self) -> String {
        let in_training = [
            (self.train.extra_layers > 0, "random depth"),
            (self.train.decoy_layers > 0, "decoys"),
            (self.model.score_noise > 0.0, "score noise"),
            (self.model.stream_noise > 0.0, "stream noise"),
        ];
        let mut used = self.model.variants();
        used.extend(in_training.iter().filter(|variant| variant.0).map(|variant| variant.1.to_owned()));
        if used.is_empty() { "none".to_owned() } else { used.join(", ") }
    }

    /// Warnings, as sentences, that apply to any measurement of this run on chains of length `clauses`.
    pub fn warnings(&self, clauses: usize) -> Vec<String> {
        let trained = self.task.train_length;
        // The compact encoding has no position embeddings.
        let has_untrained_positions = self.task.encoding == Encoding::Tokens && clauses > trained;
        Vec::from_iter(has_untrained_positions.then(|| {
            format!(
                "Chains of {clauses} clauses use position embeddings that were never trained, since training chains \
                 had {trained} (task.train_length). That can distort every result, even a1's; measure with --length \
                 {trained}, or train at the full length."
            )
        }))
    }
}

static RUN7: BuiltInRun = BuiltInRun { name: "run7", files: include_dir!("$BUILT_IN_RUN") };

impl RunConfig for Config {
    const TASK_NAME: &str = "LEGO";

    fn from_table(table: toml::Table) -> Result<Self> {
        ConfigBuilder::new().table(table)?.build()
    }

    fn check(&self) -> Result<()> {
        self.check()
    }

    fn settings(&self) -> Settings<'_> {
        let Self { seed, model, train, strategy, record, compute, aids, .. } = self;
        Settings {
            seed: *seed,
            model: Some(model),
            train,
            strategy,
            record,
            compute,
            warm_start_steps: aids.warm_start_steps,
            dropout_after_steps: aids.dropout_after_steps,
        }
    }

    fn experience_count(&self) -> usize {
        self.story().experiences.len()
    }

    fn built_in_run() -> Option<&'static BuiltInRun> {
        Some(&RUN7)
    }
}
