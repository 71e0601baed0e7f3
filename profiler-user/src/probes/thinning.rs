//! Doing without probes: a block needs none if the probes before and after it
//! leave no doubt about which lines ran in between.

use super::{blocks::reachable, body::Place, loops, plan::ProbedBody};
use crate::code::{Handling, Transfer};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeSet, VecDeque};

/// The routes from one block to the probes that can fire next.
#[derive(Default)]
pub struct Routes {
    /// By the probed block at its end, the blocks that are passed.
    pub passed: FxHashMap<usize, Vec<usize>>,
    /// The blocks that are passed up to a call in an inlined loop, from which an exception can lead anywhere.
    pub up_to_call: Option<Vec<usize>>,
    /// Whether two routes to one probe differ in their lines, or in who takes the time.
    is_doubtful: bool,
}

/// What taking away a probe saves. The largest saving comes first, and is tried first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Saving {
    /// A hit in each round of a loop whose rounds nobody asked about.
    InlinedLoop,
    /// The same where that loop is entered. If the loop must keep a probe, this one is outside any inner loop.
    InlinedLoopHeader,
    /// A hit on code without a line, which was probed only in case an inlined loop beside it needed that.
    LoopBorder,
    /// A hit of the slow kind.
    SteppedInstruction,
    /// A hit in code that one line inlined.
    InlinedCode,
}

#[derive(Clone)]
struct Route {
    passed: Vec<usize>,
    lines: Vec<usize>,
    /// Those of its blocks that hold a statement's mark.
    marked: Vec<usize>,
    /// The line of a call or an inlined loop, which gets all the time.
    slow_line: Option<usize>,
}

