//! Attributing the work of a library's thread, or of a child process, to the line that waited for it.
//!
//! The critical path labels such work with the stacks of its [waiters](wall::WAITER). If none of the user's code is on
//! the work's own stack, the innermost waiter that has some is joined to that stack as its callers. Every output then
//! treats the work like any other library call that the line made.

use super::{AttributedSample, Focus, Suffix};
use lineheat_model::profile::{LabelValue, LabelsId, Place, Profile, StackId, StackNode, wall};
use rustc_hash::FxHashMap;

/// A sample whose stack gets callers.
struct Extension {
    run: usize,
    row: usize,
    stack: StackId,
    waiter: StackId,
}

/// Returns the stacks of a sample's waiters, outermost first.
fn waiters(profile: &Profile, labels: Option<LabelsId>) -> impl Iterator<Item = StackId> {
    let labels = labels.into_iter().flat_map(|id| &profile.labels[id]);
    labels.filter_map(|label| match label.value {
        LabelValue::Stack(stack) if label.name == wall::WAITER => Some(stack),
        _ => None,
    })
}

/// Joins the waiters' stacks to those of the work that was done for them. Returns whether any stack has changed.
pub fn join_stacks(profile: &mut Profile, focus: &Focus) -> bool {
    let extensions = find_extensions(profile, focus);
    // A node on top of a waiter's stack is always new, since the waiter was in a system call and called nothing.
    let mut new_nodes = FxHashMap::default();
    for extension in &extensions {
        let locations: Vec<_> = profile.walk(extension.stack).collect();
        let mut joined = extension.waiter;
        for &location in locations.iter().rev() {
            let node = StackNode {
                location,
                caller: Some(joined),
            };
            joined = *new_nodes
                .entry(node)
                .or_insert_with(|| profile.stacks.push(node));
        }
        profile.runs[extension.run].samples.keys[extension.row].place = Place::Stack(joined);
    }
    !extensions.is_empty()
}

fn find_extensions(profile: &Profile, focus: &Focus) -> Vec<Extension> {
    let is_in_focus = |stack| focus.holds_any(profile, Suffix::whole(stack));
    let mut extensions = Vec::new();
    for (run_index, run) in profile.runs.iter().enumerate() {
        for (row, key) in run.samples.keys.iter().enumerate() {
            // The missing part of a truncated stack may hold the user's code.
            if let Place::Stack(stack) = key.place
                && key.truncation.is_none()
                && waiters(profile, key.labels).next().is_some()
                && !is_in_focus(stack)
                && let Some(waiter) = waiters(profile, key.labels)
                    .filter(|&waiter| is_in_focus(waiter))
                    .last()
            {
                extensions.push(Extension {
                    run: run_index,
                    row,
                    stack,
                    waiter,
                });
            }
        }
    }
    extensions
}

/// Whether a sample's callers are those of another thread, which waited for it.
pub fn is_joined(profile: &Profile, sample: &AttributedSample) -> bool {
    joined_waiter(profile, sample).is_some()
}

/// Returns the stack of the thread that waited for a sample, if it was joined to the sample's own.
pub fn joined_waiter(profile: &Profile, sample: &AttributedSample) -> Option<StackId> {
    waiters(profile, sample.labels).find(|&waiter| {
        let mut callers = profile.nodes(sample.frames.stack).skip(1);
        callers.any(|node| node == waiter)
    })
}
