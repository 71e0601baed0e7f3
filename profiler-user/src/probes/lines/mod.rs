//! From the transitions that the kernel counted to lines, their times and the edges between them.

mod counts;
mod times;

use super::{Plan, body::Line, plan::ProbedBody};
use crate::{
    elf::{ElfAddr, ElfFile},
    profile::{
        Builder, Flow, Frame, Id, Key, LocationId, ModuleId, Names, ThreadId,
        flow::{COUNT, Edge, TIME},
    },
    symbolize::{
        self,
        dwarf::{DwarfFrame, FunctionName},
    },
};
use lineheat_records::times::{Bar, RETURNED, Totals, Transition, middle_of};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, sync::Arc};

/// One transition, as the blocks that it ran through.
struct Passage {
    /// `None` at the start of a call.
    from: Option<usize>,
    passed: Vec<usize>,
    /// `None` if it ended in the caller.
    to: Option<usize>,
    totals: Totals,
    /// Lengths in nanoseconds, each with the runs that it gained. It loses one if that run goes on with another call.
    histogram: Vec<(u64, i64)>,
}

impl Passage {
    /// The blocks that it entered.
    fn entered(&self) -> impl Iterator<Item = usize> {
        self.passed.iter().copied().chain(self.to)
    }
}

/// Fills a profile that has its metrics, one module and one thread.
pub fn fill(
    builder: &mut Builder,
    plan: &Plan,
    elf: &ElfFile,
    transitions: &[(Transition, Totals)],
    bars: Option<&[(Bar, i64)]>,
) {
    let mut filler = Filler {
        names: Names::of(&builder.profile),
        builder,
        function: FunctionName { text: plan.function.path.as_str().into(), qualified: true },
        locations: FxHashMap::default(),
        elf,
    };
    let mut flow = Flow::default();
    let (mut edges, mut times) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, times::Time>::new());
    for (probed_body, passages) in plan.bodies.iter().zip(passages(plan, transitions, bars.unwrap_or_default())) {
        let (counts, line_times) = (counts::of(probed_body, &passages), times::of(probed_body, &passages));
        let lines = probed_body.body.lines.iter().zip(&counts.runs);
        let locations: Vec<_> = lines.map(|(line, &runs)| filler.count(line, runs)).collect();
        for (location, time) in locations.iter().zip(line_times) {
            location.inspect(|&location| times.entry(location).or_default().add(time));
        }
        for ((from, to), count) in counts.edges {
            locations[from].zip(locations[to]).inspect(|&edge| *edges.entry(edge).or_default() += count);
        }
        flow.calls += counts.calls;
    }
    flow.edges = edges.into_iter().map(|((from, to), count)| Edge { from, to, count }).collect();
    for (location, time) in times {
        filler.values(location)[TIME] = time.elapsed.saturating_sub(time.overhead);
        let timed = filler.values(location)[COUNT].saturating_sub(time.untimed);
        flow.durations
            .extend(time.durations(timed).filter(|_| bars.is_some()).map(|(length, runs)| (location, length, runs)));
        flow.longest.push((location, time.longest));
        flow.resolution.push((location, time.resolution));
        flow.untimed.extend((time.untimed != 0).then_some((location, time.untimed)));
    }
    filler.builder.profile.flow = Some(flow);
}

/// For each probed body.
fn passages(plan: &Plan, transitions: &[(Transition, Totals)], bars: &[(Bar, i64)]) -> Vec<Vec<Passage>> {
    let mut histograms = FxHashMap::<_, Vec<_>>::default();
    for &(Bar { transition, bucket }, runs) in bars {
        histograms.entry((transition.from, transition.to)).or_default().push((middle_of(bucket), runs));
    }
    let mut all: Vec<Vec<Passage>> = plan.bodies.iter().map(|_| Vec::new()).collect();
    let mut routes = FxHashMap::default();
    let mut route = |index: usize, probed_body: &ProbedBody, from: usize, to: usize| {
        let routes = routes.entry((index, from)).or_insert_with(|| probed_body.routes_from(from));
        routes.passed.get(&to).cloned()
    };
    for &(transition, totals) in transitions {
        let [from, to] = [transition.from, transition.to].map(|site| plan.owners.get(site as usize).copied());
        let Some((index, _)) = to.or(from.filter(|_| transition.to == RETURNED)) else {
            continue;
        };
        let probed_body = &plan.bodies[index];
        // Only a call that was abandoned, and not found out, leads from one body to another.
        let [from, to] = [from, to].map(|end| end.filter(|&(owner, _)| owner == index).map(|(_, block)| block));
        let passed = match (from, to) {
            (Some(from), Some(to)) => route(index, probed_body, from, to),
            (None, Some(to)) if probed_body.body.is_wanted_itself && probed_body.is_passed(probed_body.entry) => {
                route(index, probed_body, probed_body.entry, to)
                    .map(|passed| [vec![probed_body.entry], passed].concat())
            }
            _ => None,
        };
        let histogram = histograms.remove(&(transition.from, transition.to)).unwrap_or_default();
        all[index].push(Passage { from, passed: passed.unwrap_or_default(), to, totals, histogram });
    }
    all
}

/// Gives each line of the source one location, whichever copy it ran in.
struct Filler<'a> {
    builder: &'a mut Builder,
    names: Names,
    function: FunctionName,
    locations: FxHashMap<Frame, LocationId>,
    elf: &'a ElfFile,
}

impl Filler<'_> {
    /// Returns the line's location, if it ran.
    fn count(&mut self, line: &Line, runs: u64) -> Option<LocationId> {
        let (module, address) = (ModuleId::new(0), ElfAddr(line.address));
        let offset = self.elf.segments.offset_of(address).filter(|_| runs != 0)?;
        let frame =
            DwarfFrame { function: Some(self.function.clone()), file: Some(Arc::clone(&line.file)), line: line.number };
        let frame = symbolize::intern(&frame, module, &mut self.names, &mut self.builder.profile);
        let location =
            *self.locations.entry(frame).or_insert_with(|| self.builder.location(module, offset, Some(address)));
        self.builder.profile.locations[location].frames = vec![frame];
        self.values(location)[COUNT] += runs;
        Some(location)
    }

    fn values(&mut self, location: LocationId) -> &mut [u64] {
        let stack = self.builder.stack(None, location);
        self.builder.values(Key::at(stack, ThreadId::new(0)))
    }
}
