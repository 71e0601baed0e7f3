//! Calls that belong to a goroutine or a future, and not to a thread.

use super::{COPY_LIBC, MILLISECOND, Timed, built};
use crate::support::{Sandbox, number};
use serde_json::Value;

const GOROUTINES: &str = "timed_goroutines.go";
const FUTURES: &str = "timed_futures.rs";
/// The time between two polls in `timed_futures.rs`.
const TICK: u64 = 5 * MILLISECOND;

fn futures(flags: &str) -> Sandbox {
    Sandbox::built(
        FUTURES,
        &format!(
            "{COPY_LIBC}; rustc --edition 2024 {flags} -Clink-arg=-Wl,-rpath,$PWD/lib {FUTURES} -o p"
        ),
    )
}

/// Returns the figures for the whole calls of the first timed function.
fn whole_calls<'a>(timed: &'a Timed) -> &'a Value {
    &timed.json.value["functions"][0]
}

/// Returns the number of runs or calls that were not seen to end.
fn untimed(figures: &Value) -> u64 {
    figures["untimed"].as_u64().unwrap_or(0)
}

/// Asserts that a percentile is at least `minimum`, within the histogram's accuracy.
#[track_caller]
fn assert_at_least(percentile: &Value, minimum: u64, timed: &Timed) {
    assert!(number(percentile) >= minimum - minimum / 10, "{timed}");
}

/// Times a function of `timed_goroutines.go` in the case of the same name, and asserts that the
/// program computes what it does without probes.
fn time_go_case<'a>(sandbox: &'a Sandbox, name: &str, flags: &str) -> Timed<'a> {
    let expected = sandbox.sh(&format!("./p {name}")).stdout;
    let arguments = format!("{flags} -f main.{name} -- ./p {name}");
    let timed = Timed::run(sandbox, GOROUTINES, &arguments);
    assert_eq!(timed.json.outcome.stdout, expected);
    timed
}

#[test]
fn the_systems_go_is_timed_by_goroutine() {
    check_goroutines("go");
}

#[test]
fn a_current_go_is_timed_by_goroutine() {
    let go = std::env::var("LINEHEAT_TEST_CURRENT_GO")
        .expect("LINEHEAT_TEST_CURRENT_GO must name the `go` of a current release");
    check_goroutines(&go);
}

/// The checks share a sandbox, since a current Go compiles its standard library in each.
fn check_goroutines(go: &str) {
    let go = format!("GOCACHE=$PWD/.cache {go}");
    let sandbox = Sandbox::built(GOROUTINES, &format!("{go} build -o p {GOROUTINES}"));
    a_goroutines_wait_is_on_its_line(&sandbox);
    a_call_survives_the_growth_of_its_stack(&sandbox, true);
    a_hundred_thousand_goroutines_can_be_in_a_call(&sandbox);
    an_abandoned_call_does_not_disturb_the_next_goroutine(&sandbox);
    preemption_and_collection_change_neither_counts_nor_results(&sandbox);
    sandbox.sh(&format!("{go} build -gcflags='-N -l' -o p {GOROUTINES}"));
    a_call_survives_the_growth_of_its_stack(&sandbox, false);
    c_code_in_a_go_program_is_timed_by_thread(&sandbox, &go);
}

fn a_goroutines_wait_is_on_its_line(sandbox: &Sandbox) {
    let timed = time_go_case(sandbox, "handle", "");
    timed.has(
        400,
        &[
            ("handle starts", 400),
            ("before the sleep", 400),
            ("sleep", 40),
            ("yield", 400),
            ("after the yield", 400),
        ],
    );
    timed.json.outcome.says("was called 400 times.");
    assert!(timed.json.rows().all(|row| untimed(row) == 0), "{timed}");
    assert_eq!(untimed(whole_calls(&timed)), 0, "{timed}");
    assert!(timed.average("sleep") >= 19 * MILLISECOND, "{timed}");
    assert_at_least(&whole_calls(&timed)["p99_ns"], 20 * MILLISECOND, &timed);
}

fn a_call_survives_the_growth_of_its_stack(sandbox: &Sandbox, is_optimised: bool) {
    let timed = time_go_case(sandbox, "descend", "");
    timed.has(
        1000,
        &[
            ("descend starts", 1000),
            ("at the bottom", 10),
            ("recurse", 990),
        ],
    );
    assert_eq!(untimed(whole_calls(&timed)), 0, "{timed}");
    assert_at_least(&timed.row("recurse")["median_ns"], 5 * MILLISECOND, &timed);
    let is_in_doubt = timed.row("recurse")["count_in_doubt"] == true;
    assert_eq!(is_in_doubt, is_optimised, "{timed}");
}

fn a_hundred_thousand_goroutines_can_be_in_a_call(sandbox: &Sandbox) {
    let timed = Timed::run(sandbox, GOROUTINES, "-f main.gather -- ./p crowd");
    timed.has(100_000, &[("wait for all", 100_000)]);
    assert_eq!(untimed(whole_calls(&timed)), 0, "{timed}");
}

fn an_abandoned_call_does_not_disturb_the_next_goroutine(sandbox: &Sandbox) {
    // With a probe on each line, the instruction that faults is one that the kernel steps.
    for flags in ["", "--every-line"] {
        let timed = time_go_case(sandbox, "abandon", flags);
        timed.has(90, &[("exit the goroutine", 30), ("survived", 30)]);
        assert_eq!(untimed(whole_calls(&timed)), 60, "{timed}");
    }
}

