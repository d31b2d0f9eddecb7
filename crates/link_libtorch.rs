//! The build script of each crate that uses libtorch: its programs and tests then need no environment variables.

use std::{env, path::PathBuf};

pub fn main() {
    println!("cargo:rerun-if-env-changed=DEP_TCH_LIBTORCH_LIB");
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
