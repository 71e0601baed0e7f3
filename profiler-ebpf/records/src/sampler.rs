//! The records and constants that the sampler shares with user space when it counts in the kernel.
//!
//! Each perf event has a *cookie*, whose low 32 bits are the index of its metric.

/// The kernel pads shorter build-ids with zeros and gives up on longer ones.
pub const BUILD_ID_SIZE: usize = 20;

/// This bit of a cookie says that user space needs each sample singly.
pub const COOKIE_FORWARD: u64 = 1 << 32;

/// This bit of a cookie says that the event's period varies.
pub const COOKIE_WEIGHTED: u64 = 1 << 33;

/// This bit of a cookie marks the timer whose samples are the ticks of wall time.
pub const COOKIE_WALL: u64 = 1 << 34;

/// The offset under which hits in the kernel are counted.
pub const KERNEL_OFFSET: u64 = u64::MAX;

/// The thread's samples go to the perf ring. Every thread starts with this action.
pub const FORWARD: u32 = 0;
/// The thread is not being profiled.
pub const IGNORE: u32 = 1;
/// The thread's samples are counted in the kernel.
pub const COUNT: u32 = 2;

record! {
    /// What user space decided about a thread.
    Decision, 12 {
        /// [`FORWARD`], [`IGNORE`] or [`COUNT`].
        action: u32,
        /// A number that names the address space, from one exec to the next. It is never 0.
        image: u32,
        /// The thread's index in the profile.
        thread: u32,
    }
}

impl Decision {
    /// Returns a decision to [`FORWARD`] or [`IGNORE`], which needs neither an image nor a thread.
    pub const fn uncounted(action: u32) -> Self {
        Self {
            action,
            image: 0,
            thread: 0,
        }
    }
}

record! {
    /// The key under which samples are summed.
    HitKey, 40 {
        build_id: [u8; BUILD_ID_SIZE],
        thread: u32,
        /// A file offset, or [`KERNEL_OFFSET`].
        offset: u64,
        event: u32,
        /// User space starts a new epoch now and then. The counts of a past one are final, so it can take them.
        epoch: u32,
    }
}

record! {
    /// The sum of the samples under one key.
    Hits, 16 {
        samples: u64,
        /// The sum of their periods, for an event with [`COOKIE_WEIGHTED`].
        weight: u64,
    }
}
