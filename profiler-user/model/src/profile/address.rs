//! The three kinds of address. Each has its own type, so that they cannot be mixed up.

/// An address in a running process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RuntimeAddr(pub u64);

/// A position in the file that was mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileOffset(pub u64);

/// An address as the linker, the symbols and the DWARF give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ElfAddr(pub u64);

impl RuntimeAddr {
    /// Returns the file offset of this address, in a mapping that has `offset` at the address
    /// `start`.
    pub fn offset_in(self, start: RuntimeAddr, offset: FileOffset) -> FileOffset {
        FileOffset(self.0.wrapping_sub(start.0).wrapping_add(offset.0))
    }
}
