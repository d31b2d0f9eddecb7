use std::path::PathBuf;

use lego_interp::{
    Result,
    figure::Viewer,
    inspect::{Contents, Scope, Timeline},
    store::Run,
};
use serde_json::json;

use super::{
    default_name,
    options::Json,
    output::{print, print_json},
};

/// Write one offline HTML page to slide through training and watch attention form
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp view --ckpt run7 --out run7.html\n  \
    lego-interp view --ckpt run7 run8 --on 1 --out both.html")]
pub struct Arguments {
    /// A run's folder, a name under checkpoints/, or the built-in run7; or two runs to compare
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
    #[command(flatten)]
    json: Json,
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let runs = self.ckpt.iter().map(Run::open).collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = runs.iter().map(Run::name).collect();
        let default = || format!("figures/view/{}{}.html", names.join("-and-"), default_name::suffix(&[]));
        let path = self.out.unwrap_or_else(|| default().into());
        let viewer = Viewer::at(&path)?;
        let mut scope = Scope::default();
        (scope.sets, scope.inputs, scope.megabytes) = (self.on, self.inputs, self.max_mb);
        let timelines = Timeline::gather(&runs, &scope)?;
        let bytes = viewer.save(&timelines)?;

        let contents: Vec<_> = timelines.iter().map(Timeline::contents).collect();
        if self.json.json {
            return print_json(&json!({ "runs": contents, "page": path.to_string_lossy(), "bytes": bytes }));
        }
        contents.into_iter().try_for_each(|contents| print(describe(contents)))?;
        print(format!("Wrote the page to {} ({:.2} MB)", path.display(), bytes as f64 / 1e6))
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
    let lines = [console::style(title).bold().to_string(), shown].into_iter().chain(contents.notes.clone());
    lines.map(|line| line + "\n").collect()
}