impl ProbedBody<'_> {
    pub(super) fn thin_out(&mut self) {
        let all = 0..self.blocks.len();
        // Within an inlined loop, a call returns and a table leads only to more of the same run.
        let is_landing = |block: usize| {
            self.blocks[block].is_landing && self.blocks[block].inlined_loop.is_none()
        };
        let is_unannounced =
            |&block: &usize| is_landing(block) || block == self.entry || self.is_entrance(block);
        let mut kept = self.up_to_probes(all.clone().filter(is_unannounced));
        // Each of the function's own loops keeps a probe, or its rounds would go uncounted.
        for (index, block) in self
            .blocks
            .iter()
            .enumerate()
            .filter(|(_, block)| block.inlined_loop.is_none())
        {
            let headers = block
                .successors
                .iter()
                .copied()
                .filter(|&next| next <= index && block.end.target().is_some());
            match self.probed[index] {
                Some(_) => kept.extend(headers.map(|_| index)),
                None => kept.extend(self.up_to_probes(headers)),
            }
        }
        let mut spare: Vec<_> = all
            .filter(|block| !kept.contains(block))
            .filter_map(|block| Some((self.saving(block)?, block)))
            .collect();
        spare.sort_unstable();
        for (_, block) in spare {
            if self.call_in_loop_after(block).is_some()
                && loops::precedes_inlined(&self.blocks, block)
            {
                continue;
            }
            let instruction = self.probed[block].take();
            if self
                .probes_before(block)
                .into_iter()
                .any(|before| self.routes_from(before).is_doubtful)
            {
                self.probed[block] = instruction;
            }
        }
    }

    /// `None` if the block's probe should stay.
    fn saving(&self, index: usize) -> Option<Saving> {
        let block = &self.blocks[index];
        let instruction = self.probed[index]?;
        let is_inlined = |instruction| {
            matches!(
                self.body.places[instruction],
                Place::Inlined(_) | Place::Nowhere
            )
        };
        if !self.is_inside(index) {
            None
        } else if block.inlined_loop.is_some() {
            let is_header = block
                .predecessors
                .iter()
                .any(|&before| self.node(before) != self.node(index));
            Some(if is_header {
                Saving::InlinedLoopHeader
            } else {
                Saving::InlinedLoop
            })
        } else if block.is_last() || block.end == Transfer::Trap {
            None
        } else if block.lines.is_empty() && !block.is_marked {
            Some(Saving::LoopBorder)
        } else if block.may_leave || block.end.is_call() {
            None
        } else if self.body.instructions[instruction].handling == Handling::Stepped {
            Some(Saving::SteppedInstruction)
        } else {
            (block.lines.len() == 1 && block.instructions.clone().all(is_inlined))
                .then_some(Saving::InlinedCode)
        }
    }

    /// The probed blocks from which `block` is reached with no probe in between.
    pub(super) fn probes_before(&self, block: usize) -> BTreeSet<usize> {
        let passed = reachable(
            [block],
            |index| &self.blocks[index].predecessors,
            |index| self.is_passed(index),
        );
        let before = passed
            .into_iter()
            .chain([block])
            .flat_map(|index| self.blocks[index].predecessors.iter().copied());
        before
            .filter(|&index| self.is_inside(index) && self.probed[index].is_some())
            .collect()
    }

    /// It is not where a block that decides a count has no instruction that takes a probe.
    pub(super) fn is_exact(&self) -> bool {
        let unprobed = (0..self.blocks.len())
            .filter(|&block| self.is_passed(block) && !self.blocks[block].lines.is_empty());
        let before: BTreeSet<usize> = unprobed
            .flat_map(|block| self.probes_before(block))
            .collect();
        !before
            .into_iter()
            .any(|block| self.routes_from(block).is_doubtful)
    }

    pub(super) fn routes_from(&self, start: usize) -> Routes {
        let first = &self.blocks[start];
        let last_line = first.lines.last().copied();
        let route = Route {
            passed: Vec::new(),
            lines: Vec::from_iter(last_line),
            marked: Vec::new(),
            slow_line: last_line.filter(|_| first.end.is_call()),
        };
        let mut routes = Routes::default();
        let mut lines_up_to = FxHashMap::default();
        let mut pending = VecDeque::from([(start, route)]);
        let mut seen = FxHashSet::default();
        while let Some((from, route)) = pending.pop_front() {
            for &index in &self.blocks[from].successors {
                let block = &self.blocks[index];
                let mut route = route.clone();
                route.lines.extend(&block.lines);
                route.lines.dedup();
                route.marked.extend(block.is_marked.then_some(index));
                let (lines, marked) = lines_up_to
                    .entry(index)
                    .or_insert_with(|| (route.lines.clone(), route.marked.clone()));
                routes.is_doubtful |= *lines != route.lines || *marked != route.marked;
                if !seen.insert((index, route.slow_line.is_some())) {
                    continue;
                }
                if !self.is_passed(index) {
                    // Of a route through an inlined loop and one around it, the first tells where time goes.
                    if route.slow_line.is_some() || !routes.passed.contains_key(&index) {
                        routes.passed.insert(index, route.passed);
                    }
                    continue;
                }
                if let Some(&line) = route.lines.last().filter(|_| block.inlined_loop.is_some()) {
                    routes.is_doubtful |= route
                        .slow_line
                        .replace(line)
                        .is_some_and(|other| other != line);
                }
                route.passed.push(index);
                // No later probe may come to tell of the lines that were passed.
                let may_end = block.end.is_call() || block.may_leave;
                if may_end && block.inlined_loop.is_some() {
                    // A hit that no other follows then stands for this route, so no other line may have such a loop.
                    let known = routes
                        .up_to_call
                        .get_or_insert_with(|| route.passed.clone());
                    routes.is_doubtful |= known
                        .last()
                        .is_some_and(|&call| self.blocks[call].lines != block.lines);
                } else if may_end {
                    routes.is_doubtful |= route.lines.len() > usize::from(last_line.is_some());
                }
                pending.push_back((index, route));
            }
        }
        routes
    }
}
