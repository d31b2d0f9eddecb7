//! The report in words and tables. The terminal and the page show the same sections.

use super::{
    report::{InspectReport, PairFindings, TextFindings, rank_name},
    summary::percent,
};
use crate::jobs::{
    causal::warning_lines,
    common::text::{bold, grid, number},
};
use data::Result;
use figure::{Page, viewer::Document};
use interp::{
    inspect::{Composition, Example, Rank, TokenCircuits, TokenWeight},
    units::AnyUnit,
};
use model::Unit;

/// The terminal shows this many letters on each side of an example's token.
const LETTERS: [usize; 2] = [60, 20];

enum Body<'a> {
    Table(Vec<String>, Vec<Vec<String>>),
    Examples(&'a TextFindings, &'a [Example]),
}

struct Section<'a> {
    title: String,
    note: String,
    body: Body<'a>,
}

fn table<'a>(
    title: &str,
    note: String,
    header: &[&str],
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Section<'a> {
    let body = Body::Table(header.iter().copied().map(String::from).collect(), rows.into_iter().collect());
    Section { title: title.to_owned(), note, body }
}

/// Two lists of rows side by side.
fn abreast([left, right]: [Vec<Vec<String>>; 2], columns: usize) -> Vec<Vec<String>> {
    let cells = |rows: &[Vec<String>], index: usize| {
        rows.get(index).cloned().unwrap_or(vec!["-".to_owned(); columns])
    };
    (0..left.len().max(right.len()))
        .map(|index| [cells(&left, index), cells(&right, index)].concat())
        .collect()
}

