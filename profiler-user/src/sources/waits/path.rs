//! The critical path. `profiler-ebpf/records/src/waits.rs` says what a thread's path is.
//!
//! The paths of all threads form a tree, whose nodes are ticks and waits. The critical path leads from
//! the node at which the command ended back to the root. Its waits have their measured lengths, and its
//! ticks divide the rest of the elapsed time.

use super::within_run;
use lineheat_model::profile::{Count, FIRST_STEP, Key, Place, Shares};
use rustc_hash::{FxHashMap, FxHashSet};

/// The tree is compacted when it has this many nodes, or twice as many as the last time left.
const MAX_NODES: usize = 1 << 17;
/// The kernel may be about to name any of so many of the latest.
const RECENT_NODES: usize = 1 << 12;

#[derive(Clone, Copy)]
struct Node {
    previous: Option<u32>,
    key: Key,
    count: Count,
    is_tick: bool,
}

pub struct Paths {
    nodes: Vec<Node>,
    /// By the kernel's id.
    named: FxHashMap<u64, u32>,
    limit: usize,
    /// Compacting joins the like nodes of one step of time.
    step: u64,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            nodes: Vec::new(),
            named: FxHashMap::default(),
            limit: MAX_NODES,
            step: FIRST_STEP,
        }
    }
}

impl Paths {
    /// Adds the node `id` after `previous`, which is 0 at the root. It may have several parts, or none.
    pub fn add(
        &mut self,
        id: u64,
        previous: u64,
        parts: impl IntoIterator<Item = (Key, Count)>,
        is_tick: bool,
    ) {
        let mut last = self.named.get(&previous).copied();
        for (key, count) in parts.into_iter().filter(|(_, count)| count.amount != 0) {
            if last.is_none() && previous != 0 {
                // What came before is not known, and must not be taken for running time.
                let before = count.time.unwrap_or(0).saturating_sub(count.amount);
                last = Some(self.push(
                    None,
                    Key::of(Place::Lost, None),
                    Count {
                        time: Some(before),
                        ..Count::of(before)
                    },
                    false,
                ));
            }
            last = Some(self.push(last, key, count, is_tick));
        }
        self.named.extend(last.map(|last| (id, last)));
    }

    fn push(&mut self, previous: Option<u32>, key: Key, count: Count, is_tick: bool) -> u32 {
        self.nodes.push(Node {
            previous,
            key,
            count,
            is_tick,
        });
        self.nodes.len() as u32 - 1
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() >= self.limit
    }

    /// Drops the nodes that none of `heads` leads back to, and joins like ones along each unbranched chain.
    pub fn compact(&mut self, heads: &FxHashSet<u64>) {
        let recent = self.nodes.len().saturating_sub(RECENT_NODES) as u32;
        self.named
            .retain(|id, &mut index| index >= recent || heads.contains(id));
        // A name counts as two users, so that its node ends a chain.
        let mut users = vec![0u32; self.nodes.len()];
        self.named
            .values()
            .for_each(|&index| users[index as usize] += 2);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if let (Some(previous), 1..) = (node.previous, users[index]) {
                users[previous as usize] += 1;
            }
        }

