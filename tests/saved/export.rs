//! Other tools read the exports, and show the same counts.

use crate::support::{PPROF, Sandbox, number};
use serde_json::Value;

/// The recorded profile has this many samples on the line of `leaf`.
const IN_LEAF: u64 = 500;
/// Of the samples in `leaf`, this many are under its first call in `split`.
const UNDER_FIRST_CALL: u64 = 372;

/// Exports the recorded profile of `callers split` as `exported`, beside its source.
fn exported(format: &str) -> Sandbox {
    let sandbox = Sandbox::with_recorded(&["callers"]);
    sandbox.copy_in("programs/callers.c", "callers.c");
    sandbox.sh(&format!(
        "lineheat export callers --format {format} -o exported"
    ));
    sandbox
}

/// Returns the first number on the line of `text` that is `below` lines under the marked one.
fn first_number(text: &str, marker: &str, below: usize) -> u64 {
    let mut from_marker = text.lines().skip_while(|line| !line.contains(marker));
    let Some(line) = from_marker.nth(below) else {
        panic!("no {marker} in {text}");
    };
    line.split_whitespace()
        .find_map(|word| word.replace(',', "").parse().ok())
        .unwrap()
}

#[test]
fn pprof_lists_the_same_counts() {
    let sandbox = exported("pprof");
    let listing = sandbox
        .sh(&format!(
            "{PPROF} -trim_path /tmp/recorded -source_path $PWD -list '^(leaf|split)$' exported"
        ))
        .stdout;
    assert_eq!(first_number(&listing, "leaf line", 0), IN_LEAF);
    assert_eq!(
        first_number(&listing, "three quarters", 0),
        UNDER_FIRST_CALL
    );
    let json = sandbox.profile("lineheat annotate callers $JSON");
    sandbox
        .sh(&format!("{PPROF} -raw exported"))
        .prints(json.value["lines"][0]["build_id"].as_str().unwrap())
        .prints("Period: 1001001");
}

#[test]
fn pprof_has_inline_frames() {
    Sandbox::with_recorded(&["spin-600"])
        .sh(&format!(
            "lineheat export spin-600 --format pprof -o out; {PPROF} -traces out"
        ))
        .prints("step (inline)\n");
}

#[test]
fn callgrind_annotate_lists_the_same_counts() {
    let sandbox = exported("callgrind");
    let listing = sandbox.sh("sed -i \"s|/tmp/recorded|$PWD|\" exported; callgrind_annotate --auto=yes --threshold=100 exported").stdout;
    assert_eq!(first_number(&listing, "leaf line", 0), IN_LEAF);
    assert_eq!(
        first_number(&listing, "three quarters", 1),
        UNDER_FIRST_CALL
    );
}

#[test]
fn folded_stacks_have_the_same_counts() {
    let start = "_start;__libc_start_main_impl;__libc_start_call_main;main";
    assert_eq!(
        exported("folded").read("exported"),
        format!("{start};clock;__clock_gettime;clock_gettime 1\n{start};split;leaf {IN_LEAF}\n")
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
        let pprof = |arguments: &str| sandbox.sh(&format!("{PPROF} {arguments}"));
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
    // callgrind_annotate shortens the paths under its working directory, so the profile must be made here.
    let sandbox = super::callers();
    sandbox.sh("lineheat -g --save saved -- ./callers split; lineheat export saved --format callgrind -o exported");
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

/// Returns a cell of one of the tables of a thread in a Firefox profile.
fn cell(thread: &Value, table: &str, column: &str, row: usize) -> usize {
    number(&thread[table][column][row]) as usize
}

fn function_of_stack(thread: &Value, stack: usize) -> &Value {
    let frame = cell(thread, "stackTable", "frame", stack);
    let function = cell(thread, "frameTable", "func", frame);
    &thread["stringArray"][cell(thread, "funcTable", "name", function)]
}

#[test]
fn firefox_gets_each_sample_with_its_stack_and_time() {
    let profile = exported("firefox").read_json("exported");
    let thread = &profile["threads"][0];
    assert_eq!(thread["name"], "callers");
    let mut in_leaf = 0;
    let mut milliseconds = 0.0;
    for sample in 0..number(&thread["samples"]["length"]) as usize {
        milliseconds += thread["samples"]["timeDeltas"][sample].as_f64().unwrap();
        let stack = cell(thread, "samples", "stack", sample);
        if function_of_stack(thread, stack) == "leaf" {
            let caller = cell(thread, "stackTable", "prefix", stack);
            assert_eq!(function_of_stack(thread, caller), "split");
            in_leaf += cell(thread, "samples", "weight", sample) as u64;
        }
    }
    assert_eq!(in_leaf, IN_LEAF);
    assert_eq!(milliseconds.round(), 1575.0, "the time of the last sample");
}
