//! Every run of `--repeat` and `compare` gets the same standard input.

use crate::{sampling::plain, support::Sandbox};
use std::{
    io::Write,
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
};

/// The different lines of the file `sums`, and the number of all its lines.
fn distinct_sums(sandbox: &Sandbox) -> (String, usize) {
    (
        sandbox.sh("sort -u sums").stdout,
        sandbox.read("sums").lines().count(),
    )
}

#[test]
fn a_regression_on_piped_input_trips_the_gate() {
    let commands = "'read amount; ./p ${amount:-0}' 'read amount; ./p $((5 * ${amount:-0}))'";
    let outcome = plain().run(&format!(
        "echo 60 | lineheat compare --fail-above 10 {commands}"
    ));
    assert_eq!(outcome.says("grew by").status, 3, "{outcome}");
}

#[test]
fn long_endless_and_slow_pipes_are_the_same_for_each_run() {
    let sandbox = Sandbox::with(&[]);
    for (producer, reader) in [
        ("seq 300000", "cat"),
        ("yes", "head -c 200000"),
        ("(echo a; sleep 2; echo b)", "cat"),
    ] {
        let command = format!("{reader} | md5sum >> sums");
        let alone = sandbox
            .sh(&format!("set +o pipefail; {producer} | {reader} | md5sum"))
            .stdout;
        let json = sandbox.profile(&format!(
            "rm -f sums; set +o pipefail; {producer} | lineheat record $JSON --repeat 3 -c '{command}'"
        ));
        let (sums, runs) = distinct_sums(&sandbox);
        assert!(
            sums == alone && runs >= 3,
            "{sums} in {runs} runs of {json}"
        );
        assert_eq!(json.value["runs"].as_array().unwrap().len(), 3);
    }
}

#[test]
fn a_run_that_waited_for_its_input_is_taken_again() {
    let sandbox = Sandbox::with(&[]);
    let producer = "(until [ -e started ]; do sleep 0.1; done; sleep 1; echo late)";
    let outcome = sandbox.sh(&format!(
        "{producer} | COLUMNS=200 lineheat record --repeat 2 -c 'touch started; cat'"
    ));
    assert_eq!(
        outcome
            .says("so it was taken again")
            .says("mean of 2 runs")
            .stdout,
        "late\n".repeat(3)
    );
}

#[test]
fn a_socket_is_the_same_for_each_run() {
    let sandbox = Sandbox::with(&[]);
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    ours.write_all(b"data\n").unwrap();
    ours.shutdown(Shutdown::Write).unwrap();
    let output = sandbox
        .command("lineheat record --repeat 2 -- cat")
        .stdin(OwnedFd::from(theirs))
        .output()
        .unwrap();
    assert_eq!(output.stdout, b"data\ndata\n");
}

#[test]
fn input_that_no_run_reads_is_left_for_the_next_command() {
    let outcome = Sandbox::with(&[]).sh("echo rest | (lineheat record --repeat 2 -- true; cat)");
    assert_eq!(outcome.stdout, "rest\n");
}

#[test]
fn a_pipe_that_is_an_argument_is_refused() {
    let sandbox = Sandbox::with(&[]);
    sandbox
        .run("lineheat record --repeat 2 -- cat <(echo once)")
        .refuses(2, "only the first run could read");
    sandbox.sh("lineheat record --repeat 2 -- tee >(cat)");
}
