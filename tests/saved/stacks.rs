//! `-g`.

use super::callers;
use crate::support::{AS_USER, Json, Sandbox, assert_share, tests_path};

/// The percentage of hits in user code that have the marked line on their stack.
fn total_on(sandbox: &Sandbox, json: &Json, marker: &str) -> f64 {
    let line = sandbox.line_of("callers.c", marker);
    let metric = json.value["metrics"][0]["name"].as_str().unwrap();
    let rows = json
        .rows()
        .filter(|row| row["line"] == line && row["file"].to_string().contains("callers.c"));
    100.0
        * rows
            .map(|row| row["totals"][metric].as_f64().unwrap())
            .sum::<f64>()
        / json.sum(metric, |_| true) as f64
}

fn cut(json: &Json, reason: &str) -> f64 {
    100.0
        * json.value["metrics"][0]["cut_stacks"][reason]
            .as_f64()
            .unwrap_or(0.0)
        / json.total() as f64
}

#[test]
fn a_leaf_is_split_between_its_callers_with_or_without_root() {
    for user in ["", AS_USER] {
        let sandbox = callers();
        let json = sandbox.profile(&format!(
            "{user} lineheat $JSON -g --stack-size 4 -e 'timer.hz(3999)' -- ./callers split"
        ));
        assert_share(&json, total_on(&sandbox, &json, "three quarters"), 70..=80);
        assert_share(&json, total_on(&sandbox, &json, "one quarter"), 20..=30);
        assert_share(&json, json.share_in("function", "leaf"), 95..=100);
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
            assert_share(&json, total_on(&sandbox, &json, marker), 90..=100);
            assert_share(&json, cut(&json, "copy_size") + cut(&json, "unwind"), 0..=1);
        }
    }
}

#[test]
fn a_stack_deeper_than_its_copy_is_marked() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g --stack-size 16 -- ./callers deep");
    assert_share(&json, cut(&json, "copy_size"), 85..=100);
    json.outcome.says("raise --stack-size");
    let json = sandbox.profile("lineheat $JSON -g --stack-size 63 -- ./callers deep");
    assert_share(&json, cut(&json, "copy_size"), 0..=0);
}

#[test]
fn focus_climbs_out_of_memcpy() {
    let sandbox = callers();
    let json = sandbox.profile("lineheat $JSON -g --save saved -- ./callers memcpy");
    assert_share(&json, json.share_in("module", "libc.so.6"), 80..=100);
    let json = sandbox.profile("lineheat annotate saved $JSON --focus .");
    assert_share(
        &json,
        json.share_on("callers.c", sandbox.line_of("callers.c", "copying line")),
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

/// The percentage of the stacks in `saved` that are wanted, as folded.
fn share_of_stacks(sandbox: &Sandbox, is_wanted: impl Fn(&str) -> bool) -> f64 {
    let folded = sandbox
        .sh("lineheat export saved --format folded -o -")
        .stdout;
    let stacks = folded.lines().map(|line| line.rsplit_once(' ').unwrap());
    let sum = |all: bool| {
        stacks
            .clone()
            .filter(|(stack, _)| all || is_wanted(stack))
            .map(|(_, count)| count.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    100.0 * sum(false) / sum(true)
}

/// Nearly all of the command's stacks start and end so.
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
fn rare_samples_are_finished_before_the_process_ends() {
    let command = format!("{AS_USER} lineheat -e 'timer.hz(53)' -- ./stacks deep");
    assert_stacks(&hard_stacks(""), &command, "_start;", ";deep;deep;leaf");
}

#[test]
fn any_table_serves_wherever_it_is() {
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
fn a_guess_is_marked_and_a_cut_has_its_reason() {
    let sandbox = hard_stacks("-g0 -fno-asynchronous-unwind-tables -fno-omit-frame-pointer");
    // No reading of the code gives the size of a frame with an array of variable length.
    let json = assert_stacks(
        &sandbox,
        "lineheat -- ./stacks realigned",
        "[cut];",
        ";main;realigned;leaf",
    );
    assert_share(&json, cut(&json, "unwind"), 80..=100);

    let json = assert_stacks(
        &hard_stacks(""),
        "lineheat -- ./stacks alternate",
        "[cut];",
        ";on_signal;leaf",
    );
    assert_share(&json, cut(&json, "switch"), 80..=100);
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
    assert_share(&json, json.share_in("function", "leaf"), 90..=100);
    assert!(
        json.unattributed("lost") == 0 && cut(&json, "copy_size") > 10.0,
        "{json}"
    );
}

#[test]
fn large_files_without_a_build_id_go_by_their_contents() {
    let sandbox = hard_stacks("-Wl,--build-id=none");
    let json = sandbox
        .profile("truncate -s 9M stacks; cp stacks copy; lineheat $JSON -c './stacks; ./copy'");
    let again = sandbox.profile("mv copy moved; lineheat $JSON -- ./moved");
    let ids = |json: &Json| {
        Vec::from_iter(
            json.rows()
                .filter(|row| row["function"] == "leaf")
                .map(|row| row["build_id"].clone()),
        )
    };
    assert!(
        !ids(&json).is_empty() && ids(&json).iter().all(|id| *id == ids(&again)[0]),
        "{json}"
    );
}
