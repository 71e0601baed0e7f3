//! Units in decoded form, for a module that is asked about again and again.

use super::{
    DebugInfo, Sweep, UnitRef,
    lines::Position,
    scopes::{Chains, Gatherer, Met, Scope},
};
use gimli::DebugInfoOffset;
use rustc_hash::FxHashMap;
use std::{
    ops::Range,
    sync::{Arc, Mutex, PoisonError},
};

/// Of one module. Its further units are read as streams.
const MAX_BYTES: usize = 24 << 20;

/// A unit that has been read only once has `None`.
#[derive(Default)]
pub struct Indexes(Mutex<FxHashMap<DebugInfoOffset, Option<Arc<Index>>>>);

#[derive(Default)]
pub struct Index {
    rows: Vec<(Range<u64>, Position)>,
    /// Each with where its `ranges` end.
    scopes: Vec<(Met, usize)>,
    ranges: Vec<Range<u64>>,
}

impl Indexes {
    pub fn bytes(&self) -> usize {
        let bytes = |index: &Arc<Index>| {
            size_of_val(&*index.rows) + size_of_val(&*index.scopes) + size_of_val(&*index.ranges)
        };
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .flatten()
            .map(bytes)
            .sum()
    }

    /// It is made when a unit is needed for the second time. `entries` is the unit, or its other half.
    pub fn of<'a>(
        &self,
        offset: DebugInfoOffset,
        info: &DebugInfo<'a>,
        unit: UnitRef,
        entries: UnitRef<'_, 'a>,
    ) -> Option<Arc<Index>> {
        let all = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all().get(&offset).cloned();
        let index = match known {
            Some(Some(index)) => return Some(index),
            // Decoded, a unit takes about as much as its entries do.
            Some(None) if self.bytes() + entries.header.unit_length() <= MAX_BYTES => {
                Some(Arc::new(Index::read(info, unit, entries)))
            }
            _ => None,
        };
        all().insert(offset, index.clone());
        index
    }
}

impl Gatherer for Index {
    fn wants(&mut self, _: &Met) -> Option<bool> {
        Some(true)
    }

    fn add(&mut self, met: Met, ranges: &[Range<u64>]) {
        self.ranges.extend_from_slice(ranges);
        self.scopes.push((met, self.ranges.len()));
    }
}

impl Index {
    fn read<'a>(info: &DebugInfo<'a>, unit: UnitRef, entries: UnitRef<'_, 'a>) -> Self {
        let mut index = Self::default();
        info.tolerate(info.each_row(unit, |row| {
            index
                .rows
                .extend((!row.addresses.is_empty()).then_some((row.addresses, row.position)))
        }));
        info.tolerate(info.each_scope(entries, &mut index));
        index.rows.shrink_to_fit();
        index.scopes.shrink_to_fit();
        index.ranges.shrink_to_fit();
        index
    }

    /// For each of the sorted `addresses`, its row and its scopes.
    pub fn look_up(
        &self,
        info: &DebugInfo,
        addresses: &[u64],
    ) -> (Vec<Option<Position>>, Vec<Vec<Scope>>) {
        let mut rows = vec![None; addresses.len()];
        let mut sweep = Sweep::new(addresses);
        for (range, position) in &self.rows {
            rows[sweep.indices_in(range.clone())]
                .iter_mut()
                .for_each(|row| _ = row.get_or_insert(*position));
        }
        let mut chains = Chains::new(addresses);
        let mut start = 0;
        for &(met, end) in &self.scopes {
            let ranges = &self.ranges[std::mem::replace(&mut start, end)..end];
            match chains.wants(&met) {
                Some(true) => chains.add(met, ranges),
                Some(false) => {}
                None => break,
            }
        }
        (rows, info.finish(chains))
    }
}
