//! Finds the compilation units that hold given addresses.

use super::{DebugInfo, Dwarf, Reader};
use crate::symbolize::address_ranges::AddressSweep;
use gimli::{DebugInfoOffset, UnitHeader, UnitType};
use rustc_hash::FxHashSet;
use std::{collections::BTreeMap, ops::Range};

/// Reading a unit's header faults in the pages around it too, so pages are released this often.
const HEADERS_BETWEEN_RELEASES: usize = 64;

/// A unit, and the addresses that it holds.
pub(super) struct UnitAddresses {
    pub offset: DebugInfoOffset,
    /// Indices into the list of addresses, in ascending order.
    pub indices: Vec<usize>,
}

impl<'a> DebugInfo<'a> {
    /// Returns the units that hold any of the sorted `addresses`, in the order of the file.
    pub(super) fn units_holding(&self, addresses: &[u64]) -> Vec<UnitAddresses> {
        let mut indices_by_unit = BTreeMap::<DebugInfoOffset, Vec<usize>>::new();
        let mut sweep = AddressSweep::new(addresses);
        let mut add_range = |unit, range: Range<u64>| {
            let indices = sweep.indices_in(range.clone());
            if !indices.is_empty() && self.is_live(range.start) {
                indices_by_unit.entry(unit).or_default().extend(indices);
            }
        };
        let units_in_aranges = self.visit_aranges(&mut add_range);
        self.elf.release_pages();
        // clang and Go write no `.debug_aranges`, and a program can mix their units with gcc's.
        for &start in self.unit_starts(false) {
            let offset = DebugInfoOffset(start);
            if !units_in_aranges.contains(&offset) {
                self.tolerate(self.visit_unit_ranges(offset, |range| add_range(offset, range)));
            }
        }
        self.elf.release_pages();

        let mut units = Vec::new();
        for (offset, mut indices) in indices_by_unit {
            indices.sort_unstable();
            indices.dedup();
            units.push(UnitAddresses { offset, indices });
        }
        units
    }

    /// Visits each range in `.debug_aranges` with its unit, and returns the units that have any.
    fn visit_aranges(
        &self,
        mut visit: impl FnMut(DebugInfoOffset, Range<u64>),
    ) -> FxHashSet<DebugInfoOffset> {
        let mut units = FxHashSet::default();
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let unit = header.debug_info_offset();
            let mut has_ranges = false;
            let mut entries = header.entries();
            while let Some(entry) = entries.next().transpose() {
                // A tombstone gives an error, because its end overflows. Later entries are still
                // good.
                if let Ok(entry) = entry {
                    has_ranges = true;
                    visit(unit, entry.range().begin..entry.range().end);
                }
            }
            if has_ranges {
                units.insert(unit);
            }
        }
        units
    }

    /// Visits the ranges that the root entry of a unit gives.
    fn visit_unit_ranges(
        &self,
        offset: DebugInfoOffset,
        mut visit: impl FnMut(Range<u64>),
    ) -> gimli::Result<()> {
        if !self.may_have_code(&self.dwarf.unit_header(offset)?)? {
            return Ok(());
        }
        let unit = self.unit_at(offset)?;
        let mut ranges = self.dwarf.unit_ranges(&unit)?;
        while let Some(range) = ranges.next()? {
            visit(range.begin..range.end);
        }
        Ok(())
    }

    /// Whether the unit's root entry has addresses. Most units that `.debug_aranges` leaves out
    /// have none, and the entry's abbreviation shows that without the cost of parsing the unit.
    fn may_have_code(&self, header: &UnitHeader<Reader<'a>>) -> gimli::Result<bool> {
        if !matches!(
            header.type_(),
            UnitType::Compilation | UnitType::Skeleton(_)
        ) {
            return Ok(false);
        }
        let abbreviations = self.abbreviations(header)?;
        let Some(root) = header
            .entries_raw(&abbreviations, None)?
            .read_abbreviation()?
        else {
            return Ok(false);
        };
        let mut names = root.attributes().iter().map(|attribute| attribute.name());
        Ok(names.any(|name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges)))
    }

    /// Returns the offset of every unit in the main file, or in the supplement.
    pub fn unit_starts(&self, of_supplement: bool) -> &[usize] {
        if !of_supplement {
            return self
                .main_unit_starts
                .get_or_init(|| self.read_unit_starts(&self.dwarf));
        }
        match self.dwarf.sup() {
            Some(supplement) => self
                .supplement_unit_starts
                .get_or_init(|| self.read_unit_starts(supplement)),
            None => &[],
        }
    }

    fn read_unit_starts(&self, dwarf: &Dwarf<'a>) -> Vec<usize> {
        let mut starts = Vec::new();
        let mut headers = dwarf.units();
        while let Some(Some(header)) = self.tolerate(headers.next()) {
            starts.push(header.offset().0);
            if starts.len() % HEADERS_BETWEEN_RELEASES == 0 {
                self.elf.release_pages();
            }
        }
        starts
    }
}
