//! The user's own `runner` starts the programs, wherever and however it is configured.

use super::{HOT_LINE, Project, SPIN, marked_lines};

const MAIN: &str = r#"fn main() { println!("> {}", std::env::var("WHO").unwrap_or_default()) }"#;

fn project() -> Project {
    let project = Project::new("");
    project.write("src/main.rs", MAIN);
    project.sh("mkdir tools; cp ../bin/run-as tools/as");
    project
}

/// Runs `setup`, and asserts that cargo and lineheat both choose the runner that passes `who`.
#[track_caller]
fn assert_chosen(project: &Project, setup: &str, arguments: &str, who: &str) {
    let outcome = project.sh(&format!(
        r#"rm -rf .cargo ../.cargo "$CARGO_HOME"; mkdir .cargo ../.cargo "$CARGO_HOME"
        runner() {{ echo "target.$1.runner = $2" >> "${{3:-.cargo/config.toml}}"; }}
        {setup}
        cargo run -q {arguments}; cargo lineheat run -q {arguments}"#
    ));
    let expected = format!("> {who}");
    assert_eq!(marked_lines(&outcome), [&expected, &expected], "{outcome}");
}

#[test]
fn every_spelling_of_a_runner_is_used() {
    let project = project();
    for (setup, who) in [
        (r#"runner $HOST '"env  WHO=string"'"#, "string"),
        (r#"runner $HOST '["env", "WHO=an array"]'"#, "an array"),
        (r#"runner '"cfg(unix)"' '"env WHO=unix"'"#, "unix"),
        (r#"runner '"cfg(all())"' '["env", "WHO=all"]'"#, "all"),
        (r#"runner '"cfg(windows)"' '"env WHO=windows"'"#, ""),
        (r#"runner other-triple '["env", "WHO=other"]'"#, ""),
        (r#"export $RUNNER='env WHO=variable'"#, "variable"),
        (
            r#"runner $HOST '["env", "WHO=among others"]'
            echo 'profile.release.opt-level = 1' >> .cargo/config.toml"#,
            "among others",
        ),
        (
            r#"runner '"cfg(mine)"' '"env WHO=mine"'; export RUSTFLAGS='--cfg mine'"#,
            "mine",
        ),
    ] {
        assert_chosen(&project, setup, "", who);
    }
}

#[test]
fn runners_have_the_precedence_that_cargo_gives_them() {
    let project = project();
    let flag = r#"--config "target.$HOST.runner=['env', 'WHO=flag']""#;
    // Each line adds a runner that wins over all before it.
    let mut setup = String::new();
    for (line, who) in [
        (r#"runner '"cfg(unix)"' '"env WHO=cfg"'"#, "cfg"),
        (
            r#"runner $HOST '["env", "WHO=home"]' "$CARGO_HOME/config.toml""#,
            "home",
        ),
        (
            r#"runner $HOST '["env", "WHO=parent"]' ../.cargo/config.toml"#,
            "parent",
        ),
        (
            r#"runner $HOST '["env", "WHO=included"]' .cargo/more.toml
            echo 'include = ["more.toml"]' >> .cargo/config.toml"#,
            "included",
        ),
        (r#"runner $HOST '["env", "WHO=project"]'"#, "project"),
        (r#"export $RUNNER='env WHO=variable'"#, "variable"),
    ] {
        setup += &format!("{line}\n");
        assert_chosen(&project, &setup, "", who);
    }
    assert_chosen(&project, &setup, flag, "flag");
}

#[test]
fn a_relative_runner_is_found_where_cargo_finds_it() {
    let project = project();
    for (setup, arguments, who) in [
        (r#"runner $HOST '"tools/as file"'; cd src"#, "", "file"),
        (
            r#"export $RUNNER='./as variable'; cd tools"#,
            "",
            "variable",
        ),
        (
            r#"runner $HOST '"tools/as flag"' .cargo/flag.toml; cd src"#,
            "--config ../.cargo/flag.toml",
            "flag",
        ),
        (
            r#"runner $HOST '"as path"'
            echo 'env.PATH = { value = "tools", relative = true, force = true }' >> .cargo/config.toml"#,
            "",
            "path",
        ),
    ] {
        // The last case leaves no linker in PATH, and so needs the build of an earlier one.
        assert_chosen(&project, setup, arguments, who);
    }
}

#[test]
fn the_runner_of_a_named_target_is_used() {
    let project = project();
    let variable = "export $RUNNER='env WHO=target'";
    assert_chosen(&project, variable, "--target $HOST", "target");
    assert_chosen(&project, variable, "--target host-tuple", "target");
}

#[test]
fn tests_are_recorded_behind_their_runner() {
    let project = project();
    let test = r#"#[test] fn t() { assert_eq!(std::env::var("WHO").unwrap(), "runner"); spin() }"#;
    project.write("src/lib.rs", &format!("{SPIN}{test}"));
    let config = "target.'cfg(unix)'.runner = 'tools/as runner'";
    project.write(".cargo/config.toml", config);
    project
        .sh("mkdir '../a b'; TMPDIR=\"$PWD/../a b\" cargo lineheat test --release")
        .prints("test t ... ok");
    project.assert_hottest(HOT_LINE, "behind a runner");
}

#[test]
fn a_missing_or_ambiguous_runner_is_an_error() {
    let project = project();
    project
        .run("env $RUNNER=no-such-runner cargo lineheat run -q")
        .refuses(127, "cannot run no-such-runner");
    let config = "[target]\n'cfg(unix)'.runner = 'env'\n'cfg(all())'.runner = 'env'";
    project.write(".cargo/config.toml", config);
    project
        .run("cargo lineheat run -q")
        .says("several matching instances")
        .exits_with(101);
}
