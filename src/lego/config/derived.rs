//! What follows from a config.

use std::sync::LazyLock;

use super::{ComputeConfig, Config, dotted};
use crate::lego::task::{Dataset, Encoding, Split, Story, Vocabulary};
use data::Result;
use model::Shape;

/// The `compact` preset.
impl Default for Config {
    fn default() -> Self {
        static COMPACT: LazyLock<Config> =
            LazyLock::new(|| super::ConfigBuilder::new().build().expect("the built-in preset is valid"));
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

    /// The token ids.
    pub fn vocabulary(&self) -> Vocabulary {
        Vocabulary::new(&self.story(), self.task.encoding)
    }

    /// The model's sizes.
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

    /// Whether the forward pass of a training step is random in any way.
    pub(crate) fn has_training_noise(&self) -> bool {
        let model = &self.model;
        let rates = [
            model.dropout,
            model.attention_dropout,
            model.classifier_dropout,
            model.stream_noise,
            model.score_noise,
        ];
        rates.iter().any(|&rate| rate > 0.0) || self.train.extra_layers + self.train.decoy_layers > 0
    }

    /// What limits the meaning of any measurement of this run on chains of so many clauses, as sentences.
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

    /// Whether two configs describe the same run, though perhaps on another engine, device or thread count.
    pub(crate) fn results_match(&self, other: &Self) -> bool {
        let compute = ComputeConfig { precision: other.compute.precision, ..self.compute.clone() };
        *self == Self { compute, ..other.clone() }
    }

    /// The settings that differ from another config's, as `key = value (not other value)`.
    pub(crate) fn differences(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|config| dotted(config.to_table()));
        let pairs = ours.into_iter().zip(theirs).filter(|(a, b)| a != b);
        pairs.map(|((key, ours), (_, theirs))| format!("{key} = {ours} (not {theirs})")).collect()
    }

    /// A line for each setting that is not the default, so that a key added later renames no run.
    pub(crate) fn departures(&self) -> String {
        let [ours, usual] = [self, &Self::default()].map(|config| dotted(config.to_table()));
        ours.into_iter()
            .zip(usual)
            .filter(|(a, b)| a != b)
            .map(|((key, value), _)| format!("{key} = {value}\n"))
            .collect()
    }

    pub(crate) fn to_table(&self) -> toml::Table {
        toml::Table::try_from(self).expect("a checked config holds only what TOML can")
    }
}
