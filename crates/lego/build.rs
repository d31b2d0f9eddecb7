//! Builds a run in, and links libtorch.

#[path = "../link_libtorch.rs"]
mod link_libtorch;

use std::{env, fs, path::PathBuf};

fn main() {
    let [root, out] = ["CARGO_MANIFEST_DIR", "OUT_DIR"]
        .map(|name| PathBuf::from(env::var_os(name).expect("cargo sets it")));
    // While the run is being trained afresh there is none, or the program that trains it could not be built.
    println!("cargo:rerun-if-changed=../../checkpoints/run7");
    let run = root.join("../../checkpoints/run7");
    let is_whole = run.join("run.toml").exists() && !run.join("resume").exists();
    let empty = out.join("empty");
    fs::create_dir_all(&empty).expect("cargo's folder can be written");
    println!("cargo:rustc-env=BUILT_IN_RUN={}", if is_whole { run } else { empty }.display());

    link_libtorch::main();
}
