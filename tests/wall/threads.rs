//! All of each thread's time is somewhere, and most of it on the right line.

use super::{MILLISECOND, assert_near, elapsed, on, row, total, waits};
use crate::support::{AS_USER, Json, Sandbox, alone, assert_share};

/// Asserts that each phase of the program has the share that the program's own clock gave it.
#[track_caller]
fn assert_phases(sandbox: &Sandbox, json: &Json, metric: &str) {
    let reported = json
        .outcome
        .stdout
        .lines()
        .find(|line| line.starts_with("shares"))
        .unwrap();
    let shares = reported
        .split(' ')
        .filter_map(|word| word.parse::<f64>().ok());
    for (marker, share) in ["sleeping line", "reading line", "computing line"]
        .into_iter()
        .zip(shares)
    {
        let found = 100.0 * on(sandbox, json, marker, metric) / total(json, metric);
        assert_share(
            json,
            found,
            (share as u32).saturating_sub(8)..=share as u32 + 8,
        );
    }
}

#[test]
fn sleeping_reading_and_computing_each_get_their_share_and_reason() {
    let sandbox = waits();
    let _alone = alone();
    let json = sandbox.profile("lineheat $JSON --wall --focus . -- ./waits phases 30");
    assert_phases(&sandbox, &json, "wall_ns");
    assert_near(&json, total(&json, "wall_ns"), elapsed(&json), 3.0);
    for (marker, reason, state) in [
        ("sleeping line", "clock_nanosleep", "blocked_ns"),
        ("reading line", "read", "kernel_ns"),
    ] {
        let reported = row(&sandbox, &json, marker)["reasons"][reason]
            .as_f64()
            .unwrap()
            / MILLISECOND;
        assert_near(&json, reported, on(&sandbox, &json, marker, state), 5.0);
    }
    assert!(
        row(&sandbox, &json, "sleeping line")["woken_by"]
            .as_array()
            .is_none_or(Vec::is_empty),
        "{json}"
    );
}

#[test]
fn idle_threads_are_not_on_the_critical_path() {
    let sandbox = waits();
    let _alone = alone();
    let json = sandbox.profile("lineheat $JSON --wall --focus . -- ./waits crowd 30");
    assert_phases(&sandbox, &json, "critical_ns");
    assert_near(&json, total(&json, "wall_ns"), 11.0 * elapsed(&json), 5.0);
    assert_near(
        &json,
        on(&sandbox, &json, "idle line", "blocked_ns"),
        8.0 * elapsed(&json),
        8.0,
    );
    for marker in ["idle line", "heartbeat line"] {
        assert_eq!(on(&sandbox, &json, marker, "critical_ns"), 0.0, "{json}");
    }
}

#[test]
fn without_root_the_totals_are_exact_and_long_waits_have_lines() {
    let sandbox = waits();
    let _alone = alone();
    let json = sandbox.profile(&format!(
        "{AS_USER} lineheat $JSON --wall --focus . --summary -- ./waits"
    ));
    assert_near(&json, total(&json, "wall_ns"), elapsed(&json), 5.0);
    assert_near(&json, total(&json, "blocked_ns"), 500.0, 30.0);
    assert_near(
        &json,
        on(&sandbox, &json, "sleeping line", "blocked_ns"),
        total(&json, "blocked_ns"),
        25.0,
    );
    assert!(
        total(&json, "kernel_ns") > total(&json, "user_ns"),
        "{json}"
    );
    json.outcome.says("no critical path").prints("On no line: ");

    // A line's share is of all the time, and not only of the time that is on some line.
    let summary = json
        .outcome
        .stdout
        .lines()
        .find(|line| line.contains("sleeping line"))
        .unwrap();
    let share = summary
        .trim_start()
        .split('%')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    assert_near(
        &json,
        share,
        100.0 * on(&sandbox, &json, "sleeping line", "wall_ns") / total(&json, "wall_ns"),
        1.0,
    );
}

#[test]
fn threads_that_never_run_while_attached_have_their_lines_and_rank_last() {
    let sandbox = waits();
    let _alone = alone();
    let target = sandbox
        .start(&format!("{AS_USER} ./waits crowd 10000"))
        .once_it_prints("running");
    for user in ["", AS_USER] {
        let flags = format!(
            "$JSON --wall --focus . --summary -T 1.5 -x {}",
            target.pid()
        );
        let json = sandbox.profile(&format!("rm -rf profile-*; {user} lineheat {flags}"));
        assert_near(&json, total(&json, "wall_ns"), 11.0 * elapsed(&json), 3.0);
        assert_near(
            &json,
            on(&sandbox, &json, "idle line", "blocked_ns"),
            8.0 * elapsed(&json),
            8.0,
        );
        assert_near(
            &json,
            on(&sandbox, &json, "joining line", "blocked_ns"),
            elapsed(&json),
            8.0,
        );
        let summary = json
            .outcome
            .prints("blocked for 99% of it")
            .prints("sleeping line");
        assert!(
            !summary.stdout.contains("idle line")
                && !json.value.to_string().contains("critical_ns"),
            "{json}"
        );
    }
}

#[test]
fn a_wait_that_outlasts_the_recording_is_counted_to_its_end() {
    let sandbox = waits();
    let _alone = alone();
    let json = sandbox.profile("lineheat $JSON --wall --focus . -T 0.45 -- ./waits mutex");
    assert_near(
        &json,
        on(&sandbox, &json, "holding line", "blocked_ns"),
        elapsed(&json),
        40.0,
    );
    json.outcome.says("the command had not ended");
}

#[test]
fn many_short_waits_add_up() {
    let sandbox = waits();
    let _alone = alone();
    let json = sandbox.profile("lineheat $JSON --wall --focus . -- ./waits ping-pong");
    assert_near(&json, total(&json, "wall_ns"), 2.0 * elapsed(&json), 15.0);
    assert_near(
        &json,
        on(&sandbox, &json, "short wait", "blocked_ns"),
        total(&json, "blocked_ns"),
        25.0,
    );
    // Each wait ends when the other process writes, so the path goes on in that process.
    let critical = on(&sandbox, &json, "short wait", "critical_ns");
    let wall = on(&sandbox, &json, "short wait", "wall_ns");
    let blocked = on(&sandbox, &json, "short wait", "blocked_ns");
    assert!(critical < wall - blocked / 2.0, "{json}");
}

#[test]
fn a_page_fault_is_on_the_line_that_touched_the_page() {
    let sandbox = waits();
    let json = sandbox.profile("lineheat $JSON --wall --focus . -- ./waits faults");
    let reported = row(&sandbox, &json, "faulting line")["reasons"]["page fault"]
        .as_f64()
        .unwrap()
        / MILLISECOND;
    assert_share(
        &json,
        100.0 * reported / total(&json, "kernel_ns"),
        40..=100,
    );
}

#[test]
fn rivals_for_one_cpu_wait_for_it() {
    let sandbox = Sandbox::built("stacks.c", "gcc -g -O2 stacks.c -o p");
    let one_cpu = "taskset -c $(taskset -cp $$ | grep -o '[0-9]*$')";
    let json = sandbox.profile(&format!(
        "lineheat $JSON --wall -- {one_cpu} sh -c './p & ./p & ./p & ./p; wait'"
    ));
    let in_program =
        |metric| json.sum(metric, |row| row["file"].to_string().contains("stacks.c")) as f64;
    assert!(in_program("runqueue_ns") > in_program("user_ns"), "{json}");
}
