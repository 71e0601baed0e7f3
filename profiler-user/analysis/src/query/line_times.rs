//! Each timed line's share of its function's time.

use super::percent;
use lineheat_model::profile::{
    Profile,
    flow::{LineFlow, SourceLine},
};
use std::collections::BTreeMap;

/// A line with a smaller share of its function, in percent, is not among the slowest.
const MIN_SHARE: f64 = 1.0;

/// Returns each line's inclusive time as a percentage of its function's. Returns `None` if the times are too short to
/// tell from the probes' own cost.
pub fn shares(flows: &BTreeMap<SourceLine, LineFlow>) -> Option<BTreeMap<SourceLine, f64>> {
    let mut function_times = BTreeMap::<_, u64>::new();
    let mut measured_time = 0;
    let mut uncertain_time = 0;
    for flow in flows.values() {
        let function_time = function_times.entry(flow.function).or_default();
        *function_time = function_time.saturating_add(flow.time);
        // The probes' cost is known to about a tenth, so that much time could hide in it.
        uncertain_time += u128::from(flow.bound / 10);
        if !flow.is_below_resolution() {
            measured_time += u128::from(flow.time);
        }
    }
    if measured_time <= uncertain_time {
        return None;
    }
    let share = |flow: &LineFlow| percent(flow.time, function_times[&flow.function]);
    Some(
        flows
            .iter()
            .map(|(&line, flow)| (line, share(flow)))
            .collect(),
    )
}

/// Returns the lines that took the time of the timed function with this name, slowest first, with their [`shares`].
pub fn slowest_lines(
    profile: &Profile,
    flows: &BTreeMap<SourceLine, LineFlow>,
    function: &str,
) -> Vec<(SourceLine, f64)> {
    let mut slowest = Vec::new();
    for (line, share) in shares(flows).unwrap_or_default() {
        let flow = &flows[&line];
        if share >= MIN_SHARE
            && !flow.is_below_resolution()
            && flow
                .function
                .is_some_and(|id| profile.functions[id].is_timed_as(function))
        {
            slowest.push((line, share));
        }
    }
    slowest.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    slowest
}
