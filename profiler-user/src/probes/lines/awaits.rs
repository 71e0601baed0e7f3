//! The lines at which the futures of an async function were suspended.

use super::passages::Passage;
use crate::probes::probed_body::ProbedBody;
use std::collections::BTreeMap;

/// How often futures stopped at one line, and how often they were polled again there.
#[derive(Default)]
pub struct Waits {
    pub suspensions: u64,
    pub resumptions: u64,
}

/// Returns the waits of each line that had any, by the line's index in its body.
pub fn by_line(probed_body: &ProbedBody, passages: &[Passage]) -> BTreeMap<usize, Waits> {
    let mut waits = BTreeMap::<usize, Waits>::new();
    for passage in passages {
        if let Some(line) = line_of_state(probed_body, passage.suspends) {
            waits.entry(line).or_default().suspensions += passage.totals.count;
        }
        if let Some(line) = line_resumed_by(probed_body, passage) {
            waits.entry(line).or_default().resumptions += passage.totals.count;
        }
    }
    waits
}

/// Returns the line of the `.await`, if the passage spans a suspension.
pub fn line_resumed_by(probed_body: &ProbedBody, passage: &Passage) -> Option<usize> {
    line_of_state(probed_body, passage.resumes)
}

fn line_of_state(probed_body: &ProbedBody, state: Option<u8>) -> Option<usize> {
    probed_body.body.future()?.await_lines.get(&state?).copied()
}
