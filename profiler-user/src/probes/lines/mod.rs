//! Turning the transitions that the kernel counted into the lines of a profile, with their counts,
//! their times and the edges between them.
//!
//! For each body, `passages` finds the blocks that each transition ran through, and `traversal` builds
//! a graph from them. `counts` reads the lines' counts from that graph, and `statements` corrects them
//! by gcc's marks. `awaits` finds the line at which a future waited, and `times` shares out the time.
//! This module adds up all copies of each line.
//!
//! # Exact and doubtful counts
//!
//! A count is exact if it is known to be the count that the source would give. Any other is *doubtful*,
//! and is shown with `~`. All counts of unoptimised code are exact. In code that gcc optimised,
//! `statements` and `copies` decide. clang and rustc leave no marks, so their optimised code has only
//! doubtful counts.
//!
//! A doubtful count is that of the code which the compiler made. An unrolled or vectorised loop counts
//! its own iterations, a branch that became a conditional move counts both arms, and recursion that
//! became a loop makes fewer calls. A line that was merged wholly into another has no count.

mod awaits;
mod copies;
mod counts;
mod mark_flow;
mod passages;
mod statements;
mod times;
mod traversal;

use super::{Plan, body::Line, probed_body::ProbedBody};
use crate::{
    elf::{ElfAddr, ElfFile},
    symbolize::{
        self,
        dwarf::{DwarfFrame, FunctionName},
    },
};
use counts::{Count, Counts};
use lineheat_model::profile::{
    Builder, Flow, Frame, Id, Key, LocationId, ModuleId, ThreadId,
    flow::{COUNT, Calls, Edge, LineFlow, Nested, TIME},
};
use lineheat_records::times::{Bar, Totals, Transition, WHOLE_CALL, middle_of};
use passages::Passage;
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};
use times::LineTime;
use zerocopy::FromZeros;

/// The contents of the kernel's maps. Sites are numbered through the plans' probes in turn.
pub struct Measured<'a> {
    pub transitions: &'a [(Transition, Totals)],
    /// The bars of all histograms, or `None` if some may be missing.
    pub bars: Option<&'a [(Bar, i64)]>,
    /// Whether every hit was counted.
    pub is_complete: bool,
}

/// The [histogram](Passage::histogram) of each transition, by its two sites.
type Histograms = FxHashMap<(u32, u32), Vec<(u64, i64)>>;

/// Adds the lines of all timed functions to a profile that already has its metrics, one module and
/// one thread.
pub fn fill(builder: &mut Builder, plans: &[Plan], elf: &ElfFile, measured: &Measured) {
    let mut histograms = Histograms::default();
    for &(Bar { transition, bucket }, runs) in measured.bars.unwrap_or_default() {
        let histogram = histograms
            .entry((transition.from, transition.to))
            .or_default();
        histogram.push((middle_of(bucket), runs));
    }
    let mut filler = Filler {
        interner: symbolize::Interner::of(&builder.profile),
        builder,
        flow: Flow::default(),
        locations: FxHashMap::default(),
        elf,
        measured,
    };
    let mut first_site = 0;
    for (index, plan) in (0..).zip(plans) {
        let passages = passages::of_plan(plan, first_site, measured.transitions, &mut histograms);
        let hits: u64 = passages
            .iter()
            .flatten()
            .map(|passage| passage.totals.count)
            .sum();
        log::info!("{}: {hits} probe hits", plan.function.path);
        let calls = filler.add_lines(plan, &passages);
        let histogram = histograms.remove(&(WHOLE_CALL, index)).unwrap_or_default();
        filler.flow.calls += calls.runs;
        filler.flow.functions.push(Calls {
            function: unique_name(plan, plans),
            is_resumed: plan.counts_resumptions(),
            runs: measured.whole_calls(index, calls, histogram),
        });
        first_site += plan.probes.len() as u32;
    }
    filler.builder.profile.flow = Some(filler.flow);
}

/// Returns the function's name, with `@FILE:LINE` if another timed function has the same name.
fn unique_name(plan: &Plan, plans: &[Plan]) -> String {
    let path = &plan.function.path;
    let namesakes = plans.iter().filter(|other| other.function.path == *path);
    if namesakes.count() > 1 {
        format!("{path}{}", plan.function.place())
    } else {
        path.clone()
    }
}

