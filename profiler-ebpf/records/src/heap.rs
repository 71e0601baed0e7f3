//! Records of the heap profiler.

/// The event that fills the ring to one part in this many wakes the reader.
pub const WAKEUP_FRACTION: u64 = 8;

/// The cookie of a probe in an allocator: what the function there does.
pub mod role {
    /// `(size) -> block`.
    pub const MALLOC: u64 = 0;
    /// `(count, size) -> block`.
    pub const CALLOC: u64 = 1;
    /// `(alignment, size) -> block`.
    pub const MEMALIGN: u64 = 2;
    /// `(&block, alignment, size) -> error`.
    pub const POSIX_MEMALIGN: u64 = 3;
    /// `(block, size) -> block`.
    pub const REALLOC: u64 = 4;
    /// `(block, count, size) -> block`.
    pub const REALLOCARRAY: u64 = 5;
    /// `(block)`.
    pub const FREE: u64 = 6;
    /// As [`MALLOC`], but it may throw, so its end is seen at [`NEW_EXIT`].
    pub const NEW: u64 = 7;
    /// An instruction by which a [`NEW`] returns.
    pub const NEW_EXIT: u64 = 8;

    /// Set beside the role in a probe that is on other processes too.
    pub const SHARED: u64 = 1 << 8;
}

/// What an [`Event`] tells. The last three are also the cookies of the gates,
/// where a thread waits until user space has taken it out of `WAITING`.
pub mod kind {
    /// A call gave `address`, or failed if that is 0. The caller's stack may follow.
    pub const ALLOCATED: u32 = 0;
    /// As [`ALLOCATED`], for a call that is not in the sample.
    pub const PASSED_OVER: u32 = 1;
    /// `address` is about to be freed.
    pub const FREEING: u32 = 2;
    /// `address` is about to be resized, and may be another thread's before the call returns.
    pub const RESIZING: u32 = 3;
    /// This is a new process.
    pub const FORKED: u32 = 4;
    /// The process is about to exec. The path follows.
    pub const EXECUTING: u32 = 5;
    /// The dynamic loader may have mapped libraries, and has run none of their code.
    pub const LOADED: u32 = 6;
}

record! {
    /// The head of each record in the ring.
    Event, 64 {
        kind: u32,
        /// How many bytes of the target's memory follow.
        copied: u32,
        /// As lineheat's PID namespace numbers them.
        pid: u32,
        tid: u32,
        time: u64,
        address: u64,
        /// The bytes asked for.
        size: u64,
        /// The registers once the call has returned.
        pc: u64,
        sp: u64,
        fp: u64,
    }
}

record! {
    /// Written by user space.
    Settings, 16 {
        /// A call for fewer bytes is in the sample with a chance in proportion.
        sample_bytes: u64,
        stack_bytes: u32,
        /// While it is 0, the probes do nothing.
        is_recording: u32,
    }
}

record! {
    /// Written by the programs.
    Losses, 32 {
        allocations: u64,
        bytes: u64,
        frees: u64,
        /// Not 0 from a vain wait for room in the ring until there is plenty.
        is_stalled: u64,
    }
}

record! {
    /// Where a call returns to.
    CallSite, 16 {
        pid: u64,
        pc: u64,
    }
}
