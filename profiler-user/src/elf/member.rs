//! Finds a binary that is stored uncompressed in another file, such as a zip archive, and is mapped
//! directly from there.

use super::{ElfFile, FileOffset};
use lineheat_model::limits::MEMBER_BYTES;
use object::{Endianness, elf, read::elf::FileHeader};

/// A member can be mapped only if it starts on a page boundary.
const PAGE_BYTES: usize = 4096;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// The size of the fixed part of a zip member's header. The name and an extra field follow it.
const ZIP_HEADER_BYTES: usize = 30;
const MAX_ZIP_HEADER_BYTES: usize = ZIP_HEADER_BYTES + 2 * u16::MAX as usize;
/// The offsets of the header's two 16-bit lengths.
const ZIP_NAME_LENGTH: usize = 26;
const ZIP_EXTRA_LENGTH: usize = 28;

/// A binary inside a container file.
pub struct Member {
    /// The offset of the member in the container.
    pub start: u64,
    pub name: Vec<u8>,
}

/// Returns the member of `container` that covers the page at `offset`, and a copy of its contents.
pub fn member_at(container: &[u8], offset: FileOffset) -> Option<(Member, ElfFile)> {
    let offset = usize::try_from(offset.0).ok()?;
    if offset >= container.len() {
        return None;
    }
    let page = offset / PAGE_BYTES;
    let start = preceding_elf_header(container, page)?;
    let (before, rest) = container.split_at(start);
    let size = elf_size(rest)?;
    if size > MEMBER_BYTES || start + size <= page * PAGE_BYTES {
        return None;
    }
    let elf = ElfFile::from_bytes(rest.get(..size)?.to_vec()).ok()?;
    let name = match zip_name(before) {
        Some(name) => name.to_vec(),
        None => format!("{start:#x}").into_bytes(),
    };
    let member = Member {
        start: start as u64,
        name,
    };
    Some((member, elf))
}

/// Returns the offset of the nearest page, at or before `last_page`, that starts an ELF file.
fn preceding_elf_header(container: &[u8], last_page: usize) -> Option<usize> {
    (1..=last_page)
        .rev()
        .take(MEMBER_BYTES / PAGE_BYTES)
        .map(|page| page * PAGE_BYTES)
        .find(|&start| container[start..].starts_with(&elf::ELFMAG))
}

/// Returns the size of the ELF file that starts `bytes`. Linkers put the section table last.
fn elf_size(bytes: &[u8]) -> Option<usize> {
    let header = elf::FileHeader64::<Endianness>::parse(bytes).ok()?;
    let endian = header.endian().ok()?;
    let table_bytes = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
    usize::try_from(header.e_shoff(endian).checked_add(table_bytes)?).ok()
}

/// Returns the name in the zip header that ends exactly where `before` ends.
fn zip_name(before: &[u8]) -> Option<&[u8]> {
    let window = &before[before.len().saturating_sub(MAX_ZIP_HEADER_BYTES)..];
    memchr::memmem::rfind_iter(window, ZIP_MAGIC).find_map(|start| {
        let (header, rest) = window[start..].split_first_chunk::<ZIP_HEADER_BYTES>()?;
        let length_at = |at: usize| usize::from(u16::from_le_bytes([header[at], header[at + 1]]));
        let name_length = length_at(ZIP_NAME_LENGTH);
        let ends_here = rest.len() == name_length + length_at(ZIP_EXTRA_LENGTH);
        ends_here.then(|| &rest[..name_length])
    })
}
