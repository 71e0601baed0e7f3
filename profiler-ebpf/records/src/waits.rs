//! The records that the scheduler's BPF programs keep for each thread.
//!
//! A thread's *path* is the chain of events that led to its present moment. It goes back through the
//! thread's own samples and waits to the last wait that another thread ended, then through that
//! thread's events before the wakeup, and so on. Each event has a node id, and names the node before
//! it. So a wakeup only has to copy the waker's latest node id to the thread that it wakes.

use crate::stacks::{RingEvent, StackHeader};

// These are indices into the four amounts of a wait, which are in nanoseconds.
/// The time for which the thread was blocked.
pub const BLOCKED: usize = 0;
/// The time for which the thread was on the run queue.
pub const RUNQUEUE: usize = 1;
/// The blocked time on the thread's path. It leaves out waits that another thread ended.
pub const PATH_BLOCKED: usize = 2;
/// The run-queue time on the thread's path.
pub const PATH_RUNQUEUE: usize = 3;

/// A wait of at least this many nanoseconds is sent with its own length. Shorter waits are sampled:
/// they are summed, and the one that takes the sum past about this length is sent with the whole sum.
pub const LONG_WAIT: u64 = 1_000_000;

/// The maximum number of threads that are followed at one time.
pub const MAX_THREADS: u32 = 1 << 14;
/// The number of [`Slot`]s. A thread that finds none free sends its stack at every wait.
pub const SLOTS: u32 = 1 << 9;
/// The largest stack that fits in a [`Slot`].
pub const SLOT_BYTES: usize = 32 << 10;
const PAGE: usize = 4096;

/// The values of [`ThreadRecord::state`].
pub mod state {
    pub const RUNNING: u32 = 0;
    /// The thread left its CPU while it was still runnable.
    pub const PREEMPTED: u32 = 1;
    pub const BLOCKED: u32 = 2;
    /// The thread has been created, and has never run.
    pub const NEWBORN: u32 = 3;
}

/// The values of [`ThreadRecord::copy`], which say where the stack of the thread's present wait is.
pub mod copy {
    /// The stack was lost, because the ring was full.
    pub const NOWHERE: u32 = 0;
    pub const IN_SLOT: u32 = 1;
    /// The stack was sent through the ring when the wait began.
    pub const SENT: u32 = 2;
}

record! {
    /// The state of one of the target's threads.
    ThreadRecord, 160 {
        pid: u32,
        tid: u32,
        state: u32,
        /// The [flags](crate::stacks::flag) of the thread's present wait.
        flags: u32,
        /// The system call that the thread is waiting in.
        system_call: u32,
        copy: u32,
        /// The index of the thread's slot plus one, or 0 if it has none.
        slot: u32,
        is_exiting: u32,
        /// When the thread entered its state.
        since: u64,
        /// All of the thread's running time up to `since`.
        on_cpu: u64,
        /// The sums of the short waits that have not been sent yet.
        unsent: [u64; 4],
        /// The sum at which the next short wait is sent.
        threshold: u64,
        /// The thread's own blocked time and run-queue time that found the ring full.
        lost: [u64; 2],
        /// The latest node on the thread's path.
        node: u64,
        /// Until this time, a stack that is too large for a slot is truncated to fit, and not sent whole.
        next_whole_stack_at: u64,
        /// When the thread was last woken, or 0. Only wakers write this field and those after it.
        woken_at: u64,
        /// The waker's latest node, or `u64::MAX` if the waker was no thread of the target.
        waker_node: u64,
        /// The blocked time and run-queue time on the waker's path that had not been sent yet.
        waker_unsent: [u64; 2],
        /// The waker's ids, if `waker_node` names one. They are 0 for a thread of the same process that did not send a
        /// packet, since a runtime interrupts its own poller in that way.
        waker_pid: u32,
        waker_tid: u32,
    }
}

record! {
    /// Holds the stack of a thread's present wait, which is sent only if the wait is.
    Slot, 37360 {
        event: RingEvent,
        stack: StackHeader,
        /// The stack's bytes. Copying page by page needs one page to spare.
        bytes: [u8; SLOT_BYTES + PAGE],
    }
}
