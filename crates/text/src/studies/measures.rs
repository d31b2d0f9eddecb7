//! The tables that can be made of a finished run on text.

use data::{
    Result,
    analysis::{
        Table,
        range::{ANY, CORRELATION, NOT_NEGATIVE, Range, SHARE},
    },
    names::named_enum,
};
use forgetting::Test;
use study::{Form, Key, Usual};
use train::runs::Log;

use super::{carriers, chain_accuracy, mastery};
use crate::{Run, watch};

named_enum! {
    /// A table that a study of text gathers.
    pub enum Measure as "table" {
        /// Forgetting, transfer and the other metrics of continual learning.
        Metrics = "metrics",
        /// The scores on each test set at every evaluation.
        Accuracy = "accuracy",
        /// Each head's signatures and general scores, at the start and after each experience.
        Signatures = "signatures",
        /// The same at every evaluation.
        Training = "training",
        /// The attention cosine between the start and the ends of experiences.
        Cosine = "cosine",
        /// The Fourier spectrum of the numbers' embeddings, in modular arithmetic.
        Fourier = "fourier",
        /// The share of that spectrum's five strongest frequencies.
        FourierTop = "fourier_top",
        /// Whether what experience 2 took from experience 1 is erased or hidden: a row for each test, with the verdict.
        Forgetting = "forgetting",
        /// The same by the restricted accuracy and the probes alone.
        ForgettingQuick = "forgetting_quick",
        /// How many steps each experience took to learn, and every score at that moment.
        Mastery = "mastery",
        /// The accuracy on each variable of LEGO chains, with the model writing its own steps.
        ChainAccuracy = "chain_accuracy",
        /// Which earlier variable of a LEGO chain the answer attends to, and which one it follows.
        Carriers = "carriers",
        /// What the user's own observer recorded.
        Measures = "measures",
    }
}

impl Measure {
    pub fn of(self, run: &Run) -> Result<Table> {
        match self {
            Self::Metrics => Ok(Table::of(run.metrics()?)),
            Self::Accuracy => run.accuracy(),
            Self::Signatures => watch::signatures_table(run),
            Self::Training => run.signatures(),
            Self::Cosine => watch::cosine_table(run),
            Self::Fourier => watch::fourier_table(run),
            Self::FourierTop => watch::fourier_top_table(run),
            Self::Forgetting => Ok(run.verdict(&[])?.table()),
            Self::ForgettingQuick => Ok(run.verdict(Test::SLOW)?.table()),
            Self::Mastery => mastery::table(&run.accuracy()?, &run.config().names()),
            Self::ChainAccuracy => chain_accuracy::table(run),
            Self::Carriers => carriers::table(run),
            Self::Measures => run.log(Log::Measures),
        }
    }
}

impl study::Measure for Measure {
    const ALL: &[Self] = Self::ALL;
    const USUAL: &[Self] = &[Self::Metrics, Self::Accuracy, Self::Signatures, Self::Cosine];
    const KEYS: &[Key] = &[
        Key::STEP,
        Key::EPOCH,
        Key::TRAINED_ON,
        Key { usual: Some((Usual::Last, "the last snapshot")), ..Key::new("snapshot") },
        Key::new("tested_on"),
        Key::new("learned"),
        Key::sequence("position"),
        Key::sequence("carrier"),
        Key::new("from"),
        Key::new("to"),
        Key::new("modulus"),
        Key::new("test"),
        Key::sequence("frequency"),
        Key::sequence("layer"),
        Key::new("head"),
        Key { needs_no_label: true, ..Key::new("name") },
        Key::CONDITION,
    ];

    fn range(self, column: &str) -> Range {
        match (self, column) {
            (Self::Measures, _) => ANY,
            (Self::Forgetting | Self::ForgettingQuick, _) if !column.ends_with("accuracy") => ANY,
            (Self::Metrics, "forgetting" | "backward_transfer" | "forward_transfer") => CORRELATION,
            (Self::Cosine, "attention_cosine_centered") => CORRELATION,
            (Self::Metrics, _) if column.ends_with("_in_loss") => ANY,
            (Self::Mastery, "steps") | (Self::Carriers, "pairs") => NOT_NEGATIVE,
            (Self::Metrics | Self::Accuracy | Self::Mastery, _) if column.ends_with("loss") => NOT_NEGATIVE,
            (Self::Accuracy, "examples") | (_, "entropy" | "uniform_entropy") => NOT_NEGATIVE,
            (_, "frequencies") => ANY,
            _ => SHARE,
        }
    }

    fn form(self) -> Form {
        match self {
            Self::Metrics => Form::Metrics,
            Self::Measures => Form::Recorded,
            _ => Form::Rows,
        }
    }
}
