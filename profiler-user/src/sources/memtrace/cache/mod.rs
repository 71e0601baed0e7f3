//! The cache model: L1I and L1D over L2 over the last level. Each is
//! set-associative with LRU, allocates on writes and writes back. No level
//! forces a line into or out of another.

mod geometry;
mod level;
#[cfg(test)]
mod reference;

pub use geometry::{Geometry, LEVEL_NAMES, Shape};

use super::event::Op;
use level::{Level, Lookup};

const L1I: usize = 0;
const L1D: usize = 1;
const L2: usize = 2;
const MEMORY: usize = 4;

/// A line's number, and above it a tag for its kind of address. Never 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line(u64);

impl Line {
    const NUMBER_BITS: u32 = 48;
    const PHYSICAL: u64 = 1;
    /// Tags come round again long after their lines are gone.
    const SPACE_TAGS: u64 = (1 << (u64::BITS - Self::NUMBER_BITS)) - 2;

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

pub struct Caches {
    levels: [Level; 4],
    /// How many dirty lines each level has given up.
    pub write_backs: [u64; 4],
    /// What the latest miss read from memory and wrote to it.
    pub traffic: Vec<(Op, Line)>,
}

impl Caches {
    pub fn new(geometry: &Geometry) -> Self {
        let levels = geometry
            .levels
            .map(|shape| Level::new(shape, geometry.line_size));
        Self {
            levels,
            write_backs: [0; 4],
            traffic: Vec::new(),
        }
    }

    /// Whether L1I has the line. It may say no in error.
    pub fn surely_holds_code(&self, line: Line) -> bool {
        self.levels[L1I].is_as_hinted(line)
    }

    /// A short cut for most hits in L1D. If it returns false, it has done nothing.
    #[inline(always)]
    pub fn access_again(&mut self, line: Line, is_write: bool) -> bool {
        self.levels[L1D].touch_again(line, is_write)
    }

    /// Returns how many levels missed, from 0 to 3.
    #[inline]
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
        } else if let Lookup::Miss {
            dirty_victim: Some(victim),
        } = self.levels[next].touch(line, true)
        {
            self.write_back(next, victim);
        }
    }
}

fn below(level: usize) -> usize {
    (level + 1).max(L2)
}
