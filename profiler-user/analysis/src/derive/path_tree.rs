//! The paths of all threads, kept as one tree in bounded memory.
//!
//! Each node is a tick or a wait, and points to the node before it on its
//! [path](lineheat_model::event). Paths branch where a thread wakes or creates another. Most branches
//! soon lead nowhere, because a thread's path is replaced by its waker's at the next wakeup.
//! [`PathTree::compact`] drops those branches.

use super::{
    intervals::clip,
    waiters::{OpenWaits, Waiters, Wakeup},
};
use lineheat_model::{
    event::{NodeId, PathLink},
    profile::{Count, FIRST_STEP, Key, Place, Shares},
};
use rustc_hash::{FxHashMap, FxHashSet};

/// The tree is full at this many nodes, or at twice as many as the last compaction left.
const MIN_CAPACITY: usize = 1 << 15;
/// If a compaction leaves more nodes than this, the next one uses a longer time step.
const MAX_NODES_AFTER_COMPACTION: usize = 1 << 15;
/// This many of the latest nodes are always kept. The kernel goes on running while the ends of the
/// live paths are read from it, so that list can miss a recent node.
const RECENT_NODES: usize = 1 << 12;

/// A piece of a path: some time that one thread spent on one stack.
#[derive(Clone, Copy)]
pub struct Segment {
    pub key: Key,
    pub count: Count,
    /// Whether this is running time, whose length is estimated from the timer's period.
    pub is_tick: bool,
    /// The wakeup that this segment follows, if the path comes to it from another thread.
    pub wakeup: Option<Wakeup>,
    /// The threads that waited for this segment, as far as a walk back along the path has found them.
    pub waiters: Waiters,
}

impl Segment {
    /// Returns a segment that follows no wakeup.
    pub fn new(key: Key, count: Count, is_tick: bool) -> Self {
        Self {
            key,
            count,
            is_tick,
            wakeup: None,
            waiters: Waiters::default(),
        }
    }

    /// Returns a segment of no length, which only says that the path comes to a thread by a wakeup.
    pub fn of_wakeup(wakeup: Wakeup) -> Self {
        let key = Key::of(Place::Unknown, Some(wakeup.thread));
        Self {
            wakeup: Some(wakeup),
            ..Self::new(key, Count::default(), false)
        }
    }

    /// Takes one step of a walk backwards. The segment gets its waiters, and its wakeup moves into `open_waits`.
    fn step_back(&mut self, open_waits: &mut OpenWaits) {
        open_waits.reach(self.key.thread);
        self.waiters = open_waits.around(self.waiters);
        if let Some(wakeup) = self.wakeup.take() {
            open_waits.pass(wakeup);
        }
    }
}

#[derive(Clone, Copy)]
struct Node {
    /// The index of the node before this one on the path, which is always a lower index.
    previous: Option<u32>,
    segment: Segment,
}

/// Compaction sums the segments that agree in all of this.
#[derive(PartialEq, Eq, Hash)]
struct MergeKey {
    chain: usize,
    section: u32,
    key: Key,
    is_tick: bool,
    waiters: Waiters,
    step: u64,
}

pub struct PathTree {
    nodes: Vec<Node>,
    /// The index in `nodes` at which each event's path ends.
    index_of: FxHashMap<NodeId, u32>,
    capacity: usize,
    /// The time resolution of compaction, in nanoseconds.
    step: u64,
}

impl Default for PathTree {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            index_of: FxHashMap::default(),
            capacity: MIN_CAPACITY,
            step: FIRST_STEP,
        }
    }
}

impl PathTree {
    /// Adds the segments of one event, in order. An event with no segments becomes another name
    /// for the node before it.
    pub fn add(&mut self, link: PathLink, segments: impl IntoIterator<Item = Segment>) {
        let mut last = link
            .previous
            .and_then(|previous| self.index_of.get(&previous).copied());
        for segment in segments {
            if last.is_none() && link.previous.is_some() {
                last = Some(self.push(None, lost_before(&segment)));
            }
            last = Some(self.push(last, segment));
        }
        if let Some(last) = last {
            self.index_of.insert(link.node, last);
        }
    }

    fn push(&mut self, previous: Option<u32>, segment: Segment) -> u32 {
        self.nodes.push(Node { previous, segment });
        self.nodes.len() as u32 - 1
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() >= self.capacity
    }

