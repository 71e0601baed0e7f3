//! Regression gates: `compare`, and `diff` of repeated runs or of instruction counts.

use crate::{
    sampling::plain,
    support::{AS_USER, Sandbox},
};
use serde_json::json;

#[test]
fn the_commands_take_turns() {
    let sandbox = Sandbox::with(&[]);
    for user in ["", AS_USER] {
        let commands = "'echo a | tee -a turns' 'echo b | tee -a turns'";
        let json = sandbox
            .sh(&format!(
                "rm -f turns; {user} lineheat compare --format json {commands}"
            ))
            .stdout_json();
        assert_eq!(json["runs"], json!({"before": 5, "after": 5}), "{json}");
        assert_eq!(json["noise_from"], "runs", "{json}");
        assert_eq!(sandbox.read("turns"), "a\nb\n".repeat(5));
    }
    assert!(!sandbox.path("lineheat.data").exists());
}

#[test]
fn an_added_sleep_is_a_regression() {
    Sandbox::with_recorded(&["steady-runs", "added-sleep"])
        .run("lineheat diff steady-runs added-sleep --fail-above 10")
        .prints("87.4 ms to 492.3 ms")
        .prints("beyond the noise of ±13.1 ms")
        .says("grew by 463.1%")
        .exits_with(3);
}

#[test]
fn one_slow_run_is_no_regression() {
    Sandbox::with_recorded(&["steady-runs", "one-slow-run"])
        .sh("lineheat diff steady-runs one-slow-run --fail-above 10")
        .prints("70.1 ms to 274.5 ms")
        .prints("within the noise of ±764.1 ms")
        .says("the runs differ too much to rule out a rise of 10%");
}

#[test]
fn a_command_that_fails_is_not_judged() {
    let outcome = plain().run("lineheat compare true 'test ! -e once && touch once'");
    outcome.refuses(1, "the second command exited with 1 in run 2 of 5");
}

#[test]
fn instructions_make_a_gate_with_no_noise() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("echo 'int main() { for (volatile int i = 0; i < N; i++); }' > n.c
        for run in a:100000 b:100000 c:101000; do gcc -g -static -DN=${run#*:} n.c -o p; lineheat memtrace --save ${run%:*} -- ./p; done");
    let diff = |after: &str| {
        sandbox.run(&format!(
            "lineheat diff a {after} --metric instructions --fail-above 0 --format json"
        ))
    };
    let unchanged = diff("b").succeeded().stdout_json();
    assert_eq!(unchanged["total"]["before"], unchanged["total"]["after"]);
    let slower = diff("c").exits_with(3).stdout_json();
    assert_eq!(slower["total"]["noise"], 0);
}