        let old = std::mem::take(&mut self.nodes);
        let mut chain_of = vec![0; old.len()];
        let mut tips = Vec::<Option<u32>>::new();
        let mut joined = FxHashMap::default();
        for (index, node) in old
            .iter()
            .enumerate()
            .filter(|&(index, _)| users[index] != 0)
        {
            let chain = match node.previous.map(|previous| previous as usize) {
                Some(previous) if users[previous] == 1 => chain_of[previous],
                previous => {
                    tips.push(previous.and_then(|previous| tips[chain_of[previous]]));
                    tips.len() - 1
                }
            };
            chain_of[index] = chain;
            let like = (
                chain,
                node.key,
                node.is_tick,
                node.count.time.unwrap_or(0) / self.step,
            );
            if let Some(&known) = joined.get(&like) {
                let Count {
                    amount,
                    variance,
                    time,
                } = &mut self.nodes[known as usize].count;
                *amount = *amount + node.count.amount;
                *variance = *variance + node.count.variance;
                *time = node.count.time;
            } else {
                let new = self.push(tips[chain], node.key, node.count, node.is_tick);
                tips[chain] = Some(new);
                joined.insert(like, new);
            }
        }
        self.named
            .values_mut()
            .for_each(|index| *index = tips[chain_of[*index as usize]].unwrap_or(0));
        if self.nodes.len() > MAX_NODES / 4 {
            self.step = self.step.saturating_mul(4);
        }
        self.limit = MAX_NODES.max(2 * self.nodes.len());
    }

    /// The path that ends at the node `id`, which adds up to `length`.
    pub fn critical(&self, id: u64, length: u64) -> Vec<(Key, Count)> {
        let indices = std::iter::successors(self.named.get(&id).copied(), |&index| {
            self.nodes[index as usize].previous
        });
        let nodes = indices.map(|index| self.nodes[index as usize]);
        let nodes = nodes.map(|node| Node {
            count: within_run(node.count, length),
            ..node
        });
        let path: Vec<Node> = nodes.filter(|node| node.count.amount != 0).collect();
        let [ticked, waited] = [true, false].map(|is_tick| {
            path.iter()
                .filter(|node| node.is_tick == is_tick)
                .map(|node| node.count.amount)
                .sum::<u64>()
        });
        let ran = length.saturating_sub(waited);
        let mut shares = [Shares::new(waited, length - ran), Shares::new(ticked, ran)];
        let scaled = |Node {
                          key,
                          count,
                          is_tick,
                          ..
                      }| {
            let amount = shares[usize::from(is_tick)].next(count.amount);
            (
                key,
                Count {
                    amount,
                    variance: count.variance * (amount as f64 / count.amount as f64).powi(2),
                    ..count
                },
            )
        };
        let unplaced = (ticked == 0).then_some((
            Key::of(Place::Unknown, None),
            Count {
                time: Some(length),
                ..Count::of(ran)
            },
        ));
        path.into_iter().map(scaled).chain(unplaced).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use lineheat_model::profile::{Id, StackId, ThreadId};
    use proptest::prelude::*;
    use std::collections::BTreeMap;

    fn part(stack: usize, amount: u64, time: u64) -> [(Key, Count); 1] {
        [(
            Key::at(StackId::new(stack), ThreadId::new(0)),
            Count {
                time: Some(time),
                ..Count::of(amount)
            },
        )]
    }

    /// By stack. What has none comes last.
    fn sums(paths: &Paths, id: u64, length: u64) -> BTreeMap<usize, u64> {
        let mut sums = BTreeMap::new();
        for (key, count) in paths.critical(id, length) {
            *sums
                .entry(if let Place::Stack(id) = key.place {
                    id.index()
                } else {
                    99
                })
                .or_default() += count.amount;
        }
        sums
    }

    #[test]
    fn only_what_leads_to_the_end_counts_and_ticks_fill_the_rest() {
        let mut paths = Paths::default();
        paths.add(1, 0, part(0, 10, 10), true);
        paths.add(2, 1, part(1, 500, 600), false);
        paths.add(3, 1, part(2, 900, 950), false);
        paths.add(4, 2, part(3, 30, 990), true);
        assert_eq!(sums(&paths, 4, 1000), [(0, 125), (1, 500), (3, 375)].into());
    }

    #[test]
    fn what_comes_after_the_end_is_no_part_of_the_path() {
        let mut paths = Paths::default();
        paths.add(1, 0, part(0, 10, 300), true);
        paths.add(2, 1, part(1, 200, 500), false);
        paths.add(3, 2, part(2, 200, 700), false);
        assert_eq!(sums(&paths, 3, 320), [(0, 300), (1, 20)].into());
    }

    #[test]
    fn time_before_a_missing_node_is_lost() {
        let mut paths = Paths::default();
        paths.add(8, 7, part(0, 10, 700), true);
        assert_eq!(sums(&paths, 8, 1000), [(0, 310), (99, 690)].into());
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8, ..crate::seeded() })]

        #[test]
        fn compacting_changes_no_live_path(moves in prop::collection::vec((0..4usize, 0..40usize, 1..9u64), 12_000)) {
            let mut whole = Paths::default();
            let mut compacted = Paths::default();
            let mut heads = [0; 4];
            let mut time = 0;
            for (id, (thread, choice, amount)) in (1..).zip(moves) {
                // Now and then another thread wakes it.
                let previous = heads.get(choice).copied().unwrap_or(heads[thread]);
                time += amount * 1000;
                [&mut whole, &mut compacted].into_iter().for_each(|paths| paths.add(id, previous, part(choice % 3, amount, time), false));
                heads[thread] = id;
                if id % 5000 == 0 {
                    compacted.compact(&heads.into_iter().collect());
                }
            }
            prop_assert!(compacted.nodes.len() < whole.nodes.len() * 2 / 3);
            for head in heads {
                prop_assert_eq!(sums(&compacted, head, time), sums(&whole, head, time));
            }
        }
    }
}
