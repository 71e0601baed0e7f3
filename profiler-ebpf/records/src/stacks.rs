//! The sampler's ring, which carries whole stacks and the scheduler's events.

/// The event that fills the ring to one part in this many wakes the reader.
pub const WAKEUP_FRACTION: u64 = 16;
/// The most that is copied of a stack.
pub const MAX_BYTES: u32 = 2 << 20;
/// The most frames that are kept of a kernel stack.
pub const KERNEL_FRAMES: usize = 48;
/// Enough for `struct pt_regs` up to the system call's number, on each architecture.
pub const REGISTER_WORDS: usize = 36;
/// For a thread that is in no system call.
pub const NO_SYSTEM_CALL: u32 = u32::MAX;

/// What an [`RingEvent`] tells, and what follows it.
pub mod kind {
    /// A sample of the event `metric`, with its period as the first amount. A [`StackHeader`](super::StackHeader) follows,
    /// unless it fell in the kernel and needs none.
    /// Its amounts are its period, and the address that the event gave.
    pub const SAMPLE: u32 = 0;
    /// The task's next sample or wait has these kernel frames, which follow as addresses.
    pub const KERNEL_STACK: u32 = 1;
    /// The task's next wait is at the [`StackHeader`](super::StackHeader) that follows.
    pub const WAITER: u32 = 2;
    /// The thread with these ids is ending the task's wait, at the [`StackHeader`](super::StackHeader) that follows.
    pub const WAKER: u32 = 3;
    /// The task is back on a CPU. Its amounts are those of [`crate::waits::BLOCKED`] and the like.
    pub const WAIT: u32 = 4;
    /// The task is older than the recording. It first ran after as long as the first amount says.
    pub const FIRST_SEEN: u32 = 5;
    /// The task has begun to exit, and `previous` is the end of its path.
    pub const EXITING: u32 = 6;
    /// The task is gone. Its [`ThreadRecord`](crate::waits::ThreadRecord) follows.
    pub const ENDED: u32 = 7;
}

pub mod flag {
    /// The sample fell in the kernel.
    pub const IN_KERNEL: u32 = 1;
    /// The stack's top was not found, or lies beyond the copy.
    pub const PARTIAL: u32 = 1 << 1;
    /// Some pages could not be read, and are zeros.
    pub const HOLES: u32 = 1 << 2;
    /// The wait was for a disk.
    pub const DISK: u32 = 1 << 3;
    /// The thread was stopped by a signal or a debugger.
    pub const STOPPED: u32 = 1 << 4;
    /// Another of the target's threads ended the wait.
    pub const HAS_WAKER: u32 = 1 << 5;
}

record! {
    Settings, 32 {
        /// Offsets in `struct task_struct`, the last in bits.
        mm: u32,
        thread_pointer: u32,
        in_iowait: u32,
        /// An offset in `struct mm_struct`.
        start_stack: u32,
        /// At most [`MAX_BYTES`].
        max_bytes: u64,
        /// When waits began to be counted, or 0 while they are not.
        waits_since: u64,
    }
}

record! {
    RingEvent, 88 {
        kind: u32,
        flags: u32,
        /// In lineheat's PID namespace.
        pid: u32,
        tid: u32,
        /// Tells the thread from every other that is alive.
        task: u64,
        time: u64,
        metric: u32,
        system_call: u32,
        /// This event's id on a [path](crate::waits), and that of the event before it there; or 0.
        node: u64,
        previous: u64,
        amounts: [u64; 4],
    }
}

record! {
    /// A thread's user registers. So many `bytes` of its stack follow, from the stack pointer up.
    StackHeader, 296 {
        registers: [u64; REGISTER_WORDS],
        bytes: u64,
    }
}
