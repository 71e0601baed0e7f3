//! The probes in a runtime that report how its goroutines or async tasks are scheduled.
//!
//! Each hit is sent as a [`RingEvent`](crate::stacks::RingEvent) of the kind [`TASK`](crate::stacks::kind::TASK). Its
//! `metric` is one of the [`signal`]s, perhaps with the flag [`STEPPED`], and the constants below index its amounts.

/// The address of the runtime's record of the task.
pub const ADDRESS: usize = 0;
/// The runtime's number for the task, or 0.
pub const ID: usize = 1;
/// The address of a goroutine's first instruction, or of the probe at the start of a poll.
pub const ENTRY: usize = 2;
/// The thread's stack pointer.
pub const STACK_POINTER: usize = 3;

// A wakeup needs only the task's address. Its other amounts tell who ended the thread's own latest wait. That wait's
// system call is in the event.
/// The waker's process id in the high half, and its thread id in the low half.
pub const WAKER_IDS: usize = 1;
/// The last node on the waker's path.
pub const WAKER_NODE: usize = 2;
/// When the waker woke the thread, or 0 if no thread of the target did.
pub const WOKEN_AT: usize = 3;

record! {
    /// Limits the signals of one process, so that a flood of them cannot keep user space from removing the probes.
    Throttle, 16 {
        /// When the process would have sent its signals so far, had it kept to the highest rate that is allowed.
        paid_until: u64,
        /// Not 0 once a signal was dropped, for the rate or because the ring was full. No more are sent then.
        has_dropped: u64,
    }
}

/// This flag marks a probe whose instruction the kernel single-steps, which makes a hit cost several times as much.
pub const STEPPED: u32 = 1 << 8;

/// These constants tell what a probe's hit means. The low byte of a probe's cookie is one of them too.
pub mod signal {
    /// The thread starts to run a task.
    pub const RESUME: u32 = 1;
    /// The thread's goroutine starts to wait.
    pub const PARK: u32 = 2;
    /// The thread's goroutine gives way to others, and stays ready.
    pub const YIELD: u32 = 3;
    /// The thread's goroutine has ended.
    pub const END: u32 = 4;
    /// The thread leaves a function that polls tasks. That ends the poll if the stack pointer is as it was at the start.
    pub const END_POLL: u32 = 5;
    /// The thread wakes a task. The thread's stack follows, if the task may have waited for long.
    pub const WAKE: u32 = 6;
    /// The thread wakes the future that a single-threaded runtime's `block_on` drives. A stack may follow likewise.
    pub const WAKE_ROOT: u32 = 7;
    /// The thread has created a goroutine.
    pub const CREATE: u32 = 8;
    /// The thread is creating an async task, of which only the id is known.
    pub const SPAWN: u32 = 9;
    /// Only a cookie has this value. A goroutine's status changes, and the old and the new status tell the signal.
    pub const CHANGE_STATUS: u32 = 10;
}

/// A cookie tells the BPF program how to read a hit of one probed instruction.
#[derive(Clone, Copy)]
pub struct Cookie(pub u64);

impl Cookie {
    /// `signal` may have the flag [`STEPPED`].
    pub const fn new(signal: u32) -> Self {
        Self(signal as u64)
    }

    /// Adds the offsets in a task's record of its id and its entry. An offset of 0 means that there is no such field.
    pub const fn with_offsets(self, id: u16, entry: u16) -> Self {
        Self(self.0 | (id as u64) << 32 | (entry as u64) << 48)
    }

    /// Adds the distance from the probe to the counter of task ids.
    pub const fn with_distance_to_counter(self, distance: i32) -> Self {
        Self(self.0 | (distance as u32 as u64) << 32)
    }

    #[inline(always)]
    pub const fn signal(self) -> u32 {
        self.0 as u8 as u32
    }

    #[inline(always)]
    pub const fn flags(self) -> u32 {
        self.0 as u32 & STEPPED
    }

    #[inline(always)]
    pub const fn id_offset(self) -> u16 {
        (self.0 >> 32) as u16
    }

    #[inline(always)]
    pub const fn entry_offset(self) -> u16 {
        (self.0 >> 48) as u16
    }

    #[inline(always)]
    pub const fn distance_to_counter(self) -> i32 {
        (self.0 >> 32) as i32
    }
}
