//! Noticing that the two commands ended differently, and so may not have done the same work.

use super::{SIDE_NAMES, measure::Measure};
use indexmap::IndexSet;
use lineheat_model::profile::Ending;

/// The numbers of SIGHUP, SIGINT and SIGTERM.
const STOP_REQUESTS: [i32; 3] = [1, 2, 15];

/// The names of the signals that a crash ends with. Linux numbers them alike on x86-64 and aarch64.
const CRASHES: [(i32, &str); 10] = [
    (4, "SIGILL"),
    (5, "SIGTRAP"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (9, "SIGKILL"),
    (11, "SIGSEGV"),
    (24, "SIGXCPU"),
    (25, "SIGXFSZ"),
    (31, "SIGSYS"),
];

/// Describes a crash on either side, or else a difference in the exit statuses. Returns `None` if there is neither.
pub fn mismatch(measures: [Measure; 2]) -> Option<String> {
    let endings =
        measures.map(|measure| Vec::from_iter(measure.each_run().filter_map(|run| run.ending)));
    for (side, endings) in SIDE_NAMES.into_iter().zip(&endings) {
        if let Some(signal) = endings.iter().find_map(|&ending| crash_signal(ending)) {
            return Some(format!(
                "the {side} command was killed by signal {}",
                describe_signal(signal)
            ));
        }
    }
    let [before, after] = endings.map(|endings| exit_statuses(&endings));
    if before.is_empty() || after.is_empty() || before == after {
        return None;
    }
    Some(format!(
        "the earlier command exited with {} and the later with {}",
        describe_statuses(&before),
        describe_statuses(&after)
    ))
}

/// The distinct statuses that the command chose itself. A command that was asked to stop has no such status.
fn exit_statuses(endings: &[Ending]) -> IndexSet<u8> {
    endings
        .iter()
        .filter(|&&ending| signal_of(ending).is_none())
        .map(|ending| ending.status())
        .collect()
}

fn describe_statuses(statuses: &IndexSet<u8>) -> String {
    Vec::from_iter(statuses.iter().map(u8::to_string)).join(" or ")
}

/// The signal that ended the command. A shell reports its child's signal as the status 128 plus the signal's number.
fn signal_of(ending: Ending) -> Option<i32> {
    match ending {
        Ending::Killed(signal) => Some(signal.into()),
        Ending::Exited(status @ 129..=159) => Some(i32::from(status) - 128),
        Ending::Exited(_) => None,
    }
}

/// The signal that ended the command, unless that was a request to stop.
fn crash_signal(ending: Ending) -> Option<i32> {
    signal_of(ending).filter(|signal| !STOP_REQUESTS.contains(signal))
}

fn describe_signal(signal: i32) -> String {
    match CRASHES.iter().find(|(number, _)| *number == signal) {
        Some((_, name)) => format!("{signal} ({name})"),
        None => signal.to_string(),
    }
}
