//! From the transitions that the kernel counted to lines, their times and the edges between them.

mod copies;
mod counts;
mod mark_flow;
mod statements;
mod times;

use super::{Plan, body::Line, catalog::Role, compiler::Build, plan::ProbedBody};
use crate::{
    elf::{ElfAddr, ElfFile},
    symbolize::{
        self,
        dwarf::{DwarfFrame, FunctionName},
    },
};
use counts::Count;
use lineheat_model::profile::{
    Builder, Flow, Frame, Id, Key, LocationId, ModuleId, Names, ThreadId,
    flow::{COUNT, Calls, Edge, LineFlow, Nested, TIME},
};
use lineheat_records::times::{Bar, RETURNED, Totals, Transition, WHOLE_CALL, middle_of};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    iter,
    sync::Arc,
};
use zerocopy::FromZeros;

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

/// What the kernel counted. Sites are numbered through the plans in turn.
pub struct Measured<'a> {
    pub transitions: &'a [(Transition, Totals)],
    /// `None` if the histograms are not whole.
    pub bars: Option<&'a [(Bar, i64)]>,
    /// Whether every hit was counted.
    pub is_complete: bool,
}

type Histograms = FxHashMap<(u32, u32), Vec<(u64, i64)>>;

/// Fills a profile that has its metrics, one module and one thread.
pub fn fill(builder: &mut Builder, plans: &[Plan], elf: &ElfFile, measured: &Measured) {
    let mut histograms = Histograms::default();
    for &(Bar { transition, bucket }, runs) in measured.bars.unwrap_or_default() {
        histograms
            .entry((transition.from, transition.to))
            .or_default()
            .push((middle_of(bucket), runs));
    }
    let names = Names::of(&builder.profile);
    let mut filler = Filler {
        names,
        builder,
        flow: Flow::default(),
        locations: FxHashMap::default(),
        elf,
        measured,
    };
    let mut first_site = 0;
    for (index, plan) in (0..).zip(plans) {
        let passages = passages(plan, first_site, measured.transitions, &mut histograms);
        let hits: u64 = passages
            .iter()
            .flatten()
            .map(|passage| passage.totals.count)
            .sum();
        log::info!("{}: {hits} probe hits", plan.function.path);
        let calls = filler.add_lines(plan, &passages);
        let whole = measured
            .transitions
            .iter()
            .find(|(whole, _)| (whole.from, whole.to) == (WHOLE_CALL, index));
        let histogram = histograms.remove(&(WHOLE_CALL, index)).unwrap_or_default();
        filler.add_calls(plan, calls, whole.map(|&(_, totals)| totals), histogram);
        first_site += plan.probes.len() as u32;
    }
    filler.builder.profile.flow = Some(filler.flow);
}

/// For each probed body.
fn passages(
    plan: &Plan,
    first_site: u32,
    transitions: &[(Transition, Totals)],
    histograms: &mut Histograms,
) -> Vec<Vec<Passage>> {
    let mut all: Vec<Vec<Passage>> = plan.bodies.iter().map(|_| Vec::new()).collect();
    let mut routes = FxHashMap::default();
    let mut route = |index: usize, probed_body: &ProbedBody, from: usize, to: usize| {
        let routes = routes
            .entry((index, from))
            .or_insert_with(|| probed_body.routes_from(from));
        routes
            .passed
            .get(&to)
            .or(routes.up_to_call.as_ref())
            .cloned()
    };
    for &(transition, totals) in transitions
        .iter()
        .filter(|(transition, _)| transition.from != WHOLE_CALL)
    {
        let owner = |site: u32| {
            plan.owners
                .get(site.checked_sub(first_site)? as usize)
                .copied()
        };
        let [from, to] = [transition.from, transition.to].map(owner);
        let Some((index, _)) = to.or(from.filter(|_| transition.to == RETURNED)) else {
            continue;
        };
        let probed_body = &plan.bodies[index];
        // A jump to a split-off part leads from one body to another, as does a call that was abandoned unseen.
        let [from, to] = [from, to].map(|end| {
            end.filter(|&(owner, _)| owner == index)
                .map(|(_, block)| block)
        });
        let passed = match (from, to) {
            (Some(from), Some(to)) => route(index, probed_body, from, to),
            (None, Some(to))
                if probed_body.body.is_wanted_itself
                    && probed_body.is_passed(probed_body.entry) =>
            {
                route(index, probed_body, probed_body.entry, to)
                    .map(|passed| [vec![probed_body.entry], passed].concat())
            }
            _ => None,
        };
        let histogram = histograms
            .remove(&(transition.from, transition.to))
            .unwrap_or_default();
        all[index].push(Passage {
            from,
            passed: passed.unwrap_or_default(),
            to,
            totals,
            histogram,
        });
    }
    all
}

/// Gives each line of the source one location, whichever copy it ran in.
struct Filler<'a> {
    builder: &'a mut Builder,
    names: Names,
    flow: Flow,
    locations: FxHashMap<Frame, LocationId>,
    elf: &'a ElfFile,
    measured: &'a Measured<'a>,
}

