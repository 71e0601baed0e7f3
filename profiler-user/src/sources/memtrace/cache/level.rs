//! One level of cache: set-associative, with LRU replacement.

use super::{CacheLine, CacheShape};

const HINTS: usize = 1 << u16::BITS;
/// The lowest bit of a slot's time says whether its line is dirty. The clock therefore counts in
/// steps of 2.
const DIRTY: u64 = 1;
const TICK: u64 = 2;

pub struct Level {
    /// The slots, set by set. Each holds its line or 0, and then the time of its last use with the
    /// `DIRTY` bit.
    slots: Vec<[u64; 2]>,
    /// For the low bits of a line, the slot in which such a line was last found. Most hits then
    /// need no search.
    hints: Box<[u32; HINTS]>,
    clock: u64,
    sets: u64,
    ways: usize,
}

pub enum Lookup {
    Hit,
    Miss { dirty_victim: Option<CacheLine> },
}

impl Level {
    pub fn new(shape: CacheShape, line_size: u64) -> Self {
        let lines = shape.bytes / line_size;
        let ways = shape.ways as usize;
        let slots = vec![[0; 2]; lines as usize];
        Self {
            slots,
            hints: Box::new([0; HINTS]),
            clock: 0,
            sets: lines / shape.ways,
            ways,
        }
    }

    /// Whether the line is in the slot that its hint names.
    pub fn is_as_hinted(&self, line: CacheLine) -> bool {
        self.slots[self.hints[line.0 as usize % HINTS] as usize][0] == line.0
    }

    /// As `touch`, if the line is in the slot that its hint names. Otherwise it changes nothing,
    /// and returns false.
    #[inline(always)]
    pub fn touch_if_hinted(&mut self, line: CacheLine, is_write: bool) -> bool {
        let hint = self.hints[line.0 as usize % HINTS];
        match self.slots.get_mut(hint as usize) {
            Some([held, used]) if *held == line.0 => {
                self.clock += TICK;
                *used = self.clock | (*used & DIRTY) | u64::from(is_write);
                true
            }
            _ => false,
        }
    }

    /// Makes `line` the most recently used of its set.
    #[inline(always)]
    pub fn touch(&mut self, line: CacheLine, is_write: bool) -> Lookup {
        if self.touch_if_hinted(line, is_write) {
            Lookup::Hit
        } else {
            self.search(line, is_write)
        }
    }

    /// Looks for the line in its whole set. If it is missing, it replaces the least recently used
    /// line.
    fn search(&mut self, line: CacheLine, is_write: bool) -> Lookup {
        let set = if self.sets.is_power_of_two() {
            line.0 & (self.sets - 1)
        } else {
            line.number() % self.sets
        };
        let first = set as usize * self.ways;
        let mut chosen = 0;
        let mut oldest = u64::MAX;
        for (way, &[held, used]) in self.slots[first..first + self.ways].iter().enumerate() {
            if held == line.0 {
                self.hints[line.0 as usize % HINTS] = (first + way) as u32;
                self.touch_if_hinted(line, is_write);
                return Lookup::Hit;
            }
            // Which way is the oldest is close to random, so a conditional move is faster than a
            // branch.
            chosen = std::hint::select_unpredictable(used < oldest, way, chosen);
            oldest = oldest.min(used);
        }
        self.hints[line.0 as usize % HINTS] = (first + chosen) as u32;
        self.clock += TICK;
        let [victim, used] = std::mem::replace(
            &mut self.slots[first + chosen],
            [line.0, self.clock | u64::from(is_write)],
        );
        Lookup::Miss {
            dirty_victim: (used & DIRTY != 0).then_some(CacheLine(victim)),
        }
    }
}
