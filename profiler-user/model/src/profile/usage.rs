//! What the kernel's own counters say about a run, and about the machine during it.

/// The counters of one run. A figure is `None` if it could not be read, and in files from before it was recorded.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    /// The number of CPUs that the target was allowed to use.
    pub cpus: Option<u32>,
    /// The nanoseconds for which those CPUs were busy, with the target or with anything else.
    pub busy_time: Option<u64>,
    /// The target's calls of `read` and its relatives, such as `pread` and `readv`.
    pub reads: Option<Transfers>,
    /// The target's calls of `write` and its relatives.
    pub writes: Option<Transfers>,
    /// How a CPU quota held the target back, if one did.
    pub throttling: Option<Throttling>,
}

/// The effect of a cgroup's CPU quota on one run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttling {
    /// The quota, in thousandths of a CPU.
    pub millicores: u32,
    /// The nanoseconds for which the cgroup was throttled, summed over its CPUs.
    pub time: u64,
}

impl Throttling {
    /// Returns the quota as a number of CPUs.
    pub fn cores(self) -> f64 {
        f64::from(self.millicores.max(1)) / 1000.0
    }
}

/// Some system calls that read or write.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Transfers {
    /// The number of calls.
    pub calls: u64,
    /// The bytes that all the calls moved together.
    pub bytes: u64,
}
