//! A file's loadable segments, which turn file offsets into ELF addresses and back.

use lineheat_model::profile::{ElfAddr, FileOffset};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub offset: FileOffset,
    pub address: ElfAddr,
    /// In the file. The size in memory can cover other segments' offsets.
    pub size: u64,
    pub executable: bool,
}

/// The loadable segments of the file that was mapped. A separate debug file's
/// have other offsets.
#[derive(Clone, Debug, Default)]
pub struct Segments(Vec<Segment>);

impl Segments {
    pub fn new(mut segments: Vec<Segment>) -> Self {
        segments.sort_by_key(|segment| !segment.executable);
        Self(segments)
    }

    /// Whether an offset in the code of one is the same address in the other.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let [own, others] =
            [self, other].map(|all| all.0.iter().filter(|segment| segment.executable));
        own.eq(others)
    }

    /// Where the first executable segment starts.
    pub fn text(&self) -> Option<(FileOffset, ElfAddr)> {
        self.0
            .first()
            .filter(|first| first.executable)
            .map(|text| (text.offset, text.address))
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddr> {
        self.0
            .iter()
            .find_map(|s| translate(offset.0, s.offset.0, s.size, s.address.0))
            .map(ElfAddr)
    }

    pub fn offset_of(&self, address: ElfAddr) -> Option<FileOffset> {
        self.0
            .iter()
            .find_map(|s| translate(address.0, s.address.0, s.size, s.offset.0))
            .map(FileOffset)
    }
}

fn translate(value: u64, from: u64, size: u64, to: u64) -> Option<u64> {
    to.checked_add(
        value
            .checked_sub(from)
            .filter(|&distance| distance < size)?,
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn offsets_and_addresses_correspond_inside_segments_only(
            base in prop_oneof![Just(0), Just(0x40_0000u64)],
            layout in prop::collection::vec((1..5000u64, 1..5000u64, 0..1u64 << 21, any::<bool>()), 1..6),
            within in 0..5000u64,
        ) {
            let mut offset = 0;
            let mut address = base;
            let mut list = Vec::new();
            for (size, file_gap, memory_gap, executable) in layout {
                list.push(Segment { offset: FileOffset(offset), address: ElfAddr(address), size, executable });
                offset += size + file_gap;
                address += size + memory_gap;
            }
            let segments = Segments::new(list.clone());
            for segment in list {
                let offset = FileOffset(segment.offset.0 + within % segment.size);
                let address = ElfAddr(segment.address.0 + within % segment.size);
                prop_assert_eq!(segments.address_of(offset), Some(address));
                prop_assert_eq!(segments.offset_of(address), Some(offset));
                prop_assert_eq!(segments.address_of(FileOffset(segment.offset.0 + segment.size)), None);
            }
        }
    }
}
