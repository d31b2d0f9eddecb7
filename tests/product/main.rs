//! The product's tests, as one program so that libtorch is linked once.

mod bad_input;
mod capture;
mod causal;
mod claims;
mod commands;
mod engines;
mod figures;
mod metrics;
mod model;
mod planted;
mod resume;
mod shipped;
mod signatures;
mod slurm;
mod study;
mod support;
mod task;
mod viewer;
