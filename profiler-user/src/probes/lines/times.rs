//! Sharing each transition's time among the lines that it ran through.
//!
//! If a line on the way made a call or ran an inlined loop, that line gets all the time. Otherwise
//! the lines share the time by their numbers of instructions.
//!
//! A run whose call never comes back to the function, as when an exception leaves it, has no
//! transition that ends it. Such a run is counted as *untimed*, and has no part in the averages. So is
//! the run of an `.await` whose future is dropped, or is still suspended when the recording ends.

use super::{
    awaits,
    passages::{self, Passage},
};
use crate::probes::{body::LineInfo, probed_body::ProbedBody};
use std::collections::BTreeMap;

/// The time of all runs of one line, in nanoseconds.
#[derive(Clone, Default)]
pub struct LineTime {
    /// The time on the clock, including the probes' cost.
    pub elapsed: u64,
    /// The part of `elapsed` that probes took.
    pub overhead: u64,
    /// The whole overhead of every transition that the line had a share in. A shorter time than
    /// this cannot be told from the probes' own cost.
    pub resolution: u64,
    /// The parts of `elapsed`, `overhead` and `resolution` that belong to timed calls inside the line.
    pub nested_elapsed: u64,
    pub nested_overhead: u64,
    pub nested_resolution: u64,
    /// The longest run, or the longest piece of a run.
    pub longest: u64,
    /// The number of runs that ended in a call from which no probe was reached.
    pub untimed: u64,
    /// The number of runs of each duration.
    pub histogram: BTreeMap<u64, i64>,
}

impl LineTime {
    pub fn add(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.overhead += other.overhead;
        self.resolution += other.resolution;
        self.nested_elapsed += other.nested_elapsed;
        self.nested_overhead += other.nested_overhead;
        self.nested_resolution += other.nested_resolution;
        self.longest = self.longest.max(other.longest);
        self.untimed += other.untimed;
        for (duration, runs) in other.histogram {
            *self.histogram.entry(duration).or_default() += runs;
        }
    }

    /// Returns the inclusive time, without the probes' cost.
    pub fn inclusive(&self) -> u64 {
        self.elapsed.saturating_sub(self.overhead)
    }

    /// Returns the part of the inclusive time that no other timed line has.
    pub fn self_time(&self) -> u64 {
        let elapsed = self.elapsed.saturating_sub(self.nested_elapsed);
        let overhead = self.overhead.saturating_sub(self.nested_overhead);
        elapsed.saturating_sub(overhead).min(self.inclusive())
    }
}

/// Turns a histogram into pairs of a duration and a number of runs, with exactly `timed` runs in all.
///
/// A run in several pieces has several entries in the histogram, so the longest entries are kept. A
/// run that was too short for the histogram has none, and is given a duration of zero.
pub fn durations(histogram: &BTreeMap<u64, i64>, timed: u64) -> Vec<(u64, u64)> {
    let mut durations = Vec::new();
    let mut left = timed;
    for (&duration, &runs) in histogram.iter().rev() {
        let runs = u64::try_from(runs).unwrap_or(0).min(left);
        if runs != 0 {
            durations.push((duration, runs));
            left -= runs;
        }
    }
    if left != 0 {
        durations.push((0, left));
    }
    durations
}

/// Returns the time of each line of the body.
pub fn of_lines(probed_body: &ProbedBody, passages: &[Passage]) -> Vec<LineTime> {
    let mut times = vec![LineTime::default(); probed_body.body.lines.len()];
    for passage in passages {
        if let Some(line) = awaits::line_resumed_by(probed_body, passage) {
            times[line].add(share_of(passage, 1, 1));
        }
        let Some(from) = passage.from else { continue };
        let weights = weights(probed_body, from, passage);
        let total_weight = weights.values().sum();
        for (line, weight) in weights {
            if let Some(line) = line {
                times[line].add(share_of(passage, weight, total_weight));
            }
        }
    }
    for (block, hits) in passages::unfinished_hits(probed_body, passages)
        .into_iter()
        .enumerate()
    {
        if let Some(line) = line_of_call_after(probed_body, block) {
            times[line].untimed += hits;
        }
    }
    for (line, waits) in awaits::by_line(probed_body, passages) {
        times[line].untimed += waits.suspensions.saturating_sub(waits.resumptions);
    }
    times
}

fn share_of(passage: &Passage, weight: u64, total_weight: u64) -> LineTime {
    let share =
        |amount: u64| (u128::from(amount) * u128::from(weight) / u128::from(total_weight)) as u64;
    let totals = &passage.totals;
    LineTime {
        elapsed: share(totals.elapsed),
        overhead: share(totals.overhead),
        resolution: totals.overhead,
        nested_elapsed: share(totals.nested.elapsed),
        nested_overhead: share(totals.nested.overhead),
        nested_resolution: totals.nested.overhead,
        longest: share(totals.longest),
        untimed: 0,
        histogram: passage
            .histogram
            .iter()
            .map(|&(duration, runs)| (share(duration), runs))
            .collect(),
    }
}

/// Returns the line of the call or tail call that follows the probe of `block`, unless the host makes it.
fn line_of_call_after(probed_body: &ProbedBody, block: usize) -> Option<usize> {
    let calling = probed_body.call_in_loop_after(block).unwrap_or(block);
    let calling = &probed_body.blocks[calling];
    let is_host_code = probed_body.body.line_info[calling.instructions.end - 1] == LineInfo::Host;
    if (calling.end.is_call() || calling.may_leave) && !is_host_code {
        calling.lines.last().copied()
    } else {
        None
    }
}

/// Returns the weight of each line in a passage that starts in the block `from`. The key `None` is for
/// the host's code around an inlined copy.
fn weights(
    probed_body: &ProbedBody,
    from: usize,
    passage: &Passage,
) -> BTreeMap<Option<usize>, u64> {
    let ProbedBody { body, blocks, .. } = probed_body;
    let probe_of =
        |block: usize| probed_body.probed[block].unwrap_or(blocks[block].instructions.start);
    // The instructions from one probe up to the next, block by block.
    let mut executed = vec![(from, probe_of(from)..blocks[from].instructions.end)];
    for &block in &passage.route {
        executed.push((block, blocks[block].instructions.clone()));
    }
    if let Some(to) = passage.to {
        executed.push((to, blocks[to].instructions.start..probe_of(to)));
    }

    // An instruction without a line goes to the latest line before it.
    let before_probe = &body.line_info[blocks[from].instructions.start..probe_of(from)];
    let mut line = before_probe.iter().rev().find_map(|info| info.line());
    let mut slow_lines = BTreeMap::new();
    let mut instructions_of_line = BTreeMap::new();
    for (block, instructions) in executed {
        let is_in_loop = blocks[block].inlined_loop.is_some() && probed_body.is_unprobed(block);
        for index in instructions {
            if body.line_info[index] != LineInfo::Missing {
                line = body.line_info[index].line();
            }
            *instructions_of_line.entry(line).or_default() += 1;
            let is_tail_call = passage.to.is_none() && index + 1 == blocks[block].instructions.end;
            if is_in_loop || is_tail_call || body.instructions[index].transfer.is_call() {
                slow_lines.insert(line, 1);
            }
        }
    }
    if slow_lines.is_empty() {
        instructions_of_line
    } else {
        slow_lines
    }
}
