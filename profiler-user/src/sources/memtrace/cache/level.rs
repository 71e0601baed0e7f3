//! One cache: set-associative, with LRU.

use super::{Line, Shape};

const HINTS: usize = 1 << u16::BITS;
const DIRTY: u64 = 1;
const TICK: u64 = 2;

pub struct Level {
    /// Set by set: a line, or 0, and when it was last used, plus `DIRTY`.
    slots: Vec<[u64; 2]>,
    /// By the low bits of a line, the slot that it was last found in. So most hits need no search.
    hints: Box<[u32; HINTS]>,
    clock: u64,
    sets: u64,
    ways: usize,
}

pub enum Lookup {
    Hit,
    Miss { dirty_victim: Option<Line> },
}

impl Level {
    pub fn new(shape: Shape, line_size: u64) -> Self {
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

    pub fn is_as_hinted(&self, line: Line) -> bool {
        self.slots[self.hints[line.0 as usize % HINTS] as usize][0] == line.0
    }

    /// Does as `touch` if the line is where it was last. Otherwise it changes nothing, and returns false.
    #[inline(always)]
    pub fn touch_again(&mut self, line: Line, dirties: bool) -> bool {
        match self
            .slots
            .get_mut(self.hints[line.0 as usize % HINTS] as usize)
        {
            Some([held, used]) if *held == line.0 => {
                self.clock += TICK;
                *used = self.clock | *used & DIRTY | u64::from(dirties);
                true
            }
            _ => false,
        }
    }

    /// Makes `line` the most recently used of its set.
    #[inline(always)]
    pub fn touch(&mut self, line: Line, dirties: bool) -> Lookup {
        if self.touch_again(line, dirties) {
            Lookup::Hit
        } else {
            self.search(line, dirties)
        }
    }

    fn search(&mut self, line: Line, dirties: bool) -> Lookup {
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
                self.touch_again(line, dirties);
                return Lookup::Hit;
            }
            chosen = std::hint::select_unpredictable(used < oldest, way, chosen);
            oldest = oldest.min(used);
        }
        self.hints[line.0 as usize % HINTS] = (first + chosen) as u32;
        self.clock += TICK;
        let [victim, used] = std::mem::replace(
            &mut self.slots[first + chosen],
            [line.0, self.clock | u64::from(dirties)],
        );
        Lookup::Miss {
            dirty_victim: (used & DIRTY != 0).then_some(Line(victim)),
        }
    }
}
