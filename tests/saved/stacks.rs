//! Call stacks with `-g`: unwinding, and the marks on truncated stacks.

use super::{callers, folded_stacks};
use crate::support::{AS_USER, Json, Sandbox, assert_share, is_on_line, number, tests_path};

/// Returns the percentage of samples in user code that have the marked line on their stack.
fn inclusive_share(sandbox: &Sandbox, json: &Json, marker: &str) -> f64 {
    let line = sandbox.line_of("callers.c", marker);
    let metric = json.first_metric();
    let rows = json.rows().filter(|row| is_on_line(row, "callers.c", line));
    let inclusive: u64 = rows.map(|row| number(&row["totals"][metric])).sum();
    100.0 * inclusive as f64 / json.sum(metric, |_| true) as f64
}

/// Returns the percentage of samples whose stack is truncated for `reason`.
fn truncated_share(json: &Json, reason: &str) -> f64 {
    let truncated = number(&json.value["metrics"][0]["cut_stacks"][reason]);
    100.0 * truncated as f64 / json.total() as f64
}

#[test]
fn a_leaf_is_split_between_its_callers_with_or_without_root() {
    for user in ["", AS_USER] {
        let sandbox = callers();
        let json = sandbox.profile(&format!(
            "{user} lineheat $JSON -g --stack-size 4 -e 'timer.hz(3999)' -- ./callers split"
        ));
        assert_share(
            &json,
            inclusive_share(&sandbox, &json, "three quarters"),
            70..=80,
        );
        assert_share(
            &json,
            inclusive_share(&sandbox, &json, "one quarter"),
            20..=30,
        );
        json.has_share_in("function", "leaf", 95..=100);
    }
}

#[test]
fn stacks_pass_through_recursion_signals_and_threads() {
    let sandbox = callers();
    sandbox.sh(
        "gcc -g -O2 -static callers.c -o static -pthread; clang-19 -w -g -O2 -fuse-ld=lld callers.c -o lld -pthread",
    );
    for program in ["callers", "static", "lld"] {
        for (way, marker) in [
            ("recursion", "recursive line"),
            ("signal", "raising line"),
            ("thread", "in a thread"),
        ] {
            let json = sandbox.profile(&format!("lineheat $JSON -g -- ./{program} {way}"));
            assert_share(&json, inclusive_share(&sandbox, &json, marker), 90..=100);
            assert_share(
                &json,
                truncated_share(&json, "copy_size") + truncated_share(&json, "unwind"),
                0..=1,
            );
        }
    }
}

#[test]
fn a_stack_deeper_than_its_copy_is_marked() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g --stack-size 16 -- ./callers deep");
    assert_share(&json, truncated_share(&json, "copy_size"), 85..=100);
    json.outcome.says("raise --stack-size");
    let json = sandbox.profile("lineheat $JSON -g --stack-size 63 -- ./callers deep");
    assert_share(&json, truncated_share(&json, "copy_size"), 0..=0);
}

#[test]
fn focus_climbs_out_of_memcpy() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g --save saved -- ./callers memcpy");
    json.has_share_in("module", "libc.so.6", 80..=100);
    let json = sandbox.profile("lineheat annotate saved $JSON --focus .");
    json.has_share_on(
        "callers.c",
        sandbox.line_of("callers.c", "copying line"),
        80..=100,
    );
    sandbox
        .sh("lineheat annotate saved -p -w0 --total")
        .prints("copy();");
}

#[test]
fn stacks_of_rust_go_and_python_reach_their_entry() {
    let sandbox = Sandbox::with(&["tally.rs", "spin.go"]);
    sandbox.sh("rustc -O tally.rs; GOCACHE=$PWD/go-cache GOPATH=$PWD/go go build spin.go");
    let python = format!(
        "/usr/bin/python3.11 '{}' 1",
        tests_path("../xtask/programs/mixed.py").display()
    );
    for (command, entry) in [
        ("./tally", "_start"),
        ("./spin", "runtime.goexit"),
        (&python, "_start"),
    ] {
        let json = sandbox.profile(&format!("lineheat $JSON -g --save saved -- {command}"));
        assert_share(
            &json,
            share_of_stacks(&sandbox, |stack| stack.starts_with(entry)),
            95..=100,
        );
    }
}

/// Returns the percentage of the samples in `saved` whose folded stack is wanted.
fn share_of_stacks(sandbox: &Sandbox, is_wanted: impl Fn(&str) -> bool) -> f64 {
    let folded = sandbox.sh("lineheat export saved --format folded -o -");
    let mut all = 0;
    let mut wanted = 0;
    for stack in folded_stacks(&folded.stdout) {
        all += stack.count;
        if is_wanted(&stack.frames) {
            wanted += stack.count;
        }
    }
    100.0 * wanted as f64 / all as f64
}

