//! Tells why a goroutine waits, from the functions on its stack.
//!
//! The record's own `waitreason` is of less use. Its numbers differ between releases, and older
//! releases have a single reason for mutexes, wait groups and the collector's locks.

use super::{MAIN_FUNCTION, is_among, is_in_runtime};
use lineheat_model::event::TaskWait;

/// The innermost functions of goroutines that chose to wait. The last two are those of `iter.Pull`.
const PARKING: [&str; 3] = ["runtime.gopark", "runtime.coroswitch", "runtime.corostart"];

/// Any wait inside these functions is for the collector, even if it is on a channel or a lock.
const COLLECTING: [&str; 6] = [
    "runtime.GC",
    "runtime.gcAssistAlloc",
    "runtime.gcMarkDone",
    "runtime.gcParkStrongFromWeak",
    "runtime.gcStart",
    "runtime.gcWaitOnMark",
];

/// Whether a goroutine stopped in order to wait, and was not preempted. `functions` are those on its
/// stack, innermost first.
pub fn is_parked(functions: &[&[u8]]) -> bool {
    functions
        .first()
        .is_some_and(|name| is_among(name, &PARKING))
}

/// Returns the reason for the wait that a goroutine is in, or has just been woken from.
pub fn reason_for(functions: &[&[u8]]) -> TaskWait {
    if !is_parked(functions) {
        return TaskWait::Other;
    }
    if is_runtimes_own(functions) {
        return TaskWait::Idle;
    }
    if functions.iter().any(|name| is_among(name, &COLLECTING)) {
        return TaskWait::Collector;
    }
    // A wait group waits on a semaphore, so the outermost function that has a reason decides. None
    // of these functions calls back into the program.
    let mut outermost_first = functions.iter().rev();
    outermost_first
        .find_map(|name| reason_of_function(name))
        .unwrap_or(TaskWait::Other)
}

/// Whether the runtime started a goroutine for itself, and the goroutine is not in the program's
/// code, as it is while a finalizer waits.
fn is_runtimes_own(functions: &[&[u8]]) -> bool {
    functions
        .iter()
        .all(|&name| name != MAIN_FUNCTION && is_in_runtime(name))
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
