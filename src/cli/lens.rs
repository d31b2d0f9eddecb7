use super::{
    default_name::ExplicitFlags, delivery::Delivery, options::SnapshotOptions, output::Bar, pairs::SweepFlags,
};
use crate::jobs::InputKind;
use crate::jobs::causal::{LensOptions, lens};
use data::Result;

/// Find the layer where an answer appears, with the logit lens and related tools
///
/// On pairs of prompts, the command applies the logit lens or direct logit attribution. On a LEGO run, it
/// applies the logit lens, linear probes and attention rollout.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp lens --ckpt run7 --after 1\n  \
    lego-interp lens --ckpt hf:openai-community/gpt2 --pairs ioi --by head")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    options: LensOptions,
    #[command(flatten)]
    flags: SweepFlags,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let Self { snapshot, options, flags } = self;
        let inputs = flags.input_kind(&snapshot);
        options.check(inputs)?;
        let has_pairs = inputs != InputKind::Chains;
        flags.out.check(if has_pairs { 2 } else { 4 })?;
        flags.run(explicit, "lens", &snapshot, options.inputs, &[], |model, pairs| {
            lens(model, pairs, &options, &Bar::new())
        })
    }
}
