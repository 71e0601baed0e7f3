//! Finds the functions, real and inlined, that surround an address.

use super::{DebugInfo, Reader, UnitRef, lines::Position};
use crate::symbolize::{address_ranges::indices_in, lock};
use gimli::{Abbreviation, AttributeValue, EntriesRaw, UnitOffset};
use lineheat_model::limits::INLINE_DEPTH;
use std::ops::Range;

/// A function, or one inlined copy of a function.
#[derive(Clone, Copy)]
pub struct Scope {
    pub entry: UnitOffset,
    /// The call site, if the function is inlined.
    pub call: Option<Position>,
    /// The depth in the unit's tree of entries.
    depth: isize,
}

/// A `DW_TAG_subprogram` or `DW_TAG_inlined_subroutine` entry, as a walk through its unit meets it.
#[derive(Clone, Copy)]
pub(super) struct FunctionEntry {
    scope: Scope,
    is_inlined: bool,
    /// The smallest depth of any entry since the previous function. All earlier scopes at this
    /// depth or deeper have ended.
    min_depth: isize,
}

/// Receives the function entries of a unit, in the order of the file.
pub(super) trait ScopeVisitor {
    /// Decides what to do with an entry, before its attributes are read.
    fn enter(&mut self, function: &FunctionEntry) -> Step;
    /// Receives an entry for which `enter` returned [`Step::Read`], with the addresses of its code.
    fn add(&mut self, function: FunctionEntry, ranges: &[Range<u64>]);
}

pub(super) enum Step {
    Read,
    Skip,
    /// Ends the walk.
    Stop,
}

/// Collects the chain of scopes around each of some sorted addresses, outermost first.
pub(super) struct ScopeChains<'c> {
    addresses: &'c [u64],
    chains: Vec<Vec<Scope>>,
    /// The scopes that enclose the current entry and contain at least one of the addresses.
    open: Vec<Scope>,
    /// The number of addresses whose chain is still empty.
    unassigned: usize,
    is_truncated: bool,
}

impl<'c> ScopeChains<'c> {
    pub fn new(addresses: &'c [u64]) -> Self {
        Self {
            addresses,
            chains: vec![Vec::new(); addresses.len()],
            open: Vec::new(),
            unassigned: addresses.len(),
            is_truncated: false,
        }
    }

    /// Returns the chains, and records in `info` whether any was truncated.
    pub fn finish(self, info: &DebugInfo) -> Vec<Vec<Scope>> {
        if self.is_truncated {
            lock(&info.problems).is_inlined_too_deeply = true;
        }
        self.chains
    }

    /// Adds a function to the chain of one of its addresses, and returns true. Returns false if the
    /// function does not fit that chain, as when the linker has merged it with an earlier function.
    fn extend_chain(&mut self, index: usize, function: &FunctionEntry) -> bool {
        let chain = &mut self.chains[index];
        match chain.last() {
            None if function.is_inlined => return false,
            None => self.unassigned -= 1,
            Some(last) if !self.open.iter().any(|scope| scope.entry == last.entry) => return false,
            // A nested function is not called by the function around it, so it starts a new chain.
            Some(_) if !function.is_inlined => chain.clear(),
            Some(_) if chain.len() == INLINE_DEPTH => {
                // The real function and the innermost frames matter most, so an outer one is
                // dropped.
                chain.remove(1);
                self.is_truncated = true;
            }
            Some(_) => {}
        }
        chain.push(function.scope);
        true
    }
}

impl ScopeVisitor for ScopeChains<'_> {
    fn enter(&mut self, function: &FunctionEntry) -> Step {
        while self
            .open
            .last()
            .is_some_and(|scope| scope.depth >= function.min_depth)
        {
            self.open.pop();
        }
        if !self.open.is_empty() {
            Step::Read
        } else if self.unassigned == 0 {
            Step::Stop
        } else if function.is_inlined {
            // The function that this one is inlined into contains none of the addresses.
            Step::Skip
        } else {
            Step::Read
        }
    }

    fn add(&mut self, function: FunctionEntry, ranges: &[Range<u64>]) {
        let mut contains_any = false;
        for range in ranges {
            for index in indices_in(self.addresses, range.clone()) {
                contains_any |= self.extend_chain(index, &function);
            }
        }
        if contains_any {
            self.open.push(function.scope);
        }
    }
}

impl<'a> DebugInfo<'a> {
    /// Returns the scopes around each of the sorted `addresses`, outermost first.
    pub fn scopes_at(&self, unit: UnitRef<'_, 'a>, addresses: &[u64]) -> Vec<Vec<Scope>> {
        let mut chains = ScopeChains::new(addresses);
        self.tolerate(self.visit_scopes(unit, &mut chains));
        chains.finish(self)
    }

    pub(super) fn visit_scopes(
        &self,
        unit: UnitRef<'_, 'a>,
        visitor: &mut impl ScopeVisitor,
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
            if !is_inlined && abbreviation.tag() != gimli::DW_TAG_subprogram {
                entries.skip_attributes(abbreviation.attributes())?;
                continue;
            }
            let mut function = FunctionEntry {
                scope: Scope {
                    entry,
                    call: None,
                    depth,
                },
                is_inlined,
                min_depth,
            };
            min_depth = isize::MAX;
            match visitor.enter(&function) {
                Step::Read => {
                    function.scope.call =
                        self.read_scope(unit, &mut entries, abbreviation, &mut ranges)?;
                    visitor.add(function, &ranges);
                    ranges.clear();
                }
                Step::Skip => entries.skip_attributes(abbreviation.attributes())?,
                Step::Stop => break,
            }
        }
        Ok(())
    }

    /// Reads the attributes of a function's entry. Appends the addresses of its live code to
    /// `ranges`, and returns its call site if it is inlined.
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
                    let list = read()?.value();
                    self.tolerate(append_ranges(unit, list, ranges));
                }
                gimli::DW_AT_call_file => file = read()?.udata_value(),
                gimli::DW_AT_call_line => line = read()?.udata_value().unwrap_or(0),
                _ => entries.skip_attributes(std::slice::from_ref(specification))?,
            }
        }
        if let Some(low) = low
            && let Some(high) = high.or_else(|| low.checked_add(size?))
        {
            ranges.push(low..high);
        }
        ranges.retain(|range| !range.is_empty() && self.is_live(range.start));
        let call = match file {
            None => None,
            // Before DWARF 5, file 0 stands for no file.
            Some(0) if unit.header.version() < 5 => None,
            Some(file) => Some(Position {
                file,
                line: line.try_into().unwrap_or(0),
            }),
        };
        Ok(call)
    }
}

/// Appends the ranges in a `DW_AT_ranges` attribute. The ranges before an error are kept.
fn append_ranges<'a>(
    unit: UnitRef<'_, 'a>,
    attribute: AttributeValue<Reader<'a>>,
    ranges: &mut Vec<Range<u64>>,
) -> gimli::Result<()> {
    if let Some(mut list) = unit.attr_ranges(attribute)? {
        while let Some(range) = list.next()? {
            ranges.push(range.begin..range.end);
        }
    }
    Ok(())
}
