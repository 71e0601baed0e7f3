//! `cargo lineheat nextest run`.

use super::{HOT_LINE, Project, SPIN, marked_lines};

const TESTS: &str = r#"
#[cfg(feature = "slow")] #[test] fn spins() { spin() }
#[test] fn fails() { std::process::exit(1) }
#[test] fn shows() {
    println!("\n> {:?}", std::env::current_dir());
    for (name, value) in std::env::vars() {
        if !name.ends_with("_ID") { println!("> {name}={value}") }
    }
}"#;

fn project() -> Project {
    let project = Project::new("[features]\nslow = []\n[profile.release]\nstrip = true");
    assert!(
        project
            .run("cargo nextest --version")
            .stdout
            .contains("nextest"),
        "missing prerequisite: cargo-nextest; run `cargo xtask test`"
    );
    project.write("src/lib.rs", &format!("{SPIN}{TESTS}"));
    project
}

#[test]
fn tests_are_profiled_without_their_build() {
    let project = project();
    project
        .sh("RUSTFLAGS=-Cstrip=symbols cargo lineheat nextest run -rF slow -j 1 -E 'test(spins)'")
        .says("Compiling app")
        .says("1 passed");
    project.assert_hottest(HOT_LINE, "nextest");
    for name in project.threads() {
        assert!(name != "cargo" && name != "rustc", "{name}");
    }
}

#[test]
fn tests_start_as_under_nextest() {
    let project = project();
    let runner = r#"--config "target.$HOST.runner='run-as runner'""#;
    let arguments = format!("nextest run --offline --no-capture {runner} -- shows");
    let plain = project.sh(&format!("cd src; env a-b=1 cargo {arguments}"));
    plain.prints("> WHO=runner");
    let profiled = project.sh(&format!("cd src; env a-b=1 cargo lineheat {arguments}"));
    assert_eq!(marked_lines(&profiled), marked_lines(&plain));
}

#[test]
fn failures_have_the_status_of_nextest() {
    let project = project();
    project
        .run("cargo lineheat nextest run --no-fail-fast")
        .says("1 failed")
        .exits_with(100);
    project
        .run("echo broken >> src/lib.rs; cargo lineheat nextest run")
        .says("`cargo nextest run` failed, so nothing was recorded")
        .exits_with(101);
}
