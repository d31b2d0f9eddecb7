//! The product's tests, as one program so that libtorch is linked once.

mod bad_input;
mod capture;
mod causal;
mod claims;
mod commands;
mod engines;
mod figures;
mod frozen;
mod fuzz;
mod interface;
mod limits;
mod metrics;
mod model;
mod own_tasks;
mod planted;
mod resume;
mod shipped;
mod signatures;
mod slurm;
mod strategies;
mod study;
mod support;
mod task;
mod variants;
mod viewer;
