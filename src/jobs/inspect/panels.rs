//! The figure of one unit.

use super::{
    report::{InspectReport, PairFindings, TextFindings},
    summary::percent,
};
use crate::{draw::short_unit, jobs::causal::in_words};
use figure::{
    Figure,
    bars::Bars,
    chart::Chart,
    heatmap::{Heatmap, Side},
    page::{Titled, titled},
    series::{Datum, Mark, Series},
    shaded::{Excerpt, Shaded},
    style::{BLUE, Color, GREY, SKY, VERMILION},
};
use interp::{
    inspect::{Example, ExampleGroup, Rank, Scanned, TokenWeight},
    units::AnyUnit,
};

/// The figure shows at most this many rows of a ranking; the page and the JSON have all.
const ROWS: usize = 12;

impl InspectReport<'_> {
    /// A head with texts and pairs has this many.
    pub const MOST_PANELS: usize = 10;

    pub(super) fn figure(&self) -> Figure {
        let shading = self.texts.iter().map(|texts| self.shading(texts));
        let caption =
            Vec::from_iter(self.summary().into_iter().chain([self.method()]).chain(shading)).join(" ");
        let mut figure = self.with_charts(Figure::new(self.title(), caption));
        if let Some(texts) = &self.texts
            && let Some(ExampleGroup { rank: Rank::Highest, examples }) = texts.scanned.groups.first()
        {
            let shaded = self.shaded(texts, &examples[..examples.len().min(ROWS)]);
            figure.row(shaded.height(), [titled("Top examples", shaded)]);
        }
        figure
    }

    /// The charts alone, for the page.
    pub(super) fn overview(&self) -> Figure {
        self.with_charts(Figure::new("", ""))
    }

    fn method(&self) -> String {
        let weights = match self.circuits {
            Some(_) => {
                "A weight is what attending to the token before an arrow adds to the logit of the token after it"
            }
            None => "A weight is what an activation of 1 adds to a logit",
        };
        let rough = self
            .unembedding
            .as_ref()
            .filter(|path| path.is_rough)
            .map(|_| " In this model it is only a rough guide.");
        let intervals = self.pairs.as_ref().map(|_| " Intervals are 95% bootstrap intervals over the pairs.");
        format!(
            "{weights}, with the final norm's scale taken as 1.{}",
            String::from_iter(rough.into_iter().chain(intervals))
        )
    }

    /// What the colours and outlines of the examples mean.
    pub(super) fn shading(&self, texts: &TextFindings) -> String {
        let (blue, attended) = match self.circuits {
            Some(_) => ("", ", and a blue one the token that it attends to most"),
            None => (", and blue is negative", ""),
        };
        format!(
            "The deepest red is an activation of {:.3}{blue}. A black frame marks the example's token{attended}.",
            reach(&texts.scanned)
        )
    }

    pub(super) fn shaded(&self, texts: &TextFindings, examples: &[Example]) -> Shaded {
        let excerpt = |example: &Example| {
            let (ids, values): (Vec<u32>, Vec<Option<f32>>) = example.context.iter().copied().unzip();
            let attended =
                example.attended.map(|key| format!(", on {}", self.quoted(key.id))).unwrap_or_default();
            Excerpt {
                label: format!("{:.2}, {} {}{attended}", example.activation, texts.noun, example.text),
                tokens: self.checkpoint.labels(&ids).into_iter().zip(values).collect(),
                focus: example.index - example.start,
                attended: example.attended.and_then(|key| key.index.checked_sub(example.start)),
            }
        };
        Shaded {
            excerpts: examples.iter().map(excerpt).collect(),
            reach: reach(&texts.scanned),
            unit: "activation".to_owned(),
        }
    }

    fn with_charts(&self, mut figure: Figure) -> Figure {
        let rows = self.top.min(ROWS);
        let query_key = self.circuits.as_ref().and_then(|circuits| {
            let entries = circuits.query_key.iter().take(rows);
            let entries = entries
                .map(|row| (format!("{} → {}", self.quoted(row.query), self.quoted(row.key)), row.score));
            bars("Query → best key", Bars::new("attention score", 0.0), entries, GREY)
        });
        let [promoted, suppressed] = self.token_panels(rows);
        let [reads, is_read] = self.composition_panels(rows);
        let of_weights = match self.circuits {
            Some(_) => [vec![promoted, suppressed, query_key], vec![self.copying_panel(), reads, is_read]],
            None => [vec![promoted, suppressed], vec![reads, is_read]],
        };
        let mut add_row = |height, mut panels: Vec<Titled>| {
            panels.retain(Option::is_some);
            if !panels.is_empty() {
                figure.row(height, panels);
            }
        };
        of_weights.into_iter().for_each(|panels| add_row(Bars::height(rows), panels));
        if let Some(pairs) = &self.pairs {
            let spans = pairs.set.spans.len() as f64 + 1.0;
            add_row(120.0 + 18.0 * spans.min(30.0), vec![self.span_panel(pairs), self.effect_panel(pairs)]);
        }
        add_row(140.0, Vec::from_iter(self.texts.iter().map(|texts| histogram(&self.unit, &texts.scanned))));
        figure
    }

    fn token_panels(&self, rows: usize) -> [Titled; 2] {
        let ends = [&self.tokens.promoted, &self.tokens.suppressed];
        let reach = ends
            .iter()
            .filter_map(|end| end.first())
            .map(|row| f64::from(row.weight.abs()))
            .fold(0.0, f64::max);
        let panel = |title, end: &[TokenWeight], reach, color| {
            bars(
                title,
                Bars::new("weight", reach),
                end.iter().take(rows).map(|row| (self.entry(row), row.weight)),
                color,
            )
        };
        [panel("Promotes", ends[0], reach, VERMILION), panel("Suppresses", ends[1], -reach, BLUE)]
    }

    fn copying_panel(&self) -> Titled {
        let mut panel = Bars::new("share of tokens", 1.0).level("chance", self.chance_of_copying()?);
        self.copying()
            .iter()
            .for_each(|row| panel.add(format!("copies {}", row.kind), row.copied, VERMILION));
        self.copying()
            .iter()
            .for_each(|row| panel.add(format!("suppresses {}", row.kind), row.suppressed, BLUE));
        titled("Copying", panel)
    }

    fn composition_panels(&self, rows: usize) -> [Titled; 2] {
        let (reach, [into, out_of]) =
            (self.compositions.first().map_or(0.0, |row| row.score.into()), self.partners(rows));
        [("Reads from", into), ("Is read by", out_of)].map(|(title, rows)| {
            let empty = Bars::new("composition score", reach).level("chance", self.random_composition());
            bars(title, empty, rows.into_iter().map(|row| (self.partner(row), row.score)), GREY)
        })
    }

    fn span_panel(&self, PairFindings { measured, .. }: &PairFindings) -> Titled {
        if self.circuits.is_some() {
            let (queries, keys, values) = measured.attention_grid();
            return titled(
                "Attention by span",
                Heatmap::new(
                    values,
                    Side::new("from", queries),
                    Side::new("to", keys),
                    "attention",
                    (0.0, 1.0),
                ),
            );
        }
        let mut panel = Bars::new("mean activation", 0.0);
        for row in &measured.activations {
            panel.add(&row.span, row.clean, GREY);
            row.corrupted
                .into_iter()
                .for_each(|corrupted| panel.add(format!("{}, corrupted", row.span), corrupted, SKY));
        }
        titled("Activation by span", panel)
    }

    fn effect_panel(&self, PairFindings { measured, .. }: &PairFindings) -> Titled {
        let mut panel = Bars::new(&in_words(measured.objective), 0.0);
        panel.add_estimate(
            format!("{}, directly", short_unit(&self.unit.to_string())),
            measured.direct,
            if measured.direct.mean < 0.0 { BLUE } else { VERMILION },
        );
        panel.add_estimate("the whole model", measured.untouched.clean, GREY);
        titled("What it adds to the answer", panel)
    }
}

fn reach(scanned: &Scanned) -> f32 {
    scanned.highest.abs().max(scanned.lowest.abs())
}

/// No panel if there is no bar.
fn bars(title: &str, mut panel: Bars, rows: impl Iterator<Item = (String, f32)>, color: Color) -> Titled {
    let mut rows = rows.peekable();
    rows.peek()?;
    rows.for_each(|(label, value)| panel.add(label, value, color));
    titled(title, panel)
}

fn histogram(unit: &AnyUnit, scanned: &Scanned) -> Titled {
    let first = scanned.histogram.first()?;
    let mut chart = Chart::new("activation", "tokens").histogram(first.high - first.low);
    let counts =
        scanned.histogram.iter().map(|bin| Datum::plain((bin.low + bin.high) / 2.0, bin.count as f64));
    chart.add(Series::new("", GREY, Mark::Bars, counts.collect()));
    let (share, tokens) = (percent(scanned.firing_rate), scanned.tokens);
    let title = match unit {
        AnyUnit::Remainder(_) => format!("Its norm on {tokens} tokens"),
        _ if unit.is_direction() => format!("Positive on {share} of {tokens} tokens"),
        _ => format!("Fires on {share} of {tokens} tokens"),
    };
    titled(title, chart)
}
