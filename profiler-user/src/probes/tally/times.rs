//! Sharing out each leg's time among the lines that it ran through.

use super::Walk;
use crate::probes::{body::Place, plan::Layout};
use std::collections::BTreeMap;

/// In nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Time {
    pub elapsed: u64,
    pub overhead: u64,
    /// The whole overhead of each leg that the line had a share in.
    pub resolution: u64,
    pub longest: u64,
    /// Runs that ended in a call from which no probe was reached.
    pub untimed: u64,
}

impl Time {
    pub fn add(&mut self, other: Self) {
        self.elapsed += other.elapsed;
        self.overhead += other.overhead;
        self.resolution += other.resolution;
        self.longest = self.longest.max(other.longest);
        self.untimed += other.untimed;
    }
}

/// For each line of the body.
pub fn of(layout: &Layout, walks: &[Walk]) -> Vec<Time> {
    let mut times = vec![Time::default(); layout.body.lines.len()];
    let (mut entered, mut left) = (vec![0u64; layout.blocks.len()], vec![0u64; layout.blocks.len()]);
    for walk in walks {
        walk.to.inspect(|&to| entered[to] += walk.totals.count);
        let Some(from) = walk.from else { continue };
        left[from] += walk.totals.count;
        let weights = weights(layout, from, walk);
        let whole: u64 = weights.values().sum();
        for (line, weight) in weights.into_iter().filter_map(|(line, weight)| Some((line?, weight))) {
            let share = |amount: u64| (u128::from(amount) * u128::from(weight) / u128::from(whole)) as u64;
            times[line].add(Time {
                elapsed: share(walk.totals.elapsed),
                overhead: share(walk.totals.overhead),
                resolution: walk.totals.overhead,
                longest: share(walk.totals.longest),
                untimed: 0,
            });
        }
    }
    for (index, block) in layout.blocks.iter().enumerate().filter(|(_, block)| block.end.is_call() || block.may_leave) {
        if let Some(&line) = block.lines.last().filter(|_| layout.body.places[block.steps.end - 1] != Place::Outside) {
            times[line].untimed += entered[index].saturating_sub(left[index]);
        }
    }
    times
}

/// By line, or `None` for the code around an inlined copy. Calls and inlined
/// loops take all the time; without them, each instruction takes the same.
fn weights(layout: &Layout, from: usize, walk: &Walk) -> BTreeMap<Option<usize>, u64> {
    let (blocks, places) = (&layout.blocks, &layout.body.places);
    let probe = |block: usize| layout.probed[block].unwrap_or(blocks[block].steps.start);
    let stretches = [(from, probe(from)..blocks[from].steps.end)].into_iter();
    let stretches = stretches.chain(walk.passed.iter().map(|&block| (block, blocks[block].steps.clone())));
    let stretches = stretches.chain(walk.to.map(|block| (block, blocks[block].steps.start..probe(block))));
    let mut line = places[blocks[from].steps.start..probe(from)].iter().rev().find_map(|place| place.line());
    let (mut slow, mut all) = (BTreeMap::new(), BTreeMap::new());
    for (block, steps) in stretches {
        for step in steps {
            if places[step] != Place::Nowhere {
                line = places[step].line();
            }
            *all.entry(line).or_default() += 1;
            let is_tail_call = walk.to.is_none() && step + 1 == blocks[block].steps.end;
            let is_looping = blocks[block].inlined_loop.is_some() && layout.is_passed(block);
            if layout.body.steps[step].transfer.is_call() || is_tail_call || is_looping {
                slow.insert(line, 1);
            }
        }
    }
    if slow.is_empty() { all } else { slow }
}
