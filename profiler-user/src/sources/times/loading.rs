//! Loading the BPF object, with maps of the sizes that the plans need, and filling its table of sites.

use super::{
    MAX_BARS, Settings,
    calibration::{self, Calibration},
    descendants,
};
use crate::{
    kernel::{
        bpf::{Map, Object, ObjectName},
        uprobe::Point,
    },
    probes::Plan,
    sources::family::Family,
};
use anyhow::Result;
use lineheat_records::times::{ProbeSite, role};
use rustc_hash::FxHashSet;

/// The maximum number of unfinished calls in all goroutines together, and also in all futures.
const MAX_TASK_CALLS: u32 = 1 << 20;
/// The BPF programs that follow the target's threads, each with its tracepoint.
const TRACEPOINTS: [(&str, &str); 4] = [
    ("note_preemption", "sched_switch"),
    ("note_fork", "task_newtask"),
    ("forget_calls", "sched_process_exec"),
    ("forget_thread", "sched_process_exit"),
];

/// Loads the BPF object with room for the given number of sites, and starts to
/// follow `pids`.
pub fn load(sites: u32, settings: &Settings, pids: &[u32]) -> Result<(Object, Family)> {
    let goroutines = task_map_size(settings.plans, role::IN_GOROUTINE);
    let futures = task_map_size(settings.plans, role::STARTS_POLL);
    let sizes = [
        ("SITES", sites),
        (
            "TRANSITIONS",
            settings.map_entries + calibration::TRANSITIONS,
        ),
        ("BARS", MAX_BARS),
        ("ARRIVALS", descendants::RING_BYTES),
        ("GOROUTINES", goroutines),
        ("GOROUTINE_CALLS", goroutines),
        ("SUSPENDED_CALLS", futures),
    ];
    let mut object = Object::load(ObjectName::Times, &sizes)?;
    let family = Family::follow(&mut object, pids)?;
    for (program, tracepoint) in TRACEPOINTS {
        object.attach_to_tracepoint(program, tracepoint)?;
    }
    Ok((object, family))
}

/// Returns the size of a map that only probes with `role` use. Even an empty map takes memory for
/// each entry that it has room for.
fn task_map_size(plans: &[Plan], role: u32) -> u32 {
    let mut probes = plans.iter().flat_map(|plan| &plan.probes);
    if probes.any(|probe| probe.roles & role != 0) {
        MAX_TASK_CALLS
    } else {
        1
    }
}

/// Writes each probe's roles and cost into the kernel's table of sites, and returns the points to
/// attach to.
pub fn register_sites(
    plans: &[Plan],
    calibration: &Calibration,
    sites: &Map<u32, ProbeSite>,
) -> Result<Vec<Point>> {
    let mut trapped = FxHashSet::default();
    let mut points = Vec::new();
    let mut inlined_points = Vec::new();
    let mut index = 0;
    for (function, plan) in (0..).zip(plans) {
        for probe in &plan.probes {
            // Two functions that probe the same instruction share one trap, whose cost is counted
            // once.
            let cost = if trapped.insert(probe.offset) {
                calibration.cost(probe.handling)
            } else {
                0
            };
            sites.insert(
                &index,
                &ProbeSite {
                    roles: probe.roles,
                    line: probe.line,
                    cost,
                    function,
                    future_argument: probe.state.argument,
                    state_offset: probe.state.offset,
                },
            )?;
            let point = Point {
                offset: probe.offset,
                cookie: index.into(),
            };
            let body = probe.block.map(|block| &plan.bodies[block.body].body);
            if body.is_some_and(|body| !body.is_out_of_line) {
                inlined_points.push(point);
            } else {
                points.push(point);
            }
            index += 1;
        }
    }
    // If several probes are on one instruction, the kernel runs the newest first. An inlined
    // function's probe must run before its host's, so that the time which they share becomes the
    // inlined function's self time.
    points.append(&mut inlined_points);
    Ok(points)
}