    /// Drops the nodes that none of `needed` leads back to, and shortens the rest.
    ///
    /// A *chain* is a run of nodes with no branch and no named node before its end. Every path has
    /// either all of a chain or none of it, so the chain's segments can be reordered and summed.
    pub fn compact(&mut self, needed: &FxHashSet<NodeId>) {
        let first_recent = self.nodes.len().saturating_sub(RECENT_NODES) as u32;
        self.index_of
            .retain(|id, &mut index| index >= first_recent || needed.contains(id));
        let references = self.count_references();

        let mut old_nodes = std::mem::take(&mut self.nodes);
        let (chain_of_old_node, chain_count) = number_chains(&old_nodes, &references);
        // Summing loses the order of a chain's segments, so all that depends on the order is worked out first.
        let mut open_waits = vec![OpenWaits::default(); chain_count];
        for (node, chain) in old_nodes.iter_mut().zip(&chain_of_old_node).rev() {
            if let &Some(chain) = chain {
                node.segment.step_back(&mut open_waits[chain]);
            }
        }
        let sections = number_sections(&old_nodes, &chain_of_old_node, chain_count);

        // For each chain so far, this holds the new index of its last node.
        let mut chain_ends: Vec<Option<u32>> = Vec::new();
        let mut merged: FxHashMap<MergeKey, u32> = FxHashMap::default();
        for (index, node) in old_nodes.iter().enumerate() {
            let Some(chain) = chain_of_old_node[index] else {
                continue;
            };
            if chain == chain_ends.len() {
                let previous_chain = node
                    .previous
                    .and_then(|old| chain_of_old_node[old as usize]);
                let mut end = previous_chain.and_then(|previous| chain_ends[previous]);
                // The waits that began before the chain go on into the chains before it.
                for wakeup in open_waits[chain].wakeups() {
                    end = Some(self.push(end, Segment::of_wakeup(wakeup)));
                }
                chain_ends.push(end);
            }
            let segment = node.segment;
            let merge_key = MergeKey {
                chain,
                section: sections[index],
                key: segment.key,
                is_tick: segment.is_tick,
                waiters: segment.waiters,
                step: segment.count.time.unwrap_or(0) / self.step,
            };
            if let Some(&known) = merged.get(&merge_key) {
                let sum = &mut self.nodes[known as usize].segment.count;
                sum.amount += segment.count.amount;
                sum.variance += segment.count.variance;
                sum.time = segment.count.time;
            } else {
                let new_index = self.push(chain_ends[chain], segment);
                chain_ends[chain] = Some(new_index);
                merged.insert(merge_key, new_index);
            }
        }
        for index in self.index_of.values_mut() {
            let chain = chain_of_old_node[*index as usize];
            *index = chain.and_then(|chain| chain_ends[chain]).unwrap_or(0);
        }
        if self.nodes.len() > MAX_NODES_AFTER_COMPACTION {
            self.step = self.step.saturating_mul(4);
        }
        self.capacity = MIN_CAPACITY.max(2 * self.nodes.len());
    }

    /// Returns, for each node, how many names and needed nodes point to it. A name counts twice,
    /// so that a named node always ends its chain.
    fn count_references(&self) -> Vec<u32> {
        let mut references = vec![0; self.nodes.len()];
        for &index in self.index_of.values() {
            references[index as usize] += 2;
        }
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let Some(previous) = node.previous
                && references[index] != 0
            {
                references[previous as usize] += 1;
            }
        }
        references
    }

    /// Returns the path that ends at `end`, scaled to add up to `length` nanoseconds. Its waits
    /// keep their measured lengths, and its ticks divide the rest.
    pub fn path(&self, end: Option<NodeId>, length: u64) -> Vec<Segment> {
        let mut path = Vec::new();
        let mut next = end.and_then(|end| self.index_of.get(&end).copied());
        let mut open_waits = OpenWaits::default();
        while let Some(index) = next {
            let mut node = self.nodes[index as usize];
            node.segment.step_back(&mut open_waits);
            let count = clip(node.segment.count, length);
            if count.amount != 0 {
                path.push(Segment {
                    count,
                    ..node.segment
                });
            }
            next = node.previous;
        }
        let sum_where = |is_tick: bool| -> u64 {
            let segments = path.iter().filter(|segment| segment.is_tick == is_tick);
            segments.map(|segment| segment.count.amount).sum()
        };
        let ticked = sum_where(true);
        let waited = sum_where(false);
        let running = length.saturating_sub(waited);
        let mut tick_shares = Shares::new(ticked, running);
        // Short waits are sampled, so waits can add up to slightly more than the whole length.
        let mut wait_shares = Shares::new(waited, length - running);
        for segment in &mut path {
            let shares = if segment.is_tick {
                &mut tick_shares
            } else {
                &mut wait_shares
            };
            let count = &mut segment.count;
            let scaled = shares.next(count.amount);
            count.variance *= (scaled as f64 / count.amount as f64).powi(2);
            count.amount = scaled;
        }
        if ticked == 0 {
            let count = Count {
                time: Some(length),
                ..Count::of(running)
            };
            path.push(Segment::new(Key::of(Place::Unknown, None), count, true));
        }
        path
    }
}

/// Returns the chain of each node that has `references`, and the number of chains. The chains are numbered in the
/// order in which they start.
fn number_chains(nodes: &[Node], references: &[u32]) -> (Vec<Option<usize>>, usize) {
    let mut chains = vec![None; nodes.len()];
    let mut chain_count = 0;
    for (index, node) in nodes.iter().enumerate() {
        if references[index] == 0 {
            continue;
        }
        chains[index] = match node.previous.map(|previous| previous as usize) {
            Some(previous) if references[previous] == 1 => chains[previous],
            _ => {
                chain_count += 1;
                Some(chain_count - 1)
            }
        };
    }
    (chains, chain_count)
}

