//! The layer between accesses and the caches. It finds the cache lines of each access, and records
//! the transfers to and from memory.

use super::{
    cache::{CacheLine, Caches, Geometry},
    event::{Access, Header, Op, Step},
    pages::PageTables,
};
use std::ops::Range;

/// A step of a path, and how often it has missed the first, second and last level.
pub struct StepMisses {
    pub step: Step,
    /// The number of the step's instruction in its path, from 1.
    pub ordinal: u64,
    pub misses: [u64; 3],
}

impl StepMisses {
    pub fn new(step: Step, ordinal: u64) -> Self {
        Self {
            step,
            ordinal,
            misses: [0; 3],
        }
    }
}

pub struct Memory {
    pub caches: Caches,
    line_bits: u32,
    pub pages: Option<PageTables>,
    /// The number of accesses of which some part had no physical address.
    pub untranslated: u64,
    /// The transfers that have not been passed on yet, or `None` if nobody wants them.
    pub transfers: Option<Vec<Access>>,
    /// The address space of the current run.
    pub space: usize,
    /// The thread's instruction count at the start of the current run.
    pub icount: u64,
}

impl Memory {
    pub fn new(header: &Header, geometry: &Geometry, notes_transfers: bool) -> Self {
        Self {
            caches: Caches::new(geometry),
            line_bits: geometry.line_size.ilog2(),
            pages: PageTables::of(header),
            untranslated: 0,
            transfers: notes_transfers.then(Vec::new),
            space: 0,
            icount: 0,
        }
    }

    /// Returns the numbers of the virtual lines that an access touches.
    pub fn lines_of(&self, address: u64, size: u16) -> Range<u64> {
        let last_byte = address.saturating_add(u64::from(size) - 1);
        (address >> self.line_bits)..(last_byte >> self.line_bits) + 1
    }

    /// A faster [`Self::access`] for a trace without physical addresses. `first_line` is line 0 of
    /// the current space.
    #[inline(always)]
    pub fn access_virtual(
        &mut self,
        first_line: CacheLine,
        counter: &mut StepMisses,
        address: u64,
    ) {
        let number = address >> self.line_bits;
        let is_in_one_line =
            address.wrapping_add(u64::from(counter.step.size) - 1) >> self.line_bits == number;
        let line = first_line.with_number(number);
        let is_hit = is_in_one_line && self.caches.try_fast_hit(line, counter.step.op == Op::Write);
        if !is_hit {
            self.access(counter, address);
        }
    }

    #[inline(never)]
    pub fn access(&mut self, counter: &mut StepMisses, address: u64) {
        let mut is_translated = true;
        for number in self.lines_of(address, counter.step.size) {
            is_translated &= self.touch(counter, number);
        }
        self.untranslated += u64::from(!is_translated);
    }

    /// Returns the identity in the caches of the virtual line `number`.
    #[inline(always)]
    pub fn line(&self, number: u64) -> CacheLine {
        match self
            .pages
            .as_ref()
            .and_then(|pages| pages.physical(self.space, number << self.line_bits))
        {
            Some(paddr) => CacheLine::physical(paddr >> self.line_bits),
            None => CacheLine::first_of(self.space).with_number(number),
        }
    }

    /// Accesses the virtual line `number`, and counts the misses. Returns whether the line has a
    /// physical address.
    #[inline(always)]
    pub fn touch(&mut self, counter: &mut StepMisses, number: u64) -> bool {
        let line = self.line(number);
        let misses = self.caches.access(counter.step.op, line);
        if misses != 0 {
            for count in &mut counter.misses[..misses] {
                *count += 1;
            }
            if !self.caches.traffic.is_empty() {
                self.note_traffic(counter, number);
            }
        }
        line.is_physical()
    }

    /// Records the line fill and the write-backs of the latest miss, as transfers by the
    /// instruction that missed. Lines that are still dirty when the trace ends are never written.
    #[inline(never)]
    fn note_traffic(&mut self, counter: &StepMisses, missed_line: u64) {
        let Some(transfers) = &mut self.transfers else {
            return;
        };
        let icount = self.icount.wrapping_add(counter.ordinal);
        let size = 1 << self.line_bits;
        for &(op, line) in &self.caches.traffic {
            let address = line.number() << self.line_bits;
            let paddr = line.is_physical().then_some(address);
            // A write-back is of another line than the one that missed, so its virtual address must
            // be looked up.
            let vaddr = match op {
                Op::Write => paddr
                    .and_then(|paddr| self.pages.as_ref()?.last_virtual(paddr))
                    .unwrap_or(address),
                _ => missed_line << self.line_bits,
            };
            transfers.push(Access {
                icount,
                op,
                size,
                pc: counter.step.pc,
                vaddr,
                paddr,
            });
        }
    }
}