fn preemption_and_collection_change_neither_counts_nor_results(sandbox: &Sandbox) {
    let timed = time_go_case(sandbox, "mix", "--every-line");
    timed.has(8000, &[("mix starts", 8000), ("mix in", 32_000)]);
    assert_eq!(untimed(whole_calls(&timed)), 0, "{timed}");
}

fn c_code_in_a_go_program_is_timed_by_thread(sandbox: &Sandbox, go: &str) {
    let source = r#"package main
        /*
        #include <unistd.h>
        __attribute__((noinline)) int doze(int length) {
            usleep(length); // in C
            return length;
        }
        */
        import "C"
        //go:noinline
        func rest() {
            C.doze(2000) // in Go
        }
        func main() {
            for round := 0; round < 20; round++ {
                rest()
            }
        }"#;
    sandbox.write("p.go", source);
    sandbox.sh(&format!(
        "{COPY_LIBC}; CGO_ENABLED=1 CC=gcc {go} build -ldflags \"-r $PWD/lib\" -o p p.go"
    ));
    let timed = Timed::run(sandbox, "p.go", "-f doze -f main.rest -- ./p");
    timed.has(40, &[("in C", 20), ("in Go", 20)]);
    for marker in ["in C", "in Go"] {
        assert_at_least(&timed.row(marker)["median_ns"], 2 * MILLISECOND, &timed);
    }
}

#[test]
fn an_async_call_lasts_from_its_first_poll_to_its_completion() {
    for flags in [
        "-g",
        "-g -O",
        "-g -O -Clto=fat",
        "-g -Csplit-debuginfo=unpacked",
    ] {
        let sandbox = futures(flags);
        let timed = Timed::run(&sandbox, FUTURES, "-f handle -- ./p handle");
        timed.has(
            20,
            &[
                ("handle starts", 20),
                ("before the waits", 20),
                ("long wait", 20),
                ("in the loop", 60),
                ("short wait", 60),
                ("no wait", 20),
            ],
        );
        timed.json.outcome.says("handle was called 20 times.");
        assert_eq!(untimed(whole_calls(&timed)), 0, "{timed}");
        assert_at_least(&whole_calls(&timed)["median_ns"], 7 * TICK, &timed);
        assert_at_least(&timed.row("long wait")["median_ns"], 4 * TICK, &timed);
        assert_at_least(&timed.row("short wait")["median_ns"], TICK, &timed);
        assert!(
            timed.average("no wait") < timed.average("short wait"),
            "{timed}"
        );
    }
}

#[test]
fn a_wait_is_the_self_time_of_the_innermost_timed_future() {
    let sandbox = futures("-g");
    let timed = Timed::run(&sandbox, FUTURES, "-f serve -f handle -- ./p serve");
    timed.has(20, &[("wait for handle", 10), ("long wait", 10)]);
    let outer = timed.row("wait for handle");
    assert_at_least(&outer["inclusive_time_ns"], 10 * 4 * TICK, &timed);
    assert!(
        timed.average("wait for handle") < timed.average("long wait") / 2,
        "{timed}"
    );
}

#[test]
fn a_dropped_future_adds_nothing_to_the_next_at_its_address() {
    for flags in ["-g", "-g -O"] {
        let sandbox = futures(flags);
        let timed = Timed::run(&sandbox, FUTURES, "-f handle -- ./p cancel");
        timed.has(2, &[("long wait", 2), ("no wait", 1)]);
        assert_eq!(untimed(whole_calls(&timed)), 1, "{timed}");
        assert_eq!(untimed(timed.row("long wait")), 1, "{timed}");
        let by_own_clock: u64 = timed.json.outcome.stdout.trim().parse().unwrap();
        let measured = number(&whole_calls(&timed)["time_ns"]);
        assert!((4 * TICK..=by_own_clock).contains(&measured), "{timed}");
    }
}

#[test]
fn without_types_polls_are_not_passed_off_as_calls() {
    let sandbox = futures("-Cdebuginfo=line-tables-only");
    let timed = Timed::run(&sandbox, FUTURES, "-f handle -- ./p handle");
    timed.has(160, &[("in the loop", 60)]);
    assert_eq!(whole_calls(&timed)["resumed"], true, "{timed}");
    let outcome = &timed.json.outcome;
    outcome
        .says("build with debug = true")
        .says("was resumed")
        .says("Each resumption:")
        .says("Time spent suspended is left out");
}

#[test]
fn an_inlined_async_function_names_its_host() {
    let source = "use std::{hint::black_box, pin::Pin, task::{Context, Waker}};
        async fn inner(wait: Pin<Box<dyn Future<Output = ()>>>) {
            wait.await;
            std::thread::yield_now();
        }
        async fn outer() {
            inner(black_box(Box::pin(async {}))).await;
        }
        fn main() {
            let mut future: Pin<Box<dyn Future<Output = ()>>> = black_box(Box::pin(outer()));
            while future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
        }";
    let sandbox = built("p.rs", source, "rustc --edition 2024 -g -O p.rs");
    let timed = Timed::run(&sandbox, "p.rs", "-f p::inner -- ./p");
    let outcome = &timed.json.outcome;
    outcome
        .says("it is inlined into p::outer")
        .says("was resumed");
}
