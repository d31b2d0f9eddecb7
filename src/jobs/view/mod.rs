//! The viewer's page: pretrained models on some texts, or runs all through their training.

mod texts;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    AnyModel, InputKind, Outcome, Texts,
    common::{FOR_OWN_INPUTS, text::bold},
};
use data::{
    Result,
    error::require,
    options::{option, refuse},
    printable,
};
use figure::{
    Page,
    viewer::{MAX_MEGABYTES, Scope},
};
use lego::inspect::{self, Contents};
use model::HeadName;
use text::watch;

#[derive(Clone, Debug, Default, clap::Args, Deserialize)]
#[serde(default)]
pub struct ViewOptions {
    /// Include only these test sets, separated by commas [default: all]
    #[arg(long, value_name = "SET", value_delimiter = ',')]
    pub on: Vec<String>,
    /// The number of test chains or examples per set. With more than the default, the page shows only
    /// snapshots, without the frames recorded between them [default: 8]
    #[arg(long, value_name = "N")]
    pub inputs: Option<usize>,
    /// The maximum size of the page in MB. Inputs and frames are dropped to fit [default: 25]
    #[arg(long, value_name = "MB")]
    pub max_mb: Option<usize>,
    /// Give the second run its own test inputs instead of the first run's. The second run then keeps the
    /// frames recorded between its snapshots
    #[arg(long)]
    pub own_chains: bool,
    /// With texts, put the report of `inspect` on these heads into the page, such as L9H9,L10H7
    #[arg(long, value_name = "HEAD", value_delimiter = ',')]
    pub inspect: Vec<HeadName>,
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
    Examples { runs: Vec<watch::Contents> },
}

#[derive(Debug, Serialize)]
pub struct ViewedModel {
    pub run: String,
    pub layers: usize,
    pub heads: usize,
    pub inputs: usize,
}

/// Each model comes with the name that the page gives it, unless a whole run is shown, which has a name of its own.
/// A page that would be too large is refused before any work.
pub fn view(
    models: &[(String, AnyModel<'_>)],
    texts: Option<&Texts>,
    options: &ViewOptions,
) -> Result<ViewReport> {
    let ViewOptions { on, inputs, max_mb, own_chains, inspect: inspected } = options.clone();
    let megabytes = max_mb.unwrap_or(Scope::default().megabytes);
    require!(
        (1..=MAX_MEGABYTES).contains(&megabytes),
        "{} must be 1 to {MAX_MEGABYTES}, not {megabytes}",
        option("max-mb")
    );
    let kinds = Vec::from_iter(models.iter().map(|(_, model)| model.input_kind(texts.is_some())));
    let reads_its_inputs = |((_, model), kind): (&(String, AnyModel<'_>), &InputKind)| {
        matches!(model, AnyModel::Snapshot(..)) == (*kind == InputKind::Chains)
    };
    require!(
        models.iter().zip(&kinds).all(reads_its_inputs),
        "a pretrained model is viewed on texts, and a LEGO run without any"
    );
    require!(
        kinds.iter().all(|kind| *kind == kinds[0]),
        "a LEGO run and a run on text read different inputs, so they cannot share a page; view each alone"
    );
    if let Some(texts) = texts {
        refuse(
            &[("on", !on.is_empty()), ("inputs", inputs.is_some()), ("own-chains", own_chains)],
            FOR_OWN_INPUTS,
        )?;
        return texts::on_texts(models, texts, &inspected, megabytes);
    }
    refuse(&[("inspect", !inspected.is_empty())], "is for a page of texts, and none are given")?;
    let scope = Scope { sets: on, inputs: inputs.unwrap_or(Scope::default().inputs), megabytes, own_chains };
    if kinds.contains(&InputKind::Own) {
        return on_examples(models, &scope);
    }
    let snapshots = models.iter().map(|(_, model)| model.snapshot()).collect::<Result<Vec<_>>>()?;
    let runs = Vec::from_iter(snapshots.iter().map(|(run, _)| (*run).clone()));
    let mut timelines = inspect::Timeline::gather(&runs, &scope)?;
    for (timeline, (run, pick)) in timelines.iter_mut().zip(snapshots) {
        timeline.open_at(run.snapshot(pick)?.step);
    }
    let runs = timelines.iter().map(|timeline| timeline.contents().clone()).collect();
    Ok(ViewReport { page: inspect::Timeline::page(&timelines)?, contents: PageContents::Chains { runs } })
}

fn on_examples(models: &[(String, AnyModel<'_>)], scope: &Scope) -> Result<ViewReport> {
    let mut runs = Vec::new();
    for (_, model) in models {
        let checkpoint = model.pretrained()?;
        runs.extend(text::Run::of(checkpoint)?.map(|run| (run, checkpoint)));
    }
    let (page, runs) = watch::page(&runs, scope)?;
    Ok(ViewReport { page, contents: PageContents::Examples { runs } })
}

impl ViewReport {
    pub fn outcome(self) -> Outcome {
        let line = |ViewedModel { run, layers, heads, inputs }: &ViewedModel| {
            format!("{}: layers {layers}, heads {heads}; texts: {inputs}", printable::line(run))
        };
        let (lines, notes): (Vec<_>, _) = match &self.contents {
            PageContents::Texts { runs, warnings } => (runs.iter().map(line).collect(), warnings.clone()),
            PageContents::Chains { runs } => (runs.iter().map(describe).collect(), Vec::new()),
            PageContents::Examples { runs } => (runs.iter().map(describe_on_text).collect(), Vec::new()),
        };
        Outcome { page: Some(Ok(self.page)), notes, ..Outcome::new(lines.join("\n"), json!(self.contents)) }
    }
}

fn describe(contents: &Contents) -> String {
    let Contents { run, arch, encoding, aids, layers, heads, inputs, snapshots, frames, .. } = contents;
    let arch = arch.name().to_uppercase();
    let title = format!("{run}: {arch} (layers {layers}, heads {heads}), {encoding} encoding, aids: {aids}");
    let sets = format!("{}; chains of each: {inputs}", contents.tested_on.join(", "));
    describe_run(&title, contents.finished, [*snapshots, *frames], &sets, &contents.notes)
}

fn describe_on_text(contents: &watch::Contents) -> String {
    let watch::Contents { run, model, inputs, snapshots, frames, .. } = contents;
    let sets = format!("{}; examples of each: {inputs}", contents.tested_on.join(", "));
    describe_run(&format!("{run}: {model}"), contents.finished, [*snapshots, *frames], &sets, &contents.notes)
}

fn describe_run(
    title: &str,
    is_finished: bool,
    [snapshots, frames]: [usize; 2],
    sets: &str,
    notes: &[String],
) -> String {
    let title = format!("{title}{}", if is_finished { "" } else { "; unfinished" });
    let shown = format!(
        "Points in training: {} (snapshots {snapshots}, frames {frames}); test sets: {sets}",
        snapshots + frames
    );
    let lines = [bold(printable::line(title)), shown].into_iter().chain(notes.iter().map(printable::line));
    lines.map(|line| line + "\n").collect()
}
