//! Finding the compilation units that hold given addresses.

use super::{DebugInfo, Sweep};
use gimli::{DebugInfoOffset, UnitType};
use rustc_hash::FxHashSet;
use std::{collections::BTreeMap, ops::Range};

/// Reading a unit's header maps the pages around it too.
const HEADERS_BETWEEN_RELEASES: usize = 64;

impl DebugInfo<'_> {
    /// Units in file order, each with indices into the sorted `addresses`.
    pub(super) fn units_holding(&self, addresses: &[u64]) -> Vec<(DebugInfoOffset, Vec<usize>)> {
        let mut units = BTreeMap::<DebugInfoOffset, Vec<usize>>::new();
        let mut sweep = Sweep::new(addresses);
        let mut claim = |unit, range: Range<u64>| {
            let indices = sweep.indices_in(range.clone());
            if !indices.is_empty() && self.is_live(range.start) {
                units.entry(unit).or_default().extend(indices);
            }
        };
        let mut indexed = FxHashSet::default();
        let mut headers = self.dwarf.debug_aranges.headers();
        while let Ok(Some(header)) = headers.next() {
            let mut entries = header.entries();
            let mut has_any = false;
            // An entry whose end overflows is a tombstone, and those after it are good.
            while let Some(entry) = entries.next().transpose() {
                if let Ok(entry) = entry {
                    has_any = true;
                    claim(
                        header.debug_info_offset(),
                        entry.range().begin..entry.range().end,
                    );
                }
            }
            indexed.extend(has_any.then_some(header.debug_info_offset()));
        }
        self.elf.release_pages();
        // clang and Go write no index, and a program can mix their units with gcc's.
        for &start in self.unit_starts(false) {
            let offset = DebugInfoOffset(start);
            if !indexed.contains(&offset) {
                self.tolerate(self.ranges_of_unit(offset, |range| claim(offset, range)));
            }
        }
        self.elf.release_pages();
        for indices in units.values_mut() {
            indices.sort_unstable();
            indices.dedup();
        }
        units.into_iter().collect()
    }

    fn ranges_of_unit(
        &self,
        offset: DebugInfoOffset,
        mut each: impl FnMut(Range<u64>),
    ) -> gimli::Result<()> {
        let header = self.dwarf.unit_header(offset)?;
        if !matches!(
            header.type_(),
            UnitType::Compilation | UnitType::Skeleton(_)
        ) {
            return Ok(());
        }
        // Most units that the index leaves out have no code, which shows without parsing them.
        let abbreviations = self.abbreviations(&header)?;
        let root = header
            .entries_raw(&abbreviations, None)?
            .read_abbreviation()?;
        let has_code = |name| matches!(name, gimli::DW_AT_low_pc | gimli::DW_AT_ranges);
        if !root.is_some_and(|root| {
            root.attributes()
                .iter()
                .any(|attribute| has_code(attribute.name()))
        }) {
            return Ok(());
        }
        let unit = self.unit_at(offset)?;
        let mut ranges = self.dwarf.unit_ranges(&unit)?;
        while let Some(range) = ranges.next()? {
            each(range.begin..range.end);
        }
        Ok(())
    }

    /// The offset of every unit, of the main file or of the supplement.
    pub fn unit_starts(&self, of_supplement: bool) -> &[usize] {
        self.unit_starts[usize::from(of_supplement)].get_or_init(|| {
            let mut starts = Vec::new();
            let Some(dwarf) = (if of_supplement {
                self.dwarf.sup()
            } else {
                Some(&self.dwarf)
            }) else {
                return starts;
            };
            let mut headers = dwarf.units();
            while let Some(Some(header)) = self.tolerate(headers.next()) {
                starts.push(header.offset().0);
                if starts.len() % HEADERS_BETWEEN_RELEASES == 0 {
                    self.elf.release_pages();
                }
            }
            starts
        })
    }
}