/// Asserts that nearly all of the command's folded stacks start with `start` and end with `end`.
#[track_caller]
fn assert_stacks(sandbox: &Sandbox, command: &str, start: &str, end: &str) -> Json {
    let json = sandbox.profile(&format!(
        "rm -rf saved profile-*; {}",
        command.replace(" -- ", " $JSON -g --save saved -- ")
    ));
    assert_share(
        &json,
        share_of_stacks(sandbox, |stack| {
            stack.starts_with(start) && stack.ends_with(end)
        }),
        85..=100,
    );
    json
}

fn hard_stacks(flags: &str) -> Sandbox {
    Sandbox::built(
        "stacks.c",
        &format!("gcc -g -O2 {flags} stacks.c -o stacks"),
    )
}

#[test]
fn hard_stacks_are_whole_with_or_without_root() {
    let sandbox = hard_stacks("");
    for user in ["", AS_USER] {
        for (way, start, end) in [
            ("realigned", "_start;", ";main;realigned;leaf"),
            ("untouched", "_start;", ";main;untouched;leaf"),
            ("deep", "_start;", ";deep;deep;leaf"),
            ("coroutine", "__start_context;", ";plain;leaf"),
        ] {
            assert_stacks(
                &sandbox,
                &format!("{user} lineheat -e 'timer.hz(199)' -- ./stacks {way}"),
                start,
                end,
            );
        }
    }
}

#[test]
fn stacks_of_rare_samples_are_completed_before_the_process_ends() {
    let command = format!("{AS_USER} lineheat -e 'timer.hz(53)' -- ./stacks deep");
    assert_stacks(&hard_stacks(""), &command, "_start;", ";deep;deep;leaf");
}

#[test]
fn unwind_tables_are_found_in_debug_frame_and_in_debug_files() {
    let sandbox = hard_stacks("-fno-asynchronous-unwind-tables -fno-omit-frame-pointer");
    sandbox
        .sh("objcopy --only-keep-debug stacks s.debug; objcopy --strip-all --add-gnu-debuglink=s.debug stacks stripped
                musl-gcc -g -O2 -static stacks.c -o musl");
    for (program, start) in [
        ("stacks", "_start;"),
        ("stripped", "_start;"),
        ("musl", "libc_start_main"),
    ] {
        assert_stacks(
            &sandbox,
            &format!("lineheat -- ./{program}"),
            start,
            ";main;plain;leaf",
        );
    }
}

#[test]
fn a_guessed_frame_is_marked_and_a_truncation_has_its_reason() {
    let sandbox = hard_stacks("-g0 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer");
    // No reading of the code gives the size of a frame with an array of variable length.
    let json = assert_stacks(
        &sandbox,
        "lineheat -- ./stacks realigned",
        "[cut];",
        ";main;realigned;leaf",
    );
    assert_share(&json, truncated_share(&json, "unwind"), 80..=100);

    let json = assert_stacks(
        &hard_stacks(""),
        "lineheat -- ./stacks alternate",
        "[cut];",
        ";on_signal;leaf",
    );
    assert_share(&json, truncated_share(&json, "switch"), 80..=100);
    json.outcome.says("go on in another stack");
}

#[test]
fn a_frame_that_has_returned_gets_no_callers_from_the_live_thread() {
    let sandbox = hard_stacks("");
    let json = sandbox.profile(&format!(
        "{AS_USER} lineheat $JSON -g --save saved -- ./stacks brief"
    ));
    assert_share(
        &json,
        share_of_stacks(&sandbox, |stack| stack.ends_with("brief;spin")),
        3..=100,
    );
    let is_invented = |stack: &str| {
        stack.ends_with("brief;spin")
            && stack != "[cut];brief;spin"
            && !stack.contains("in_turns;first;brief")
    };
    assert_eq!(share_of_stacks(&sandbox, is_invented), 0.0, "{json}");
}

#[test]
fn a_sample_whose_stack_finds_no_room_keeps_its_line() {
    let stalling = "-c 'kill -STOP $PPID; ./stacks deep; kill -CONT $PPID'";
    let json = hard_stacks("").profile(&format!("lineheat $JSON -g {stalling}"));
    json.has_share_in("function", "leaf", 90..=100);
    assert!(json.unattributed("lost") == 0, "{json}");
    assert!(truncated_share(&json, "copy_size") > 10.0, "{json}");
}

#[test]
fn large_files_without_a_build_id_are_identified_by_their_contents() {
    let sandbox = hard_stacks("-Wl,--build-id=none");
    let json = sandbox
        .profile("truncate -s 9M stacks; cp stacks copy; lineheat $JSON -c './stacks; ./copy'");
    let again = sandbox.profile("mv copy moved; lineheat $JSON -- ./moved");
    let ids_of_leaf = |json: &Json| -> Vec<String> {
        let rows = json.rows().filter(|row| row["function"] == "leaf");
        let mut ids: Vec<String> = rows
            .map(|row| row["build_id"].as_str().unwrap().to_owned())
            .collect();
        ids.dedup();
        ids
    };
    assert_eq!(ids_of_leaf(&json).len(), 1, "{json}");
    assert_eq!(ids_of_leaf(&json), ids_of_leaf(&again), "{json}");
}
