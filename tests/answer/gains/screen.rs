//! The screen's order and remarks, on recorded event logs.

use super::{line, recorded};
use crate::answer::{place_of_entry, row_with};

/// Returns the places of a screen's entries, in order.
fn places(screen: &str) -> Vec<&str> {
    screen.lines().filter_map(place_of_entry).collect()
}

#[test]
fn a_near_tie_names_the_next_limit_and_what_both_gain_together() {
    let sandbox = recorded(&["gains-tie"]);
    let screen = sandbox.sh("lineheat report gains-tie --summary").stdout;
    let shorter = line(&sandbox, "shorter");
    assert_eq!(places(&screen)[0], line(&sandbox, "longer"));
    row_with(
        &screen,
        &[
            "⇒ removing it would gain only ~10% (",
            &format!("then {shorter} limits the run"),
        ],
    );
    row_with(
        &screen,
        &[&format!("⇒ together with {shorter}, it would gain ~")],
    );
}

#[test]
fn a_long_job_off_the_path_outranks_the_jobs_on_it() {
    let sandbox = recorded(&["gains-pool"]);
    let screen = sandbox.sh("lineheat report gains-pool --summary").stdout;
    assert_eq!(
        places(&screen)[..2],
        ["long job", "short jobs"].map(|marker| line(&sandbox, marker)),
        "{screen}"
    );
    row_with(
        &screen,
        &[
            "⇒ removing it would gain ~4",
            "it keeps its thread from other work",
        ],
    );
}

#[test]
fn the_programs_own_threads_are_named_when_they_take_its_cpu() {
    let sandbox = recorded(&["gains-hogs"]);
    let screen = sandbox.sh("lineheat report gains-hogs --summary").stdout;
    assert_eq!(
        places(&screen)[..2],
        ["beside hogs", "hogs"].map(|marker| line(&sandbox, marker)),
        "{screen}"
    );
    row_with(
        &screen,
        &[
            "⇒ removing it would gain ~7",
            "it keeps a CPU from other work",
        ],
    );
}

#[test]
fn a_part_of_a_run_and_another_metric_have_no_gains() {
    let sandbox = recorded(&["gains-tie"]);
    for flags in ["--to 0.3", "--metric wall_ns"] {
        sandbox
            .sh(&format!("lineheat report gains-tie --summary {flags}"))
            .never_prints("⇒");
    }
}
