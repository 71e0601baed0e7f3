//! `compare`, and counting instructions.

use crate::{
    sampling::plain,
    support::{AHEAD, AS_USER, Sandbox},
};
use serde_json::Value;

#[test]
fn the_commands_take_turns_and_an_added_sleep_trips() {
    let sandbox = plain();
    for user in ["", AS_USER] {
        let commands = "'./p 40; echo a | tee -a turns' './p 40; sleep 0.4; echo b | tee -a turns'";
        let outcome = sandbox.run(&format!(
            "rm -f turns; {AHEAD} {user} lineheat compare --format json --fail-above 10 {commands}"
        ));
        assert_eq!(outcome.says("grew by").status, 3, "{outcome}");
        let json: Value = serde_json::from_str(&outcome.stdout).unwrap();
        let runs = json["runs"]["after"].as_u64().unwrap() as usize;
        assert!(runs >= 5 && json["noise_from"] == "runs", "{json}");
        assert_eq!(sandbox.read("turns"), "a\nb\n".repeat(runs));
    }
    assert!(!sandbox.path("lineheat.data").exists());
}

#[test]
fn one_slow_run_is_no_regression() {
    let second = "test -e once || { touch once; sleep 1; }; ./p 40";
    let outcome = plain().sh(&format!(
        "{AHEAD} lineheat compare --repeat 5 --fail-above 10 './p 40' '{second}'"
    ));
    outcome
        .prints("within the noise")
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
    let total =
        |after| serde_json::from_str::<Value>(&diff(after).stdout).unwrap()["total"].clone();
    assert_eq!((diff("b").status, diff("c").status), (0, 3));
    assert_eq!(
        (&total("b")["before"], &total("c")["noise"]),
        (&total("b")["after"], &0.into())
    );
}
