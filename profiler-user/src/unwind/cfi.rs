//! Looking up an address in the DWARF call frame information (CFI) of one `.eh_frame` or
//! `.debug_frame` section.

use super::{Architecture, row::Row};
use crate::elf::ElfFile;
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection, Vendor,
};
use std::{cell::OnceCell, ops::Range};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Cfi {
    /// A copy of the section, because the file may be rewritten while it is in use.
    bytes: Box<[u8]>,
    is_eh_frame: bool,
    /// A copy of `.eh_frame_hdr`, which has an index of the entries. It is empty if there is none.
    header: Box<[u8]>,
    bases: BaseAddresses,
    vendor: Vendor,
    architecture: Option<&'static Architecture>,
    /// An index that is built if the header has none, in order of address.
    index: OnceCell<Vec<IndexEntry>>,
}

struct IndexEntry {
    function: Range<u64>,
    /// The offset of the function's frame description entry in the section.
    offset: usize,
}

/// The function that holds an address, and the row of the unwind table for that address.
pub struct Covered {
    pub function: Range<u64>,
    /// The row is `None` if the entry is damaged.
    pub(super) row: Option<Row>,
}

impl Cfi {
    /// Reads the section of this `name`. Returns `None` if the section is missing or empty.
    pub fn of(elf: &ElfFile, name: &str) -> Option<Self> {
        let bytes = elf
            .section_data(name)
            .ok()
            .filter(|bytes| !bytes.is_empty())?;
        let is_eh_frame = name == ".eh_frame";
        let header = if is_eh_frame {
            elf.section_data(".eh_frame_hdr").unwrap_or_default().into()
        } else {
            Box::default()
        };
        let start = |name| {
            elf.section(name)
                .map_or(0, |section| section.addresses.start)
        };
        let bases = BaseAddresses::default()
            .set_eh_frame(start(".eh_frame"))
            .set_eh_frame_hdr(start(".eh_frame_hdr"))
            .set_text(start(".text"))
            .set_got(start(".got"));
        let vendor = match elf.architecture {
            object::Architecture::Aarch64 => Vendor::AArch64,
            _ => Vendor::Default,
        };
        Some(Self {
            bytes: bytes.into(),
            is_eh_frame,
            header,
            bases,
            vendor,
            architecture: Architecture::of(elf.architecture),
            index: OnceCell::new(),
        })
    }

    /// Returns `None` if no entry covers `address`.
    pub fn at(&self, address: u64) -> Option<Covered> {
        if !self.is_eh_frame {
            let mut section = DebugFrame::new(&self.bytes, LittleEndian);
            section.set_vendor(self.vendor);
            return self.row_in(&section, self.search(&section, address)?, address);
        }
        let mut section = EhFrame::new(&self.bytes, LittleEndian);
        section.set_vendor(self.vendor);
        let header = EhFrameHdr::new(&self.header, LittleEndian)
            .parse(&self.bases, 8)
            .ok();
        let offset = match header.as_ref().and_then(|header| header.table()) {
            Some(index) => index
                .fde_for_address(&section, &self.bases, address, EhFrame::cie_from_offset)
                .ok()?
                .offset(),
            None => self.search(&section, address)?,
        };
        self.row_in(&section, offset, address)
    }

    /// Evaluates the frame description entry at `offset` up to `address`.
    fn row_in<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        offset: usize,
        address: u64,
    ) -> Option<Covered> {
        let entry = section
            .fde_from_offset(&self.bases, offset.into(), S::cie_from_offset)
            .ok()?;
        let mut context = UnwindContext::new();
        let row = entry
            .unwind_info_for_address(section, &self.bases, &mut context, address)
            .ok();
        let function = entry.initial_address()..entry.end_address();
        Some(Covered {
            function,
            row: row.and_then(|row| Row::of(row, &self.bytes, self.architecture?)),
        })
    }

    /// Returns the offset of the entry that covers `address`, without the help of a header.
    fn search<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S, address: u64) -> Option<usize> {
        let index = self.index.get_or_init(|| self.build_index(section));
        let end = index.partition_point(|entry| entry.function.start <= address);
        let entry = index[..end].last()?;
        entry.function.contains(&address).then_some(entry.offset)
    }

    fn build_index<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S) -> Vec<IndexEntry> {
        let mut index = Vec::new();
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            // Linkers leave the entries of discarded functions at address 0.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(S::cie_from_offset)
                && entry.initial_address() != 0
            {
                index.push(IndexEntry {
                    function: entry.initial_address()..entry.end_address(),
                    offset: entry.offset(),
                });
            }
        }
        index.sort_by_key(|entry| entry.function.start);
        index
    }
}
