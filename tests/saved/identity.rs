//! Functions that share a name stay apart: static functions of two files, and C++ overloads.

use crate::support::{PPROF, Sandbox, number};
use serde_json::Value;

/// Saves a profile as `saved`. Its calls go `main`, `run`, `enter`, another `run`, `leaf`.
fn static_functions() -> Sandbox {
    let sandbox = Sandbox::with(&["namesakes.c", "namesakes_other.c"]);
    sandbox.sh("gcc -g namesakes.c namesakes_other.c -o p; lineheat -g --save saved -- ./p");
    sandbox
}

/// Saves a profile as `saved`. Its calls go `main`, `scale(int)`, `scale(double)`, `leaf`.
fn overloads() -> Sandbox {
    Sandbox::built(
        "overloads.cpp",
        "g++ -g overloads.cpp -o p; lineheat -g --save saved -- ./p",
    )
}

/// Returns a row's function without the parameters or the file that may tell it from its namesake.
fn bare_name(row: &Value) -> &str {
    let label = row["function"].as_str().unwrap();
    label.split(['(', ' ', '@']).next().unwrap()
}

/// Asserts that the report of `profile` has two functions called `name`, and that one includes the other's time.
#[track_caller]
fn assert_two_rows(sandbox: &Sandbox, profile: &str, name: &str) {
    let command = format!("lineheat report {profile} --by function --total --top 0 --format json");
    let report = sandbox.sh(&command).stdout_json();
    let rows = report["rows"].as_array().unwrap();
    let namesakes: Vec<&Value> = rows.iter().filter(|row| bare_name(row) == name).collect();
    let [outer, inner] = namesakes[..] else {
        panic!("not two rows of {name} in {report}");
    };
    let self_samples = |row: &Value| number(&row["values"]["timer.profile"]);
    let inclusive_samples = |row: &Value| number(&row["totals"]["timer.profile"]);
    assert!(self_samples(outer) > 0, "{report}");
    assert!(self_samples(inner) > 0, "{report}");
    assert!(
        inclusive_samples(outer) >= self_samples(outer) + inclusive_samples(inner),
        "{report}"
    );
}

/// Returns the chain of callers in a node of `--callers`, innermost first, as far as `main`. No node may branch.
#[track_caller]
fn callers_of(function: &Value) -> Vec<&str> {
    let mut names = Vec::new();
    let mut node = function;
    while bare_name(node) != "main" {
        let [caller] = &node["callers"].as_array().unwrap()[..] else {
            panic!("not one caller in {node}");
        };
        names.push(bare_name(caller));
        node = caller;
    }
    names
}

/// Asserts the callers of each function that `--callers PATTERN` shows, in any order of the functions.
#[track_caller]
fn assert_callers(sandbox: &Sandbox, pattern: &str, expected: &[&[&str]]) {
    let tree = sandbox
        .sh(&format!(
            "lineheat report saved --callers {pattern} --format json"
        ))
        .stdout_json();
    let functions = tree["functions"].as_array().unwrap();
    let mut chains: Vec<Vec<&str>> = functions.iter().map(callers_of).collect();
    chains.sort_by_key(Vec::len);
    assert_eq!(chains, expected, "{tree}");
}

/// Asserts that pprof finds a function called `name` that starts at the marked line of `file`.
#[track_caller]
fn assert_pprof_has_function(sandbox: &Sandbox, name: &str, file: &str, marker: &str) {
    let raw = sandbox.sh(&format!("{PPROF} -symbolize=none -raw exported"));
    let parts = [
        format!(" {name}"),
        format!("/{file}:"),
        format!(" s={}", sandbox.line_of(file, marker)),
    ];
    let is_its_location = |row: &str| parts.iter().all(|part| row.contains(part));
    assert!(
        raw.stdout.lines().any(is_its_location),
        "no {parts:?} in {raw}"
    );
}

#[test]
fn static_functions_of_two_files_have_a_row_and_callers_each() {
    let sandbox = static_functions();
    assert_two_rows(&sandbox, "saved", "run");
    assert_callers(&sandbox, "leaf", &[&["run", "enter", "run", "main"]]);
    assert_callers(&sandbox, "run", &[&["main"], &["enter", "run", "main"]]);
}

#[test]
fn overloads_have_a_row_and_callers_each() {
    let sandbox = overloads();
    assert_two_rows(&sandbox, "saved", "scale");
    assert_callers(&sandbox, "leaf", &[&["scale", "scale", "main"]]);
    assert_callers(&sandbox, "scale", &[&["main"], &["scale", "main"]]);
}

#[test]
fn overloads_are_shown_with_their_parameters() {
    let sandbox = overloads();
    for flags in ["--by function", "--callers leaf"] {
        sandbox
            .sh(&format!("lineheat report saved {flags}"))
            .prints("scale(int)")
            .prints("scale(double)");
    }
}

#[test]
fn static_functions_of_two_files_stay_apart_in_pprof() {
    let sandbox = static_functions();
    sandbox.sh("lineheat export saved --format pprof -o exported");
    assert_pprof_has_function(&sandbox, "run", "namesakes.c", "/* outer run");
    assert_pprof_has_function(&sandbox, "run", "namesakes_other.c", "/* inner run");
    assert_two_rows(&sandbox, "exported", "run");
}

#[test]
fn overloads_stay_apart_in_pprof() {
    let sandbox = overloads();
    sandbox.sh("lineheat export saved --format pprof -o exported");
    assert_pprof_has_function(&sandbox, "scale", "overloads.cpp", "outer overload");
    assert_pprof_has_function(&sandbox, "scale", "overloads.cpp", "inner overload");
    assert_two_rows(&sandbox, "exported", "scale");
}
