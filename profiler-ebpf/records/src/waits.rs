//! What the scheduler's programs keep of each thread.
//!
//! A thread's *path* is the chain of events that led to its present moment: its own samples and waits,
//! back to the last wait that another thread ended, then that thread's up to the wakeup, and so on.
//! Each event names the one before it, and a wakeup only copies the waker's latest to the thread that it wakes.

use crate::stacks::{RingEvent, StackHeader};

/// Indices among the amounts of a wait, in nanoseconds: the thread's own, and those on its path.
pub const BLOCKED: usize = 0;
pub const RUNQUEUE: usize = 1;
pub const PATH_BLOCKED: usize = 2;
pub const PATH_RUNQUEUE: usize = 3;

/// A wait this long is sent with its own length. Shorter ones are summed, and the one that
/// takes the sum past a threshold of about this length stands for them all.
pub const LONG_WAIT: u64 = 1_000_000;

pub const MAX_THREADS: u32 = 1 << 14;
pub const SLOTS: u32 = 1 << 9;
pub const SLOT_BYTES: usize = 32 << 10;
const PAGE: usize = 4096;

pub mod state {
    pub const RUNNING: u32 = 0;
    pub const PREEMPTED: u32 = 1;
    pub const BLOCKED: u32 = 2;
    /// It has never run.
    pub const NEWBORN: u32 = 3;
}

/// Where the stack of a thread's present wait is.
pub mod copy {
    pub const NOWHERE: u32 = 0;
    pub const IN_SLOT: u32 = 1;
    pub const SENT: u32 = 2;
}

record! {
    ThreadRecord, 152 {
        pid: u32,
        tid: u32,
        state: u32,
        /// The [flags](crate::stacks::flag) of its present wait.
        flags: u32,
        system_call: u32,
        copy: u32,
        /// Its slot's index plus one, or 0.
        slot: u32,
        is_exiting: u32,
        /// When it entered its state.
        since: u64,
        /// All its time on a CPU before that.
        on_cpu: u64,
        /// The short waits that are yet to be sent.
        unsent: [u64; 4],
        threshold: u64,
        /// Its own blocked and runqueue time that found the ring full.
        lost: [u64; 2],
        /// The latest event on its path.
        node: u64,
        /// Until when a stack that is too large for its slot is not sent whole again.
        next_whole_stack_at: u64,
        /// Only wakers write the rest. `waker_node` is `u64::MAX` unless the waker is the target's.
        woken_at: u64,
        waker_node: u64,
        waker_unsent: [u64; 2],
    }
}

record! {
    /// The stack of a thread's present wait. It is sent only if the wait is.
    Slot, 37248 {
        event: RingEvent,
        stack: StackHeader,
        /// With a page to spare, as copying page by page needs.
        bytes: [u8; SLOT_BYTES + PAGE],
    }
}
