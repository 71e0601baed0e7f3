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
        let row = json
            .rows()
            .find(|row| row["line"] == line && row["file"].to_string().contains("callers.c"));
        row.unwrap()[field]["timer.profile"].as_u64().unwrap()
    };
    let own = count("leaf line", "values");
    let total = count("three quarters", "totals");
    (sandbox, json, own, total)
}

/// The numbers on the line of `text` that is `below` lines under the marked one.
fn numbers(text: &str, marker: &str, below: usize) -> Vec<u64> {
    let line = text
        .lines()
        .skip_while(|line| !line.contains(marker))
        .nth(below)
        .unwrap_or_else(|| panic!("no {marker} in {text}"));
    line.split_whitespace()
        .filter_map(|word| word.replace(',', "").parse().ok())
        .collect()
}

#[test]
fn pprof() {
    let (sandbox, json, own, total) = exported("pprof");
    let pprof = "HOME=$PWD go tool pprof";
    let listing = sandbox
        .sh(&format!("{pprof} -list '^(leaf|split)$' exported"))
        .stdout;
    assert_eq!(
        (
            numbers(&listing, "leaf line", 0)[0],
            numbers(&listing, "three quarters", 0)[0]
        ),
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
    crate::sampling::plain()
        .sh(traces)
        .prints("step (inline)\n");
}

#[test]
fn callgrind() {
    let (sandbox, _, own, total) = exported("callgrind");
    let listing = sandbox
        .sh("callgrind_annotate --auto=yes --threshold=100 exported")
        .stdout;
    assert_eq!(
        (
            numbers(&listing, "leaf line", 0)[0],
            numbers(&listing, "three quarters", 1)[0]
        ),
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

#[test]
fn pprof_knows_the_program_its_time_and_its_instructions() {
    for flags in ["-no-pie", "-pie"] {
        let sandbox = Sandbox::built(
            "callers.c",
            &format!("gcc -g -O2 {flags} callers.c -o callers -pthread"),
        );
        sandbox.sh("lineheat -g --save saved -- ./callers memcpy; lineheat export saved --format pprof -o copying
            lineheat --save saved -- ./callers split; lineheat export saved --format pprof -o exported");
        let pprof = |arguments: &str| sandbox.sh(&format!("HOME=$PWD go tool pprof {arguments}"));
        pprof("-sample_index=cpu -top copying")
            .prints("File: callers")
            .prints("Type: cpu")
            .prints("Duration: ")
            .prints("ms");
        pprof("-raw exported").prints(&format!("s={}", sandbox.line_of("callers.c", "void leaf(")));
        let assembly = pprof("-disasm leaf callers exported").stdout;
        let counted = assembly.lines().filter(|line| {
            line.contains(": ")
                && line
                    .trim_start()
                    .starts_with(|first: char| first.is_ascii_digit())
        });
        assert!(counted.count() >= 2, "{flags}: {assembly}");
    }
}

#[test]
fn callgrind_annotate_lists_each_function_once() {
    let (sandbox, ..) = exported("callgrind");
    for directory in [".", "/tmp", "/"] {
        let script = format!(
            "here=$PWD; cd {directory}; callgrind_annotate --inclusive=yes --auto=no --threshold=100 $here/exported"
        );
        let listing = sandbox.sh(&script).stdout;
        assert_eq!(
            ["main", "split", "leaf"]
                .map(|name| listing.matches(&format!("callers.c:{name}")).count()),
            [1; 3],
            "{listing}"
        );
    }
}

#[test]
fn firefox_gets_each_sample_with_its_stack_and_time() {
    let (sandbox, json, ..) = exported("firefox");
    let profile: serde_json::Value = serde_json::from_str(&sandbox.read("exported")).unwrap();
    let thread = &profile["threads"][0];
    let at = |table: &str, column: &str, row: u64| thread[table][column][row as usize].as_u64();
    let name = |stack| {
        &thread["stringArray"][at(
            "funcTable",
            "name",
            at(
                "frameTable",
                "func",
                at("stackTable", "frame", stack).unwrap(),
            )
            .unwrap(),
        )
        .unwrap() as usize]
    };
    let rows = 0..thread["samples"]["length"].as_u64().unwrap();
    let stacks = rows.map(|row| {
        (
            at("samples", "stack", row).unwrap(),
            at("samples", "weight", row).unwrap(),
        )
    });
    let in_leaf = stacks.filter(|&(stack, _)| {
        name(stack) == "leaf" && name(at("stackTable", "prefix", stack).unwrap()) == "split"
    });
    assert_eq!(
        in_leaf.map(|(_, weight)| weight).sum::<u64>(),
        json.sum("timer.profile", |row| row["function"] == "leaf")
    );
    let milliseconds: f64 = thread["samples"]["timeDeltas"]
        .as_array()
        .unwrap()
        .iter()
        .map(|delta| delta.as_f64().unwrap())
        .sum();
    assert!(
        milliseconds > 400.0 && thread["name"] == "callers",
        "{profile}"
    );
}
