//! `diff` follows edits, and tells change from noise.

use crate::{
    sampling::{phases, plain},
    support::{AS_USER, Sandbox},
};
use serde_json::Value;

fn versions() -> Sandbox {
    Sandbox::built(
        "versions.c",
        "gcc -g -O2 versions.c -o old; lineheat --save before -- ./old",
    )
}

#[test]
fn a_slower_line_comes_first_though_it_has_moved() {
    let sandbox = versions();
    let line = sandbox.line_of("versions.c", "changing line");
    // Built in another directory and sampled at another rate, neither of which is a change.
    sandbox
        .sh("mkdir new; (echo; echo; echo '/* news */'; sed 's/i < 200000/i < 1000000/' versions.c) > new/versions.c
                cd new; gcc -g -O2 versions.c -o new; lineheat -e 'timer.hz(500)' --save ../after -- ./new");
    let outcome = sandbox.run("lineheat diff before after --json out.json --fail-above 10");
    assert_eq!(
        outcome
            .prints("│-    for (long i = 0; i < 200000")
            .prints("│+    for (long i = 0; i < 1000000")
            .says("grew by")
            .status,
        3
    );

    let json: Value = serde_json::from_str(&sandbox.read("out.json")).unwrap();
    let [first, rest @ ..] = &json["lines"].as_array().unwrap()[..] else {
        panic!("{json}")
    };
    assert_eq!(
        (
            &first["line_before"],
            &first["line_after"],
            &first["significant"]
        ),
        (&line.into(), &(line + 3).into(), &true.into())
    );
    assert!(
        (3.0..8.0)
            .contains(&(first["after"].as_f64().unwrap() / first["before"].as_f64().unwrap())),
        "{json}"
    );
    assert!(
        !rest.is_empty() && rest.iter().all(|line| line["significant"] == false),
        "{json}"
    );
    sandbox.sh(
        "lineheat diff after before --fail-above 10; lineheat diff before after --fail-above 1000",
    );
}

#[test]
fn two_runs_of_one_build_do_not_trip() {
    let sandbox = Sandbox::built(
        "a.c",
        "gcc -g -O2 a.c -o p; for run in one two; do lineheat --save $run -- ./p 300; done",
    );
    sandbox
        .sh("lineheat diff one two --fail-above 0")
        .prints("within the noise of");
}

#[test]
fn different_events_are_not_compared() {
    let sandbox = versions();
    sandbox
        .run("lineheat -e page-faults --save after -- ./old > log 2>&1; lineheat diff before after")
        .refuses(1, "record both alike");
}

#[test]
fn a_merged_baseline_is_compared_run_for_run() {
    let sandbox = plain();
    sandbox.sh("for run in 1 2 3; do lineheat --save $run -- ./p 300; done; lineheat merge 1 2 3 -o baseline");
    let outcome =
        sandbox.run("lineheat --save after -- ./p 600; lineheat diff baseline after --fail-above 20 --json out.json");
    assert_eq!(
        outcome
            .prints("the mean of a run, from 3 before and 1 after")
            .status,
        3,
        "{outcome}"
    );
    let json: Value = serde_json::from_str(&sandbox.read("out.json")).unwrap();
    assert!((1.5..2.7).contains(
        &(json["total"]["after"].as_f64().unwrap() / json["total"]["before"].as_f64().unwrap())
    ));
}

#[test]
fn a_run_that_crashed_is_no_gain() {
    let sandbox = phases();
    sandbox.sh("ulimit -c 0; lineheat --save before -- ./phases naps; lineheat --save after -- ./phases crash || true");
    sandbox
        .run("lineheat diff before after --fail-above 10")
        .refuses(1, "killed by signal 11 (SIGSEGV)");
    sandbox
        .sh("lineheat diff before after")
        .says("may not have done the same work");
}

#[test]
fn seeing_the_kernel_is_no_regression() {
    let sandbox = plain();
    let run = "-c './p 300; dd if=/dev/zero of=/dev/null bs=1M count=30000'";
    let json = sandbox.profile(&format!(
        "{AS_USER} lineheat -p --save before {run}; lineheat $JSON --save after {run}"
    ));
    assert!(
        json.unattributed("kernel") * 2 > json.sum("timer.profile", |_| true),
        "{json}"
    );
    sandbox
        .sh("lineheat diff before after --fail-above 40")
        .says("only user code is compared");
}
