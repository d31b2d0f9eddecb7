use std::path::PathBuf;

use clap::builder::ArgPredicate;

use super::{
    attn_texts::ColumnFlags,
    checkpoint::CheckpointOptions,
    default_name::ExplicitFlags,
    delivery::Delivery,
    figure_out::FigureOut,
    options::{Json, SnapshotOptions},
    output::Bar,
    pairs::{name_on_pairs, special_flags_last, with_inputs},
    report::{deliver, snapshot_figure},
};
use crate::jobs::causal::{CircuitOptions, PairOptions, TestedOn, circuit, compare_circuits};
use data::Result;
use interp::circuit::Circuit;

const PANELS: usize = 4;
#[rustfmt::skip]
const NEED_A_MODEL: [&str; 29] = [
    "ckpt", "after", "step", "on", "length", "layers", "change", "at", "target", "pairs", "objective", "inputs", "edges",
    "faithfulness", "method", "steps", "by", "split_seed", "save", "dot", "test", "out", "draw", "seed", "neurons",
    "test_nodes", "group", "dictionary", "features",
];

/// Find the circuit behind a behaviour, and test it on held-out pairs
#[derive(clap::Args)]
#[command(
    mut_arg("ckpt", |ckpt| ckpt.required(false).required_unless_present("compare").default_value_if("compare", ArgPredicate::IsPresent, "none")),
    mut_arg("change", |change| change.help("What differs between the two chains: root or relation [default: root]")),
    defer(special_flags_last),
    after_help = "Examples:\n  lego-interp circuit --ckpt hf:openai-community/gpt2 --pairs ioi --save ioi.json\n  \
    lego-interp circuit --ckpt run7 --after 1 --by span --save first.json\n  \
    lego-interp circuit --ckpt run7 --after 3 --test first.json\n  \
    lego-interp circuit --ckpt run7 --after 3 --by span --save second.json\n  \
    lego-interp circuit --compare first.json second.json"
)]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    options: CircuitOptions,
    /// Test this saved circuit instead of finding a new circuit
    #[arg(long, value_name = "FILE", help_heading = None::<&str>)]
    test: Option<PathBuf>,
    /// Compare two saved circuits. No model is needed
    #[arg(long, value_names = ["FIRST", "SECOND"], num_args = 2, conflicts_with_all = NEED_A_MODEL, help_heading = None::<&str>)]
    compare: Vec<PathBuf>,
    #[command(flatten, next_help_heading = None::<&str>)]
    out: FigureOut,
    #[command(flatten)]
    json: Json,
    /// A CSV or JSON Lines file with the columns clean, corrupted, correct and incorrect, or the built-in
    /// task ioi, greater-than or agreement [default: for a run on text, the run's own pairs]
    #[arg(long, help_heading = PairOptions::HEADING, display_order = 0)]
    pairs: Option<PathBuf>,
    #[command(flatten, next_help_heading = PairOptions::HEADING)]
    columns: ColumnFlags,
    #[command(flatten, next_help_heading = PairOptions::HEADING)]
    checkpoint: CheckpointOptions,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let Self { snapshot, options, out, .. } = &self;
        if let [first, second] = &self.compare[..] {
            return Ok(compare_circuits([first, second], options.printed_edges())?.outcome().into());
        }
        let saved = self.test.as_ref().map(Circuit::read).transpose()?;
        options.check(snapshot.input_kind(self.pairs.is_some()), saved.as_ref())?;
        out.check(PANELS)?;
        with_inputs(snapshot, self.pairs.as_deref(), &self.columns, &self.checkpoint, |model, pairs| {
            let report = circuit(model, pairs, saved, options, &Bar::new())?;
            let mut in_name = vec!["top", "dot", "change"];
            in_name.extend((options.split_seed == Some(1)).then_some("split-seed"));
            in_name.extend((options.draw == Some(60)).then_some("draw"));
            let file = match &report.tested_on {
                TestedOn::Chains(about, change) => {
                    snapshot_figure(explicit, out, "circuit", &in_name, about, change.name())
                }
                TestedOn::Texts { .. } => {
                    let (name, of_pairs) = name_on_pairs(
                        &snapshot.short_name(model),
                        self.pairs.as_deref(),
                        pairs,
                        &report.pairs,
                    );
                    out.named_after(explicit, &[in_name, of_pairs].concat(), "circuit", &name)
                }
            };
            Ok(deliver(report.outcome(), file))
        })
    }
}
