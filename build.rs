//! Links libtorch so that the binary runs with no environment variables.

use std::{env, path::Path};

fn main() {
    // The files of the built-in run are compiled into the library.
    // While it is being trained afresh there is none, or the program that trains it could not be built.
    println!("cargo:rerun-if-changed=checkpoints/run7");
    let mut run =
        Path::new(&env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it")).join("checkpoints/run7");
    if !run.join("run.toml").exists() || run.join("resume").exists() {
        run = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).to_owned();
    }
    println!("cargo:rustc-env=BUILT_IN_RUN={}", run.display());

    let Ok(folder) = env::var("DEP_TCH_LIBTORCH_LIB") else {
        return;
    };
    println!("cargo:rustc-link-arg=-Wl,-rpath,{folder}");
    if Path::new(&folder).join("libtorch_cuda.so").exists() {
        // No symbol names the CUDA library, so the linker would drop it and hide every GPU.
        println!("cargo:rustc-link-arg=-Wl,--no-as-needed");
        println!("cargo:rustc-link-arg=-ltorch");
    }
}
