//! The executable mappings of one address space.

use super::Code;
use crate::elf::{FileOffset, RuntimeAddr};
use std::{collections::BTreeMap, ops::Range, rc::Rc};

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<RuntimeAddr>,
    pub offset: FileOffset,
    pub code: Rc<Code>,
}

impl Mapping {
    pub fn offset_of(&self, address: RuntimeAddr) -> FileOffset {
        address.offset_in(self.addresses.start, self.offset)
    }
}

/// Mappings that do not overlap, by their start addresses. The kernel does not report `munmap`, so
/// a mapping stays until another replaces it.
#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<RuntimeAddr, Mapping>);

impl Mappings {
    pub fn at(&self, address: RuntimeAddr) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        (address < mapping.addresses.end).then_some(mapping)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> + Clone {
        self.0.values()
    }

    /// Lists the mappings that overlap `addresses`, from the highest down.
    fn overlapping(&self, addresses: Range<RuntimeAddr>) -> impl Iterator<Item = &Mapping> {
        self.0
            .range(..addresses.end)
            .rev()
            .map(|(_, mapping)| mapping)
            .take_while(move |mapping| mapping.addresses.end > addresses.start)
    }

    /// Returns the parts of `addresses` at which `code` is not mapped, from the highest down.
    pub fn outside(
        &self,
        addresses: Range<RuntimeAddr>,
        code: Option<&Code>,
    ) -> Vec<Range<RuntimeAddr>> {
        let mut parts = Vec::new();
        let mut remaining = addresses.clone();
        for mapping in self.overlapping(addresses) {
            if code.is_some_and(|code| mapping.code.is_same(code)) {
                parts.push(mapping.addresses.end..remaining.end);
                remaining.end = mapping.addresses.start;
            }
        }
        parts.push(remaining);
        parts.retain(|part| !part.is_empty());
        parts
    }

    /// Adds a mapping in place of whatever it overlaps. Returns whether some address that held a
    /// file's code now holds other code.
    pub fn insert(&mut self, new: Mapping) -> bool {
        let Range { start, end } = new.addresses;
        let overlapping: Vec<Mapping> = self.overlapping(start..end).cloned().collect();
        let mut replaced_code = false;
        for old in overlapping {
            let is_unchanged = old.code.is_same(&new.code) && old.offset_of(start) == new.offset;
            replaced_code |= !is_unchanged && !old.code.is_jit();
            self.0.remove(&old.addresses.start);
            self.insert_part(&old, old.addresses.start..start);
            self.insert_part(&old, end..old.addresses.end);
        }
        self.0.insert(start, new);
        replaced_code
    }

    /// Puts back the part of a removed mapping that lies at `addresses`, unless that is empty.
    fn insert_part(&mut self, whole: &Mapping, addresses: Range<RuntimeAddr>) {
        if addresses.is_empty() {
            return;
        }
        let start = addresses.start;
        let part = Mapping {
            addresses,
            offset: whole.offset_of(start),
            code: Rc::clone(&whole.code),
        };
        self.0.insert(start, part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::FileIdentity;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_address_has_the_offset_of_its_latest_mapping(
            list in prop::collection::vec((0..40u64, 1..20u64, 0..1000u64), 1..12),
        ) {
            let code = Rc::new(Code::unopened(b"/a", FileIdentity::BuildId(vec![1])));
            let mut mappings = Mappings::default();
            let mut expected = [None; 64];
            for (start, size, offset) in list {
                let addresses = RuntimeAddr(start)..RuntimeAddr(start + size);
                let replaced = mappings.insert(Mapping { addresses, offset: FileOffset(offset), code: code.clone() });
                let mut differs = false;
                for step in 0..size {
                    let old = expected[(start + step) as usize].replace(offset + step);
                    differs |= old.is_some_and(|old| old != offset + step);
                }
                prop_assert_eq!(replaced, differs);
            }
            for (address, expected) in (0..).map(RuntimeAddr).zip(expected) {
                prop_assert_eq!(mappings.at(address).map(|mapping| mapping.offset_of(address).0), expected);
            }
        }
    }
}
