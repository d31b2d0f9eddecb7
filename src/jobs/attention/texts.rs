//! Every head's scores on any texts, and the attention on one of them.

use ndarray::Array2;
use serde_json::{Value, json};

use super::{AttentionOptions, Focus};
use crate::jobs::{
    Texts,
    common::text::{bold, merged, tidy},
};
use data::{
    Result,
    analysis::{HeadScores, Table},
    error::usage,
    names::{named_enum, normal},
    options::option,
    printable,
};
use figure::{
    Figure, Scale,
    attention::{PatternStyle, tiles_figure},
    grids_figure,
};
use hub::Checkpoint;
use interp::{
    observe::{self, HeadRow, TextAttention, TextReport, Windowed, without_spans},
    prompts::{LeftOut, TextUse},
};
use model::Site;
use text::watch::Subject;

/// The number of heads that a ranking prints.
const RANKED: usize = 10;
/// The letters of a text that a caption quotes.
const QUOTED: usize = 160;

named_enum! {
    #[derive(clap::ValueEnum)]
    pub enum Drawing as "drawing" {
        /// The attention patterns of one layer's heads
        Heatmap = "heatmap",
        /// A thumbnail of every head in every layer
        Overview = "overview",
        /// Attention rollout up to the chosen layer
        Rollout = "rollout",
        /// Each head score, by layer and head
        Heads = "heads",
    }
}

#[derive(Debug)]
pub struct TextFindings {
    /// What titles call the model.
    pub name: String,
    /// Where the model came from.
    pub source: String,
    pub inputs: usize,
    /// The experience whose test examples were read, if a run's were.
    pub tested_on: Option<String>,
    pub warnings: Vec<String>,
    pub left_out: LeftOut,
    /// Every head of every layer; the highest first, if they are ranked.
    pub heads: Vec<HeadRow>,
    pub ranked_by: Option<String>,
    /// The scores that uniform attention would get.
    pub uniform: HeadScores,
    /// See [`TextReport::windowed`].
    pub windowed: Option<Windowed>,
    /// The attention on the text that is drawn.
    pub shown: TextAttention,
    /// The text that is drawn, and its number from 1.
    shown_text: (String, usize),
    drawing: Drawing,
    /// Some drawings have every layer, and the printed table follows the drawing.
    prints_every_layer: bool,
}

impl TextFindings {
    pub(super) fn measure(
        checkpoint: &Checkpoint,
        name: &str,
        texts: Option<&Texts>,
        sites: &[Site],
        options: &AttentionOptions,
    ) -> Result<Self> {
        let (mut signatures, mut tested_on) = (Vec::new(), None);
        let texts = texts.map(|texts| texts.prompts(checkpoint, TextUse::Read)).transpose()?;
        let inputs = match (&texts, options.on_texts.repeated_tokens) {
            (Some(texts), None) => without_spans(texts.prompts()),
            (None, Some(count)) => without_spans(checkpoint.repeated_tokens(count, 1)?),
            (None, None) if checkpoint.snapshot.is_some() => {
                let subject = Subject::new(checkpoint, options.chains.on.as_deref())?;
                let inputs = subject.watched(options.inputs)?;
                signatures = subject.signatures_on(&inputs)?;
                tested_on = Some(subject.experience.name);
                inputs
            }
            (Some(_), Some(_)) => {
                return Err(usage!(
                    "give either {} or {}, not both",
                    option("text"),
                    option("repeated-tokens")
                ));
            }
            (None, None) => {
                let [texts, repeated] = ["text", "repeated-tokens"].map(option);
                return Err(usage!(
                    "{name} is a pretrained model, not a LEGO run; give it either {texts} or {repeated}"
                ));
            }
        };
        let (show, drawing) =
            (options.on_texts.show.unwrap_or(1), options.on_texts.draw.unwrap_or(Drawing::Heatmap));
        let TextReport { mut heads, uniform, windowed, shown } =
            observe::attention_between_spans(checkpoint, &inputs, &signatures, show)?;
        let prompts = Vec::from_iter(inputs.into_iter().map(|(prompt, _)| prompt));
        let ranked_by =
            options.on_texts.rank.as_deref().map(|score| score_name(score, &uniform)).transpose()?;
        if let Some(score) = &ranked_by {
            let value = |row: &HeadRow| json!(row.scores)[score].as_f64().unwrap_or(0.0);
            heads.sort_by_cached_key(|row| std::cmp::Reverse(value(row).to_bits()));
        }
        if let Some(file) = &options.save {
            observe::save_capture(checkpoint, file, &prompts, sites)?;
        }
        let text = texts.as_ref().map_or_else(
            || Vec::from_iter(shown.labels.iter().map(|label| label.trim())).join(" "),
            |texts| texts.items[show - 1].shown("” and “"),
        );
        let (left_out, warnings) = texts.map_or_else(
            || (LeftOut::default(), checkpoint.warnings().to_vec()),
            |texts| (texts.left_out, texts.warnings),
        );
        let has_chosen_layer = options.layer.or(options.head.and_then(|head| head.layer)).is_some();
        Ok(Self {
            name: name.to_owned(),
            source: checkpoint.source().to_owned(),
            inputs: prompts.len(),
            tested_on,
            warnings,
            left_out,
            heads,
            ranked_by,
            uniform,
            windowed,
            shown,
            shown_text: (text, show),
            drawing,
            prints_every_layer: !has_chosen_layer && matches!(drawing, Drawing::Heads | Drawing::Overview),
        })
    }

