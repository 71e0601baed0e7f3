//! Builds Go programs with both of the toolchains that the tests use.

use super::Sandbox;

/// Runs the script `build` in a sandbox with `programs`, once with Debian's Go as `$GO` and once with a current one.
pub fn go_builds(programs: &[&str], build: &str) -> [Sandbox; 2] {
    let current = std::env::var("LINEHEAT_TEST_CURRENT_GO")
        .expect("missing prerequisite: LINEHEAT_TEST_CURRENT_GO; run `cargo xtask test`");
    // The tests share a cache, because a current Go compiles its standard library at the first build.
    let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache");
    ["go", &current].map(|go| {
        let sandbox = Sandbox::with(programs);
        sandbox.sh(&format!(
            "export GOCACHE='{cache}' GOPATH=$PWD/go; GO='{go}'; {build}"
        ));
        sandbox
    })
}
