//! `report --what-if`, on recorded event logs.

use super::{line, recorded};
use crate::support::Sandbox;
use serde_json::Value;

fn ask(sandbox: &Sandbox, profile: &str, cuts: &[&str]) -> Value {
    let flags = String::from_iter(cuts.iter().map(|cut| format!(" --what-if {cut}")));
    sandbox
        .sh(&format!("lineheat report {profile} --format json{flags}"))
        .stdout_json()
}

/// Asserts that a gain is within 5 ms of the truth, and that its range holds the truth.
#[track_caller]
fn assert_gain(answer: &Value, milliseconds: f64) {
    let [gain, low, high] =
        ["gain_ns", "low_ns", "high_ns"].map(|field| answer[field].as_f64().unwrap() / 1e6);
    assert!(
        (gain - milliseconds).abs() < 5.0 && (low..=high).contains(&milliseconds),
        "{answer}"
    );
}

#[test]
fn a_line_a_function_a_part_and_several_changes_each_have_their_gain() {
    let sandbox = recorded(&["gains-tie"]);
    let longer = line(&sandbox, "longer");
    let answer = ask(&sandbox, "gains-tie", &[&longer]);
    assert_gain(&answer, 60.0);
    assert_eq!(answer["elapsed_ns"].as_u64().unwrap() / 10_000_000, 60);
    assert_eq!(
        answer["rows"][0]["line"],
        sandbox.line_of("gains.c", "// shorter")
    );
    assert_eq!(answer["rows"][0]["function"], "shorter_branch");

    assert_gain(&ask(&sandbox, "gains-tie", &[&format!("{longer}=5")]), 30.0);
    assert_gain(&ask(&sandbox, "gains-tie", &[&format!("{longer}=0")]), 0.0);
    assert_gain(&ask(&sandbox, "gains-tie", &["shorter_branch"]), 0.0);
    assert_gain(
        &ask(
            &sandbox,
            "gains-tie",
            &["longer_branch=50%", "shorter_branch=50"],
        ),
        300.0,
    );
    // A wait for another thread is no time of the waiting line's own.
    assert_gain(
        &ask(&sandbox, "gains-tie", &[&line(&sandbox, "joins")]),
        0.0,
    );
}

#[test]
fn every_format_has_the_line_that_would_limit_the_run() {
    let sandbox = recorded(&["gains-tie"]);
    for format in ["text", "markdown"] {
        sandbox
            .sh(&format!(
                "lineheat report gains-tie --what-if longer_branch --format {format}"
            ))
            .prints("ms sooner")
            .prints(&line(&sandbox, "shorter"));
    }
}

#[test]
fn a_question_that_has_no_answer_gets_one_clear_error() {
    let sandbox = recorded(&["gains-tie", "gains-alone", "callers"]);
    let longer = sandbox.line_of("gains.c", "// longer");
    let refusals = [
        (
            "gains-tie --what-if gains.c:1=101".to_owned(),
            2,
            "from 0 to 100".to_owned(),
        ),
        (
            "gains-tie --what-if gains.c:1=-5".to_owned(),
            2,
            "from 0 to 100".to_owned(),
        ),
        (
            "gains-tie --what-if tie --to 1".to_owned(),
            2,
            "a whole run".to_owned(),
        ),
        (
            "gains-tie --what-if branch".to_owned(),
            1,
            "try longer_branch".to_owned(),
        ),
        (
            "gains-tie --what-if ins.c:3".to_owned(),
            1,
            "no source file of this profile ends with ins.c".to_owned(),
        ),
        (
            format!("gains-tie --what-if gains.c:{}", longer + 1),
            1,
            format!("that have some are {longer},"),
        ),
        (
            format!("gains-alone --what-if {}", line(&sandbox, "calls")),
            1,
            "try --what-if 'work'".to_owned(),
        ),
        (
            "callers --what-if main".to_owned(),
            1,
            "the profile has no event log".to_owned(),
        ),
    ];
    for (arguments, status, words) in refusals {
        sandbox
            .run(&format!("lineheat report {arguments}"))
            .exits_with(status)
            .says(&words);
    }
}
