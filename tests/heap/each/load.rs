//! Targets that allocate flat out.

use super::{
    super::{built, metric, on_marked},
    HEAP,
};
use crate::support::{Json, Sandbox};

fn on_both(sandbox: &Sandbox, json: &Json, metric: &str) -> [u64; 2] {
    ["// direct", "// copied"].map(|marker| on_marked(sandbox, json, metric, "churn.c", marker))
}

#[test]
fn nothing_is_lost_when_the_target_outruns_lineheat() {
    let sandbox = built("churn.c");
    for command in [
        HEAP.to_owned(),
        format!("{HEAP} -g"),
        format!("taskset -c 0 {HEAP} -g"),
    ] {
        let json = sandbox.profile(&format!("{command} $JSON -- ./app 50000 4"));
        assert_eq!(
            on_both(&sandbox, &json, "allocations"),
            [180_000, 20_000],
            "{json}"
        );
        assert_eq!(
            on_both(&sandbox, &json, "leaked_bytes"),
            [3600 * 200, 400 * 16],
            "{json}"
        );
        json.outcome.never_says("warning");
    }
}

#[test]
fn a_sample_is_scaled_to_an_estimate() {
    let sandbox = built("churn.c");
    let json = sandbox.profile(&format!(
        "{HEAP} --sample-bytes 1000 $JSON -- ./app 400000 1"
    ));
    json.outcome
        .says("estimated from one sample in 1,000 bytes");
    // The lines get about 72,000 and 640 samples; each bound is five standard deviations or more.
    for (metric, marker, truth, tolerance) in [
        ("allocations", "// direct", 360_000.0, 0.03),
        ("allocations", "// copied", 40_000.0, 0.2),
        ("allocated_bytes", "// direct", 72e6, 0.03),
        ("allocated_bytes", "// copied", 640e3, 0.2),
    ] {
        let estimate = on_marked(&sandbox, &json, metric, "churn.c", marker) as f64;
        assert!(
            (estimate / truth - 1.0).abs() < tolerance,
            "{metric}: {estimate} for {truth}"
        );
    }
    assert!(
        (100_000..270_000).contains(&on_both(&sandbox, &json, "leaked_bytes")[0]),
        "{json}"
    );
    assert_eq!(on_both(&sandbox, &json, "temporary"), [0, 0], "{json}");
}

#[test]
fn an_estimate_is_marked_and_has_noise() {
    let sandbox = built("churn.c");
    let run = format!("{HEAP} --sample-bytes 100000");
    let json = sandbox.profile(&format!(
        "{run} --save one -- ./app 20000 1; {run} --save two $JSON -- ./app 22000 1"
    ));
    assert_eq!(
        metric(&json, "allocated_bytes")["estimated"],
        true,
        "{json}"
    );
    sandbox
        .sh("lineheat report one")
        .prints("allocated_bytes: ~")
        .says("estimated from one sample in 100,000 bytes");
    // Some forty samples on each side cannot tell a tenth more.
    sandbox
        .sh("lineheat diff one two --fail-above 0")
        .prints("within the noise of");
}
