//! Which functions, real and inlined, surround an address.

use super::{DebugInfo, Reader, UnitRef, indices_in, lines::Position};
use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};
use lineheat_model::limits::INLINE_DEPTH;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Scope {
    pub entry: UnitOffset,
    /// Where an inlined function was called.
    pub call: Option<Position>,
    /// In the tree of entries.
    depth: isize,
}

/// A function's entry, as a walk through its unit meets it.
#[derive(Clone, Copy)]
pub struct Met {
    scope: Scope,
    is_inlined: bool,
    /// The least depth since the one before. The scopes that are as deep have ended.
    min_depth: isize,
}

/// Gathers the scopes of some sorted addresses, outermost first.
pub struct Chains<'c> {
    addresses: &'c [u64],
    pub chains: Vec<Vec<Scope>>,
    /// The open scopes that hold some wanted address.
    open: Vec<Scope>,
    /// How many addresses no function has taken.
    free: usize,
    pub is_too_deep: bool,
}

/// What a walk through a unit gives its functions to.
pub trait Gatherer {
    /// Whether one is worth reading. `None` ends the walk.
    fn wants(&mut self, met: &Met) -> Option<bool>;
    fn add(&mut self, met: Met, ranges: &[Range<u64>]);
}

impl<'c> Chains<'c> {
    pub fn new(addresses: &'c [u64]) -> Self {
        Self {
            addresses,
            chains: vec![Vec::new(); addresses.len()],
            open: Vec::new(),
            free: addresses.len(),
            is_too_deep: false,
        }
    }
}

impl Gatherer for Chains<'_> {
    fn wants(&mut self, met: &Met) -> Option<bool> {
        while self
            .open
            .pop_if(|scope| scope.depth >= met.min_depth)
            .is_some()
        {}
        (self.free != 0 || !self.open.is_empty())
            .then_some(!met.is_inlined || !self.open.is_empty())
    }

    fn add(
        &mut self,
        Met {
            scope, is_inlined, ..
        }: Met,
        ranges: &[Range<u64>],
    ) {
        let mut holds_any = false;
        for index in ranges
            .iter()
            .flat_map(|range| indices_in(self.addresses, range.clone()))
        {
            let chain = &mut self.chains[index];
            // A function takes an address that is free, or that an open one holds (it
            // is nested there). An inlined one only extends its caller's chain.
            let inside_last = chain
                .last()
                .is_some_and(|last| self.open.iter().any(|scope| scope.entry == last.entry));
            if !is_inlined && (chain.is_empty() || inside_last) {
                self.free -= usize::from(chain.is_empty());
                chain.clear();
            } else if !inside_last {
                continue;
            } else if chain.len() == INLINE_DEPTH {
                // The innermost frames own the line, so the outer ones give way.
                chain.remove(1);
                self.is_too_deep = true;
            }
            chain.push(scope);
            holds_any = true;
        }
        self.open.extend(holds_any.then_some(scope));
    }
}

impl<'a> DebugInfo<'a> {
    /// For each of the sorted `addresses`, its scopes, outermost first.
    pub fn scopes_at(&self, unit: UnitRef<'_, 'a>, addresses: &[u64]) -> Vec<Vec<Scope>> {
        let mut chains = Chains::new(addresses);
        self.tolerate(self.each_scope(unit, &mut chains));
        self.finish(chains)
    }

    pub(super) fn finish(
        &self,
        Chains {
            chains,
            is_too_deep,
            ..
        }: Chains,
    ) -> Vec<Vec<Scope>> {
        self.note(|problems| problems.too_deep |= is_too_deep);
        chains
    }

    pub(super) fn each_scope(
        &self,
        unit: UnitRef<'_, 'a>,
        gatherer: &mut impl Gatherer,
    ) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut ranges = Vec::new();
        let mut min_depth = isize::MAX;
        while !entries.is_empty() {
            let entry = entries.next_offset();
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            min_depth = min_depth.min(depth);
            let is_inlined = abbreviation.tag() == gimli::DW_TAG_inlined_subroutine;
            if is_inlined || abbreviation.tag() == gimli::DW_TAG_subprogram {
                let min_depth = std::mem::replace(&mut min_depth, isize::MAX);
                let mut met = Met {
                    scope: Scope {
                        entry,
                        call: None,
                        depth,
                    },
                    is_inlined,
                    min_depth,
                };
                let Some(is_wanted) = gatherer.wants(&met) else {
                    break;
                };
                if is_wanted {
                    met.scope.call =
                        self.read_scope(unit, &mut entries, abbreviation, &mut ranges)?;
                    gatherer.add(met, &ranges);
                    ranges.clear();
                    continue;
                }
            }
            entries.skip_attributes(abbreviation.attributes())?;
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
        let mut low = None;
        let mut high = None;
        let mut size = None;
        let mut file = None;
        let mut line = 0;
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
                    while let Some(range) =
                        list.as_mut().and_then(|list| self.tolerate(list.next())?)
                    {
                        ranges.push(range.begin..range.end);
                    }
                }
                gimli::DW_AT_call_file => file = read()?.udata_value(),
                gimli::DW_AT_call_line => {
                    line = read()?
                        .udata_value()
                        .and_then(|line| line.try_into().ok())
                        .unwrap_or(0)
                }
                _ => entries.skip_attributes(std::slice::from_ref(specification))?,
            }
        }
        if let Some(low) = low {
            ranges.extend(
                high.or(size.and_then(|size| low.checked_add(size)))
                    .map(|high| low..high),
            );
        }
        ranges.retain(|range| !range.is_empty() && self.is_live(range.start));
        // Before DWARF 5, file 0 means none.
        Ok(file
            .filter(|&file| file != 0 || unit.header.version() >= 5)
            .map(|file| Position { file, line }))
    }
}
