//! Which of a function's address ranges starts at its entry point.
//!
//! DWARF lists the ranges in no particular order. gcc puts the entry first, clang's basic-block sections put it last,
//! and a tool that rewrites the binary may sort the ranges by address.

use crate::{
    elf::{ElfAddr, Symbols},
    symbolize::dwarf::UnitRef,
};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, collections::BTreeSet, ops::Range};

/// Finds the entry points of one unit's functions.
pub struct EntryFinder<'u, 'a> {
    symbols: &'u Symbols<'u>,
    /// The unit that has the line table, which in split DWARF is the skeleton.
    unit: UnitRef<'u, 'a>,
    /// The addresses at which prologues end. They are read on first use, since the symbols nearly
    /// always settle the question.
    prologue_ends: OnceCell<BTreeSet<u64>>,
}

impl<'u, 'a> EntryFinder<'u, 'a> {
    pub fn new(symbols: &'u Symbols<'u>, unit: UnitRef<'u, 'a>) -> Self {
        Self {
            symbols,
            unit,
            prologue_ends: OnceCell::new(),
        }
    }

    /// Moves the range that starts at the entry point to the front. Without evidence, the order stays.
    pub fn put_entry_first(&self, ranges: &mut [Range<u64>]) {
        if ranges.len() > 1
            && let Some(entry) = self.by_symbols(ranges).or_else(|| self.by_prologue(ranges))
        {
            ranges.swap(0, entry);
        }
    }

    /// Returns the range whose symbol is not a fragment's. Compilers name a fragment by adding a
    /// suffix to its function's name, as in `f.cold` or `f.__part.2`.
    fn by_symbols(&self, ranges: &[Range<u64>]) -> Option<usize> {
        let mut range_of_name = FxHashMap::default();
        for (index, range) in ranges.iter().enumerate() {
            for name in self.names_at(range.start) {
                range_of_name.insert(name, index);
            }
        }
        let is_fragment_name = |name: &[u8], index: usize| {
            let mut stems = memchr::memchr_iter(b'.', name).map(|dot| &name[..dot]);
            stems.any(|stem| range_of_name.get(stem).is_some_and(|&other| other != index))
        };
        (0..ranges.len()).find(|&index| {
            let names = Vec::from_iter(self.names_at(ranges[index].start));
            !names.is_empty() && !names.iter().any(|name| is_fragment_name(name, index))
        })
    }

    fn names_at(&self, address: u64) -> impl Iterator<Item = &'u [u8]> {
        let around = self.symbols.all_at(ElfAddr(address)).iter();
        around
            .filter(move |symbol| symbol.addresses.start == address)
            .map(|symbol| symbol.name)
    }

    /// Returns the range in which the prologue ends. clang flags that row of the line table.
    fn by_prologue(&self, ranges: &[Range<u64>]) -> Option<usize> {
        let prologue_ends = self
            .prologue_ends
            .get_or_init(|| read_prologue_ends(self.unit));
        ranges.iter().position(|range| {
            prologue_ends
                .range(range.start..)
                .next()
                .is_some_and(|&at| at < range.end)
        })
    }
}

/// Returns the addresses at which prologues end. A damaged table is read as far as it goes, and the
/// damage is reported later, when the lines are read.
fn read_prologue_ends(unit: UnitRef) -> BTreeSet<u64> {
    let mut addresses = BTreeSet::new();
    let Some(program) = unit.line_program.clone() else {
        return addresses;
    };
    let mut rows = program.rows();
    while let Ok(Some((_, row))) = rows.next_row() {
        if row.prologue_end() {
            addresses.insert(row.address());
        }
    }
    addresses
}
