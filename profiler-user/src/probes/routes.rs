//! The ways that control can take from one probe to the next, through blocks without a probe.
//!
//! The kernel reports only which two probes fired in a row. That is enough as long as every route
//! between the two passes the same lines and marks, and has at most one line that can take long.

use super::probed_body::ProbedBody;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// The routes from one block to the probes that can fire next.
#[derive(Default)]
pub struct Routes {
    /// For each probed block that can come next, the unprobed blocks on the way there.
    pub to_probe: FxHashMap<usize, Vec<usize>>,
    /// The unprobed blocks up to a call in an inlined loop. If that call throws, the next hit can be
    /// anywhere, or there may be none.
    pub to_call_in_loop: Option<Vec<usize>>,
    /// Whether the next hit can fail to tell which lines ran, or which line took the time.
    pub is_ambiguous: bool,
}

/// A route as far as the search has followed it.
#[derive(Clone)]
struct Route {
    /// The unprobed blocks so far.
    blocks: Vec<usize>,
    source: SourceOnRoute,
    /// The line of a call or an inlined loop on the route. That line gets all the route's time.
    slow_line: Option<usize>,
}

/// The source code that a route runs. Two routes that agree in this need not be told apart.
#[derive(Clone, PartialEq)]
struct SourceOnRoute {
    lines: Vec<usize>,
    blocks_with_marks: Vec<usize>,
}

impl ProbedBody<'_> {
    /// Follows every route from the end of the block `start`, breadth first.
    pub fn routes_from(&self, start: usize) -> Routes {
        let first = &self.blocks[start];
        let first_line = first.lines.last().copied();
        let route = Route {
            blocks: Vec::new(),
            source: SourceOnRoute {
                lines: Vec::from_iter(first_line),
                blocks_with_marks: Vec::new(),
            },
            slow_line: first_line.filter(|_| first.end.is_call()),
        };
        let mut routes = Routes::default();
        let mut first_source_up_to = FxHashMap::default();
        // A block is followed twice at most: once on a route with a slow line, and once without.
        let mut followed = FxHashSet::default();
        let mut pending = VecDeque::from([(start, route)]);
        while let Some((from, route)) = pending.pop_front() {
            for &index in &self.blocks[from].successors {
                let mut route = route.clone();
                route.source.add(self, index);
                let known = first_source_up_to
                    .entry(index)
                    .or_insert_with(|| route.source.clone());
                routes.is_ambiguous |= *known != route.source;
                if !followed.insert((index, route.slow_line.is_some())) {
                    continue;
                }
                if self.is_unprobed(index) {
                    route.blocks.push(index);
                    routes.note_inlined_loop(self, index, &mut route);
                    routes.note_possible_end(self, index, &route, first_line);
                    pending.push_back((index, route));
                } else {
                    routes.end_at_probe(index, route);
                }
            }
        }
        routes
    }
}

impl SourceOnRoute {
    fn add(&mut self, probed_body: &ProbedBody, index: usize) {
        let block = &probed_body.blocks[index];
        self.lines.extend(&block.lines);
        self.lines.dedup();
        if block.has_mark {
            self.blocks_with_marks.push(index);
        }
    }
}

impl Routes {
    /// If one route leads through an inlined loop and another around it, the route through the loop
    /// is kept, because it tells which line took the time.
    fn end_at_probe(&mut self, probed_block: usize, route: Route) {
        if route.slow_line.is_some() || !self.to_probe.contains_key(&probed_block) {
            self.to_probe.insert(probed_block, route.blocks);
        }
    }

    /// Makes the line of an inlined loop the route's slow line. Two different slow lines on one route
    /// cannot be timed apart.
    fn note_inlined_loop(&mut self, probed_body: &ProbedBody, index: usize, route: &mut Route) {
        if probed_body.blocks[index].inlined_loop.is_some()
            && let Some(&line) = route.source.lines.last()
        {
            self.is_ambiguous |= route.slow_line.is_some_and(|other| other != line);
            route.slow_line = Some(line);
        }
    }

    /// Handles an unprobed block from which control may never come back, so that no later hit would
    /// show that the route's lines ran.
    fn note_possible_end(
        &mut self,
        probed_body: &ProbedBody,
        index: usize,
        route: &Route,
        first_line: Option<usize>,
    ) {
        let block = &probed_body.blocks[index];
        if !block.end.is_call() && !block.may_leave {
            return;
        }
        if block.inlined_loop.is_some() {
            // A hit that no other hit follows is taken to mean this route. That works only if all
            // such calls after the probe are on one line.
            let known = self
                .to_call_in_loop
                .get_or_insert_with(|| route.blocks.clone());
            self.is_ambiguous |= known
                .last()
                .is_some_and(|&call| probed_body.blocks[call].lines != block.lines);
        } else {
            let lines_counted_by_probe = usize::from(first_line.is_some());
            self.is_ambiguous |= route.source.lines.len() > lines_counted_by_probe;
        }
    }
}
