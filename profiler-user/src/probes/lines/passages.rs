//! Translating the kernel's transitions between probes into the blocks that each ran through.

use super::Histograms;
use crate::probes::{Plan, plan::BlockId, probed_body::ProbedBody, routes::Routes};
use lineheat_records::times::{RETURNED, Totals, Transition, WHOLE_CALL, suspended_state};
use rustc_hash::FxHashMap;
use zerocopy::FromZeros;

/// A transition together with its route, within one body.
pub struct Passage {
    /// The block of the first probe, or `None` at the start of a call.
    pub from: Option<usize>,
    /// The unprobed blocks between the two probes.
    pub route: Vec<usize>,
    /// The block of the second probe, or `None` if the passage ended outside the function.
    pub to: Option<usize>,
    /// The state in which a future was suspended, if the passage spans the suspension. It has no
    /// `from` then, and its route starts after the entry block.
    pub resumes: Option<u8>,
    /// The state in which a future is left suspended, if the passage only counts that. It has no
    /// `to` then.
    pub suspends: Option<u8>,
    pub totals: Totals,
    /// Pairs of a duration in nanoseconds and a number of runs. The number can be negative: when a run
    /// of a line makes a further call, the kernel takes back the entry for its earlier calls.
    pub histogram: Vec<(u64, i64)>,
}

impl Passage {
    /// Returns the blocks that the passage entered, in order.
    pub fn entered(&self) -> impl Iterator<Item = usize> {
        self.route.iter().copied().chain(self.to)
    }
}

/// Returns the passages of each of the plan's bodies, and moves their histograms out of `histograms`.
/// `first_site` is the number that the kernel has for the plan's first probe.
pub fn of_plan(
    plan: &Plan,
    first_site: u32,
    transitions: &[(Transition, Totals)],
    histograms: &mut Histograms,
) -> Vec<Vec<Passage>> {
    let block_of_site = |site: u32| {
        plan.probes
            .get(site.checked_sub(first_site)? as usize)?
            .block
    };
    let mut passages = Vec::from_iter(plan.bodies.iter().map(|_| Vec::new()));
    let mut finders = Vec::from_iter(plan.bodies.iter().map(RouteFinder::new));
    for &(transition, totals) in transitions {
        if transition.from == WHOLE_CALL {
            continue;
        }
        let from = block_of_site(transition.from);
        let to = block_of_site(transition.to);
        let resumes = suspended_state(transition.from);
        let suspends = suspended_state(transition.to);
        let body = match (from, to) {
            (_, Some(to)) => to.body,
            (Some(from), None) if transition.to == RETURNED || suspends.is_some() => from.body,
            // The transition belongs to another plan.
            _ => continue,
        };
        // A transition can come from another body, after a jump to a part or after a call whose end
        // was not seen. For this body, that is the start of a call.
        let from = from
            .filter(|from| from.body == body)
            .map(|BlockId { block, .. }| block);
        let to = to.map(|BlockId { block, .. }| block);
        let route_start = resumes.map(|_| plan.bodies[body].entry).or(from);
        passages[body].push(Passage {
            from,
            route: finders[body].route(route_start, to).unwrap_or_default(),
            to,
            resumes,
            suspends,
            totals,
            histogram: histograms
                .remove(&(transition.from, transition.to))
                .unwrap_or_default(),
        });
    }
    passages
}

/// Returns passages for the hits before an inlined loop that no other hit followed, as when a call in
/// the loop threw an exception. The kernel has no transition for these, but the loop's line did run.
pub fn into_unfinished_loops(probed_body: &ProbedBody, passages: &[Passage]) -> Vec<Passage> {
    let mut unfinished = Vec::new();
    for (block, count) in unfinished_hits(probed_body, passages)
        .into_iter()
        .enumerate()
    {
        if count != 0
            && probed_body.call_in_loop_after(block).is_some()
            && let Some(route) = probed_body.routes_from(block).to_call_in_loop
        {
            unfinished.push(Passage {
                from: Some(block),
                route,
                to: None,
                resumes: None,
                suspends: None,
                totals: Totals {
                    count,
                    ..Totals::new_zeroed()
                },
                histogram: Vec::new(),
            });
        }
    }
    unfinished
}

/// Returns for each block how many hits of its probe were not followed by another hit of the same call.
pub fn unfinished_hits(probed_body: &ProbedBody, passages: &[Passage]) -> Vec<u64> {
    let mut hits = vec![0u64; probed_body.blocks.len()];
    for passage in passages {
        if let Some(to) = passage.to {
            hits[to] += passage.totals.count;
        }
    }
    for passage in passages {
        if let Some(from) = passage.from {
            hits[from] = hits[from].saturating_sub(passage.totals.count);
        }
    }
    hits
}

/// Finds routes in one body, and keeps those from each block for the next time.
struct RouteFinder<'a> {
    probed_body: &'a ProbedBody<'a>,
    routes: FxHashMap<usize, Routes>,
}

impl<'a> RouteFinder<'a> {
    fn new(probed_body: &'a ProbedBody<'a>) -> Self {
        Self {
            probed_body,
            routes: FxHashMap::default(),
        }
    }

    fn route(&mut self, from: Option<usize>, to: Option<usize>) -> Option<Vec<usize>> {
        let to = to?;
        if let Some(from) = from {
            return self.between(from, to);
        }
        // If the entry block could take no probe, a call has passed it before its first hit.
        let entry = self.probed_body.entry;
        if self.probed_body.body.is_out_of_line && self.probed_body.is_unprobed(entry) {
            let mut route = self.between(entry, to)?;
            route.insert(0, entry);
            return Some(route);
        }
        None
    }

    /// If no edges lead from `from` to `to`, an exception did, out of a call in an inlined loop.
    fn between(&mut self, from: usize, to: usize) -> Option<Vec<usize>> {
        let routes = self
            .routes
            .entry(from)
            .or_insert_with(|| self.probed_body.routes_from(from));
        routes
            .to_probe
            .get(&to)
            .or(routes.to_call_in_loop.as_ref())
            .cloned()
    }
}
