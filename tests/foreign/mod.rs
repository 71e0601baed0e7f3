//! Other profilers' files, against what their own tools make of them.

mod perf;
mod pprof;

use crate::support::Sandbox;
use serde_json::Value;

const PPROF: &str = "HOME=$PWD go tool pprof";

fn report(sandbox: &Sandbox, arguments: &str) -> Value {
    serde_json::from_str(
        &sandbox
            .sh(&format!(
                "lineheat report --top 0 --format json {arguments}"
            ))
            .stdout,
    )
    .unwrap()
}

/// Changes a few bytes of `file`, again and again. Each result must be read or refused.
fn assert_survives_damage(sandbox: &Sandbox, file: &str) {
    let whole = std::fs::read(sandbox.path(file)).unwrap();
    let mut seed = 7u64;
    let mut random = |below: usize| {
        seed = seed
            .wrapping_mul(6364136223846793005)
            .wrapping_add(1442695040888963407);
        (seed >> 33) as usize % below
    };
    for round in
        0..std::env::var("LINEHEAT_TEST_CORRUPTIONS").map_or(30, |rounds| rounds.parse().unwrap())
    {
        let mut bytes = whole.clone();
        for _ in 0..1 + round % 8 {
            let within = if round % 3 == 0 {
                whole.len().min(600)
            } else {
                whole.len()
            };
            bytes[random(within)] = [0, 0xff, 0x80, random(256) as u8][random(4)];
        }
        std::fs::write(sandbox.path("damaged"), bytes).unwrap();
        let outcome = sandbox.run("lineheat report damaged --by module");
        assert!(outcome.status <= 1, "round {round}: {outcome}");
    }
}
