//! Wall time, with `--wall` and `record`.
//!
//! The arithmetic is tested exactly in `lineheat_analysis::derive`. These tests check that the kernel's
//! side reports what really happened. Those that compare times run alone.

mod event_log;
mod outputs;
mod threads;
mod wakers;

use crate::support::{Json, Sandbox};
use serde_json::Value;

const MILLISECOND: f64 = 1e6;

fn waits() -> Sandbox {
    Sandbox::built("waits.c", "gcc -g -O2 waits.c -o waits -pthread")
}

/// Returns the row of the line of `waits.c` that holds `marker`.
#[track_caller]
fn row<'a>(sandbox: &Sandbox, json: &'a Json, marker: &str) -> &'a Value {
    let line = sandbox.line_of("waits.c", marker);
    let found = json
        .rows()
        .find(|row| row["line"] == line && row["file"].to_string().contains("waits.c"));
    found.unwrap_or_else(|| panic!("no row for the {marker} in {json}"))
}

/// Returns a metric's milliseconds on the line that holds `marker`.
#[track_caller]
fn on(sandbox: &Sandbox, json: &Json, marker: &str, metric: &str) -> f64 {
    row(sandbox, json, marker)["values"][metric]
        .as_f64()
        .unwrap()
        / MILLISECOND
}

/// Returns a metric's total in milliseconds.
#[track_caller]
fn total(json: &Json, name: &str) -> f64 {
    let metric = json.value["metrics"]
        .as_array()
        .unwrap()
        .iter()
        .find(|metric| metric["name"] == name);
    metric.unwrap_or_else(|| panic!("no {name} in {json}"))["total"]
        .as_f64()
        .unwrap()
        / MILLISECOND
}

/// Returns the length of the run in milliseconds.
fn elapsed(json: &Json) -> f64 {
    json.value["elapsed_ns"].as_f64().unwrap() / MILLISECOND
}

#[track_caller]
fn assert_near(json: &Json, value: f64, expected: f64, percent: f64) {
    assert!(
        (value - expected).abs() <= expected * percent / 100.0,
        "{value:.1} is not near {expected:.1}: {json}"
    );
}