impl Measured<'_> {
    /// Returns the figures for the whole calls of the plan with the index `function`.
    fn whole_calls(&self, function: u32, calls: Count, histogram: Vec<(u64, i64)>) -> LineFlow {
        let totals = self
            .transitions
            .iter()
            .find(|(transition, _)| transition.from == WHOLE_CALL && transition.to == function)
            .map_or_else(Totals::new_zeroed, |&(_, totals)| totals);
        // An inlined copy that the optimiser scattered seems to end several times in one call.
        let timed = totals.count.min(calls.runs);
        LineFlow {
            count: calls.runs,
            is_doubtful: !calls.is_exact,
            time: totals.elapsed.saturating_sub(totals.overhead),
            untimed: calls.runs - timed,
            bound: totals.overhead,
            longest_piece: totals.longest,
            durations: self
                .durations(&histogram.into_iter().collect(), timed)
                .into_iter()
                .collect(),
            ..LineFlow::default()
        }
    }

    /// As [`times::durations`], but empty if the histograms are incomplete.
    fn durations(&self, histogram: &BTreeMap<u64, i64>, timed: u64) -> Vec<(u64, u64)> {
        match self.bars {
            Some(_) => times::durations(histogram, timed),
            None => Vec::new(),
        }
    }
}

/// A line of the source, whichever copy it ran in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LineKey<'a> {
    /// The file as the debuginfo spells it.
    file: &'a [u8],
    number: u32,
}

impl<'a> LineKey<'a> {
    fn of(line: &'a Line) -> Self {
        Self {
            file: &line.file.spelling,
            number: line.number,
        }
    }
}

/// The sums over all bodies of one function.
struct FunctionTotals<'a> {
    name: FunctionName,
    /// The lines for which some copy has instructions.
    lines_with_code: BTreeMap<LineKey<'a>, &'a Line>,
    doubtful: BTreeSet<LineKey<'a>>,
    times: BTreeMap<LocationId, LineTime>,
    edges: BTreeMap<(LocationId, LocationId), u64>,
}

/// Writes lines into the profile. Each line of the source gets one location, which all its copies share.
struct Filler<'a> {
    builder: &'a mut Builder,
    interner: symbolize::Interner,
    flow: Flow,
    locations: FxHashMap<Frame, LocationId>,
    elf: &'a ElfFile,
    measured: &'a Measured<'a>,
}

