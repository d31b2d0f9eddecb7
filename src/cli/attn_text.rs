//! `attn` on a pretrained model and any text.

use std::path::{Path, PathBuf};

use crate::figure::{
    Figure, Scale, grids_figure,
    text::{heads_figure, tiles_figure},
};
use data::{
    Error, Result,
    analysis::{HeadScores, Table},
    printable,
};
use interp::observe::{HeadRow, TextAttention, TextReport};
use model::{Part, Site};
use serde_json::json;

use super::{
    call::Call,
    checkpoint::{CheckpointOptions, short_name},
    figure_out::FigureOut,
    options::sites_named,
    outcome::Outcome,
    output::{merged, tidy},
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Drawing {
    /// One layer's heads
    Heatmap,
    /// Every layer and head in small
    Overview,
    /// Attention rollout up to the layer
    Rollout,
    /// Each score by layer and head
    Heads,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Any text, on a pretrained model")]
pub struct TextOptions {
    /// A text to use instead of chains; may be repeated
    #[arg(long, group = "texts", conflicts_with_all = CHAIN_FLAGS)]
    text: Vec<String>,
    /// A UTF-8 file with one text on each line
    #[arg(long, value_name = "FILE", group = "texts", conflicts_with_all = CHAIN_FLAGS)]
    text_file: Option<PathBuf>,
    /// This many inputs of 25 random tokens twice over, on which induction heads stand out
    #[arg(long, value_name = "N", group = "texts", conflicts_with_all = CHAIN_FLAGS)]
    repeated_tokens: Option<usize>,
    /// A second sentence, for a model that reads two; one for each --text
    #[arg(long, value_name = "TEXT", requires = "text")]
    pair: Vec<String>,
    /// Print the heads of all layers that score highest on this, such as induction
    #[arg(long, value_name = "SCORE", requires = "texts")]
    rank: Option<String>,
    /// What to draw
    #[arg(long, value_enum, ignore_case = true, default_value = "heatmap", requires = "texts")]
    draw: Drawing,
    /// Which of the texts to draw, from 1; scores are means over all
    #[arg(long, value_name = "N", default_value_t = 1, requires = "texts")]
    show: usize,
    #[command(flatten)]
    checkpoint: CheckpointOptions,
}

/// The flags of `attn` that mean the same for text as for chains.
pub struct SharedFlags<'a> {
    pub layer: Option<usize>,
    pub head: Option<usize>,
    pub out: &'a FigureOut,
    pub save: &'a Option<PathBuf>,
    pub sites: &'a [String],
}

/// The heads that --rank prints.
const RANKED: usize = 10;
/// The letters of a text that a caption quotes.
const QUOTED: usize = 160;
const CHAIN_FLAGS: [&str; 8] = ["input", "inputs", "order", "after", "step", "on", "length", "layers"];

impl TextOptions {
    pub fn are_given(&self) -> bool {
        !self.text.is_empty() || self.text_file.is_some() || self.repeated_tokens.is_some()
    }

    pub fn run(&self, call: &Call<'_>, ckpt: &Path, attn: &SharedFlags<'_>) -> Result<Outcome> {
        let texts = self.text_file.as_deref().map_or(Ok(self.text.clone()), |path| call.texts(path))?;
        let model = self.checkpoint.open(call, ckpt)?;
        let (name, layers, heads) = (short_name(ckpt), model.model().layers(), model.model().heads());
        let (layer, sites) = (attn.layer.unwrap_or(layers), sites_named(attn.sites, layers)?);
        Site::Layer(layer, Part::Pattern).check(layers)?;
        if let Some(head) = attn.head.filter(|head| !(1..=heads).contains(head)) {
            return Err(Error::Usage(format!("there is no head {head}; choose from 1 to {heads}")));
        }
        let head = attn.head.map(|head| format!("-head{head}")).unwrap_or_default();
        let kind = match self.draw {
            Drawing::Heatmap => format!("layer{layer}{head}"),
            Drawing::Rollout => format!("rollout-to-layer{layer}"),
            Drawing::Overview => "overview".to_owned(),
            Drawing::Heads => "heads".to_owned(),
        };
        let file =
            attn.out.named_after(call, &["layer", "head", "draw"], "attn", &format!("{name}-text-{kind}"))?;
        let prompts = self
            .repeated_tokens
            .map_or_else(|| model.prompts(&texts, &self.pair), |count| model.repeated_tokens(count, 1))?;
        let warnings = [model.warnings(), &model.warnings_about(&prompts)].concat();
        warnings.iter().for_each(|warning| call.note(format!("warning: {warning}")));
        let TextReport { heads: mut rows, uniform, shown, .. } =
            interp::observe::attention(&model, &prompts, self.show)?;
        let ranked_by = self.rank.as_deref().map(|score| score_name(score, uniform)).transpose()?;
        let text = texts.get(self.show - 1).map_or_else(
            || shown.labels.join(" "),
            |text| {
                Vec::from_iter([text].into_iter().chain(self.pair.get(self.show - 1)).cloned())
                    .join("” and “")
            },
        );
        attn.save
            .as_deref()
            .map(|file| interp::observe::save_capture(&model, file, &prompts, &sites))
            .transpose()?;
        let figure = match self.draw {
            Drawing::Heads => scores_figure(&name, prompts.len(), &rows, uniform),
            _ => Ok(self.patterns_figure(&name, &text, &shown, (layer, attn.head))),
        };
        if let Some(score) = &ranked_by {
            let value = |row: &HeadRow| json!(row.scores)[score].as_f64().unwrap_or(0.0);
            rows.sort_by_cached_key(|row| std::cmp::Reverse(value(row).to_bits()));
        }

        let flow = Vec::from_iter(shown.rollout(layer).outer_iter().map(|row| row.to_vec()));
        let json = json!({
                "run": name, "source": model.source(), "inputs": prompts.len(), "warnings": warnings, "layer": layer, "head": attn.head,
                "tokens": shown.tokens, "heads": rows, "uniform": uniform, "rollout_matrix": flow,
                "capture": attn.save.as_ref().map(|file| file.to_string_lossy()),
        });
        // What is printed is what is drawn.
        let has_every_layer = attn.layer.is_none() && matches!(self.draw, Drawing::Heads | Drawing::Overview);
        let in_layer = rows.iter().filter(|row| {
            (has_every_layer || row.layer == layer) && attn.head.is_none_or(|head| head == row.head)
        });
        let (chosen, place) = match &ranked_by {
            Some(score) => {
                (Vec::from_iter(rows.iter().take(RANKED)), format!("the heads with the most {score}"))
            }
            None if has_every_layer => (Vec::from_iter(in_layer), "every layer".to_owned()),
            None => (Vec::from_iter(in_layer), format!("layer {layer} of {layers}")),
        };
        let uniform_row = merged([json!({ "layer": "", "head": "", "name": "uniform" }), json!(uniform)]);
        let table = Table::of(chosen.into_iter().map(|row| json!(row)).chain([uniform_row]));
        let heading = format!("{name} ({}): {place}; texts: {}", model.source(), prompts.len());
        let mut lines = vec![format!(
            "{}\nTokens of text {}: {}\n{}",
            console::style(heading).bold(),
            self.show,
            printable::line(shown.tokens.join(" ")),
            tidy(&table)
        )];
        lines.extend(attn.save.iter().map(|file| format!("Wrote the capture to {}", file.display())));
        Ok(Outcome::new(lines.join("\n"), json).with_figure(figure, file, "figure"))
    }

    fn patterns_figure(
        &self,
        name: &str,
        text: &str,
        shown: &TextAttention,
        (layer, head): (usize, Option<usize>),
    ) -> Figure {
        let source = match console::truncate_str(text, QUOTED, "…") {
            start if start == text => format!("The input is “{text}”."),
            start => format!("The input has {} tokens, and begins “{start}”.", shown.labels.len()),
        };
        let tokens = (&shown.labels[..], &shown.special[..]);
        match self.draw {
            Drawing::Overview => tiles_figure(
                [&format!("{name}: attention of every head"), &source],
                &shown.special,
                &shown.layers,
            ),
            Drawing::Rollout => heads_figure(
                [
                    &format!("{name}: attention rollout through layer {layer}"),
                    &format!(
                        "{source} Each layer counts as half the identity and half the mean of its heads."
                    ),
                    "rollout",
                ],
                tokens,
                &[(String::new(), shown.rollout(layer).view())],
            ),
            _ => {
                let heads = shown.layers[layer - 1]
                    .outer_iter()
                    .zip(1..)
                    .filter(|&(_, number)| head.is_none_or(|head| head == number));
                let patterns =
                    Vec::from_iter(heads.map(|(pattern, number)| (format!("head {number}"), pattern)));
                heads_figure(
                    [&format!("{name}: attention in layer {layer}"), &source, "attention"],
                    tokens,
                    &patterns,
                )
            }
        }
    }
}

/// The name of a score that these texts give.
fn score_name(typed: &str, uniform: HeadScores) -> Result<String> {
    let (scores, name) = (json!(uniform), typed.trim().to_lowercase().replace(['-', ' '], "_"));
    let known = scores
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, level)| level.is_number())
        .map(|(name, _)| name.as_str());
    let unknown = Error::Usage(format!(
        "these texts give no score `{typed}`; choose from: {}",
        Vec::from_iter(known).join(", ")
    ));
    if scores[&name].is_number() { Ok(name) } else { Err(unknown) }
}

fn scores_figure(name: &str, texts: usize, rows: &[HeadRow], uniform: HeadScores) -> Result<Figure> {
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
        "Means over each text's queries, then over texts ({texts}). The arrow on a colour bar marks uniform attention."
    );
    Ok(grids_figure(&format!("{name}: what each head attends to"), &caption, &panels))
}
