//! Tells why a goroutine waits, from the functions on its stack.
//!
//! The record's own `waitreason` is of less use. Its numbers differ between releases, and older
//! releases have a single reason for mutexes, wait groups and the collector's locks.

use super::{MAIN_FUNCTION, is_among, stack::Frame};
use lineheat_model::event::TaskWait;

/// The innermost functions of goroutines that chose to wait. The last two are those of `iter.Pull`.
const PARKING: [&str; 3] = ["runtime.gopark", "runtime.coroswitch", "runtime.corostart"];

/// The prefixes of the names of the runtime's functions.
const RUNTIME_PREFIXES: [&str; 2] = ["runtime.", "unique.runtime_"];

/// Any wait inside these functions is for the collector, even if it is on a channel or a lock.
const COLLECTING: [&str; 6] = [
    "runtime.GC",
    "runtime.gcAssistAlloc",
    "runtime.gcMarkDone",
    "runtime.gcParkStrongFromWeak",
    "runtime.gcStart",
    "runtime.gcWaitOnMark",
];

/// Whether the goroutine stopped in order to wait, and was not preempted.
pub fn is_parked(frames: &[Frame]) -> bool {
    frames
        .first()
        .is_some_and(|frame| is_among(frame.function, &PARKING))
}

/// Returns the reason for the wait that a goroutine is in, or has just been woken from.
pub fn reason_for(frames: &[Frame]) -> TaskWait {
    if !is_parked(frames) {
        return TaskWait::Other;
    }
    if frames.iter().all(is_background_work) {
        return TaskWait::Idle;
    }
    let names = || frames.iter().map(|frame| frame.function);
    if names().any(|name| is_among(name, &COLLECTING)) {
        return TaskWait::Collector;
    }
    // A wait group waits on a semaphore, so the outermost function that has a reason decides. None
    // of these functions calls back into the program.
    names()
        .rev()
        .find_map(reason_of_function)
        .unwrap_or(TaskWait::Other)
}

/// Whether a frame can be part of a goroutine that the runtime started for itself. The goroutine
/// that runs finalizers also has frames of the program while one of them waits.
fn is_background_work(frame: &Frame) -> bool {
    let has_prefix = |prefix: &&str| frame.function.starts_with(prefix.as_bytes());
    frame.function != MAIN_FUNCTION && RUNTIME_PREFIXES.iter().any(has_prefix)
}

fn reason_of_function(name: &[u8]) -> Option<TaskWait> {
    Some(match name {
        b"time.Sleep" => TaskWait::Sleep,
        b"runtime.chansend"
        | b"runtime.chanrecv"
        | b"runtime.coroswitch"
        | b"sync.runtime_notifyListWait" => TaskWait::Channel,
        b"runtime.selectgo" | b"runtime.block" => TaskWait::Select,
        b"runtime.semacquire1" => TaskWait::Lock,
        b"sync.(*WaitGroup).Wait" | b"sync.runtime_SemacquireWaitGroup" => TaskWait::Join,
        b"runtime.netpollblock" | b"internal/poll.runtime_pollWait" => TaskWait::Network,
        _ => return None,
    })
}
