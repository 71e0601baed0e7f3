//! Compiles the library that `lineheat heap` preloads.
//!
//! The script calls rustc itself, because stable cargo cannot make one package's `cdylib` an input
//! of another.

use std::{env, path::Path, process::Command};

/// The variable that holds extra flags for rustc, such as where to find `core` for a target that is
/// not installed.
const FLAGS: &str = "LINEHEAT_PRELOAD_FLAGS";

fn main() {
    println!("cargo::rerun-if-changed=preload");
    println!("cargo::rerun-if-changed=../profiler-ebpf/records/src/allocators.rs");
    println!("cargo::rerun-if-env-changed={FLAGS}");
    let from_cargo = |name| env::var(name).expect("cargo sets it");
    let mut rustc = Command::new(from_cargo("RUSTC"));
    rustc.args(["@preload/flags", "--target", &from_cargo("TARGET")]);
    rustc
        .arg("-o")
        .arg(Path::new(&from_cargo("OUT_DIR")).join("preload.so"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    rustc.args(env::var(FLAGS).unwrap_or_default().split_whitespace());
    let status = rustc.status().expect("rustc runs");
    assert!(status.success(), "the preloaded library did not compile");
}
