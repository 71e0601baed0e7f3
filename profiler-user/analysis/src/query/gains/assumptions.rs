//! The choices that a replay has to make where the recording does not decide.

use crate::history::Certainty;

/// This choice says how long a thread must wait for the thread that it wakes, as threads do at a barrier. The
/// replay has to assume an answer, because the recording shows only that the woken thread was ready in time.
#[derive(Clone, Copy, PartialEq)]
pub enum Backpressure {
    /// The waker needs nothing, as with a queue that has no limit.
    None,
    /// The waker needs the other thread to be waiting again, as at a barrier. This holds only for waits in `futex`, since
    /// pipes and sockets have buffers.
    AtWakeup,
    /// The waker needs the same, and as soon as it has finished what it did while the other thread worked.
    AfterOverlap,
}

/// A replay makes these assumptions where the recording allows more than one reading.
#[derive(Clone, Copy)]
pub struct Assumptions {
    /// A loop of sleeps with less evidence than this keeps its number of sleeps.
    pub min_poll_certainty: Certainty,
    pub backpressure: Backpressure,
    /// Whether any worker of a pool can take any job, and any child's exit can free a slot for the next child.
    pub reassigns_jobs: bool,
    /// Workers whose last jobs ended within this fraction of their length are taken to have shared one supply of work.
    pub max_imbalance: f64,
    /// Whether two workers could have shared their work although they have no code in common.
    pub splits_any_work: bool,
    /// Whether a thread that waited for a CPU while the target left one free would do so again, as if it were pinned. If
    /// not, that waiting is put down to other programs, and is left out.
    pub keeps_queueing: bool,
    /// Whether code that reads like a critical section is one, although no thread waited for it.
    pub trusts_uncontended_locks: bool,
    /// Whether a thread's end is needed as late as the recording allows, and not at all if the thread only slept.
    pub joins_late: bool,
    /// Whether locks are granted in the recorded order, and a thread that gets faster waits all the longer for them.
    pub keeps_lock_order: bool,
}

impl Assumptions {
    const LIKELY: Self = Self {
        min_poll_certainty: Certainty::Likely,
        backpressure: Backpressure::AtWakeup,
        reassigns_jobs: true,
        max_imbalance: 0.10,
        splits_any_work: false,
        keeps_queueing: false,
        trusts_uncontended_locks: true,
        joins_late: false,
        keeps_lock_order: false,
    };

    /// The threads are tied to each other as closely as the recording allows.
    const STRICT: Self = Self {
        min_poll_certainty: Certainty::Certain,
        backpressure: Backpressure::AfterOverlap,
        reassigns_jobs: false,
        max_imbalance: 0.02,
        splits_any_work: false,
        keeps_queueing: true,
        trusts_uncontended_locks: true,
        joins_late: false,
        keeps_lock_order: true,
    };

    /// The threads are as free as the recording allows.
    const LOOSE: Self = Self {
        min_poll_certainty: Certainty::Possible,
        backpressure: Backpressure::None,
        reassigns_jobs: true,
        max_imbalance: 0.50,
        splits_any_work: true,
        keeps_queueing: false,
        trusts_uncontended_locks: false,
        joins_late: true,
        keeps_lock_order: false,
    };

    /// Every set, in the order of preference for the estimate.
    pub const ALL: [Self; 3] = [Self::LIKELY, Self::STRICT, Self::LOOSE];
}
