use super::{
    default_name::ExplicitFlags, delivery::Delivery, options::SnapshotOptions, output::Bar, pairs::SweepFlags,
};
use crate::jobs::InputKind;
use crate::jobs::causal::{PatchOptions, patch};
use data::Result;
use interp::causal::Method;

/// Patch activations between clean and corrupted inputs, to find which ones matter
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp patch --ckpt run7 --change root\n  \
    lego-interp patch --ckpt run7 --path-to values --layer 1,2\n  \
    lego-interp patch --ckpt hf:openai-community/gpt2 --pairs ioi --site head_outputs --by head\n  \
    lego-interp patch --ckpt hf:openai-community/gpt2 --pairs examples/known-facts.csv --noise subject")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    options: PatchOptions,
    #[command(flatten)]
    flags: SweepFlags,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let Self { snapshot, options, flags } = self;
        let inputs = flags.input_kind(&snapshot);
        options.check(inputs)?;
        let has_pairs = inputs != InputKind::Chains;
        let panels_each = if options.is_trace() {
            6
        } else if has_pairs || options.method == Some(Method::Both) {
            2
        } else {
            1
        };
        flags.out.check(panels_each * options.directions().len())?;
        let in_name =
            if options.path_to.is_some() { &["change", "path-to"][..] } else { &["change", "site", "by"] };
        flags.run(explicit, "patch", &snapshot, options.inputs, in_name, |model, pairs| {
            patch(model, pairs, &options, &Bar::new())
        })
    }
}
