//! The viewer's page: pretrained models on some texts, or LEGO runs all through their training.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{AnyModel, Outcome, Texts, attention::sentences, common::text::bold};
use data::{
    Result,
    error::require,
    options::{option, option_with, refuse},
    printable,
};
use figure::{
    Page,
    viewer::{Input, InputSet, MAX_MEGABYTES, PAGE_BYTES, Point, Scope, Shares, Timeline},
};
use hub::Checkpoint;
use interp::observe::{self, TextAttention};
use lego::inspect::{self, Contents};
use model::Prompt;

/// Room for one token's label in a page.
const LABEL_BYTES: usize = 50;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ViewOptions {
    /// Keep only these test sets; several may be joined by commas [default: all]
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    pub on: Vec<String>,
    /// Test chains of each set; with more than the default, only snapshots are shown [default: 8]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// The largest page, in MB; chains and frames are thinned to fit [default: 25]
    #[arg(long, value_name = "MB")]
    pub max_mb: Option<usize>,
    /// Show the second run its own test chains, not the first's; it then keeps its frames
    #[arg(long)]
    pub own_chains: bool,
}

#[derive(Debug)]
pub struct ViewReport {
    pub page: Page,
    pub contents: PageContents,
}

#[derive(Debug, Serialize)]
#[serde(untagged)]
pub enum PageContents {
    Texts { runs: Vec<ViewedModel>, warnings: Vec<String> },
    Chains { runs: Vec<Contents> },
}

#[derive(Debug, Serialize)]
pub struct ViewedModel {
    pub run: String,
    pub layers: usize,
    pub heads: usize,
    pub inputs: usize,
}

/// Each model comes with the name that the page gives it, unless it is a LEGO run, which has a name of its own.
/// A page that would be too large is refused before any work.
pub fn view(
    models: &[(String, AnyModel<'_>)],
    texts: Option<&Texts>,
    options: &ViewOptions,
) -> Result<ViewReport> {
    let ViewOptions { on, inputs, max_mb, own_chains } = options.clone();
    let megabytes = max_mb.unwrap_or(Scope::default().megabytes);
    require!(
        (1..=MAX_MEGABYTES).contains(&megabytes),
        "{} must be 1 to {MAX_MEGABYTES}, not {megabytes}",
        option("max-mb")
    );
    require!(
        models.iter().all(|(_, model)| matches!(model, AnyModel::Pretrained(_)) == texts.is_some()),
        "a pretrained model is viewed on texts, and a LEGO run without any"
    );
    if let Some(texts) = texts {
        refuse(
            &[("on", !on.is_empty()), ("inputs", inputs.is_some()), ("own-chains", own_chains)],
            "is for the chains of a LEGO run",
        )?;
        return on_texts(models, texts, megabytes);
    }
    let runs = models.iter().map(|(_, model)| Ok(model.snapshot()?.0.clone())).collect::<Result<Vec<_>>>()?;
    let scope = Scope { sets: on, inputs: inputs.unwrap_or(Scope::default().inputs), megabytes, own_chains };
    let timelines = inspect::Timeline::gather(&runs, &scope)?;
    let runs = timelines.iter().map(|timeline| timeline.contents().clone()).collect();
    Ok(ViewReport { page: inspect::Timeline::page(&timelines)?, contents: PageContents::Chains { runs } })
}

fn on_texts(models: &[(String, AnyModel<'_>)], texts: &Texts, megabytes: usize) -> Result<ViewReport> {
    let (mut tokenized, mut bytes) = (Vec::new(), PAGE_BYTES);
    for (name, model) in models {
        let checkpoint = model.pretrained()?;
        let (prompts, warnings) = texts.prompts(checkpoint)?;
        let heads = checkpoint.model().layers() * checkpoint.model().heads();
        for tokens in prompts.iter().map(|prompt| prompt.tokens().len()) {
            bytes += Shares::bytes(heads * tokens * tokens) + LABEL_BYTES * tokens;
        }
        tokenized.push((name, checkpoint, prompts, warnings));
    }
    let needed = bytes.div_ceil(1_000_000);
    require!(
        needed <= megabytes,
        "the page would take {needed} MB, past the limit of {megabytes} MB; {}give fewer or shorter texts, or draw one layer with `attn`",
        if needed <= MAX_MEGABYTES {
            format!("pass {}, ", option_with("max-mb", needed))
        } else {
            String::new()
        }
    );
    let (mut timelines, mut runs) = (Vec::new(), Vec::new());
    for (name, checkpoint, prompts, notes) in tokenized {
        let (layers, heads) = (checkpoint.model().layers(), checkpoint.model().heads());
        runs.push(ViewedModel { run: name.clone(), layers, heads, inputs: prompts.len() });
        timelines.push(Timeline {
            run: name.clone(),
            layers,
            heads,
            causal: checkpoint.model().is_causal(),
            about: format!("{}: layers {layers}, heads {heads}.", checkpoint.source()),
            notes,
            points: vec![Point::checkpoint(1, name)],
            sets: vec![attention_on(checkpoint, texts, &prompts)?],
            ..Timeline::default()
        });
    }
    let warnings = timelines.iter().flat_map(|timeline| timeline.notes.clone()).collect();
    Ok(ViewReport { page: Page::new(&timelines, ""), contents: PageContents::Texts { runs, warnings } })
}

fn attention_on(checkpoint: &Checkpoint, texts: &Texts, prompts: &[Prompt]) -> Result<InputSet> {
    let (mut inputs, mut attention) = (Vec::new(), Shares::default());
    for (index, prompt) in prompts.chunks(1).enumerate() {
        let TextAttention { labels, special, layers, .. } = observe::attention(checkpoint, prompt, 1)?.shown;
        inputs.push(Input { text: sentences(texts, index, " | "), labels, special, places: None });
        attention.extend(layers.iter().flatten().map(|&share| f64::from(share)));
    }
    Ok(InputSet { name: None, inputs, attention: vec![attention] })
}

impl ViewReport {
    pub fn outcome(self) -> Outcome {
        let line = |ViewedModel { run, layers, heads, inputs }: &ViewedModel| {
            format!("{}: layers {layers}, heads {heads}; texts: {inputs}", printable::line(run))
        };
        let (lines, notes): (Vec<_>, _) = match &self.contents {
            PageContents::Texts { runs, warnings } => (runs.iter().map(line).collect(), warnings.clone()),
            PageContents::Chains { runs } => (runs.iter().map(describe).collect(), Vec::new()),
        };
        Outcome { page: Some(Ok(self.page)), notes, ..Outcome::new(lines.join("\n"), json!(self.contents)) }
    }
}

fn describe(contents: &Contents) -> String {
    let Contents { run, arch, encoding, aids, layers, heads, inputs, snapshots, frames, .. } = contents;
    let title = format!(
        "{run}: {} (layers {layers}, heads {heads}), {encoding} encoding, aids: {aids}{}",
        arch.name().to_uppercase(),
        if contents.finished { "" } else { "; unfinished" }
    );
    let shown = format!(
        "Points in training: {} (snapshots {snapshots}, frames {frames}); test sets: {}; chains of each: {inputs}",
        snapshots + frames,
        contents.tested_on.join(", ")
    );
    let lines =
        [bold(printable::line(title)), shown].into_iter().chain(contents.notes.iter().map(printable::line));
    lines.map(|line| line + "\n").collect()
}
