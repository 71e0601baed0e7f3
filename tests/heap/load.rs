//! Targets that allocate flat out.

use super::{assert_calm, attach, built, metric, on_line, result, total};
use crate::support::{Json, Sandbox, wait_until};
use rustix::process::Signal;

fn on_marked(sandbox: &Sandbox, json: &Json, metric: &str) -> [u64; 2] {
    ["// direct", "// copied"].map(|marker| on_line(json, metric, "churn.c", sandbox.line_of("churn.c", marker)))
}

#[test]
fn nothing_is_lost_when_the_target_outruns_lineheat() {
    let sandbox = built("churn.c");
    for command in ["lineheat heap", "lineheat heap -g", "taskset -c 0 lineheat heap -g"] {
        let json = sandbox.profile(&format!("{command} $JSON -- ./app 50000 4"));
        assert_eq!(on_marked(&sandbox, &json, "allocations"), [180_000, 20_000], "{json}");
        assert_eq!(on_marked(&sandbox, &json, "leaked_bytes"), [3600 * 200, 400 * 16], "{json}");
        assert_calm(&json.outcome);
    }
}

#[test]
fn a_stopped_lineheat_lets_the_target_go_on_and_counts_what_it_missed() {
    let sandbox = built("churn.c");
    let target = sandbox.start("./app 100000 1 stop");
    let stat = format!("/proc/{}/stat", target.pid());
    wait_until("it stops", || std::fs::read_to_string(&stat).unwrap().contains("(app) T"));
    let lineheat = attach(&sandbox, &target, "");
    lineheat.signal(Signal::STOP);
    target.signal(Signal::CONT);
    target.finish().succeeded();
    lineheat.signal(Signal::CONT);
    let json = result(&sandbox, lineheat);
    // Starting the thread takes one more.
    assert_eq!(total(&json, "allocations"), 100_001, "{json}");
    assert!(json.unattributed("lost") > 50_000, "{json}");
    assert_ne!(metric(&json, "allocated_bytes")["unattributed"]["lost"], 0);
    json.outcome.says("of 100,001 allocations were lost").says("frees were lost");
}

#[test]
fn a_sample_is_scaled_to_an_estimate() {
    let sandbox = built("churn.c");
    let json = sandbox.profile("lineheat heap --sample-bytes 1000 $JSON -- ./app 400000 1");
    json.outcome.says("estimated from one sample in 1,000 bytes");
    // The lines get about 72,000 and 640 samples; each bound is five standard deviations or more.
    for (metric, expected) in [("allocations", [360_000.0, 40_000.0]), ("allocated_bytes", [72e6, 640e3])] {
        for ((estimate, truth), bound) in on_marked(&sandbox, &json, metric).into_iter().zip(expected).zip([0.03, 0.2])
        {
            assert!((estimate as f64 / truth - 1.0).abs() < bound, "{metric}: {estimate} for {truth}");
        }
    }
    assert!((100_000..270_000).contains(&on_marked(&sandbox, &json, "leaked_bytes")[0]), "{json}");
    assert_eq!(on_marked(&sandbox, &json, "temporary"), [0, 0], "{json}");
}

#[test]
fn an_estimate_is_marked_and_has_noise() {
    let sandbox = built("churn.c");
    let run = "lineheat heap --sample-bytes 100000";
    let json = sandbox.profile(&format!("{run} --save one -- ./app 20000 1; {run} --save two $JSON -- ./app 22000 1"));
    assert_eq!(metric(&json, "allocated_bytes")["estimated"], true, "{json}");
    sandbox.sh("lineheat report one").prints("allocated_bytes: ~").says("estimated from one sample in 100,000 bytes");
    // Some forty samples on each side cannot tell a tenth more.
    sandbox.sh("lineheat diff one two --fail-above 0").prints("within the noise of");
}
