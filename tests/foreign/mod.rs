//! Other profilers' files, against what their own tools make of them.

mod perf;
mod pprof;

use crate::support::{Random, Sandbox, corruption_rounds};
use serde_json::Value;

/// A parser's most fragile input is in this many bytes at the start of a file.
const HEADER_BYTES: usize = 600;

/// Returns every row of `lineheat report ARGUMENTS`, as JSON.
fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    sandbox
        .sh(&format!(
            "lineheat report --top 0 --format json {arguments}"
        ))
        .stdout_json()
}

/// Changes a few bytes in each of many copies of `file`. Each copy must be read or refused, without a crash.
fn assert_survives_damage(sandbox: &Sandbox, file: &str) {
    let original = std::fs::read(sandbox.path(file)).unwrap();
    let mut random = Random::new();
    for round in 0..corruption_rounds(30) {
        let range = if round % 3 == 0 {
            original.len().min(HEADER_BYTES)
        } else {
            original.len()
        };
        let mut bytes = original.clone();
        for _ in 0..1 + round % 8 {
            bytes[random.below(range)] = random.hostile_byte();
        }
        sandbox.write("damaged", bytes);
        let outcome = sandbox.run("lineheat report damaged --by module");
        assert!(outcome.status <= 1, "round {round}: {outcome}");
    }
}
