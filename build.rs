//! Builds a run in, and links libtorch so that the binary needs no environment variables.

use std::{env, fs, path::PathBuf};

fn main() {
    let [root, out] = ["CARGO_MANIFEST_DIR", "OUT_DIR"]
        .map(|name| PathBuf::from(env::var_os(name).expect("cargo sets it")));
    // While the run is being trained afresh there is none, or the program that trains it could not be built.
    println!("cargo:rerun-if-changed=checkpoints/run7");
    let run = root.join("checkpoints/run7");
    let is_whole = run.join("run.toml").exists() && !run.join("resume").exists();
    let empty = out.join("empty");
    fs::create_dir_all(&empty).expect("cargo's folder can be written");
    println!("cargo:rustc-env=BUILT_IN_RUN={}", if is_whole { run } else { empty }.display());

    let Ok(folder) = env::var("DEP_TCH_LIBTORCH_LIB") else {
        return;
    };
    println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
    if PathBuf::from(&folder).join("libtorch_cuda.so").exists() {
        // No symbol names the CUDA library, so the linker would drop it and hide every GPU.
        println!("cargo:rustc-link-arg=-Wl,--no-as-needed");
        println!("cargo:rustc-link-arg=-ltorch");
    }
}