    /// The figure's default name.
    pub fn figure_name(&self, focus: Focus) -> String {
        let kind = match self.drawing {
            Drawing::Heatmap => focus.file_name(),
            Drawing::Rollout => format!("rollout-to-layer{}", focus.layer),
            Drawing::Overview | Drawing::Heads => self.drawing.to_string(),
        };
        let inputs = self.tested_on.as_ref().map_or("text".to_owned(), |name| format!("on-{name}"));
        format!("{}-{inputs}-{kind}", self.name)
    }

    pub(super) fn json(&self, Focus { layer, head }: Focus) -> Value {
        let rollout = Vec::from_iter(self.shown.rollout(layer).outer_iter().map(|row| row.to_vec()));
        let of_run = self.tested_on.as_ref().map(|name| json!({ "tested_on": name }));
        let found = json!({
            "run": self.name, "source": self.source, "inputs": self.inputs, "warnings": self.warnings, "layer": layer, "head": head,
            "left_out": self.left_out, "tokens": self.shown.tokens, "labels": self.shown.labels,
            "heads": self.heads, "uniform": self.uniform, "rollout_matrix": rollout,
        });
        let windowed = self.windowed.as_ref().map(|windowed| json!({ "windowed": windowed }));
        merged([found].into_iter().chain(of_run).chain(windowed))
    }

    /// What the inputs are called.
    fn noun(&self) -> String {
        self.tested_on.as_ref().map_or("texts".to_owned(), |name| format!("test examples of {name}"))
    }

    pub(super) fn text(&self, focus: Focus) -> String {
        let is_in_focus = |row: &&HeadRow| {
            (self.prints_every_layer || row.layer == focus.layer) && focus.includes(row.head)
        };
        let in_focus = Vec::from_iter(self.heads.iter().filter(is_in_focus));
        let (rows, place) = match &self.ranked_by {
            Some(score) => {
                (self.heads.iter().take(RANKED).collect(), format!("the heads with the most {score}"))
            }
            None if self.prints_every_layer => (in_focus, "every layer".to_owned()),
            None => (in_focus, format!("layer {} of {}", focus.layer, self.shown.layers.len())),
        };
        let windowed =
            self.windowed.iter().filter(|own| rows.iter().any(|row| own.layers.contains(&row.layer)));
        let levels = [("uniform", &self.uniform)]
            .into_iter()
            .chain(windowed.map(|own| ("uniform in a window", &own.uniform)));
        let levels = levels
            .map(|(name, scores)| merged([json!({ "layer": "", "head": "", "name": name }), json!(scores)]));
        let source = if self.source == self.name { String::new() } else { format!(" ({})", self.source) };
        format!(
            "{}\nTokens of text {}: {}\n{}",
            bold(format!("{}{source}: {place}; {}: {}", self.name, self.noun(), self.inputs)),
            self.shown_text.1,
            printable::line(Vec::from_iter(self.shown.labels.iter().map(|label| label.trim())).join(" ")),
            tidy(&Table::of(rows.iter().map(|row| json!(row)).chain(levels)))
        )
    }

