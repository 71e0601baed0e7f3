//! Completes a stack that perf copied only in part, from the thread's live memory.
//!
//! The thread has run on since its sample, so the live stack may be another one. It is used only if
//! all of this holds:
//!
//! - The outermost frames of the copy are still in place.
//! - The thread is not blocked above them, which would make them dead frames.
//! - Each caller above them could have made its call.
//! - No earlier sample with the same outermost frames had other callers.

use super::{
    Recorder,
    live::{BlockedThread, ThreadMemory},
};
use crate::{
    process::{Mappings, Task},
    unwind::{Frame, StackCopy, Unwinder},
};
use lineheat_model::profile::{LocationId, StackId};
use rustc_hash::FxHashMap;
use std::{collections::hash_map::Entry, ops::ControlFlow, time::Instant};

/// If this many return addresses are unchanged, the callers are trusted at first sight. With fewer,
/// two samples have to agree, unless the thread is blocked below the end of the copy.
pub const CHECKED_CALLS: usize = 3;

#[derive(Default)]
pub struct StackCompleter {
    /// The callers that were found above each truncation point, or `None` once two have differed.
    known_callers: FxHashMap<TruncationPoint, Option<StackId>>,
    buffer: Vec<u8>,
    /// When a stack last needed completing. The sooner a sample is read, the more likely it is that
    /// its frames are still in place, so the sampler reads often while this is recent.
    pub last_needed: Option<Instant>,
}

#[derive(PartialEq, Eq, Hash)]
struct TruncationPoint {
    task: Task,
    stack_pointer: u64,
    frames: Option<StackId>,
}

/// The last few frames that could be unwound from a copy, which are its outermost.
pub struct OutermostFrames<'a> {
    pub task: Task,
    /// The innermost of these frames. Unwinding the live stack starts from it.
    pub innermost: Frame,
    /// The stack pointer of the outermost of these frames.
    pub top: u64,
    /// The frames' locations, innermost first.
    pub locations: &'a [LocationId],
}

/// The result of unwinding the live stack.
#[derive(Default)]
struct LiveStack {
    locations: Vec<LocationId>,
    /// For each frame, its return address. A frame that a signal interrupted has none.
    return_addresses: Vec<Option<u64>>,
    is_truncated: bool,
}

impl StackCompleter {
    /// Returns the callers above the `copied` frames, innermost first, if they can be trusted.
    pub fn callers(
        &mut self,
        copied: &OutermostFrames,
        unwinder: &mut Unwinder,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Option<Vec<LocationId>> {
        self.last_needed = Some(Instant::now());
        let live = self.unwind_live_stack(copied, unwinder, mappings, recorder)?;
        let callers = live.locations.strip_prefix(copied.locations)?;
        if live.is_truncated {
            return None;
        }
        let blocked = BlockedThread::of(copied.task).ok()?;
        let blocked_at = blocked.map(|blocked| blocked.stack_pointer);
        let has_returned = blocked_at.is_some_and(|pointer| pointer > copied.top);
        if has_returned {
            return None;
        }
        let point = TruncationPoint {
            task: copied.task,
            stack_pointer: copied.innermost.registers.sp(),
            frames: recorder.stack(copied.locations),
        };
        let caller_stack = recorder.stack(callers);
        let was_checked = self.known_callers.get(&point) == Some(&caller_stack);
        if !was_checked && !live.are_calls_possible(unwinder, mappings) {
            return None;
        }
        let is_blocked_below = blocked_at.is_some_and(|pointer| pointer <= point.stack_pointer);
        let is_trusted = match self.known_callers.entry(point) {
            Entry::Vacant(entry) => {
                entry.insert(caller_stack);
                copied.locations.len() > CHECKED_CALLS || is_blocked_below
            }
            Entry::Occupied(mut entry) => {
                if *entry.get() != caller_stack {
                    entry.insert(None);
                }
                entry.get().is_some() && copied.locations.len() > 1
            }
        };
        is_trusted.then(|| callers.to_vec())
    }

    /// Unwinds the live stack from the first of the `copied` frames. It stops early at a frame that
    /// differs from the copied one.
    fn unwind_live_stack(
        &mut self,
        copied: &OutermostFrames,
        unwinder: &mut Unwinder,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> Option<LiveStack> {
        let mut live = LiveStack::default();
        let unwind = |copy: &StackCopy| {
            live = LiveStack::default();
            let visit = |frame: &Frame, code: &_, offset| {
                let location = recorder.location(code, offset);
                let expected = copied.locations.get(live.locations.len());
                live.locations.push(location);
                let return_address = frame.pc_is_return_address.then_some(frame.registers.pc);
                live.return_addresses.push(return_address);
                if expected.is_none_or(|&expected| expected == location) {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            };
            let truncation = unwinder.walk(copied.innermost, copy, mappings, visit).err();
            live.is_truncated = truncation.is_some();
            truncation
        };
        let memory = ThreadMemory::open(copied.task).ok()?;
        let start = copied.innermost.registers.sp();
        memory.read_stack(start, &mut self.buffer, unwind).ok()?;
        Some(live)
    }
}

impl LiveStack {
    /// Returns whether each caller's call instruction could have led to the frame below it.
    fn are_calls_possible(&self, unwinder: &mut Unwinder, mappings: &Mappings) -> bool {
        self.return_addresses
            .array_windows()
            .filter_map(|&[callee, caller]| caller.zip(callee))
            .all(|(caller, callee)| unwinder.could_have_called(caller, callee, mappings))
    }
}