/// Divides each chain at the last segment of each of its threads, and returns each node's section.
///
/// A wait that ends after the chain reaches back to its thread's last segment, and no further. So that segment is a
/// section by itself, and no segment may be summed with one on its other side.
fn number_sections(nodes: &[Node], chains: &[Option<usize>], chain_count: usize) -> Vec<u32> {
    let mut sections = vec![0; nodes.len()];
    let mut current_sections = vec![0; chain_count];
    let mut seen_threads = FxHashSet::default();
    for (index, node) in nodes.iter().enumerate().rev() {
        let Some(chain) = chains[index] else {
            continue;
        };
        sections[index] = current_sections[chain];
        if seen_threads.insert((chain, node.segment.key.thread)) {
            sections[index] += 1;
            current_sections[chain] += 2;
        }
    }
    sections
}

/// Returns a segment for all the time before `first`, whose predecessor was lost. Without it, that
/// time would be taken for running time and spread over the later ticks.
fn lost_before(first: &Segment) -> Segment {
    let end = first.count.time.unwrap_or(0);
    let start = end.saturating_sub(first.count.amount);
    let count = Count {
        time: Some(start),
        ..Count::of(start)
    };
    Segment::new(Key::of(Place::Lost, None), count, false)
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::{Id, StackId, ThreadId};
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    /// Stands for time on no stack in the result of `sums`.
    const NO_STACK: usize = 99;

    fn link(node: u64, previous: u64) -> PathLink {
        PathLink {
            node: NodeId::new(node).unwrap(),
            previous: NodeId::new(previous),
        }
    }

    fn wait(stack: usize, amount: u64, end: u64) -> [Segment; 1] {
        let key = Key::at(StackId::new(stack), ThreadId::new(0));
        let count = Count {
            time: Some(end),
            ..Count::of(amount)
        };
        [Segment::new(key, count, false)]
    }

    fn tick(stack: usize, amount: u64, end: u64) -> [Segment; 1] {
        wait(stack, amount, end).map(|segment| Segment {
            is_tick: true,
            ..segment
        })
    }

    /// Returns the time on the path, by the index of the stack.
    fn sums(tree: &PathTree, end: u64, length: u64) -> BTreeMap<usize, u64> {
        let mut sums = BTreeMap::new();
        for segment in tree.path(NodeId::new(end), length) {
            let stack = segment.key.place.stack().map_or(NO_STACK, Id::index);
            *sums.entry(stack).or_default() += segment.count.amount;
        }
        sums
    }

    #[test]
    fn only_what_leads_to_the_end_counts_and_ticks_fill_the_rest() {
        let mut tree = PathTree::default();
        tree.add(link(1, 0), tick(0, 10, 10));
        tree.add(link(2, 1), wait(1, 500, 600));
        tree.add(link(3, 1), wait(2, 900, 950));
        tree.add(link(4, 2), tick(3, 30, 990));
        assert_eq!(sums(&tree, 4, 1000), [(0, 125), (1, 500), (3, 375)].into());
    }

    #[test]
    fn time_after_the_end_is_no_part_of_the_path() {
        let mut tree = PathTree::default();
        tree.add(link(1, 0), tick(0, 10, 300));
        tree.add(link(2, 1), wait(1, 200, 500));
        tree.add(link(3, 2), wait(2, 200, 700));
        assert_eq!(sums(&tree, 3, 320), [(0, 300), (1, 20)].into());
    }

    #[test]
    fn time_before_a_missing_node_is_lost() {
        let mut tree = PathTree::default();
        tree.add(link(8, 7), tick(0, 10, 700));
        assert_eq!(sums(&tree, 8, 1000), [(0, 310), (NO_STACK, 690)].into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8, ..crate::seeded() })]

        #[test]
        fn compacting_changes_no_live_path(
            moves in prop::collection::vec((0..4usize, 0..40usize, 1..9u64), 12_000)
        ) {
            let mut whole = PathTree::default();
            let mut compacted = PathTree::default();
            let mut path_ends = [0; 4];
            let mut time = 0;
            for (id, (thread, choice, amount)) in (1..).zip(moves) {
                // In one move out of ten, the choice names a thread that wakes this one.
                let previous = path_ends.get(choice).copied().unwrap_or(path_ends[thread]);
                time += amount * 1000;
                for tree in [&mut whole, &mut compacted] {
                    tree.add(link(id, previous), wait(choice % 3, amount, time));
                }
                path_ends[thread] = id;
                if id % 5000 == 0 {
                    compacted.compact(&path_ends.into_iter().filter_map(NodeId::new).collect());
                }
            }
            prop_assert!(compacted.nodes.len() < whole.nodes.len() * 2 / 3);
            for end in path_ends {
                prop_assert_eq!(sums(&compacted, end, time), sums(&whole, end, time));
            }
        }
    }
}
