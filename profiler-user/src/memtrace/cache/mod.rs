//! The cache model: L1I and L1D over L2 over the last level. Each is
//! set-associative with LRU, allocates on writes and writes back. No level
//! forces a line into or out of another.

mod geometry;
#[cfg(test)]
mod reference;

pub use geometry::{Geometry, LEVEL_NAMES, Shape};

use super::event::Op;

const L1I: usize = 0;
const L1D: usize = 1;
const L2: usize = 2;
const MEMORY: usize = 4;

/// A line's number, and above it a tag for its kind of address. Never 0, and below 2^63.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line(u64);

impl Line {
    const NUMBER_BITS: u32 = 48;
    const PHYSICAL: u64 = 1;
    /// Tags come round again long after their lines are gone.
    const SPACE_TAGS: u64 = (1 << (63 - Self::NUMBER_BITS)) - 2;

    pub fn physical(number: u64) -> Self {
        Self(Self::PHYSICAL << Self::NUMBER_BITS).with_number(number)
    }

    /// The first virtual line of an address space.
    pub fn first_of(space: usize) -> Self {
        Self((Self::PHYSICAL + 1 + space as u64 % Self::SPACE_TAGS) << Self::NUMBER_BITS)
    }

    /// `self` is the first line of its kind.
    pub fn with_number(self, number: u64) -> Self {
        Self(self.0 | Self(number).number())
    }

    pub fn number(self) -> u64 {
        self.0 & ((1 << Self::NUMBER_BITS) - 1)
    }

    pub fn is_physical(self) -> bool {
        self.0 >> Self::NUMBER_BITS == Self::PHYSICAL
    }
}

struct Level {
    /// Set by set, most recently used first: a line times two, plus one if it is dirty.
    entries: Vec<u64>,
    sets: u64,
    ways: usize,
    /// Spares a division when `sets` is a power of two.
    set_mask: Option<u64>,
}

enum Lookup {
    Hit,
    Miss { dirty_victim: Option<Line> },
}

impl Level {
    fn new(shape: Shape, line_size: u64) -> Self {
        let sets = shape.bytes / line_size / shape.ways;
        let entries = vec![0; (sets * shape.ways) as usize];
        Self { entries, sets, ways: shape.ways as usize, set_mask: sets.is_power_of_two().then(|| sets - 1) }
    }

    /// Makes `line` the most recently used of its set.
    #[inline(always)]
    fn touch(&mut self, line: Line, dirties: bool) -> Lookup {
        let index = self.set_mask.map_or_else(|| line.number() % self.sets, |mask| line.0 & mask);
        let first = index as usize * self.ways;
        let mut displaced = self.entries[first];
        if displaced >> 1 == line.0 {
            if dirties {
                self.entries[first] |= 1;
            }
            return Lookup::Hit;
        }
        for entry in &mut self.entries[first + 1..first + self.ways] {
            displaced = std::mem::replace(entry, displaced);
            if displaced >> 1 == line.0 {
                self.entries[first] = displaced | u64::from(dirties);
                return Lookup::Hit;
            }
        }
        self.entries[first] = line.0 << 1 | u64::from(dirties);
        Lookup::Miss { dirty_victim: (displaced & 1 != 0).then_some(Line(displaced >> 1)) }
    }
}

pub struct Caches {
    levels: [Level; 4],
    /// How many dirty lines each level has given up.
    pub write_backs: [u64; 4],
    /// What the latest miss read from memory and wrote to it.
    pub traffic: Vec<(Op, Line)>,
}

impl Caches {
    pub fn new(geometry: &Geometry) -> Self {
        let levels = geometry.levels.map(|shape| Level::new(shape, geometry.line_size));
        Self { levels, write_backs: [0; 4], traffic: Vec::new() }
    }

    /// Returns how many levels missed, from 0 to 3.
    #[inline(always)]
    pub fn access(&mut self, op: Op, line: Line) -> usize {
        let first = if op == Op::Fetch { L1I } else { L1D };
        match self.levels[first].touch(line, op == Op::Write) {
            Lookup::Hit => 0,
            Lookup::Miss { dirty_victim } => {
                self.traffic.clear();
                self.fill(first, line, dirty_victim)
            }
        }
    }

    /// Brings in a line that `level` missed, and then writes back the one it replaced.
    fn fill(&mut self, level: usize, line: Line, dirty_victim: Option<Line>) -> usize {
        let next = below(level);
        let misses_below = if next == MEMORY {
            self.traffic.push((Op::Read, line));
            0
        } else {
            match self.levels[next].touch(line, false) {
                Lookup::Hit => 0,
                Lookup::Miss { dirty_victim } => self.fill(next, line, dirty_victim),
            }
        };
        if let Some(victim) = dirty_victim {
            self.write_back(level, victim);
        }
        1 + misses_below
    }

    /// The whole line is written, so a level that lacks it has nothing to read.
    fn write_back(&mut self, level: usize, line: Line) {
        self.write_backs[level] += 1;
        let next = below(level);
        if next == MEMORY {
            self.traffic.push((Op::Write, line));
        } else if let Lookup::Miss { dirty_victim: Some(victim) } = self.levels[next].touch(line, true) {
            self.write_back(next, victim);
        }
    }
}

fn below(level: usize) -> usize {
    (level + 1).max(L2)
}
