//! Profiling makes cargo rebuild as little as possible.

use super::Project;

/// Makes a project whose build script names no files, so that cargo watches them all.
fn project(settings: &str) -> Project {
    let project = Project::new(settings);
    project.write("build.rs", "fn main() {}");
    project.write("src/main.rs", "fn main() {}");
    project
}

#[test]
fn profiled_and_ordinary_builds_both_stay_fresh() {
    let project = project("[profile.release]\nstrip = true");
    for setup in ["", "export RUSTFLAGS=-Clink-arg=-s"] {
        let both = format!("{setup}\ncargo run --release -v; cargo lineheat run --release -v");
        project.sh(&both).says("Compiling app");
        project.sh(&both).says("Fresh app").never_says("Compiling");
    }
}

#[test]
fn a_build_that_has_debuginfo_is_shared() {
    let project = project("[profile.release]\ndebug = 'limited'");
    project.sh("cargo test; cargo run --release");
    project
        .sh("cargo lineheat test -v; cargo lineheat run --release -v")
        .says("Fresh app")
        .never_says("Compiling");
}
