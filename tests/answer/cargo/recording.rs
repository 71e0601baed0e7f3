//! What is in a recording of `cargo lineheat`, and where it is saved.

use super::{HOT_LINE, Project, SPIN};
use crate::answer::first_line;

/// Makes a project with a library, a program, a test and a benchmark, which its release profile strips.
fn project() -> Project {
    let project =
        Project::new("[[bench]]\nname = 'b'\nharness = false\n[profile.release]\nstrip = true\n");
    let main =
        r#"fn main() { println!("{:?}", Vec::from_iter(std::env::args().skip(1))); app::spin() }"#;
    let library = format!("{SPIN}#[test] fn spins() {{ spin() }}\n");
    project.write("src/lib.rs", &library);
    project.write("src/main.rs", main);
    project.write("benches/b.rs", main);
    project.write("tests/t.rs", "#[test] fn t() {}");
    project
}

#[test]
fn only_what_cargo_runs_is_profiled() {
    let project = project();
    let manifest = project.read("Cargo.toml");
    for (arguments, output) in [
        ("run --release -- a 'b c' --x", r#"["a", "b c", "--x"]"#),
        ("test --release", "test t ... ok"),
        ("bench", "--bench"),
    ] {
        let screen = project.sh(&format!("echo >> src/lib.rs; cargo lineheat {arguments}"));
        screen.prints(output).says("Compiling app");
        screen.never_says("debug build");
        assert_eq!(first_line(&screen), HOT_LINE, "{screen}");
        for name in project.threads() {
            assert!(!["cargo", "rustc", "lineheat"].contains(&&*name), "{name}");
        }
    }
    assert_eq!(project.read("Cargo.toml"), manifest);
    project
        .sh("lineheat record -- cargo run --release")
        .says("`cargo lineheat run`");
}

#[test]
fn recordings_are_saved_in_the_target_directory() {
    let project = project();
    project.sh("cargo lineheat run --release; cargo lineheat run --release
        test ! -e lineheat.data; test -s target/lineheat/lineheat.data.old
        cd src; lineheat diff");
    project
        .sh("CARGO_TARGET_DIR=../elsewhere cargo lineheat run --release -- --password=hunter2")
        .says("More: lineheat ");
    project
        .sh("test -s ../elsewhere/lineheat/lineheat.data; lineheat report")
        .prints("--password=hunter2");
    project
        .sh("lineheat report --format markdown")
        .prints("`cargo lineheat run …`");
    project
        .sh("cargo lineheat run --release --target-dir ../other -- third
            test -s ../other/lineheat/lineheat.data; lineheat report")
        .prints("-- third");
}

#[test]
fn a_failure_of_cargo_leaves_the_earlier_profile() {
    let project = project();
    project.sh("echo kept | tee lineheat.data > ../lineheat.data");
    project
        .run("cd ..; cargo lineheat run")
        .refuses(1, "this is no cargo project");
    project
        .run("cargo lineheat build")
        .refuses(2, "run, test, bench or nextest run");
    project
        .run("cargo lineheat run --config 'no value'")
        .refuses(1, "cargo cannot read the project");
    project
        .run("echo broken >> src/lib.rs; cargo lineheat run")
        .says("`cargo run` failed, so nothing was recorded")
        .exits_with(101);
    assert_eq!(project.read("../lineheat.data"), "kept\n");
    assert_eq!(project.read("lineheat.data"), "kept\n");
}
