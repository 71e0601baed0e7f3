//! A second, deliberately simple implementation of the cache model. A property test checks the fast
//! one against it.

use super::{CacheLine, CacheShape, Caches, Geometry};
use crate::sources::memtrace::event::Op;
use proptest::prelude::*;

struct Held {
    line: CacheLine,
    used_at: u64,
    is_dirty: bool,
}

#[derive(Default)]
struct Reference {
    /// The number of sets and of ways in each level.
    shapes: [(u64, u64); 4],
    held: [Vec<Held>; 4],
    clock: u64,
    write_backs: [u64; 4],
    traffic: Vec<(Op, CacheLine)>,
}

impl Reference {
    /// Puts a line in a level. Returns whether it was there already, and the dirty line that it
    /// evicted, if any.
    fn place(
        &mut self,
        level: usize,
        line: CacheLine,
        is_write: bool,
    ) -> (bool, Option<CacheLine>) {
        self.clock += 1;
        let (sets, ways) = self.shapes[level];
        let held = &mut self.held[level];
        if let Some(found) = held.iter_mut().find(|held| held.line == line) {
            found.used_at = self.clock;
            found.is_dirty = found.is_dirty || is_write;
            return (true, None);
        }
        let rivals: Vec<usize> = (0..held.len())
            .filter(|&index| held[index].line.number() % sets == line.number() % sets)
            .collect();
        let oldest = rivals
            .iter()
            .copied()
            .min_by_key(|&index| held[index].used_at);
        let victim = oldest
            .filter(|_| rivals.len() as u64 == ways)
            .map(|index| held.remove(index));
        held.push(Held {
            line,
            used_at: self.clock,
            is_dirty: is_write,
        });
        (
            false,
            victim
                .filter(|victim| victim.is_dirty)
                .map(|victim| victim.line),
        )
    }

    fn access(&mut self, op: Op, line: CacheLine) -> usize {
        let route = [if op == Op::Fetch { 0 } else { 1 }, 2, 3];
        let mut victims = Vec::new();
        for (depth, level) in route.into_iter().enumerate() {
            match self.place(level, line, op == Op::Write && depth == 0) {
                (true, _) => break,
                (false, victim) => victims.push(victim),
            }
        }
        self.traffic = if victims.len() == route.len() {
            vec![(Op::Read, line)]
        } else {
            Vec::new()
        };
        for (depth, mut victim) in victims.iter().copied().enumerate().rev() {
            for (from, level) in route.into_iter().enumerate().skip(depth) {
                let Some(line) = victim else { break };
                self.write_backs[level] += 1;
                match route.get(from + 1) {
                    Some(&next) => victim = self.place(next, line, true).1,
                    None => self.traffic.push((Op::Write, line)),
                }
            }
        }
        victims.len()
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_model_agrees_with_the_reference_on_every_access(
        shapes in prop::array::uniform4((1..7u64, 1..5u64)),
        accesses in prop::collection::vec((prop::sample::select(&[Op::Fetch, Op::Read, Op::Write]), 0..3usize, 0..16u64), 0..400),
    ) {
        let levels = shapes.map(|(sets, ways)| CacheShape { bytes: sets * ways * 64, ways });
        let mut caches = Caches::new(&Geometry { levels, line_size: 64 });
        let mut reference = Reference { shapes, ..Reference::default() };
        for (op, space, number) in accesses {
            // Half of the lines share their hint with another line.
            let number = number / 2 + ((number % 2) << 16);
            let line = if space == 2 { CacheLine::physical(number) } else { CacheLine::first_of(space).with_number(number) };
            let misses = caches.access(op, line);
            prop_assert_eq!(misses, reference.access(op, line));
            prop_assert_eq!(caches.write_backs, reference.write_backs);
            prop_assert!(misses == 0 || caches.traffic == reference.traffic);
        }
    }
}
