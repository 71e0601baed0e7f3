//! However the trace ends, the target is neither killed nor left waiting.

use super::{MEMTRACE, accesses, dump, on_line};
use crate::support::{Sandbox, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;

/// Tells `./p until-told` to end, and waits until it has done all its work.
fn assert_runs_on(sandbox: &Sandbox) {
    sandbox.write("stop", "");
    wait_until("the target finishes", || sandbox.path("finished").exists());
    sandbox.sh("rm stop finished");
}

#[test]
fn the_target_runs_on_after_a_timeout_a_limit_or_a_signal() {
    let sandbox = accesses();
    for flags in ["-T 0.5", "--limit 1000000", "--physical"] {
        let mut running = sandbox.start(&format!(
            "{MEMTRACE} {flags} --trace trace -- ./p until-told"
        ));
        if flags == "--physical" {
            running = running.once_it_prints("running");
            running.signal(Signal::INT);
        }
        running.finish().succeeded().says("\nTraced");
        assert_runs_on(&sandbox);
        sandbox
            .sh("lineheat cachesim trace")
            .never_says("cut short");
    }
}

#[test]
fn the_target_runs_on_when_lineheat_is_killed_and_the_trace_opens() {
    let sandbox = accesses();
    let running = sandbox
        .start(&format!("{MEMTRACE} --trace trace -- ./p until-told"))
        .once_it_prints("running");
    wait_until("a block is written", || {
        !dump(&sandbox, "--limit 1000 trace").is_empty()
    });
    running.signal(Signal::KILL);
    running.finish();
    assert_runs_on(&sandbox);
    sandbox
        .sh("lineheat cachesim trace")
        .says("trace is cut short");
}

#[test]
fn a_full_disk_ends_the_trace_and_keeps_the_profile() {
    let sandbox = accesses();
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=16k tmpfs small; \
         {MEMTRACE} --save saved --trace small/trace -- ./p until-told || echo status $?; lineheat dump small/trace"
    );
    let outcome = sandbox
        .start(&format!("unshare --mount bash -c '{script}'"))
        .finish()
        .succeeded();
    outcome
        .prints("status 1")
        .says("No space left on device")
        .says("small/trace is cut short");
    assert_runs_on(&sandbox);
    sandbox.sh("lineheat report saved");
}

#[test]
fn a_killed_target_loses_no_access_and_gives_its_status() {
    let sandbox = accesses();
    let running = sandbox.start(&format!(
        "{MEMTRACE} --trace trace -c './p killed' > output"
    ));
    wait_until("it has worked", || {
        fs::read_to_string(sandbox.path("output")).is_ok_and(|text| text.contains("worked"))
    });
    let pid = sandbox
        .read("output")
        .split(' ')
        .nth_back(2)
        .unwrap()
        .parse()
        .unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    running.finish().exits_with(137);
    let json = sandbox.profile("lineheat cachesim trace $JSON");
    assert_eq!(
        on_line(&sandbox, &json, "accesses.c", "// work", ["writes"]),
        [1000],
        "{json}"
    );
}

#[test]
fn a_slow_reader_drops_nothing() {
    let sandbox = accesses();
    let reader = ">(dd bs=1 count=200 status=none; sleep 2; cat)";
    sandbox.sh("touch stop");
    sandbox.sh(&format!(
        "{{ {MEMTRACE} --trace {reader} -- ./p until-told > output; }} | cat > trace"
    ));
    let json = sandbox.profile("lineheat cachesim trace $JSON");
    assert_eq!(
        on_line(&sandbox, &json, "accesses.c", "// work", ["writes"]),
        [2_000_000],
        "{json}"
    );
}

#[test]
fn progress_shows_on_a_terminal() {
    let sandbox = Sandbox::with(&[]);
    sandbox
        .sh(&format!(
            "script -qec \"stty cols 100 rows 30; {MEMTRACE} -- sleep 2.5\" /dev/null"
        ))
        .prints(" instructions in ");
}
