use std::path::PathBuf;

use serde_json::json;

use super::{
    call::Call,
    checkpoint::{CheckpointOptions, short_name},
    options::Json,
    outcome::Outcome,
};
use crate::{
    figure::{TextTimeline, Viewer},
    inspect::{Contents, Scope, Timeline},
    lego::runs::Run,
};
use data::{Result, printable};

const CHAIN_FLAGS: [&str; 3] = ["on", "inputs", "own_chains"];
const TEXT: &str = "Any text, on pretrained models";

/// Write one offline HTML page to explore attention: on any text, or all through a run's training
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("texts"), after_help = "Examples:\n  lego-interp view --ckpt run7 --out run7.html\n  \
    lego-interp view --ckpt run7 run8 --on 1 --out both.html\n  \
    lego-interp view --ckpt hf:google-bert/bert-base-cased hf:dslim/bert-base-NER --text \"Ada left Paris.\"")]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7; with text, a Hugging Face folder or
    /// hf:NAME[@REVISION]. Two are compared
    #[arg(long, value_name = "RUN", required = true, num_args = 1..=2)]
    ckpt: Vec<PathBuf>,
    /// The page's file, ending in .html [default: under figures/view/]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Keep only these test sets; several may be joined by commas [default: all]
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    on: Vec<String>,
    /// Test chains of each set; with more than the default, only snapshots are shown
    #[arg(long, value_name = "N", default_value_t = Scope::default().inputs)]
    inputs: usize,
    /// The largest page, in MB; chains and frames are thinned to fit
    #[arg(long, value_name = "MB", default_value_t = Scope::default().megabytes)]
    max_mb: usize,
    /// Show the second run its own test chains, not the first's; it then keeps its frames
    #[arg(long)]
    own_chains: bool,
    #[command(flatten)]
    json: Json,
    /// A text to use instead of chains; may be repeated
    #[arg(long, group = "texts", conflicts_with_all = CHAIN_FLAGS, allow_hyphen_values = true, help_heading = TEXT)]
    text: Vec<String>,
    /// A UTF-8 file with one text on each line
    #[arg(long, value_name = "FILE", group = "texts", conflicts_with_all = CHAIN_FLAGS, help_heading = TEXT)]
    text_file: Option<PathBuf>,
    /// A second sentence, for a model that reads two; one for each --text
    #[arg(long, value_name = "TEXT", requires = "text", help_heading = TEXT)]
    pair: Vec<String>,
    #[command(flatten, next_help_heading = TEXT)]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self, call: &Call<'_>) -> Result<Outcome> {
        let is_text = !self.text.is_empty() || self.text_file.is_some();
        let runs = self.ckpt.iter().filter(|_| !is_text).map(Run::open).collect::<Result<Vec<_>>>()?;
        let names = match is_text {
            true => Vec::from_iter(self.ckpt.iter().map(|model| short_name(model))),
            false => Vec::from_iter(runs.iter().map(|run| run.name().to_owned())),
        };
        let default =
            || format!("figures/view/{}{}.html", names.join("-and-"), call.typed.suffix(&["threads"]));
        let path = self.out.clone().unwrap_or_else(|| default().into());
        call.host.is_none().then(|| Viewer::at(&path)).transpose()?;
        let outcome = if is_text { self.on_texts(call, names)? } else { self.on_chains(&runs)? };
        Ok(Outcome { page_file: Some(path), ..outcome })
    }

    fn on_chains(&self, runs: &[Run]) -> Result<Outcome> {
        let scope = Scope {
            sets: self.on.clone(),
            inputs: self.inputs,
            megabytes: self.max_mb,
            own_chains: self.own_chains,
        };
        let timelines = Timeline::gather(runs, &scope)?;
        let contents: Vec<_> = timelines.iter().map(Timeline::contents).collect();
        let text = Vec::from_iter(contents.iter().copied().map(describe)).join("\n");
        Ok(Outcome {
            page: Some(crate::lego::figures::viewer::page(&timelines)),
            ..Outcome::new(text, json!({ "runs": contents }))
        })
    }

    fn on_texts(&self, call: &Call<'_>, mut names: Vec<String>) -> Result<Outcome> {
        let texts = self.text_file.as_deref().map_or(Ok(self.text.clone()), |path| call.texts(path))?;
        let first = self.checkpoint.open_after(call, None, &self.ckpt[0])?;
        let second = self
            .ckpt
            .get(1)
            .map(|model| self.checkpoint.open_after(call, Some(&first), model))
            .transpose()?;
        let models = Vec::from_iter([&*first].into_iter().chain(second.as_deref()));
        if names.first() == names.get(1) {
            names = self.ckpt.iter().map(|model| model.display().to_string()).collect();
        }
        let timelines =
            TextTimeline::gather(names.into_iter().zip(models), (&texts, &self.pair), self.max_mb)?;
        let warnings = Vec::from_iter(timelines.iter().flat_map(|timeline| &timeline.notes));
        warnings.iter().for_each(|warning| call.note(format!("warning: {warning}")));
        let (mut lines, mut rows) = (Vec::new(), Vec::new());
        for TextTimeline { run, layers, heads, .. } in &timelines {
            lines.push(format!(
                "{}: layers {layers}, heads {heads}; texts: {}",
                printable::line(run),
                texts.len()
            ));
            rows.push(json!({ "run": run, "layers": layers, "heads": heads, "inputs": texts.len() }));
        }
        let json = json!({ "runs": rows, "warnings": warnings });
        Ok(Outcome { page: Some(Ok(TextTimeline::page(&timelines))), ..Outcome::new(lines.join("\n"), json) })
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
    let lines = [console::style(printable::line(title)).bold().to_string(), shown]
        .into_iter()
        .chain(contents.notes.iter().map(printable::line));
    lines.map(|line| line + "\n").collect()
}
