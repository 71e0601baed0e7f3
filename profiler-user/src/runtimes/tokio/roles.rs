//! Tells from a thread's stack what the thread is doing for tokio.

use super::{
    functions::{Functions, Purpose},
    polls::Poll,
};
use crate::{elf::ElfAddr, runtimes::ThreadRole};
use std::ops::Range;

/// Code whose presence on a stack shows the thread's role.
struct Region {
    addresses: Range<u64>,
    role: ThreadRole,
}

/// The regions, in order of address and without overlaps.
pub struct Roles(Vec<Region>);

impl Roles {
    pub fn new(functions: &Functions, polls: &[Poll]) -> Self {
        let mut regions = Vec::new();
        for poll in polls {
            let role = if poll.is_async() {
                ThreadRole::Task(poll.entry())
            } else {
                ThreadRole::Other
            };
            for addresses in poll.functions.iter().cloned() {
                regions.push(Region { addresses, role });
            }
        }
        // A busy thread of the pool is inside a poll, which is further in on its stack.
        let pool = functions.with(Purpose::RunPool);
        for function in functions.with(Purpose::Park).chain(pool) {
            for addresses in function.ranges.iter().cloned() {
                let role = ThreadRole::Idle;
                regions.push(Region { addresses, role });
            }
        }
        regions.sort_by_key(|region| region.addresses.start);
        let mut covered_to = 0;
        regions.retain_mut(|region| {
            region.addresses.start = region.addresses.start.max(covered_to);
            covered_to = covered_to.max(region.addresses.end);
            !region.addresses.is_empty()
        });
        Self(regions)
    }

    /// The innermost region decides, except that a task which parks its thread is still that task.
    pub fn of(&self, stack: &[ElfAddr]) -> ThreadRole {
        let mut innermost = None;
        for role in stack.iter().filter_map(|address| self.at(address.0)) {
            if let ThreadRole::Task(_) = role {
                return role;
            }
            innermost.get_or_insert(role);
        }
        innermost.unwrap_or(ThreadRole::Other)
    }

    fn at(&self, address: u64) -> Option<ThreadRole> {
        let ended = self
            .0
            .partition_point(|region| region.addresses.end <= address);
        let region = self.0.get(ended)?;
        region.addresses.contains(&address).then_some(region.role)
    }
}
