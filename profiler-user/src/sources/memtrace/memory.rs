//! Between accesses and the caches: finding their lines, and noting what reaches memory.

use super::{
    cache::{Caches, Geometry, Line},
    event::{Access, Header, Op, Step},
    pages::PageTables,
};
use std::ops::Range;

/// A step of a path, and how often it has missed the first, second and last level.
pub struct Probe {
    pub step: Step,
    /// Of its instruction in the path, from 1.
    pub ordinal: u64,
    pub misses: [u64; 3],
}

pub struct Memory {
    pub caches: Caches,
    line_bits: u32,
    pub pages: Option<PageTables>,
    /// Accesses of which some part had no physical address.
    pub untranslated: u64,
    /// Present if they are wanted.
    pub transfers: Option<Vec<Access>>,
    /// Where and when the current run started.
    pub space: usize,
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

    pub fn lines_of(&self, address: u64, size: u16) -> Range<u64> {
        address >> self.line_bits
            ..(address.saturating_add(u64::from(size) - 1) >> self.line_bits) + 1
    }

    /// As `access`, but quicker, for a trace without physical addresses.
    #[inline(always)]
    pub fn access_virtual(&mut self, first_line: Line, probe: &mut Probe, address: u64) {
        let number = address >> self.line_bits;
        let is_in_one_line =
            address.wrapping_add(u64::from(probe.step.size) - 1) >> self.line_bits == number;
        if !(is_in_one_line
            && self
                .caches
                .access_again(first_line.with_number(number), probe.step.op == Op::Write))
        {
            self.access(probe, address);
        }
    }

    #[inline(never)]
    pub fn access(&mut self, probe: &mut Probe, address: u64) {
        let mut is_translated = true;
        for number in self.lines_of(address, probe.step.size) {
            is_translated &= self.touch(probe, number);
        }
        self.untranslated += u64::from(!is_translated);
    }

    /// What the caches call the virtual line `number`.
    #[inline(always)]
    pub fn line(&self, number: u64) -> Line {
        match self
            .pages
            .as_ref()
            .and_then(|pages| pages.physical(self.space, number << self.line_bits))
        {
            Some(paddr) => Line::physical(paddr >> self.line_bits),
            None => Line::first_of(self.space).with_number(number),
        }
    }

    /// Returns whether the virtual line `number` has a physical address.
    #[inline(always)]
    pub fn touch(&mut self, probe: &mut Probe, number: u64) -> bool {
        let line = self.line(number);
        let misses = self.caches.access(probe.step.op, line);
        if misses != 0 {
            probe.misses[..misses]
                .iter_mut()
                .for_each(|count| *count += 1);
            if !self.caches.traffic.is_empty() {
                self.note_traffic(probe, number);
            }
        }
        line.is_physical()
    }

    #[inline(never)]
    fn note_traffic(&mut self, probe: &Probe, missed_line: u64) {
        let Some(transfers) = &mut self.transfers else {
            return;
        };
        let icount = self.icount.wrapping_add(probe.ordinal);
        let size = 1 << self.line_bits;
        for &(op, line) in &self.caches.traffic {
            let address = line.number() << self.line_bits;
            let paddr = line.is_physical().then_some(address);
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
                pc: probe.step.pc,
                vaddr,
                paddr,
            });
        }
    }
}
