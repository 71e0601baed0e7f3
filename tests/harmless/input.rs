//! Every run of `--repeat` and `compare` gets the same standard input.

use crate::support::Sandbox;
use std::{
    io::Write,
    net::Shutdown,
    os::{fd::OwnedFd, unix::net::UnixStream},
};

#[test]
fn both_commands_of_a_comparison_get_the_piped_input() {
    let sandbox = Sandbox::with(&[]);
    sandbox.sh("echo word | lineheat compare --repeat 3 'cat >> first' 'cat >> second'");
    for file in ["first", "second"] {
        // A run that had to wait for its input is taken again, so there may be a fourth.
        let read = sandbox.read(file);
        assert!(
            [3, 4].map(|runs| "word\n".repeat(runs)).contains(&read),
            "{read:?} in {file}"
        );
    }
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
        let expected = sandbox
            .sh(&format!("set +o pipefail; {producer} | {reader} | md5sum"))
            .stdout;
        let json = sandbox.profile(&format!(
            "rm -f sums; set +o pipefail; {producer} | lineheat record $JSON --repeat 3 -c '{command}'"
        ));
        assert_eq!(sandbox.sh("sort -u sums").stdout, expected, "{json}");
        assert!(sandbox.read("sums").lines().count() >= 3, "{json}");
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
