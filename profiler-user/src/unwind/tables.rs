//! A module's call frame information, and what it says about an address.

use super::{
    arch::{Arch, Native},
    epilogue::FrameLayout,
};
use crate::elf::{ElfAddr, ElfFile};
use gimli::{BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian, UnwindSection};
use object::{Architecture, Object};
use std::{cell::OnceCell, ops::Deref, ops::Range, sync::Arc};

/// The dynamic loader's entry code has no unwind information, and calls within this distance.
const ENTRY_BYTES: u64 = 64;

/// A copy, since the file may be rewritten while it is in use.
#[derive(Clone, Default)]
pub struct SectionBytes(Arc<[u8]>);

impl Deref for SectionBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// How to get from an address to its caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Rule {
    Table,
    /// It is where a signal handler returns to.
    SignalFrame,
    /// It is a stub, which leaves the stack as it found it.
    Stub,
    /// It has no table, but its code tells.
    Epilogue(FrameLayout),
    FramePointer,
    /// It is the program's entry, which has no caller.
    Outermost,
}

pub struct Tables {
    elf: Arc<ElfFile>,
    entry: u64,
    sections: framehop::ExplicitModuleSectionInfo<SectionBytes>,
    /// What the tables cover, where they have no index of their own.
    covered: OnceCell<Vec<Range<u64>>>,
}

impl Tables {
    pub fn of(elf: &Arc<ElfFile>) -> Self {
        let addresses = |name| elf.section(name).map(|section| section.addresses.clone());
        let bytes = |name| {
            elf.section_data(name).ok().filter(|bytes| !bytes.is_empty()).map(|bytes| SectionBytes(bytes.into()))
        };
        let eh_frame = bytes(".eh_frame");
        let sections = framehop::ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            debug_frame: eh_frame.is_none().then(|| bytes(".debug_frame")).flatten(),
            eh_frame,
            ..Default::default()
        };
        let entry = elf.object().map_or(0, |object| object.entry());
        Self { elf: Arc::clone(elf), entry, sections, covered: OnceCell::new() }
    }

    /// For framehop, with the module's address 0 at `addresses.start`.
    pub fn module(&self, addresses: Range<u64>) -> framehop::Module<SectionBytes> {
        framehop::Module::new(String::new(), addresses.clone(), addresses.start, self.sections.clone())
    }

    /// `resumes_at` is the instruction that runs next; `address` is the one at fault.
    pub fn rule_at(&self, address: ElfAddr, resumes_at: ElfAddr) -> Rule {
        let code = (!self.elf.was_rewritten()).then(|| self.elf.bytes_at(resumes_at)).flatten();
        if code.is_some_and(|code| code.starts_with(Native::SIGRETURN)) {
            Rule::SignalFrame
        } else if self.covers(address.0) {
            Rule::Table
        } else if self.elf.is_plt(address) {
            Rule::Stub
        } else if self.entry != 0 && address.0.wrapping_sub(self.entry) < ENTRY_BYTES {
            Rule::Outermost
        } else {
            Rule::FramePointer
        }
    }

    pub fn rule_from_code(&self, resumes_at: ElfAddr) -> Option<Rule> {
        let elf = Some(&self.elf).filter(|elf| elf.architecture == Architecture::X86_64 && !elf.was_rewritten())?;
        FrameLayout::find(resumes_at.0, |address| elf.instructions_from(address).next()).map(Rule::Epilogue)
    }

    /// framehop would fall back on guesses, and not say so.
    fn covers(&self, address: u64) -> bool {
        let start = |range: &Option<Range<u64>>| range.as_ref().map_or(0, |range| range.start);
        let sections = &self.sections;
        let bases = BaseAddresses::default()
            .set_eh_frame(start(&sections.eh_frame_svma))
            .set_eh_frame_hdr(start(&sections.eh_frame_hdr_svma))
            .set_text(start(&sections.text_svma))
            .set_got(start(&sections.got_svma));
        let eh_frame = sections.eh_frame.as_ref().map(|bytes| EhFrame::new(bytes, LittleEndian));
        let header =
            sections.eh_frame_hdr.as_ref().and_then(|bytes| EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok());
        if let (Some(eh_frame), Some(index)) = (&eh_frame, header.as_ref().and_then(|header| header.table())) {
            return index.fde_for_address(eh_frame, &bases, address, EhFrame::cie_from_offset).is_ok();
        }
        let covered = self.covered.get_or_init(|| match (&eh_frame, &sections.debug_frame) {
            (Some(eh_frame), _) => ranges_in(eh_frame, &bases),
            (None, Some(bytes)) => ranges_in(&DebugFrame::new(bytes, LittleEndian), &bases),
            (None, None) => Vec::new(),
        });
        covered[..covered.partition_point(|range| range.start <= address)]
            .last()
            .is_some_and(|range| address < range.end)
    }
}

fn ranges_in<'a, S: UnwindSection<EndianSlice<'a, LittleEndian>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry {
            ranges.extend(partial.parse(S::cie_from_offset).ok().map(|fde| fde.initial_address()..fde.end_address()));
        }
    }
    ranges.sort_by_key(|range| range.start);
    ranges
}
