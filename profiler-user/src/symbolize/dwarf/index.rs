//! Keeps compilation units in decoded form, for a module that is looked up again and again.

use super::{
    DebugInfo, UnitLookup, UnitRef,
    lines::Position,
    scopes::{FunctionEntry, ScopeChains, ScopeVisitor, Step},
};
use crate::symbolize::{address_ranges::AddressSweep, lock};
use gimli::DebugInfoOffset;
use rustc_hash::FxHashMap;
use std::{
    ops::Range,
    sync::{Arc, Mutex},
};

/// The memory that the indexes of one module may take. Further units are parsed at each lookup.
const MAX_BYTES: usize = 24 << 20;

/// The decoded units of one module. A unit that has been looked up but not indexed has `None`.
#[derive(Default)]
pub struct UnitIndexes(Mutex<FxHashMap<DebugInfoOffset, Option<Arc<UnitIndex>>>>);

/// The line table and the function entries of one unit.
#[derive(Default)]
pub(super) struct UnitIndex {
    rows: Vec<IndexedRow>,
    functions: Vec<IndexedFunction>,
    /// The address ranges of all the functions, in the same order.
    ranges: Vec<Range<u64>>,
}

struct IndexedRow {
    addresses: Range<u64>,
    position: Position,
}

struct IndexedFunction {
    entry: FunctionEntry,
    /// The end of this function's part of `ranges`. The part starts where the previous one ends.
    ranges_end: usize,
}

impl UnitIndexes {
    /// Returns the memory that the indexes take.
    pub fn bytes(&self) -> usize {
        lock(&self.0)
            .values()
            .flatten()
            .map(|index| index.bytes())
            .sum()
    }

    /// Returns the index of the unit at `offset`. An index is built only when its unit is needed
    /// for the second time. `entries` is the unit itself, or its split unit if it is a skeleton.
    pub(super) fn get<'a>(
        &self,
        offset: DebugInfoOffset,
        info: &DebugInfo<'a>,
        unit: UnitRef,
        entries: UnitRef<'_, 'a>,
    ) -> Option<Arc<UnitIndex>> {
        let known = lock(&self.0).get(&offset).cloned();
        // An index takes about as much memory as the unit's entries take in the file.
        let has_room = || self.bytes() + entries.header.unit_length() <= MAX_BYTES;
        let index = match known {
            Some(Some(index)) => return Some(index),
            Some(None) if has_room() => Some(Arc::new(UnitIndex::read(info, unit, entries))),
            _ => None,
        };
        lock(&self.0).insert(offset, index.clone());
        index
    }
}

impl ScopeVisitor for UnitIndex {
    fn enter(&mut self, _: &FunctionEntry) -> Step {
        Step::Read
    }

    fn add(&mut self, entry: FunctionEntry, ranges: &[Range<u64>]) {
        self.ranges.extend_from_slice(ranges);
        self.functions.push(IndexedFunction {
            entry,
            ranges_end: self.ranges.len(),
        });
    }
}

impl UnitIndex {
    fn read<'a>(info: &DebugInfo<'a>, unit: UnitRef, entries: UnitRef<'_, 'a>) -> Self {
        let mut index = Self::default();
        info.tolerate(info.each_row(unit, |row| {
            if !row.addresses.is_empty() {
                index.rows.push(IndexedRow {
                    addresses: row.addresses,
                    position: row.position,
                });
            }
        }));
        info.tolerate(info.visit_scopes(entries, &mut index));
        index.rows.shrink_to_fit();
        index.functions.shrink_to_fit();
        index.ranges.shrink_to_fit();
        index
    }

    fn bytes(&self) -> usize {
        size_of_val(&*self.rows) + size_of_val(&*self.functions) + size_of_val(&*self.ranges)
    }

    /// Looks up the sorted `addresses`, with the same results as parsing the unit would give.
    pub fn look_up(&self, info: &DebugInfo, addresses: &[u64]) -> UnitLookup {
        let mut positions = vec![None; addresses.len()];
        let mut sweep = AddressSweep::new(addresses);
        for row in &self.rows {
            for position in &mut positions[sweep.indices_in(row.addresses.clone())] {
                position.get_or_insert(row.position);
            }
        }

        let mut chains = ScopeChains::new(addresses);
        let mut ranges_start = 0;
        for function in &self.functions {
            match chains.enter(&function.entry) {
                Step::Read => chains.add(
                    function.entry,
                    &self.ranges[ranges_start..function.ranges_end],
                ),
                Step::Skip => {}
                Step::Stop => break,
            }
            ranges_start = function.ranges_end;
        }
        UnitLookup {
            positions,
            scopes: chains.finish(info),
        }
    }
}