impl Filler<'_> {
    /// Adds the lines of one function, given the passages of each of its bodies. Returns how often the
    /// function was called.
    fn add_lines(&mut self, plan: &Plan, passages: &[Vec<Passage>]) -> Count {
        let lines = plan
            .bodies
            .iter()
            .flat_map(|probed_body| &probed_body.body.lines);
        let mut totals = FunctionTotals {
            name: plan.function.profile_name(),
            lines_with_code: lines.map(|line| (LineKey::of(line), line)).collect(),
            doubtful: BTreeSet::new(),
            times: BTreeMap::new(),
            edges: BTreeMap::new(),
        };
        let mut all_counts = Vec::new();
        for (probed_body, passages) in plan.bodies.iter().zip(passages) {
            let counts = Counts::of(probed_body, passages);
            self.add_body(&mut totals, probed_body, &counts, passages);
            self.add_codeless_lines(&mut totals, probed_body, &counts);
            let numbers = totals.lines_with_code.keys().map(|line| line.number);
            let missed = copies::possibly_missed_lines(probed_body, &counts, numbers);
            totals.doubtful.extend(
                totals
                    .lines_with_code
                    .keys()
                    .filter(|line| missed.contains(&line.number)),
            );
            all_counts.push(counts);
        }

        let is_complete = self.measured.is_complete && plan.warnings.is_empty();
        for ((from, to), count) in totals.edges {
            self.flow.edges.push(Edge { from, to, count });
        }
        for (location, time) in totals.times {
            if !is_complete || self.is_doubtful(location, &totals.doubtful) {
                self.flow.doubtful.push(location);
            }
            self.add_time(location, &time);
        }
        let mut calls = counts::total_calls(&all_counts);
        calls.is_exact &= is_complete;
        calls
    }

    /// Adds the counts, times and edges of the lines that have instructions in one body.
    fn add_body<'p>(
        &mut self,
        totals: &mut FunctionTotals<'p>,
        probed_body: &'p ProbedBody,
        counts: &Counts,
        passages: &[Passage],
    ) {
        let mut locations = Vec::new();
        for (line, &count) in probed_body.body.lines.iter().zip(&counts.lines) {
            locations.push(self.add_count(totals, line, count));
        }
        for (location, time) in locations.iter().zip(times::of_lines(probed_body, passages)) {
            if let Some(location) = location {
                totals.times.entry(*location).or_default().add(time);
            }
        }
        for (&(from, to), count) in &counts.edges {
            if let (Some(from), Some(to)) = (locations[from], locations[to]) {
                *totals.edges.entry((from, to)).or_default() += count;
            }
        }
    }

    /// Adds the counts of the lines that have only a mark in this body. Declarations have marks too,
    /// so such a line is shown only if another copy has instructions for it.
    fn add_codeless_lines<'p>(
        &mut self,
        totals: &mut FunctionTotals<'p>,
        probed_body: &'p ProbedBody,
        counts: &Counts,
    ) {
        let Some(mark) = probed_body.body.marks.first() else {
            return;
        };
        for &(number, count) in &counts.codeless {
            let key = LineKey {
                file: &mark.file.spelling,
                number,
            };
            if let Some(&line) = totals.lines_with_code.get(&key) {
                self.add_count(totals, line, count);
            }
        }
    }

    /// Adds one copy's count of a line. Returns the line's location if the line ran.
    fn add_count<'p>(
        &mut self,
        totals: &mut FunctionTotals<'p>,
        line: &'p Line,
        count: Count,
    ) -> Option<LocationId> {
        if !count.is_exact {
            totals.doubtful.insert(LineKey::of(line));
        }
        if count.runs == 0 {
            return None;
        }
        let location = self.location_of(&totals.name, line)?;
        self.values(location)[COUNT] += count.runs;
        // Every line that ran gets a time, even if that is zero.
        totals.times.entry(location).or_default();
        Some(location)
    }

    fn location_of(&mut self, function: &FunctionName, line: &Line) -> Option<LocationId> {
        let module = ModuleId::new(0);
        let address = ElfAddr(line.address);
        let offset = self.elf.segments.offset_of(address)?;
        let frame = DwarfFrame {
            function: Some(function.clone()),
            file: Some(Arc::clone(&line.file)),
            line: line.number,
            ..DwarfFrame::default()
        };
        let frame = self
            .interner
            .frame(&frame, module, &mut self.builder.profile);
        let location = *self.locations.entry(frame).or_insert_with(|| {
            let at_address = self.builder.location(module, offset, Some(address));
            // If one timed function inlines another, a line of each can start at the same address.
            // The second of those lines gets a location without an address.
            if self.builder.profile.locations[at_address].is_resolved() {
                self.builder.location_of_frames(module, vec![frame])
            } else {
                at_address
            }
        });
        self.builder.profile.locations[location].frames = vec![frame];
        Some(location)
    }

    fn is_doubtful(&self, location: LocationId, doubtful: &BTreeSet<LineKey>) -> bool {
        let profile = &self.builder.profile;
        let Some((file, number)) = profile.locations[location].frames[0].source_line() else {
            return true;
        };
        doubtful.contains(&LineKey {
            file: &profile.files[file].spelling,
            number,
        })
    }

    fn add_time(&mut self, location: LocationId, time: &LineTime) {
        self.values(location)[TIME] = time.self_time();
        let timed = self.values(location)[COUNT].saturating_sub(time.untimed);
        let flow = &mut self.flow;
        for (duration, runs) in self.measured.durations(&time.histogram, timed) {
            flow.durations.push((location, duration, runs));
        }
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
        if time.untimed != 0 {
            flow.untimed.push((location, time.untimed));
        }
    }

    fn values(&mut self, location: LocationId) -> &mut [u64] {
        let stack = self.builder.stack(None, location);
        self.builder.values(Key::at(stack, ThreadId::new(0)))
    }
}
