//! The records in the sampler's ring buffer, which carries whole stacks and the scheduler's events.

use crate::go_threads::GoThread;

/// The reader is woken each time that one more part in this many of the ring has been filled.
pub const WAKEUP_FRACTION: u64 = 16;
/// The maximum size of the copy of a stack.
pub const MAX_BYTES: u32 = 2 << 20;
/// The maximum number of frames in a kernel stack.
pub const KERNEL_FRAMES: usize = 48;
/// This many words hold `struct pt_regs` up to the system call's number, on each architecture.
pub const REGISTER_WORDS: usize = 36;
/// The system call number of a thread that is in no system call.
pub const NO_SYSTEM_CALL: u32 = u32::MAX;

/// The values of [`RingEvent::kind`], each with the payload that follows the record.
pub mod kind {
    /// A sample of the event `metric`. Its first amount is its period, and its second is the address
    /// that the event gave. A stack follows, unless the sample fell in the kernel and needs none.
    pub const SAMPLE: u32 = 0;
    /// The kernel's frames for the task's next sample or wait. Their addresses follow.
    pub const KERNEL_STACK: u32 = 1;
    /// The user stack for the task's next wait follows.
    pub const WAITER: u32 = 2;
    /// The thread with this record's `pid` and `tid` is waking `task`. The waker's stack follows,
    /// unless a kernel thread relayed the wakeup.
    pub const WAKER: u32 = 3;
    /// The task is back on a CPU. [`crate::waits::BLOCKED`] and its neighbours index the amounts.
    pub const WAIT: u32 = 4;
    /// A task that is older than the recording has run for the first time. The first amount is the
    /// time from the start of the recording until then.
    pub const FIRST_SEEN: u32 = 5;
    /// The task has begun to exit, and `previous` is the last node of its path.
    pub const EXITING: u32 = 6;
    /// The task is gone. Its [`ThreadRecord`](crate::waits::ThreadRecord) follows.
    pub const ENDED: u32 = 7;
    /// The thread has hit a [probe in its runtime](crate::tasks).
    pub const TASK: u32 = 8;
}

/// The bits of [`RingEvent::flags`].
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
    /// The thread's cgroup was frozen.
    pub const FROZEN: u32 = 1 << 6;
    /// The thread belongs to Go's runtime, so [`StackHeader::go`](super::StackHeader::go) is filled in.
    pub const GO_THREAD: u32 = 1 << 15;
}

record! {
    /// What user space tells the programs that copy stacks and follow waits.
    Settings, 40 {
        /// The byte offset of `mm` in `struct task_struct`.
        mm: u32,
        /// The byte offset of the saved thread pointer in `struct task_struct`.
        thread_pointer: u32,
        /// The offset of `in_iowait` in `struct task_struct`, in bits.
        in_iowait: u32,
        /// The byte offset of `start_stack` in `struct mm_struct`.
        start_stack: u32,
        /// The offset of `frozen` in `struct task_struct`, in bits. It is 0 in a kernel without cgroups.
        frozen: u64,
        /// The limit for the copy of a stack, which is at most [`MAX_BYTES`].
        max_bytes: u64,
        /// When waits began to be counted, or 0 while they are not.
        waits_since: u64,
    }
}

record! {
    /// The start of every record in the ring.
    RingEvent, 88 {
        kind: u32,
        flags: u32,
        /// This id and the next are in lineheat's PID namespace.
        pid: u32,
        tid: u32,
        /// The address of the thread's `task_struct`, which no other live thread has.
        task: u64,
        time: u64,
        metric: u32,
        system_call: u32,
        /// This event's id on a [path](crate::waits), or 0 if it is on none.
        node: u64,
        /// The id of the event before this one on the path, or 0.
        previous: u64,
        amounts: [u64; 4],
    }
}

record! {
    /// A thread's user registers, and the number of `bytes` of its stack that follow, from the stack
    /// pointer up. For a thread of Go's, those bytes end with the copies of its other stacks.
    StackHeader, 408 {
        registers: [u64; REGISTER_WORDS],
        bytes: u64,
        go: GoThread,
    }
}
