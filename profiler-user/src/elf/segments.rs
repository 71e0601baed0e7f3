//! Translates between file offsets and ELF addresses, through a file's loadable segments.

use lineheat_model::profile::{ElfAddr, FileOffset};
use object::{ObjectSegment, SegmentFlags, elf};

/// A `PT_LOAD` entry of the program headers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segment {
    pub offset: FileOffset,
    pub address: ElfAddr,
    /// The size in the file. The size in memory could overlap the offsets of other segments.
    pub size: u64,
    pub executable: bool,
}

impl Segment {
    pub fn new(segment: &object::Segment) -> Self {
        let (offset, size) = segment.file_range();
        let executable = matches!(
            segment.flags(),
            SegmentFlags::Elf { p_flags } if p_flags & elf::PF_X != 0
        );
        Self {
            offset: FileOffset(offset),
            address: ElfAddr(segment.address()),
            size,
            executable,
        }
    }

    fn address_of(&self, offset: FileOffset) -> Option<ElfAddr> {
        let distance = self.distance_within(self.offset.0, offset.0)?;
        self.address.0.checked_add(distance).map(ElfAddr)
    }

    fn offset_of(&self, address: ElfAddr) -> Option<FileOffset> {
        let distance = self.distance_within(self.address.0, address.0)?;
        self.offset.0.checked_add(distance).map(FileOffset)
    }

    /// Returns how far `position` is past `start`, if a segment of this size reaches that far.
    fn distance_within(&self, start: u64, position: u64) -> Option<u64> {
        let distance = position.checked_sub(start)?;
        (distance < self.size).then_some(distance)
    }
}

/// A file's loadable segments, with the executable ones first.
///
/// Only the file that was mapped can translate offsets. A separate debug file has other offsets.
#[derive(Clone, Debug, Default)]
pub struct Segments(Vec<Segment>);

impl Segments {
    pub fn new(mut segments: Vec<Segment>) -> Self {
        segments.sort_by_key(|segment| !segment.executable);
        Self(segments)
    }

    /// Whether each offset in the code is the same address in both files.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.executable().eq(other.executable())
    }

    fn executable(&self) -> impl Iterator<Item = &Segment> {
        self.0.iter().filter(|segment| segment.executable)
    }

    /// Returns the start of the first executable segment.
    pub fn text(&self) -> Option<(FileOffset, ElfAddr)> {
        let text = self.executable().next()?;
        Some((text.offset, text.address))
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddr> {
        self.0.iter().find_map(|segment| segment.address_of(offset))
    }

    pub fn offset_of(&self, address: ElfAddr) -> Option<FileOffset> {
        self.0.iter().find_map(|segment| segment.offset_of(address))
    }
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
            layout in prop::collection::vec(
                (1..5000u64, 1..5000u64, 0..1u64 << 21, any::<bool>()),
                1..6,
            ),
            within in 0..5000u64,
        ) {
            let mut offset = 0;
            let mut address = base;
            let mut list = Vec::new();
            for (size, file_gap, memory_gap, executable) in layout {
                list.push(Segment {
                    offset: FileOffset(offset),
                    address: ElfAddr(address),
                    size,
                    executable,
                });
                offset += size + file_gap;
                address += size + memory_gap;
            }
            let segments = Segments::new(list.clone());
            for segment in list {
                let offset = FileOffset(segment.offset.0 + within % segment.size);
                let address = ElfAddr(segment.address.0 + within % segment.size);
                prop_assert_eq!(segments.address_of(offset), Some(address));
                prop_assert_eq!(segments.offset_of(address), Some(offset));
                let end = FileOffset(segment.offset.0 + segment.size);
                prop_assert_eq!(segments.address_of(end), None);
            }
        }
    }
}
