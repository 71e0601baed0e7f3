//! Sharing out each transition's time among the lines that it ran through.

use super::Passage;
use crate::probes::{body::Place, plan::ProbedBody};
use std::collections::BTreeMap;

/// In nanoseconds.
#[derive(Clone, Default)]
pub struct Time {
    pub elapsed: u64,
    pub overhead: u64,
    /// The whole overhead of each transition that the line had a share in.
    pub resolution: u64,
    /// The parts of `elapsed`, `overhead` and `resolution` that belong to timed calls inside the line.
    pub nested_elapsed: u64,
    pub nested_overhead: u64,
    pub nested_resolution: u64,
    pub longest: u64,
    /// Runs that ended in a call from which no probe was reached.
    pub untimed: u64,
    /// Runs by their length.
    pub histogram: BTreeMap<u64, i64>,
}

impl Time {
    pub fn add(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.overhead += other.overhead;
        self.resolution += other.resolution;
        self.nested_elapsed += other.nested_elapsed;
        self.nested_overhead += other.nested_overhead;
        self.nested_resolution += other.nested_resolution;
        self.longest = self.longest.max(other.longest);
        self.untimed += other.untimed;
        other
            .histogram
            .into_iter()
            .for_each(|(length, runs)| *self.histogram.entry(length).or_default() += runs);
    }

    /// With all that the line calls, and without the probes' cost.
    pub fn inclusive(&self) -> u64 {
        self.elapsed.saturating_sub(self.overhead)
    }

    /// The part of the inclusive time that no other timed line has.
    pub fn self_time(&self) -> u64 {
        let elapsed = self.elapsed.saturating_sub(self.nested_elapsed);
        let overhead = self.overhead.saturating_sub(self.nested_overhead);
        elapsed.saturating_sub(overhead).min(self.inclusive())
    }

    /// Exactly `timed` runs by their length. A run in several pieces goes by its longest, and one that was too short
    /// to be tallied takes no time.
    pub fn durations(&self, mut timed: u64) -> impl Iterator<Item = (u64, u64)> {
        let longest_first = self
            .histogram
            .iter()
            .rev()
            .map(|(&length, &runs)| (length, runs.max(0) as u64));
        longest_first
            .chain([(0, u64::MAX)])
            .filter_map(move |(length, runs)| {
                let runs = runs.min(timed);
                timed -= runs;
                (runs != 0).then_some((length, runs))
            })
    }
}

/// For each line of the body.
pub fn of(probed_body: &ProbedBody, passages: &[Passage]) -> Vec<Time> {
    let mut times = vec![Time::default(); probed_body.body.lines.len()];
    let mut entered = vec![0u64; probed_body.blocks.len()];
    let mut left = vec![0u64; probed_body.blocks.len()];
    for passage in passages {
        passage
            .to
            .inspect(|&to| entered[to] += passage.totals.count);
        let Some(from) = passage.from else { continue };
        left[from] += passage.totals.count;
        let weights = weights(probed_body, from, passage);
        let whole: u64 = weights.values().sum();
        for (line, weight) in weights
            .into_iter()
            .filter_map(|(line, weight)| Some((line?, weight)))
        {
            let share =
                |amount: u64| (u128::from(amount) * u128::from(weight) / u128::from(whole)) as u64;
            times[line].add(Time {
                elapsed: share(passage.totals.elapsed),
                overhead: share(passage.totals.overhead),
                resolution: passage.totals.overhead,
                nested_elapsed: share(passage.totals.nested.elapsed),
                nested_overhead: share(passage.totals.nested.overhead),
                nested_resolution: passage.totals.nested.overhead,
                longest: share(passage.totals.longest),
                untimed: 0,
                histogram: passage
                    .histogram
                    .iter()
                    .map(|&(length, runs)| (share(length), runs))
                    .collect(),
            });
        }
    }
    for (index, block) in probed_body.blocks.iter().enumerate() {
        let block = probed_body
            .call_in_loop_after(index)
            .map_or(block, |call| &probed_body.blocks[call]);
        if !block.end.is_call() && !block.may_leave {
            continue;
        }
        if let Some(&line) = block
            .lines
            .last()
            .filter(|_| probed_body.body.places[block.instructions.end - 1] != Place::Outside)
        {
            times[line].untimed += entered[index].saturating_sub(left[index]);
        }
    }
    times
}

/// By line, or `None` for the code around an inlined copy. Calls and inlined
/// loops take all the time; without them, each instruction takes the same.
fn weights(
    probed_body: &ProbedBody,
    from: usize,
    passage: &Passage,
) -> BTreeMap<Option<usize>, u64> {
    let blocks = &probed_body.blocks;
    let places = &probed_body.body.places;
    let probe =
        |block: usize| probed_body.probed[block].unwrap_or(blocks[block].instructions.start);
    let stretches = [(from, probe(from)..blocks[from].instructions.end)].into_iter();
    let stretches = stretches.chain(
        passage
            .passed
            .iter()
            .map(|&block| (block, blocks[block].instructions.clone())),
    );
    let stretches = stretches.chain(
        passage
            .to
            .map(|block| (block, blocks[block].instructions.start..probe(block))),
    );
    let mut line = places[blocks[from].instructions.start..probe(from)]
        .iter()
        .rev()
        .find_map(|place| place.line());
    let mut slow = BTreeMap::new();
    let mut all = BTreeMap::new();
    for (block, instructions) in stretches {
        for instruction in instructions {
            if places[instruction] != Place::Nowhere {
                line = places[instruction].line();
            }
            *all.entry(line).or_default() += 1;
            let is_tail_call =
                passage.to.is_none() && instruction + 1 == blocks[block].instructions.end;
            let is_looping = blocks[block].inlined_loop.is_some() && probed_body.is_passed(block);
            if probed_body.body.instructions[instruction]
                .transfer
                .is_call()
                || is_tail_call
                || is_looping
            {
                slow.insert(line, 1);
            }
        }
    }
    if slow.is_empty() { all } else { slow }
}
