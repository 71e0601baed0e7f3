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

/// The kernel reports no unmapping, so a mapping stays until another covers it.
#[derive(Clone, Default)]
pub struct Mappings(BTreeMap<RuntimeAddr, Mapping>);

impl Mappings {
    pub fn at(&self, address: RuntimeAddr) -> Option<&Mapping> {
        self.0
            .range(..=address)
            .next_back()
            .map(|(_, mapping)| mapping)
            .filter(|mapping| address < mapping.addresses.end)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> + Clone {
        self.0.values()
    }

    /// The parts of `addresses` at which `code` is not mapped.
    pub fn outside(
        &self,
        addresses: Range<RuntimeAddr>,
        code: Option<&Code>,
    ) -> Vec<Range<RuntimeAddr>> {
        let Range { start, mut end } = addresses;
        let overlapping = self
            .0
            .range(..end)
            .rev()
            .map(|(_, old)| old)
            .take_while(|old| old.addresses.end > start);
        let mut parts = Vec::new();
        for old in overlapping.filter(|old| code.is_some_and(|code| old.code.is_same(code))) {
            parts.push(old.addresses.end..end);
            end = old.addresses.start;
        }
        parts
            .into_iter()
            .chain(std::iter::once(start..end))
            .filter(|part| !part.is_empty())
            .collect()
    }

    /// Returns whether some address that held a file's code now holds other code.
    pub fn insert(&mut self, new: Mapping) -> bool {
        let Range { start, end } = new.addresses;
        let overlapping = self
            .0
            .range(..end)
            .rev()
            .take_while(|(_, old)| old.addresses.end > start);
        let overlapping: Vec<Mapping> = overlapping.map(|(_, old)| old.clone()).collect();
        let mut replaced_code = false;
        for old in overlapping {
            let is_unchanged = old.code.is_same(&new.code) && old.offset_of(start) == new.offset;
            replaced_code |= !(is_unchanged || old.code.is_jit());
            self.0.remove(&old.addresses.start);
            for rest in [old.addresses.start..start, end..old.addresses.end]
                .into_iter()
                .filter(|rest| !rest.is_empty())
            {
                self.0.insert(
                    rest.start,
                    Mapping {
                        offset: old.offset_of(rest.start),
                        addresses: rest,
                        ..old.clone()
                    },
                );
            }
        }
        self.0.insert(start, new);
        replaced_code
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
