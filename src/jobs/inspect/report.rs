//! The report on one unit, and its JSON.

use serde_json::{Value, json};

use crate::jobs::{Outcome, common::text::merged};
use hub::Checkpoint;
use interp::{
    dictionary::FitReport,
    inspect::{
        Composition, Copying, Example, OnPairs, Rank, Role, Scanned, TokenCircuits, TokenWeight,
        TokenWeights, Unembedding,
    },
    prompts::{LeftOut, PairSet},
    units::AnyUnit,
};

pub struct TextFindings {
    pub source: String,
    /// What an example's number counts: `line`, `text` or `example`.
    pub noun: &'static str,
    pub scanned: Scanned,
    pub left_out: LeftOut,
}

pub struct PairFindings {
    pub set: PairSet,
    pub measured: OnPairs,
    pub role: Option<Role>,
}

pub struct InspectReport<'a> {
    pub checkpoint: &'a Checkpoint,
    pub unit: AnyUnit,
    /// How well the unit's dictionary fits the model, if it has one.
    pub fit: Option<FitReport>,
    /// The rows that are shown from each end of a ranking.
    pub top: usize,
    /// `None` if the model has no output head, or the unit no fixed direction.
    pub unembedding: Option<Unembedding>,
    pub tokens: TokenWeights,
    /// Only a head has them.
    pub circuits: Option<TokenCircuits>,
    pub compositions: Vec<Composition>,
    pub texts: Option<TextFindings>,
    pub pairs: Option<PairFindings>,
    pub warnings: Vec<String>,
}

pub(super) fn rank_name(rank: Rank) -> String {
    match rank {
        Rank::Highest => "highest".to_owned(),
        Rank::Quantile(quantile) => format!("quantile {quantile}"),
        Rank::Lowest => "lowest".to_owned(),
    }
}

impl InspectReport<'_> {
    pub fn outcome(&self) -> Outcome {
        Outcome {
            figure: Some(Ok(self.figure())),
            page: Some(self.page()),
            ..Outcome::new(self.text(), self.json())
        }
    }

    pub(super) fn title(&self) -> String {
        format!("{}: {} {}", self.checkpoint.source(), self.unit.kind(), self.unit)
    }

    pub(super) fn copying(&self) -> &[Copying] {
        self.circuits.as_ref().map_or(&[], |circuits| &circuits.copying)
    }

    pub(super) fn chance_of_copying(&self) -> Option<f64> {
        self.unembedding.as_ref().filter(|_| !self.copying().is_empty()).map(Unembedding::chance_of_copying)
    }

    /// The composition score of two random matrices.
    pub(super) fn random_composition(&self) -> f64 {
        (self.checkpoint.model.width() as f64).powf(-0.5)
    }

    /// The strongest compositions into this unit, and those out of it.
    pub(super) fn partners(&self, count: usize) -> [Vec<&Composition>; 2] {
        [true, false].map(|into_unit| {
            self.compositions.iter().filter(|row| (row.to == self.unit) == into_unit).take(count).collect()
        })
    }

    /// An example's text before its token, the token, and the text after it.
    pub(super) fn pieces(&self, example: &Example) -> [String; 3] {
        let (ids, focus) =
            (Vec::from_iter(example.context.iter().map(|&(id, _)| id)), example.index - example.start);
        let [before, through, whole] =
            [focus, focus + 1, ids.len()].map(|end| self.checkpoint.tokenizer.decode(&ids[..end]));
        // A token that holds only some bytes of a letter stands for the whole letter.
        let start = before.trim_end_matches(char::REPLACEMENT_CHARACTER).len();
        let is_cut = through.ends_with(char::REPLACEMENT_CHARACTER);
        let end = through.trim_end_matches(char::REPLACEMENT_CHARACTER).len() + usize::from(is_cut);
        let (start, end) = (whole.floor_char_boundary(start), whole.ceil_char_boundary(end.max(start)));
        [&whole[..start], &whole[start..end], &whole[end..]].map(String::from)
    }

    fn json(&self) -> Value {
        let checkpoint = self.checkpoint;
        let row = |row: &TokenWeight| {
            let source =
                row.source.map(|id| json!({ "source_token": checkpoint.text_of(id), "source_id": id }));
            merged(
                [json!({ "token": checkpoint.class_name(row.id), "id": row.id, "weight": row.weight })]
                    .into_iter()
                    .chain(source),
            )
        };
        let results =
            Vec::from_iter(self.tokens.promoted.iter().chain(self.tokens.suppressed.iter().rev()).map(row));
        let about = json!({
            "source": checkpoint.source(), "unit": self.unit, "kind": self.unit.kind(), "summary": self.summary(),
            "warnings": self.warnings, "results": results,
            "composition": self.compositions, "random_composition": self.random_composition(),
        });
        let circuits = self.circuits.as_ref().map(|circuits| {
            let query_key = circuits.query_key.iter().map(|row| {
                json!({ "query": checkpoint.text_of(row.query), "key": checkpoint.text_of(row.key), "score": row.score })
            });
            json!({
                "source_tokens": circuits.sources, "copying_score": circuits.copying_score,
                "copying_verdict": self.copying_verdict(), "copying": circuits.copying,
                "copying_by_chance": self.chance_of_copying(),
                "query_key": Vec::from_iter(query_key), "same_token": circuits.same_token,
            })
        });
        let pairs = self.pairs.as_ref().map(|PairFindings { set, measured, role }| {
            let by_span = match self.circuits {
                Some(_) => json!({ "role": role, "attention": measured.attention }),
                None => json!({ "activations": measured.activations }),
            };
            let about = json!({
                "pairs": set.source, "inputs": set.pairs.len(), "pairs_left_out": set.left_out, "objective": measured.objective,
                "untouched": measured.untouched, "direct_effect": measured.direct,
                "direct_effect_is_exact": measured.is_exact,
            });
            merged([about, by_span])
        });
        merged(
            [about]
                .into_iter()
                .chain(self.fit.as_ref().map(|fit| json!({ "dictionaries": [fit] })))
                .chain(circuits)
                .chain(self.texts.as_ref().map(|texts| self.texts_json(texts)))
                .chain(pairs),
        )
    }

    fn texts_json(&self, TextFindings { source, noun, scanned, left_out }: &TextFindings) -> Value {
        let row = |rank, example: &Example| {
            let [before, token, after] = self.pieces(example);
            let (ids, activations): (Vec<u32>, Vec<Option<f32>>) = example.context.iter().copied().unzip();
            let attended = example.attended.map(|key| {
                json!({ "attended_token": self.checkpoint.text_of(key.id), "attended_position": key.index + 1, "attention": key.attention })
            });
            let own = json!({
                "group": rank_name(rank), "activation": example.activation, *noun: example.text, "position": example.index + 1,
                "before": before, "token": token, "after": after,
                "tokens": self.checkpoint.labels(&ids), "activations": activations,
            });
            merged([own].into_iter().chain(attended))
        };
        let examples = scanned
            .groups
            .iter()
            .flat_map(|group| group.examples.iter().map(|example| row(group.rank, example)));
        json!({
            "texts": source, "scanned_texts": scanned.texts, "scanned_tokens": scanned.tokens, "left_out": left_out,
            "firing_rate": scanned.firing_rate,
            "activation": {
                "mean": scanned.mean, "lowest": scanned.lowest, "highest": scanned.highest,
                "highest_at_sinks": scanned.highest_at_sinks,
            },
            "histogram": scanned.histogram, "examples": Vec::from_iter(examples),
        })
    }
}
