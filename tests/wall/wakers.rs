//! The critical path goes on in whoever ended a wait.

use super::{MILLISECOND, assert_near, on, row, waits};

#[test]
fn the_holder_of_a_lock_and_the_writer_of_a_pipe_get_the_time() {
    let sandbox = waits();
    for (way, waiter, waker, cause, milliseconds) in [
        (
            "mutex",
            "/* locking line",
            "unlocking line",
            "holding line",
            600.0,
        ),
        (
            "pipe",
            "receiving line",
            "writing line",
            "child's line",
            500.0,
        ),
    ] {
        let json = sandbox.profile(&format!(
            "lineheat $JSON --wall --focus . --save saved -- ./waits {way}"
        ));
        assert_near(
            &json,
            on(&sandbox, &json, cause, "critical_ns"),
            milliseconds,
            25.0,
        );
        assert!(
            on(&sandbox, &json, waiter, "critical_ns") < milliseconds / 4.0,
            "{json}"
        );

        let woken_by = &row(&sandbox, &json, waiter)["woken_by"][0];
        let line = sandbox.line_of("waits.c", waker);
        assert!(
            woken_by["line"] == line && woken_by["file"].to_string().contains("waits.c"),
            "{woken_by}"
        );
        assert_near(
            &json,
            woken_by["ns"].as_f64().unwrap() / MILLISECOND,
            milliseconds,
            25.0,
        );
        sandbox
            .sh("lineheat report saved --focus . --metric wall_ns")
            .prints(&format!("woken by waits.c:{line}"));
    }
}

#[test]
fn of_two_jobs_the_one_that_ends_last_decides() {
    let sandbox = waits();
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
