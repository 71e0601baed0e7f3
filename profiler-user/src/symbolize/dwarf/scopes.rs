//! Which functions, real and inlined, surround an address.

use super::{DebugInfo, Reader, UnitRef, indices_in, lines::Position};
use crate::limits::INLINE_DEPTH;
use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Scope {
    pub entry: UnitOffset,
    /// Where an inlined function was called.
    pub call: Option<Position>,
    /// In the tree of entries.
    depth: isize,
}

impl<'a> DebugInfo<'a> {
    /// For each of the sorted `addresses`, its scopes, outermost first.
    pub fn scopes_at(&self, unit: UnitRef<'_, 'a>, addresses: &[u64]) -> Vec<Vec<Scope>> {
        let mut chains = vec![Vec::new(); addresses.len()];
        self.tolerate(self.collect_scopes(unit, addresses, &mut chains));
        chains
    }

    fn collect_scopes(&self, unit: UnitRef<'_, 'a>, addresses: &[u64], chains: &mut [Vec<Scope>]) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        // The open scopes that hold some wanted address.
        let mut open: Vec<Scope> = Vec::new();
        let (mut ranges, mut free) = (Vec::new(), addresses.len());
        while !entries.is_empty() && (free != 0 || !open.is_empty()) {
            let (entry, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            while open.last().is_some_and(|scope| scope.depth >= depth) {
                open.pop();
            }
            let inlined = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
            if !(abbreviation.tag() == gimli::DW_TAG_subprogram || (inlined && !open.is_empty())) {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let call = self.read_scope(unit, &mut entries, abbreviation, &mut ranges)?;
            let scope = Scope { entry, call, depth };
            let mut holds_any = false;
            for index in ranges.drain(..).flat_map(|range| indices_in(addresses, range)) {
                let chain = &mut chains[index];
                // A function takes an address that is free, or that an open one holds (it
                // is nested there). An inlined one only extends its caller's chain.
                let inside_last = chain.last().is_some_and(|last| open.iter().any(|scope| scope.entry == last.entry));
                if !inlined && (chain.is_empty() || inside_last) {
                    free -= usize::from(chain.is_empty());
                    chain.clear();
                } else if !inside_last {
                    continue;
                } else if chain.len() == INLINE_DEPTH {
                    // The innermost frames own the line, so the outer ones give way.
                    chain.remove(1);
                    self.note(|problems| problems.too_deep = true);
                }
                chain.push(scope);
                holds_any = true;
            }
            if holds_any {
                open.push(scope);
            }
        }
        Ok(())
    }

    /// Reads the attributes of a function's entry: appends the `ranges` of its
    /// live code, and returns where it was called if it is inlined.
    pub fn read_scope(
        &self,
        unit: UnitRef<'_, 'a>,
        entries: &mut EntriesRaw<'_, Reader<'a>>,
        abbreviation: &Abbreviation,
        ranges: &mut Vec<Range<u64>>,
    ) -> gimli::Result<Option<Position>> {
        let (mut low, mut high, mut size, mut file, mut line) = (None, None, None, None, 0);
        for specification in abbreviation.attributes() {
            let mut read = || entries.read_attribute(*specification);
            match specification.name() {
                gimli::DW_AT_low_pc => low = unit.attr_address(read()?.value())?,
                gimli::DW_AT_high_pc => match read()?.value() {
                    AttributeValue::Udata(length) => size = Some(length),
                    address => high = unit.attr_address(address)?,
                },
                gimli::DW_AT_ranges => {
                    let mut list = self.tolerate(unit.attr_ranges(read()?.value())).flatten();
                    while let Some(range) = list.as_mut().and_then(|list| self.tolerate(list.next())?) {
                        ranges.push(range.begin..range.end);
                    }
                }
                gimli::DW_AT_call_file => file = read()?.udata_value(),
                gimli::DW_AT_call_line => {
                    line = read()?.udata_value().and_then(|line| line.try_into().ok()).unwrap_or(0)
                }
                _ => entries.skip_attributes(std::slice::from_ref(specification))?,
            }
        }
        if let Some(low) = low {
            ranges.extend(high.or(size.and_then(|size| low.checked_add(size))).map(|high| low..high));
        }
        ranges.retain(|range| !range.is_empty() && self.is_live(range.start));
        // Before DWARF 5, file 0 means none.
        Ok(file.filter(|&file| file != 0 || unit.header.version() >= 5).map(|file| Position { file, line }))
    }
}
