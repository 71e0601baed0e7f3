//! `diff` follows edits, and tells change from noise.

use crate::support::{AS_USER, Sandbox};

/// The second version was built in another directory and sampled at another rate, neither of which is a change.
#[test]
fn a_slower_line_comes_first_though_it_has_moved() {
    let sandbox = Sandbox::with_recorded(&["version-1", "version-2"]);
    sandbox
        .run("lineheat diff version-1 version-2 --json out.json --fail-above 10")
        .prints("│-    for (long i = 0; i < 200000")
        .prints("│+    for (long i = 0; i < 1000000")
        .says("grew by 140.7%")
        .exits_with(3);

    let json = sandbox.read_json("out.json");
    let [changed, steady] = &json["lines"].as_array().unwrap()[..] else {
        panic!("{json}")
    };
    assert_eq!(changed["line_before"], 11, "{json}");
    assert_eq!(changed["line_after"], 14, "{json}");
    // These are 47 samples at 999 Hz, and 116 samples at 500 Hz.
    assert_eq!(changed["before"], 47_047_047, "{json}");
    assert_eq!(changed["after"], 232_000_000, "{json}");
    assert_eq!(changed["significant"], true, "{json}");
    assert_eq!(steady["significant"], false, "{json}");

    sandbox.sh("lineheat diff version-2 version-1 --fail-above 10");
    sandbox.sh("lineheat diff version-1 version-2 --fail-above 1000");
}

#[test]
fn two_runs_of_one_build_are_within_the_noise() {
    Sandbox::with_recorded(&["spin-300-a", "spin-300-b"])
        .sh("lineheat diff spin-300-a spin-300-b --fail-above 0")
        .prints("(+2.3%), within the noise of ±73.7 ms");
}

#[test]
fn different_events_are_not_compared() {
    Sandbox::with_recorded(&["version-1", "version-1-faults"])
        .run("lineheat diff version-1 version-1-faults")
        .refuses(1, "record both alike");
}

#[test]
fn a_merged_baseline_is_compared_run_for_run() {
    let sandbox = Sandbox::with_recorded(&["spin-300-a", "spin-300-b", "spin-300-c", "spin-600"]);
    sandbox.sh("lineheat merge spin-300-? -o baseline");
    sandbox
        .run("lineheat diff baseline spin-600 --fail-above 20 --json out.json")
        .prints("the mean of a run, from 3 before and 1 after")
        .exits_with(3);
    let json = sandbox.read_json("out.json");
    assert_eq!(json["total"]["before"], 301_634_968, "{json}");
    assert_eq!(json["total"]["after"], 609_609_609, "{json}");
}

#[test]
fn a_run_that_crashed_is_no_gain() {
    let sandbox = Sandbox::with_recorded(&["phases"]);
    sandbox
        .run("ulimit -c 0; lineheat --save crashed -- sh -c 'kill -SEGV $$'")
        .exits_with(139);
    sandbox
        .run("lineheat diff phases crashed --fail-above 10")
        .refuses(1, "killed by signal 11 (SIGSEGV)");
    sandbox
        .sh("lineheat diff phases crashed")
        .says("may not have done the same work");
}

/// The second recording has 837 samples in the kernel, which the first could not see.
#[test]
fn seeing_the_kernel_is_no_regression() {
    Sandbox::with_recorded(&["kernel-unseen", "kernel-seen"])
        .sh("lineheat diff kernel-unseen kernel-seen --fail-above 10")
        .prints("319.3 ms to 333.3 ms")
        .says("only user code is compared");
}

#[test]
fn a_recording_saves_whether_it_saw_the_kernel() {
    let sandbox = Sandbox::with(&[]);
    // The note appears only if one side has samples in the kernel, which is where this command works.
    let command = "dd if=/dev/zero of=/dev/null bs=1M count=10000";
    sandbox
        .sh(&format!(
            "{AS_USER} lineheat -p --save unseen -- {command}
             lineheat -p --save seen -- {command}
             lineheat diff unseen seen"
        ))
        .says("only user code is compared");
}
