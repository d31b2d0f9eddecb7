//! The product's tests, as one program so that libtorch is linked once.

mod accuracy_matrices;
mod aids;
mod bad_input;
mod capture;
mod causal;
mod check;
mod circuit;
mod claims;
mod commands;
mod default_figures;
mod dictionary;
mod diff;
mod engines;
mod examples;
mod figures;
mod forgetting;
mod frozen;
mod fused_decoders;
mod fuzz;
mod generators;
mod interface;
mod keeping_work;
mod limits;
mod metrics;
mod model;
mod outdated;
mod own_tasks;
mod planted;
mod readers;
mod readings;
mod resume;
mod shipped;
mod shipped_files;
mod signatures;
mod slurm;
mod strategies;
mod study;
mod support;
mod task;
mod text_runs;
mod text_strategies;
mod text_study;
mod typed_settings;
mod uncertainty;
mod untrained_positions;
mod variants;
mod viewer;

/// The examples of the first release's manual, which must still compile.
#[allow(dead_code)]
#[path = "../frozen/manual-1"]
mod released_examples {
    mod own_hook;
    mod own_observer;
}