    pub(super) fn figure(&self, focus: Focus) -> Result<Figure> {
        let (Self { name, shown, shown_text: (text, _), .. }, layer) = (self, focus.layer);
        let source = match console::truncate_str(text, QUOTED, "…") {
            start if start == *text => format!("The input is “{text}”."),
            start => format!("The input has {} tokens, and begins “{start}”.", shown.labels.len()),
        };
        let heatmaps = |title: &str, source: &str, unit, patterns: Vec<(String, Array2<f64>)>| {
            PatternStyle::of_text(&shown.labels, &shown.special, patterns.len())
                .figure(title, source, unit, patterns)
        };
        Ok(match self.drawing {
            Drawing::Heatmap => {
                let heads =
                    (1..).zip(shown.layers[layer - 1].outer_iter()).filter(|&(head, _)| focus.includes(head));
                let patterns = heads.map(|(head, pattern)| (format!("head {head}"), pattern.mapv(f64::from)));
                heatmaps(
                    &format!("{name}: attention in layer {layer}"),
                    &source,
                    "attention",
                    patterns.collect(),
                )
            }
            Drawing::Rollout => heatmaps(
                &format!("{name}: attention rollout through layer {layer}"),
                &format!("{source} Each layer counts as half the identity and half the mean of its heads."),
                "rollout",
                vec![(String::new(), shown.rollout(layer).mapv(f64::from))],
            ),
            Drawing::Overview => tiles_figure(
                &format!("{name}: attention of every head"),
                &source,
                &shown.special,
                &shown.layers,
            ),
            Drawing::Heads => scores_figure(
                name,
                &format!("{} ({})", self.noun(), self.inputs),
                self.heads.clone(),
                &self.uniform,
                self.windowed.is_some(),
            )?,
        })
    }
}

/// The name of a score that these texts give.
fn score_name(typed: &str, uniform: &HeadScores) -> Result<String> {
    let known = uniform.defined();
    let found = known.iter().find(|name| normal(name) == normal(typed).replace(' ', "_")).cloned();
    found.ok_or_else(|| usage!("these texts give no score `{typed}`; choose from: {}", known.join(", ")))
}

fn scores_figure(
    name: &str,
    inputs: &str,
    mut rows: Vec<HeadRow>,
    uniform: &HeadScores,
    has_windows: bool,
) -> Result<Figure> {
    // The rows may be ranked.
    rows.sort_by_key(|row| (row.layer, row.head));
    let (table, mut panels) = (Table::of(rows), Vec::new());
    for (score, level) in json!(uniform).as_object().into_iter().flatten() {
        let (mut grid, Some(level)) = (table.rows().grid("layer", "head", score)?, level.as_f64()) else {
            continue;
        };
        let (unit, scale) = match score.as_str() {
            "entropy" => ("nats", Scale::UpTo(level)),
            _ => ("attention", Scale::Share(Some(level))),
        };
        grid.names[2] = unit.to_owned();
        panels.push((score.replace('_', " "), grid, scale));
    }
    let caption = format!(
        "Means over each text's queries, then over {inputs}. The arrow on a colour bar marks uniform attention{}.",
        if has_windows { " in the layers without a sliding window" } else { "" }
    );
    Ok(grids_figure(&format!("{name}: what each head attends to"), &caption, &panels))
}
