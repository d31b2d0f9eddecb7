//! Compiles our few lines of C++ against the libtorch that tch uses.

#[path = "../link_libtorch.rs"]
mod link_libtorch;

use std::{env, path::PathBuf};

fn main() {
    link_libtorch::main();
    println!("cargo:rerun-if-changed=src/libtorch.cpp");
    println!("cargo:rerun-if-env-changed=LIBTORCH_INCLUDE");
    let libraries = PathBuf::from(env::var_os("DEP_TCH_LIBTORCH_LIB").expect("torch-sys has found libtorch"));
    let root = env::var_os("LIBTORCH_INCLUDE").map_or(libraries.join(".."), PathBuf::from);
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .opt_level(0)
        .warnings(false)
        .include(root.join("include"))
        .file("src/libtorch.cpp")
        .compile("lego_libtorch");
}
