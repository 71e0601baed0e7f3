//! Rust, C++ and Go, whose cost lies in inlined library code.

use crate::support::Sandbox;

fn rust(flags: &str) -> Sandbox {
    Sandbox::built(
        "tally.rs",
        &format!("rustc -O -Cdebuginfo=2 {flags} tally.rs"),
    )
}

#[test]
fn rust_is_demangled_and_focus_finds_the_calling_line() {
    for flags in [
        "",
        "-Csymbol-mangling-version=v0",
        "-Csplit-debuginfo=packed",
        "-Csplit-debuginfo=unpacked",
        "-Cdebuginfo=line-tables-only",
    ] {
        let sandbox = rust(flags);
        let json = sandbox.profile("lineheat $JSON -- ./tally");
        json.has_share_in("file", "tally.rs", 0..=40);
        json.has_share(
            |row| row["function"].as_str().unwrap().contains("::"),
            90..=100,
        );
        assert!(
            json.rows()
                .all(|row| !row["function"].as_str().unwrap().starts_with("_R")),
            "{json}"
        );

        // The hash function is called, not inlined, so its hits stay where they fell.
        let focused = sandbox.profile("lineheat $JSON --focus . -- ./tally");
        let line = sandbox.line_of("tally.rs", "calling line");
        let share =
            focused.share(|row| row["line"] == line && row["function"] == "tally::count_keys");
        assert!(share > 10.0, "{focused}");
        assert!(share > 2.0 * json.share_on("tally.rs", line), "{focused}");
    }
}

#[test]
fn line_zero_is_counted_as_no_line() {
    let sandbox = Sandbox::built(
        "a.c",
        "sed -i 's/^    state = /#line 0\\n&/' a.c; clang-19 -w -g -O2 a.c -o p",
    );
    let json = sandbox.profile("lineheat $JSON -- ./p");
    json.has_share(
        |row| row["line"].is_null() && row["function"] == "step",
        65..=100,
    );
    assert!(json.unattributed("no_line") > json.total() / 2, "{json}");
    sandbox.sh("grep 'a.c (no line) step' profile-*/unknown-source.txt");
}

#[test]
fn rusts_own_library_is_found_in_the_matching_toolchain() {
    let library = std::env::var("LINEHEAT_TEST_RUST_SRC")
        .expect("missing prerequisite: rust-src; run `cargo xtask test`");
    let sandbox = rust(
        "--remap-path-prefix \"$(rustc --print sysroot)/lib/rustlib/src/rust=/rustc/$(rustc -vV | sed -n 's/commit-hash: //p')\"",
    );
    sandbox.sh(
        "mkdir -p rustup/toolchains/mine/{bin,lib/rustlib/src/rust}; rmdir rustup/toolchains/mine/lib/rustlib/src/rust
                ln -s \"$(rustc --print sysroot)/bin/rustc\" rustup/toolchains/mine/bin",
    );
    let profile = || sandbox.profile("RUSTUP_HOME=rustup lineheat $JSON -- ./tally");
    let in_library = |row: &serde_json::Value| {
        row["file"].to_string().contains("/rustc/") && row["source"] == "local"
    };
    let json = profile();
    json.has_share(in_library, 0..=0);
    json.outcome
        .says("rustup component add rust-src --toolchain mine");

    sandbox.sh(&format!(
        "ln -s '{library}/..' rustup/toolchains/mine/lib/rustlib/src/rust"
    ));
    let json = profile();
    json.has_share(in_library, 30..=100);
}

#[test]
fn cpp_is_demangled_and_the_summary_ranks_the_users_lines() {
    for compiler in ["g++", "clang++-19"] {
        let sandbox = Sandbox::built("sum.cpp", &format!("{compiler} -g -O2 sum.cpp -o sum"));
        let line = sandbox.line_of("sum.cpp", "calling line");
        let json = sandbox.profile("lineheat $JSON --summary -- ./sum");
        json.has_share(
            |row| row["function"].as_str().unwrap().contains("::"),
            50..=100,
        );
        let yours = json
            .outcome
            .stdout
            .split("Your lines")
            .nth(1)
            .and_then(|table| table.lines().nth(1));
        assert!(
            yours.is_some_and(|first| first.contains(&format!("sum.cpp:{line} "))),
            "{json}"
        );

        let json = sandbox.profile("lineheat $JSON --focus . -- ./sum");
        json.has_share(
            |row| row["line"] == line && row["function"] == "geometry::dot<double>",
            85..=100,
        );
    }
}

#[test]
fn go() {
    let sandbox = Sandbox::built(
        "spin.go",
        "GOCACHE=$PWD/go-cache GOPATH=$PWD/go go build spin.go",
    );
    let json = sandbox.profile("lineheat $JSON -- ./spin");
    let line = sandbox.line_of("spin.go", "hot line");
    json.has_share(
        |row| row["line"] == line && row["function"] == "main.step",
        60..=100,
    );
}
