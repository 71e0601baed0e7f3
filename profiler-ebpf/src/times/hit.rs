//! A hit is one firing of a probe. This module gathers what the other modules need to know about it.

use lineheat_records::times::{CallKey, ProbeSite, Sums};

pub struct Hit {
    /// The thread or the goroutine that made the hit, as in [`CallKey`].
    pub owner: u64,
    pub process: u32,
    /// The index of the site. `function`, `roles` and `line` are copied from that site.
    pub index: u32,
    pub function: u32,
    pub roles: u32,
    pub line: u32,
    pub time: u64,
    /// The owner's run-queue time at `time`. It is a copy, since the thread can be preempted again
    /// while this program runs.
    pub runqueue_time: u64,
    /// The cost of the owner's earlier hits.
    pub overhead: u64,
    /// A pointer into the owner's state. It cannot be a reference, since the hit's call may be
    /// borrowed from that state too.
    pub sums: *mut Sums,
    /// For a goroutine, this is relative to the top of its stack.
    pub stack_pointer: u64,
    /// At the start of a poll, the address of the future's state.
    pub state_address: u64,
}

impl Hit {
    /// Returns a hit by the thread `task`, without its times and registers.
    #[inline(always)]
    pub fn new(task: u64, site: &ProbeSite, index: u32, sums: *mut Sums) -> Self {
        Self {
            owner: task,
            process: 0,
            index,
            function: site.function,
            roles: site.roles,
            line: site.line,
            time: 0,
            runqueue_time: 0,
            overhead: 0,
            sums,
            stack_pointer: 0,
            state_address: 0,
        }
    }

    /// Whether the site has any of `roles`.
    #[inline(always)]
    pub fn is(&self, roles: u32) -> bool {
        self.roles & roles != 0
    }

    /// Returns the key for the owner's call of this hit's function.
    #[inline(always)]
    pub fn key(&self, depth: u32) -> CallKey {
        CallKey {
            owner: self.owner,
            process: self.process,
            function: self.function,
            depth: depth.into(),
        }
    }

    #[inline(always)]
    #[allow(
        clippy::mut_from_ref,
        reason = "the sums are in a map, and not in the hit"
    )]
    pub fn sums(&self) -> &mut Sums {
        // SAFETY: the pointer is into the state of the owner, which runs on this CPU alone. No
        // caller keeps the reference beyond one statement.
        unsafe { &mut *self.sums }
    }
}
