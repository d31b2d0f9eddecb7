//! What each head attends to, on any text or on LEGO chains.

mod chains;
mod terminal;
mod texts;

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::json;

use super::{AnyModel, ChainOptions, InputKind, Outcome, Texts, common::FOR_OWN_INPUTS};
pub use chains::ChainFindings;
use data::{
    Result,
    error::{index_of, require},
    options::{option, refuse},
};
use lego::signatures::Order;
use model::{HeadName, Part, Site};
pub use texts::{Drawing, TextFindings};

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct AttentionOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub chains: ChainOptions,
    /// The layer to show, counted from 1 [default: the last layer]
    #[arg(long, value_name = "L")]
    pub layer: Option<usize>,
    /// Show only this head: a number counted from 1, or a name such as L9H9, which counts from 0 [default:
    /// all heads]
    #[arg(long, value_name = "H")]
    pub head: Option<HeadName>,
    /// The number of test chains or examples to average over [default: the run's record.inputs setting]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// LEGO only: the order of clauses in the heatmap. Use chain for the order of computation, or shown for
    /// the order in the input [default: chain]
    #[arg(long)]
    pub order: Option<Order>,
    /// Also save the activations of every layer to this safetensors file
    #[arg(long, value_name = "FILE")]
    pub save: Option<PathBuf>,
    /// The activations to save, separated by commas: embedding, queries, keys, values, scores, pattern,
    /// head_outputs, head_results, attention_output, residual_mid, neurons, feed_forward_output, residual or
    /// final_norm [default: pattern]
    #[arg(long, value_delimiter = ',')]
    pub sites: Vec<String>,
    // The command line takes these beside its flags for the texts.
    #[arg(skip)]
    #[serde(flatten)]
    pub on_texts: TextOptions,
}

/// The options that only a model that reads text takes.
#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct TextOptions {
    /// Use N inputs that each repeat 25 random tokens twice. These inputs reveal induction heads
    #[arg(long, value_name = "N", group = "texts")]
    pub repeated_tokens: Option<usize>,
    /// Rank the heads of all layers by this score, such as induction, and print the top heads
    #[arg(long, value_name = "SCORE")]
    pub rank: Option<String>,
    /// What to draw [default: heatmap]
    #[arg(long, value_enum, ignore_case = true)]
    pub draw: Option<Drawing>,
    /// Which text to draw, counted from 1. Scores are still averaged over all texts [default: 1]
    #[arg(long, value_name = "N")]
    pub show: Option<usize>,
}

#[derive(Debug)]
pub struct AttentionReport {
    pub focus: Focus,
    pub findings: Findings,
    /// The file that the capture was written to.
    pub capture: Option<PathBuf>,
}

/// The layer that is printed and drawn, and its one head if only one is. Both count from 1.
#[derive(Clone, Copy, Debug)]
pub struct Focus {
    pub layer: usize,
    pub head: Option<usize>,
}

#[derive(Debug)]
pub enum Findings {
    Texts(Box<TextFindings>),
    Chains(Box<ChainFindings>),
}

/// A pretrained model reads the texts, and `name` is what titles call it. A LEGO run reads one text as a typed chain,
/// and with no text a run of either kind reads its test set.
pub fn attention(
    model: AnyModel<'_>,
    name: &str,
    texts: Option<&Texts>,
    options: &AttentionOptions,
) -> Result<AttentionReport> {
    require!(
        options.save.is_some() || options.sites.is_empty(),
        "{} chooses what a capture holds; give {} too",
        option("sites"),
        option("save")
    );
    let (focus, findings) = match model {
        AnyModel::Pretrained(checkpoint) => {
            let inputs = model.input_kind(texts.is_some() || options.on_texts.repeated_tokens.is_some());
            options.chains.check(inputs)?;
            refuse(&[("order", options.order.is_some())], "is for the chains of a LEGO run")?;
            refuse(&[("inputs", inputs == InputKind::Given && options.inputs.is_some())], FOR_OWN_INPUTS)?;
            let (focus, sites) = options.resolve(checkpoint.model().layers(), checkpoint.model().heads())?;
            (focus, Findings::Texts(TextFindings::measure(checkpoint, name, texts, &sites, options)?.into()))
        }
        AnyModel::Snapshot(run, _) => {
            let TextOptions { repeated_tokens, rank, draw, show } = &options.on_texts;
            let given = [
                ("repeated-tokens", repeated_tokens.is_some()),
                ("rank", rank.is_some()),
                ("draw", draw.is_some()),
                ("show", show.is_some()),
            ];
            refuse(&given, "is for a pretrained model or a run on text")?;
            let subject = model.subject(&options.chains)?;
            let (focus, sites) =
                options.resolve(subject.config().model.layers, subject.config().model.heads)?;
            (
                focus,
                Findings::Chains(
                    ChainFindings::measure(run, &subject, texts, focus, &sites, options)?.into(),
                ),
            )
        }
    };
    Ok(AttentionReport { focus, findings, capture: options.save.clone() })
}

impl AttentionOptions {
    /// The focus and the sites to capture, in a model with these numbers of layers and heads.
    fn resolve(&self, layers: usize, heads: usize) -> Result<(Focus, Vec<Site>)> {
        let layer_of_head = self.head.and_then(|name| name.layer);
        let layer = self.layer.or(layer_of_head).unwrap_or(layers);
        require!(
            layer_of_head.is_none_or(|own| own == layer),
            "here the named heads must all be in one layer, and no other layer chosen; give numbers instead"
        );
        Site::Layer(layer, Part::Pattern).check(layers)?;
        let head = self.head.map(|name| name.head);
        head.map(|head| index_of("head", head, heads)).transpose()?;
        let names = if self.sites.is_empty() { &["pattern".to_owned()][..] } else { &self.sites };
        let sites = names.iter().map(|name| Site::all_named(name, layers)).collect::<Result<Vec<_>>>()?;
        Ok((Focus { layer, head }, sites.concat()))
    }
}

impl Focus {
    fn includes(self, head: usize) -> bool {
        self.head.is_none_or(|chosen| chosen == head)
    }

    /// Part of a default file name, such as `layer4-head2`.
    fn file_name(self) -> String {
        format!("layer{}{}", self.layer, self.head.map(|head| format!("-head{head}")).unwrap_or_default())
    }
}

impl AttentionReport {
    pub fn outcome(&self) -> Outcome {
        let (mut text, mut json, figure, notes) = match &self.findings {
            Findings::Texts(found) => (
                found.text(self.focus),
                found.json(self.focus),
                found.figure(self.focus),
                found.warnings.clone(),
            ),
            Findings::Chains(found) => {
                (found.text(self.focus), found.json(self.focus), found.figure(self.focus), Vec::new())
            }
        };
        json["capture"] = json!(self.capture.as_ref().map(|file| file.to_string_lossy()));
        text.extend(self.capture.iter().map(|file| format!("\nWrote the capture to {}", file.display())));
        Outcome { figure: Some(figure), notes, ..Outcome::new(text, json) }
    }
}
