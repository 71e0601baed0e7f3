//! Other tools read the exports, and show the same counts.

use super::callers;
use crate::support::{Json, Sandbox};

/// Leaves `exported`. Returns the leaf line's own count and its first caller's total.
fn exported(format: &str) -> (Sandbox, Json, u64, u64) {
    let sandbox = callers();
    let json = sandbox.profile(&format!(
        "lineheat $JSON -g --save saved -- ./callers split; lineheat export saved --format {format} -o exported"
    ));
    let count = |marker, field: &str| {
        let line = sandbox.line_of("callers.c", marker);
        let row = json.rows().find(|row| row["line"] == line && row["file"].to_string().contains("callers.c"));
        row.unwrap()[field]["timer.profile"].as_u64().unwrap()
    };
    let (own, total) = (count("leaf line", "values"), count("three quarters", "totals"));
    (sandbox, json, own, total)
}

/// The numbers on the line of `text` that is `below` lines under the marked one.
fn numbers(text: &str, marker: &str, below: usize) -> Vec<u64> {
    let line = text
        .lines()
        .skip_while(|line| !line.contains(marker))
        .nth(below)
        .unwrap_or_else(|| panic!("no {marker} in {text}"));
    line.split_whitespace().filter_map(|word| word.replace(',', "").parse().ok()).collect()
}

#[test]
fn pprof() {
    let (sandbox, json, own, total) = exported("pprof");
    let pprof = "HOME=$PWD go tool pprof";
    let listing = sandbox.sh(&format!("{pprof} -list '^(leaf|split)$' exported")).stdout;
    assert_eq!(
        (numbers(&listing, "leaf line", 0)[0], numbers(&listing, "three quarters", 0)[0]),
        (own, total),
        "{listing}"
    );
    sandbox
        .sh(&format!("{pprof} -raw exported"))
        .prints(json.value["lines"][0]["build_id"].as_str().unwrap())
        .prints("Period: 1001001");
}

#[test]
fn pprof_has_inline_frames() {
    let traces = "lineheat --save saved -- ./p; lineheat export saved --format pprof -o out; HOME=$PWD go tool pprof -traces out";
    crate::sampling::plain().sh(traces).prints("step (inline)\n");
}

#[test]
fn callgrind() {
    let (sandbox, _, own, total) = exported("callgrind");
    let listing = sandbox.sh("callgrind_annotate --auto=yes --threshold=100 exported").stdout;
    assert_eq!(
        (numbers(&listing, "leaf line", 0)[0], numbers(&listing, "three quarters", 1)[0]),
        (own, total),
        "{listing}"
    );
}

#[test]
fn folded() {
    let (sandbox, json, ..) = exported("folded");
    assert_eq!(
        numbers(&sandbox.read("exported"), ";main;split;leaf ", 0),
        [json.sum("timer.profile", |row| row["function"] == "leaf")]
    );
}
