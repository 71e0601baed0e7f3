//! The critical path reaches the work that a thread waited for, however it waited.

use super::{built, line};
use crate::{
    answer::first_line,
    support::{AS_USER, Outcome, alone},
};

/// Records a scenario, and asserts that the line with the marker is the first entry.
#[track_caller]
fn leads(scenario: &str, marker: &str) -> Outcome {
    let sandbox = built();
    let _alone = alone();
    let screen = sandbox.run(&format!(
        "unset OMP_WAIT_POLICY GOMP_SPINCOUNT; lineheat record -- ./p {scenario}"
    ));
    assert_ne!(screen.status, 77, "missing prerequisite: io_uring");
    assert_eq!(first_line(&screen), line(&sandbox, marker), "{screen}");
    screen
}

#[test]
fn through_a_loop_that_polls_a_flag() {
    leads("poll-flag", "awaited");
}

#[test]
fn through_a_parent_that_polls_for_its_child() {
    leads("poll-child", "awaited");
}

#[test]
fn through_a_progress_thread_that_is_joined_late() {
    leads("progress", "awaited");
}

#[test]
fn through_a_spin_loop() {
    leads("spin", "awaited");
}

#[test]
fn through_openmps_spinning() {
    leads("openmp", "heavy");
}

#[test]
fn through_a_pseudo_terminal() {
    leads("terminal", "awaited");
}

#[test]
fn through_io_uring_which_is_no_wait_for_a_disk() {
    let sandbox = built();
    leads("uring", "awaited");
    sandbox
        .sh("lineheat record -- ./p uring; lineheat report --metric blocked_ns --top 1")
        .prints("blocked in io_uring_enter")
        .never_prints("disk in io_uring_enter");
}

#[test]
fn without_bpf_the_working_thread_comes_first_and_no_gain_is_claimed() {
    let sandbox = built();
    let _alone = alone();
    let screen = sandbox.sh(&format!("{AS_USER} lineheat record -- ./p poll-flag"));
    let awaited = line(&sandbox, "awaited");
    assert_eq!(first_line(&screen), awaited, "{screen}");
    screen.never_says("⇒");
    let answer = sandbox
        .sh(&format!(
            "lineheat report --what-if {awaited} --format json"
        ))
        .stdout_json();
    assert!(answer["gain_ns"].is_null(), "{answer}");
    assert!(
        answer["only_bounds"]
            .as_str()
            .unwrap()
            .contains("without BPF"),
        "{answer}"
    );
}