impl InspectReport<'_> {
    pub(super) fn quoted(&self, id: u32) -> String {
        format!("{:?}", self.checkpoint.text_of(id))
    }

    /// A promoted or suppressed token, after the token that a head attends to for it.
    pub(super) fn entry(&self, row: &TokenWeight) -> String {
        let source = row.source.map(|id| format!("{} → ", self.quoted(id))).unwrap_or_default();
        format!("{source}{:?}", self.checkpoint.class_name(row.id))
    }

    /// The other unit of a composition, and the input that is read.
    pub(super) fn partner(&self, row: &Composition) -> String {
        match (row.to == self.unit, self.circuits.is_some()) {
            (true, true) => format!("{} → {}", row.from, row.into),
            (true, false) => row.from.to_string(),
            (false, _) => format!("{} {}", row.to, row.into),
        }
    }

    fn token_section(&self) -> Section<'_> {
        let rows = |rows: &[TokenWeight]| {
            rows.iter().map(|row| vec![self.entry(row), number(f64::from(row.weight))]).collect()
        };
        let (title, cause) = match &self.circuits {
            Some(circuits) => (
                "Output-value circuit",
                format!("attending to one of {} common tokens, rather than to their mean,", circuits.sources),
            ),
            None => ("Promoted and suppressed tokens", "an activation of 1".to_owned()),
        };
        let note = format!(
            "What {cause} adds to a logit, relative to the mean logit, with the final norm's scale taken as 1."
        );
        let rows = abreast([rows(&self.tokens.promoted), rows(&self.tokens.suppressed)], 2);
        table(title, note, &["promotes", "weight", "suppresses", "weight"], rows)
    }

    fn head_sections(&self, circuits: &TokenCircuits) -> [Section<'_>; 2] {
        let copying = circuits.copying.iter().map(|row| {
            vec![row.kind.to_owned(), row.tokens.to_string(), number(row.copied), number(row.suppressed)]
        });
        let ranks = self.unembedding.as_ref().map_or(0, |unembedding| unembedding.top_ranks());
        let on_copying = format!(
            "The share of tokens whose own logit is among the {ranks} that they raise most, or lower most. Chance is {}.",
            number(self.chance_of_copying())
        );
        let query_key = circuits
            .query_key
            .iter()
            .map(|row| vec![self.quoted(row.query), self.quoted(row.key), number(f64::from(row.score))]);
        let on_keys = format!(
            "What a pairing of two common tokens adds to the attention score, without positions. {} of them score their own token highest.",
            percent(circuits.same_token)
        );
        [
            table("Copying", on_copying, &["kind", "tokens", "copied", "suppressed"], copying),
            table("Query-key circuit", on_keys, &["query", "best key", "score"], query_key),
        ]
    }

    fn composition_section(&self) -> Section<'_> {
        let rows = self.partners(self.top).map(|rows| {
            rows.iter().map(|row| vec![self.partner(row), number(f64::from(row.score))]).collect()
        });
        let note = format!(
            "How much of what one unit writes the other can read, by their weights. Random matrices score {:.3}.",
            self.random_composition()
        );
        table("Composition", note, &["reads from", "score", "is read by", "score"], abreast(rows, 2))
    }

    fn example_sections<'a>(&self, texts: &'a TextFindings) -> impl Iterator<Item = Section<'a>> {
        let meaning = match self.unit {
            AnyUnit::Own(Unit::Head { .. }) => {
                "A head's activation is the norm of what it adds to the stream. It fires where less than half of its attention goes to first and special tokens."
            }
            AnyUnit::Own(_) => "A neuron fires where the input of its non-linearity is positive.",
            AnyUnit::Feature(..) if self.unit.is_direction() => {
                "The activation is the token's coordinate along the direction."
            }
            AnyUnit::Feature(..) => {
                "The histogram and the quantiles leave out the tokens at which the feature is off."
            }
            AnyUnit::Remainder(_) => "The activation is the norm of what the reconstruction misses.",
        };
        texts.scanned.groups.iter().map(move |group| {
            let (title, note) = match group.rank {
                Rank::Highest => {
                    ("Top examples".to_owned(), format!("The highest token of each text. {meaning}"))
                }
                Rank::Lowest => ("Lowest examples".to_owned(), String::new()),
                rank => (format!("Random examples at {}", rank_name(rank)), String::new()),
            };
            Section { title, note, body: Body::Examples(texts, &group.examples) }
        })
    }

    fn pair_section(&self, PairFindings { measured, set, .. }: &PairFindings) -> Section<'_> {
        if self.circuits.is_none() {
            let rows = measured
                .activations
                .iter()
                .map(|row| vec![row.span.clone(), number(row.clean), number(row.corrupted)]);
            let note =
                format!("The mean over the tokens of each span, and over the pairs of {}.", set.source);
            return table("Activation by span", note, &["span", "clean", "corrupted"], rows);
        }
        let (queries, keys, values) = measured.attention_grid();
        let rows = queries.iter().zip(values.rows()).map(|(&query, row)| {
            [query.to_owned()]
                .into_iter()
                .chain(row.iter().map(|&value| number(Some(value).filter(|value| !value.is_nan()))))
                .collect()
        });
        let note = format!(
            "The attention from a token of each row's span to all tokens of each column's, on the clean prompts of {}. The sink is the first token, and any separator.",
            set.source
        );
        table("Attention by span", note, &[&["from"], &keys[..]].concat(), rows)
    }

    fn sections(&self) -> Vec<Section<'_>> {
        let mut sections = vec![self.token_section()];
        sections.extend(self.circuits.iter().flat_map(|circuits| self.head_sections(circuits)));
        sections.push(self.composition_section());
        sections.extend(self.pairs.iter().map(|pairs| self.pair_section(pairs)));
        sections.extend(self.texts.iter().flat_map(|texts| self.example_sections(texts)));
        sections.retain(|section| !matches!(&section.body, Body::Table(_, rows) if rows.is_empty()));
        sections
    }

    fn example_table(&self, texts: &TextFindings, examples: &[Example]) -> String {
        let row = |example: &Example| {
            let [before, token, after] = self.pieces(example);
            let before = match before.char_indices().nth_back(LETTERS[0]) {
                Some((cut, _)) => format!("…{}", &before[cut..]),
                None => before,
            };
            let after = match after.char_indices().nth(LETTERS[1]) {
                Some((cut, _)) => format!("{}…", &after[..cut]),
                None => after,
            };
            let attended =
                example.attended.map(|key| format!("{} {:.2}", self.quoted(key.id), key.attention));
            let excerpt = format!("{before}[[{token}]]{after}");
            [number(f64::from(example.activation)), example.text.to_string()]
                .into_iter()
                .chain(attended)
                .chain([excerpt])
                .collect()
        };
        let attended = self.circuits.as_ref().map(|_| "attends to");
        grid(
            ["activation", texts.noun].into_iter().chain(attended).chain(["context"]),
            examples.iter().map(row),
        )
    }

    pub(super) fn text(&self) -> String {
        let mut lines = vec![bold(data::printable::line(self.title()))];
        lines.extend(self.summary().into_iter().map(data::printable::line));
        for Section { title, note, body } in self.sections() {
            lines.push(format!("\n{}", bold(title)));
            lines.extend(Some(data::printable::line(note)).filter(|note| !note.is_empty()));
            lines.push(match body {
                Body::Table(header, rows) => grid(header, rows),
                Body::Examples(texts, examples) => self.example_table(texts, examples),
            });
        }
        lines.push(warning_lines(&self.warnings));
        lines.join("\n")
    }

    pub(super) fn page(&self) -> Result<Page> {
        let mut document = Document::new(&self.title());
        self.summary().iter().for_each(|sentence| document.paragraph(sentence));
        self.warnings.iter().for_each(|warning| document.warning(warning));
        document.figure(&self.overview(), "Charts of the tables below")?;
        // The figure already shows most tables, so the examples come next.
        let mut sections = self.sections();
        sections.sort_by_key(|section| matches!(section.body, Body::Table(..)));
        for Section { title, note, body } in sections {
            document.heading(&title);
            match body {
                Body::Table(header, rows) => {
                    document.paragraph(&note);
                    document.table(&header, &rows);
                }
                Body::Examples(texts, examples) => {
                    if !note.is_empty() {
                        document.paragraph(&format!(
                            "{note} {} Point at a token for its value.",
                            self.shading(texts)
                        ));
                    }
                    document.excerpts(&self.shaded(texts, examples));
                }
            }
        }
        Ok(document.into_page())
    }
}
