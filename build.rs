//! Links libtorch so that the binary runs with no environment variables.

use std::{env, path::Path};

fn main() {
    // The files of the built-in run are compiled into the library.
    println!("cargo:rerun-if-changed=checkpoints/run7");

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
