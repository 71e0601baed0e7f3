//! `cargo lineheat`.

use super::first_line;
use crate::support::Sandbox;

const LIBRARY: &str = r#"/// ```
/// panic!("a doctest");
/// ```
pub fn spin() {
    for i in 0..600_000_000u64 { std::hint::black_box(i); }
}
#[test]
fn spins() { spin() }
"#;

/// Makes a cargo project with a library, a program, a test and a benchmark, which its release profile strips.
fn project() -> Sandbox {
    let sandbox = Sandbox::with(&[]);
    let cargo_lineheat = env!("CARGO_BIN_EXE_cargo-lineheat");
    sandbox.sh(&format!(
        "cp '{cargo_lineheat}' bin/; mkdir -p \"it's\"/{{src,tests,benches}}"
    ));
    let manifest =
        "[package]\nname = 'app'\nedition = '2021'\n[[bench]]\nname = 'b'\nharness = false\n";
    let main =
        r#"fn main() { println!("{:?}", Vec::from_iter(std::env::args().skip(1))); app::spin() }"#;
    let test = r#"#[test] fn t() { assert!(std::path::Path::new("src").exists());
assert!(std::env::var("CARGO_PKG_NAME").is_ok()) }"#;
    for (path, text) in [
        (
            "Cargo.toml",
            &*format!("{manifest}[profile.release]\nstrip = true\n"),
        ),
        ("src/lib.rs", LIBRARY),
        ("src/main.rs", main),
        ("benches/b.rs", main),
        ("tests/t.rs", test),
    ] {
        sandbox.write(&format!("it's/{path}"), text);
    }
    sandbox
}

#[test]
fn only_what_cargo_runs_is_profiled() {
    let sandbox = project();
    let manifest = sandbox.read("it's/Cargo.toml");
    for (arguments, output) in [
        ("run --release -- a 'b c' --x", r#"["a", "b c", "--x"]"#),
        ("test --release", "test t ... ok"),
        ("bench", "--bench"),
    ] {
        let screen = sandbox.sh(&format!(
            "cd it*; unset CARGO_TARGET_DIR; echo >> src/lib.rs; cargo lineheat {arguments}"
        ));
        screen.prints(output).says("Compiling app");
        assert_eq!(first_line(&screen), "src/lib.rs:5", "{screen}");
        let threads = sandbox
            .sh("cd it*; lineheat report --by thread --top 0 --format json")
            .stdout_json();
        for row in threads["rows"].as_array().unwrap() {
            let name = row["thread"].as_str().unwrap();
            assert!(!["cargo", "rustc", "lineheat"].contains(&name), "{threads}");
        }
    }
    assert_eq!(sandbox.read("it's/Cargo.toml"), manifest);
    sandbox.sh("cd it*; test ! -e lineheat.data; test -s target/lineheat/lineheat.data.old; cd src; lineheat diff");
    let elsewhere =
        "cd it*; CARGO_TARGET_DIR=../elsewhere cargo lineheat run --release -- --password=hunter2";
    sandbox.sh(elsewhere).says("More: lineheat annotate -p");
    sandbox
        .sh("test -s elsewhere/lineheat/lineheat.data; cd it*; lineheat report")
        .prints("--password=hunter2");
    sandbox
        .sh("cd it*; lineheat report --format markdown")
        .prints("`cargo lineheat run …`");
    sandbox
        .sh("cd it*; unset CARGO_TARGET_DIR; lineheat record -- cargo run --release")
        .says("`cargo lineheat run`");
}

#[test]
fn a_failure_of_cargo_leaves_the_earlier_profile() {
    let sandbox = project();
    sandbox.sh("echo kept | tee lineheat.data > \"it's/lineheat.data\"");
    sandbox
        .run("cargo lineheat run")
        .refuses(1, "this is no cargo project");
    sandbox
        .run("cd it*; cargo lineheat build")
        .refuses(2, "run, test or bench");
    let broken = sandbox
        .run("cd it*; unset CARGO_TARGET_DIR; echo broken >> src/lib.rs; cargo lineheat run");
    broken
        .says("`cargo run` failed, so nothing was recorded")
        .exits_with(101);
    assert_eq!(sandbox.read("lineheat.data"), "kept\n");
    assert_eq!(sandbox.read("it's/lineheat.data"), "kept\n");
}
