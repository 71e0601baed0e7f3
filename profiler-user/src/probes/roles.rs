//! The [`role`]s of each probe. From these, the BPF program tells where calls start and end.

use super::{probed_body::ProbedBody, tasks::futures};
use crate::code::Transfer;
use lineheat_records::times::role;

/// Returns the set of roles of each block's probe, or 0 for a block without a probe.
pub fn of_blocks(probed_body: &ProbedBody) -> Vec<u32> {
    let all_blocks = 0..probed_body.blocks.len();
    // If an entrance has no probe, the first probes after it take its role.
    let entrances = probed_body.up_to_probes(
        all_blocks
            .clone()
            .filter(|&block| probed_body.is_entrance(block)),
    );
    let before_entry = probed_body.probes_before(probed_body.entry);
    let in_goroutine = role_if(role::IN_GOROUTINE, probed_body.body.runs_in_goroutine());
    let is_poll = probed_body.body.future().is_some();
    let roles_of = |index: usize| {
        if probed_body.probed[index].is_none() {
            return 0;
        }
        if !probed_body.is_inside(index) {
            return role::AFTER_COPY | in_goroutine;
        }
        let block = &probed_body.blocks[index];
        let is_entry = index == probed_body.entry;
        let is_reached_from_inside = block
            .predecessors
            .iter()
            .any(|&before| probed_body.is_inside(before));
        let calls = block.end.is_call() || probed_body.call_in_loop_after(index).is_some();

        role_if(role::ENTRY, is_entry && probed_body.body.is_out_of_line)
            | role_if(role::EXIT, block.end == Transfer::Return)
            | role_if(role::CALLS, calls)
            | role_if(role::MAY_LEAVE, block.may_leave)
            | role_if(role::LEAVES, block.may_leave && block.is_last())
            | role_if(role::LOOPS_TO_ENTRY, before_entry.contains(&index))
            | role_if(role::ENTRANCE, entrances.contains(&index))
            | role_if(
                role::ONLY_ENTRANCE,
                probed_body.is_entrance(index) && !is_reached_from_inside,
            )
            | role_if(role::PART, is_entry && probed_body.is_part())
            | role_if(role::HANDS_OVER, probed_body.handovers.contains(&index))
            | role_if(role::REGION, probed_body.is_outlined())
            | role_if(role::IN_INLINED_LOOP, block.inlined_loop.is_some())
            | role_if(role::STARTS_POLL, is_entry && is_poll)
            | role_if(role::IN_AWAIT, futures::is_within_await(probed_body, index))
            | in_goroutine
    };
    all_blocks.map(roles_of).collect()
}

/// Returns the set of roles of the probes in the callers of `bodies`.
pub fn in_callers(bodies: &[ProbedBody]) -> u32 {
    // Only Go code calls a Go function directly.
    let is_go = bodies.iter().any(|callee| callee.body.runs_in_goroutine());
    role::IN_CALLER | role_if(role::IN_GOROUTINE, is_go)
}

fn role_if(role: u32, condition: bool) -> u32 {
    if condition { role } else { 0 }
}