impl Filler<'_> {
    /// Returns how often the function was called.
    fn add_lines(&mut self, plan: &Plan, passages: &[Vec<Passage>]) -> Count {
        let mut edges = BTreeMap::<_, u64>::new();
        let mut times = BTreeMap::<_, times::Time>::new();
        let function = FunctionName {
            line: plan.function.line,
            ..FunctionName::whole(&plan.function.path)
        };
        let counts = Vec::from_iter(
            plan.bodies
                .iter()
                .zip(passages)
                .map(|(body, passages)| counts::of(body, passages)),
        );
        let is_complete = self.measured.is_complete && plan.warnings.is_empty();
        let mut doubtful = BTreeSet::new();
        let all_lines = plan
            .bodies
            .iter()
            .flat_map(|probed_body| &probed_body.body.lines);
        let with_code =
            FxHashMap::from_iter(all_lines.map(|line| ((&line.file.spelling, line.number), line)));
        for ((probed_body, passages), counts) in plan.bodies.iter().zip(passages).zip(&counts) {
            // Declarations have marks too, so a line is shown only if some copy has instructions for it.
            let codeless = counts.codeless.iter().filter_map(|(number, count)| {
                Some((
                    *with_code.get(&(&probed_body.body.marks.first()?.file.spelling, *number))?,
                    count,
                ))
            });
            let mut locations = Vec::new();
            for (line, count) in probed_body
                .body
                .lines
                .iter()
                .zip(&counts.lines)
                .chain(codeless)
            {
                locations.push(self.count(&function, line, count.runs));
                doubtful.extend(
                    (!count.is_exact || !is_complete).then_some((&line.file.spelling, line.number)),
                );
            }
            let opening_test = copies::opening_test(probed_body);
            for &(file, number) in with_code.keys() {
                let is_hidden = copies::may_hide(probed_body, counts, number);
                if probed_body.body.build != Build::Unoptimised
                    && (is_hidden || Some(number) <= opening_test)
                {
                    doubtful.insert((file, number));
                }
            }
            let line_times = times::of(probed_body, passages)
                .into_iter()
                .chain(iter::repeat_with(Default::default));
            for (location, time) in locations.iter().zip(line_times) {
                location.inspect(|&location| times.entry(location).or_default().add(time));
            }
            for (&(from, to), count) in &counts.edges {
                locations[from]
                    .zip(locations[to])
                    .inspect(|&edge| *edges.entry(edge).or_default() += count);
            }
        }
        self.flow
            .edges
            .extend(
                edges
                    .into_iter()
                    .map(|((from, to), count)| Edge { from, to, count }),
            );
        for (location, time) in times {
            let profile = &self.builder.profile;
            let line = profile.locations[location].frames[0].source_line();
            let is_doubtful = line.is_none_or(|(file, number)| {
                doubtful.contains(&(&profile.files[file].spelling, number))
            });
            self.flow.doubtful.extend(is_doubtful.then_some(location));
            self.add_time(location, &time);
        }
        let calls = counts::calls_in_all(&counts);
        Count {
            is_exact: calls.is_exact && is_complete,
            ..calls
        }
    }

    fn add_time(&mut self, location: LocationId, time: &times::Time) {
        self.values(location)[TIME] = time.self_time();
        let timed = self.values(location)[COUNT].saturating_sub(time.untimed);
        let flow = &mut self.flow;
        let durations = time
            .durations(timed)
            .filter(|_| self.measured.bars.is_some());
        flow.durations
            .extend(durations.map(|(length, runs)| (location, length, runs)));
        flow.longest.push((location, time.longest));
        flow.resolution.push((
            location,
            time.resolution.saturating_sub(time.nested_resolution),
        ));
        let nested = Nested {
            location,
            time: time.inclusive() - time.self_time(),
            resolution: time.nested_resolution,
        };
        if nested.time != 0 || nested.resolution != 0 {
            flow.nested.push(nested);
        }
        flow.untimed
            .extend((time.untimed != 0).then_some((location, time.untimed)));
    }

    fn add_calls(
        &mut self,
        plan: &Plan,
        calls: Count,
        whole: Option<Totals>,
        histogram: Vec<(u64, i64)>,
    ) {
        let Totals {
            count: ended,
            elapsed,
            overhead,
            longest,
            ..
        } = whole.unwrap_or_else(FromZeros::new_zeroed);
        // An inlined copy that is scattered ends several times a call.
        let timed = ended.min(calls.runs);
        let time = times::Time {
            histogram: histogram.into_iter().collect(),
            ..Default::default()
        };
        let runs = LineFlow {
            count: calls.runs,
            is_doubtful: !calls.is_exact,
            time: elapsed.saturating_sub(overhead),
            untimed: calls.runs - timed,
            bound: overhead,
            longest_piece: longest,
            durations: time
                .durations(timed)
                .filter(|_| self.measured.bars.is_some())
                .collect(),
            ..LineFlow::default()
        };
        self.flow.calls += calls.runs;
        let function = plan.function.path.clone();
        let is_resumed = plan.function.role == Role::Resumed;
        self.flow.functions.push(Calls {
            function,
            is_resumed,
            runs,
        });
    }

    /// Returns the line's location, if it ran.
    fn count(&mut self, function: &FunctionName, line: &Line, runs: u64) -> Option<LocationId> {
        let module = ModuleId::new(0);
        let address = ElfAddr(line.address);
        let offset = self.elf.segments.offset_of(address).filter(|_| runs != 0)?;
        let frame = DwarfFrame {
            function: Some(function.clone()),
            file: Some(Arc::clone(&line.file)),
            line: line.number,
        };
        let frame = symbolize::intern(&frame, module, &mut self.names, &mut self.builder.profile);
        let location = *self.locations.entry(frame).or_insert_with(|| {
            let location = self.builder.location(module, offset, Some(address));
            // An address stands for one line. In code that one timed function inlines from another, it is taken.
            match self.builder.profile.locations[location].is_resolved() {
                true => self.builder.location_of_frames(module, vec![frame]),
                false => location,
            }
        });
        self.builder.profile.locations[location].frames = vec![frame];
        self.values(location)[COUNT] += runs;
        Some(location)
    }

    fn values(&mut self, location: LocationId) -> &mut [u64] {
        let stack = self.builder.stack(None, location);
        self.builder.values(Key::at(stack, ThreadId::new(0)))
    }
}
