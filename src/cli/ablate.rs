use super::{
    default_name::ExplicitFlags, delivery::Delivery, options::SnapshotOptions, output::Bar, pairs::SweepFlags,
};
use crate::jobs::InputKind;
use crate::jobs::causal::{AblateOptions, ablate};
use data::Result;

/// Ablate activations or attention edges, and measure the effect on the answers
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  lego-interp ablate --ckpt run7 --site attention_output --with mean\n  \
    lego-interp ablate --ckpt run7 --keep own,previous\n  \
    lego-interp ablate --ckpt hf:openai-community/gpt2 --pairs ioi --head L9H9,L9H6,L10H0")]
pub struct Arguments {
    #[command(flatten)]
    snapshot: SnapshotOptions,
    #[command(flatten)]
    options: AblateOptions,
    #[command(flatten)]
    flags: SweepFlags,
}

impl Arguments {
    pub fn run(self, explicit: &ExplicitFlags) -> Result<Delivery> {
        let Self { snapshot, options, flags } = self;
        let inputs = flags.input_kind(&snapshot);
        options.check(inputs)?;
        let has_pairs = inputs != InputKind::Chains;
        flags.out.check(if has_pairs { 2 } else { 1 })?;
        let is_by_layer = options.by.as_deref() == Some("layer");
        let in_name =
            &[&["site", "with", "cut", "keep"][..], if is_by_layer { &["by"] } else { &[] }].concat();
        flags.run(explicit, "ablate", &snapshot, options.inputs, in_name, |model, pairs| {
            ablate(model, pairs, &options, &Bar::new())
        })
    }
}
