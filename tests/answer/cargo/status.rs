//! Doctests run, and the exit status tells of every failure.

use super::Project;

/// Makes a library with a unit test. Each of `doctests` starts with the attributes of its fence.
fn with_doctests(doctests: &[&str]) -> Project {
    let project = Project::new("");
    let mut library = String::new();
    for doctest in doctests {
        let documentation = format!("```{doctest}\n```");
        library += &format!("#[doc = {documentation:?}]\n");
    }
    library += "pub fn f() {}\n#[test] fn unit() {}\n";
    project.write("src/lib.rs", &library);
    project
}

#[test]
fn doctests_run_behind_the_runner_and_outside_the_profile() {
    let project = with_doctests(&[
        "\nstd::env::var(\"WHO\").unwrap();",
        "should_panic\npanic!()",
    ]);
    project
        .sh("env $RUNNER='run-as me' cargo lineheat test")
        .prints("ok. 2 passed")
        .prints("test unit ... ok")
        .says("the doctests passed, but are not in the profile");
    for name in project.threads() {
        assert!(!name.starts_with("rust"), "{name}");
    }
}

#[test]
fn a_failed_doctest_fails_the_command() {
    for doctest in ["\npanic!()", "\nnot Rust"] {
        let project = with_doctests(&[doctest]);
        project
            .run("cargo lineheat test")
            .prints("test unit ... ok")
            .says("a doctest failed")
            .exits_with(101);
        project.sh("lineheat report");
        project
            .sh("cargo lineheat test --tests")
            .never_says("doctest");
    }
}

#[test]
fn flags_that_leave_nothing_to_record_are_refused() {
    let project = with_doctests(&[]);
    for flag in ["--doc", "--no-run"] {
        project
            .run(&format!("cargo lineheat test {flag}"))
            .refuses(2, flag);
    }
}

#[test]
fn a_failed_test_ends_the_run_as_under_cargo() {
    let project = Project::new("");
    project.write("tests/a.rs", "#[test] fn a() { std::process::exit(7) }");
    project.write("tests/b.rs", "#[test] fn b() {}");
    for cargo in ["cargo", "cargo lineheat"] {
        project
            .run(&format!("{cargo} test"))
            .never_prints("test b")
            .says("deps/a-")
            .exits_with(7);
        project
            .run(&format!("{cargo} test --no-fail-fast"))
            .prints("test b ... ok")
            .exits_with(101);
    }
}
