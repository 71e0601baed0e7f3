//! The critical path goes on in whoever ended a wait.

use super::{MILLISECOND, assert_near, on, row, waits};
use crate::support::{Sandbox, alone};

/// One way for a thread of `waits.c` to wait for another. The lines are given by their markers.
struct Handover {
    mode: &'static str,
    waiting_line: &'static str,
    waking_line: &'static str,
    /// The words that `report` puts before the waking line.
    introduction: &'static str,
    /// The line on which the waker spends the time.
    slow_line: &'static str,
    milliseconds: f64,
}

#[test]
fn the_holder_of_a_lock_gets_the_time() {
    assert_waker_gets_the_time(Handover {
        mode: "mutex",
        waiting_line: "/* locking line",
        waking_line: "unlocking line",
        introduction: "held until",
        slow_line: "holding line",
        milliseconds: 600.0,
    });
}

#[test]
fn the_writer_of_a_pipe_gets_the_time() {
    assert_waker_gets_the_time(Handover {
        mode: "pipe",
        waiting_line: "receiving line",
        waking_line: "writing line",
        introduction: "woken by",
        slow_line: "child's line",
        milliseconds: 500.0,
    });
}

#[track_caller]
fn assert_waker_gets_the_time(handover: Handover) {
    let sandbox = waits();
    let _alone = alone();
    let mode = handover.mode;
    let json = sandbox.profile(&format!(
        "lineheat $JSON --wall --focus . --save saved -- ./waits {mode}"
    ));
    let critical = |marker| on(&sandbox, &json, marker, "critical_ns");
    let expected = handover.milliseconds;
    assert_near(&json, critical(handover.slow_line), expected, 25.0);
    assert!(critical(handover.waiting_line) < expected / 4.0, "{json}");

    let woken_by = &row(&sandbox, &json, handover.waiting_line)["woken_by"][0];
    let line = sandbox.line_of("waits.c", handover.waking_line);
    assert!(
        woken_by["line"] == line && woken_by["file"].to_string().contains("waits.c"),
        "{woken_by}"
    );
    let woken_after = woken_by["ns"].as_f64().unwrap() / MILLISECOND;
    assert_near(&json, woken_after, expected, 25.0);
    sandbox
        .sh("lineheat report saved --focus . --metric wall_ns")
        .prints(&format!("{} waits.c:{line}", handover.introduction));
}

#[test]
fn of_two_jobs_the_one_that_ends_last_decides() {
    let sandbox = Sandbox::with(&[]);
    let _alone = alone();
    sandbox.sh("cp $(command -v sleep) long; cp long short; cp long last
                printf 'all: a b\\n\\t./last 0.4\\na:\\n\\t./long 0.9\\nb:\\n\\t./short 0.3\\n' > Makefile
                lineheat --wall --save saved -- make -j2");
    for (process, expected) in [
        ("long", 800.0..1300.0),
        ("last", 350.0..800.0),
        ("short", 0.0..1.0),
    ] {
        let json = sandbox.profile(&format!(
            "lineheat annotate saved $JSON --process {process}"
        ));
        assert!(
            expected.contains(&super::total(&json, "critical_ns")),
            "{process}: {json}"
        );
    }
}
