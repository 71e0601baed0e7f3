//! Finding an address's row in one `.eh_frame` or `.debug_frame` section.

use super::{Architecture, row::Row};
use crate::elf::ElfFile;
use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection, Vendor,
};
use std::{cell::OnceCell, ops::Range};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

pub struct Cfi {
    /// A copy, since the file may be rewritten while it is in use.
    bytes: Box<[u8]>,
    is_eh_frame: bool,
    /// `.eh_frame_hdr`, which has an index.
    header: Box<[u8]>,
    bases: BaseAddresses,
    vendor: Vendor,
    architecture: Option<&'static Architecture>,
    /// Where there is no header: each function's addresses, with the offset of its entry.
    index: OnceCell<Vec<(Range<u64>, usize)>>,
}

/// What a table says of an address.
pub struct Covered {
    pub function: Range<u64>,
    /// `None` if the entry is damaged.
    pub(super) row: Option<Row>,
}

impl Cfi {
    pub fn of(elf: &ElfFile, name: &str) -> Option<Self> {
        let start = |name| {
            elf.section(name)
                .map_or(0, |section| section.addresses.start)
        };
        let bases = BaseAddresses::default()
            .set_eh_frame(start(".eh_frame"))
            .set_eh_frame_hdr(start(".eh_frame_hdr"));
        let is_eh_frame = name == ".eh_frame";
        Some(Self {
            bytes: elf
                .section_data(name)
                .ok()
                .filter(|bytes| !bytes.is_empty())?
                .into(),
            is_eh_frame,
            header: elf
                .section_data(".eh_frame_hdr")
                .ok()
                .filter(|_| is_eh_frame)
                .unwrap_or_default()
                .into(),
            bases: bases.set_text(start(".text")).set_got(start(".got")),
            vendor: if elf.architecture == object::Architecture::Aarch64 {
                Vendor::AArch64
            } else {
                Vendor::Default
            },
            architecture: Architecture::of(elf.architecture),
            index: OnceCell::new(),
        })
    }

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

    fn search<'a, S: UnwindSection<Bytes<'a>>>(&self, section: &S, address: u64) -> Option<usize> {
        let index = self.index.get_or_init(|| {
            let mut index = Vec::new();
            let mut entries = section.entries(&self.bases);
            while let Ok(Some(entry)) = entries.next() {
                // Linkers leave the entries of discarded functions at address 0.
                if let CieOrFde::Fde(partial) = entry
                    && let Ok(entry) = partial.parse(S::cie_from_offset)
                    && entry.initial_address() != 0
                {
                    index.push((entry.initial_address()..entry.end_address(), entry.offset()));
                }
            }
            index.sort_by_key(|(addresses, _)| addresses.start);
            index
        });
        let (addresses, offset) =
            index[..index.partition_point(|(addresses, _)| addresses.start <= address)].last()?;
        addresses.contains(&address).then_some(*offset)
    }
}
