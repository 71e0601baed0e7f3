//! The cache model: L1I and L1D, over L2, over the last level.
//!
//! - Each level is set-associative with LRU replacement. A line's set is its number modulo the
//!   number of sets.
//! - A write allocates its line. A dirty line is written to the next level when it is replaced, and
//!   does not count as an access there.
//! - No level forces a line into or out of another, and nothing is prefetched.
//! - All threads and processes share one set of caches.
//! - A line is physical if the trace has its physical address. Otherwise it is virtual, and no two
//!   processes share it.
//!
//! Cachegrind's figures differ in known ways. It counts an instruction that updates memory as a
//! read alone, counts one miss for an access that misses two lines, and has neither an L2 nor
//! write-backs.

mod geometry;
mod level;
#[cfg(test)]
mod reference;

pub use geometry::{CacheShape, Geometry, LEVEL_NAMES};

use super::event::Op;
use level::{Level, Lookup};

const L1I: usize = 0;
const L1D: usize = 1;
const L2: usize = 2;
const MEMORY: usize = 4;

/// The identity of a cache line. The low bits are its number. The high bits are a tag that says
/// whether it is physical, or which address space it is in. The tag is never 0, so 0 can mark an
/// empty slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CacheLine(u64);

impl CacheLine {
    const NUMBER_BITS: u32 = 48;
    const PHYSICAL: u64 = 1;
    /// The number of tags for address spaces. A tag is reused only long after its earlier lines
    /// have been evicted.
    const SPACE_TAGS: u64 = (1 << (u64::BITS - Self::NUMBER_BITS)) - 2;

    pub fn physical(number: u64) -> Self {
        Self(Self::PHYSICAL << Self::NUMBER_BITS).with_number(number)
    }

    /// Returns the virtual line number 0 of an address space.
    pub fn first_of(space: usize) -> Self {
        Self((Self::PHYSICAL + 1 + space as u64 % Self::SPACE_TAGS) << Self::NUMBER_BITS)
    }

    /// Returns the line with this number and the tag of `self`, whose own number must be 0.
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
    /// The number of dirty lines that each level has evicted.
    pub write_backs: [u64; 4],
    /// The lines that the latest miss read from memory and wrote to it.
    pub traffic: Vec<(Op, CacheLine)>,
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

    /// Whether L1I has the line. This is a quick check, which can say no although the line is
    /// there.
    pub fn is_known_in_l1i(&self, line: CacheLine) -> bool {
        self.levels[L1I].is_as_hinted(line)
    }

    /// Performs an access if it is an easy hit in L1D, as most are. Otherwise it changes nothing,
    /// and returns false.
    #[inline(always)]
    pub fn try_fast_hit(&mut self, line: CacheLine, is_write: bool) -> bool {
        self.levels[L1D].touch_if_hinted(line, is_write)
    }

    /// Performs an access, and returns how many levels missed, from 0 to 3.
    #[inline]
    pub fn access(&mut self, op: Op, line: CacheLine) -> usize {
        let first = if op == Op::Fetch { L1I } else { L1D };
        match self.levels[first].touch(line, op == Op::Write) {
            Lookup::Hit => 0,
            Lookup::Miss { dirty_victim } => {
                self.traffic.clear();
                self.fill(first, line, dirty_victim)
            }
        }
    }

    /// Fetches a line that `level` missed, and then writes back the line that it replaced. Returns
    /// how many levels missed.
    fn fill(&mut self, level: usize, line: CacheLine, dirty_victim: Option<CacheLine>) -> usize {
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

    /// Writes a dirty line to the next level. The whole line is written, so that level reads
    /// nothing if it misses.
    fn write_back(&mut self, level: usize, line: CacheLine) {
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

/// Returns the level that serves the misses of `level`. Both first-level caches go to L2.
fn below(level: usize) -> usize {
    (level + 1).max(L2)
}
