//! A binary that lies within another file, and is mapped straight from there.

use super::{ElfFile, FileOffset};
use lineheat_model::limits::MEMBER_BYTES;
use object::{Endianness, elf, read::elf::FileHeader};

/// Only what starts on a page can be mapped.
const PAGE: usize = 4096;
const ZIP_MAGIC: &[u8] = b"PK\x03\x04";
/// Of a zip member's header, before its name.
const ZIP_HEADER_BYTES: usize = 30;

pub struct Member {
    /// In the container.
    pub start: u64,
    pub name: Vec<u8>,
}

/// The member of `container` that has code in the page at `offset`, with a copy of it.
pub fn member_at(container: &[u8], offset: FileOffset) -> Option<(Member, ElfFile)> {
    let last = usize::try_from(offset.0)
        .ok()
        .filter(|&offset| offset < container.len())?
        / PAGE;
    let mut pages = (1..=last)
        .rev()
        .take(MEMBER_BYTES / PAGE)
        .map(|page| page * PAGE);
    let start = pages.find(|&start| container[start..].starts_with(&elf::ELFMAG))?;
    let rest = &container[start..];
    // The table of sections is the last thing in a linked file.
    let header = elf::FileHeader64::<Endianness>::parse(rest).ok()?;
    let endian = header.endian().ok()?;
    let table = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
    let size = usize::try_from(header.e_shoff(endian).checked_add(table)?)
        .ok()
        .filter(|&size| size <= MEMBER_BYTES)?;
    let bytes = rest.get(..size).filter(|_| last * PAGE < start + size)?;
    let name = zip_name(&container[..start])
        .map_or_else(|| format!("{start:#x}").into_bytes(), <[u8]>::to_vec);
    Some((
        Member {
            start: start as u64,
            name,
        },
        ElfFile::from_bytes(bytes.to_vec()).ok()?,
    ))
}

/// From the header that ends where `before` does.
fn zip_name(before: &[u8]) -> Option<&[u8]> {
    let near = &before[before
        .len()
        .saturating_sub(ZIP_HEADER_BYTES + 2 * usize::from(u16::MAX))..];
    memchr::memmem::rfind_iter(near, ZIP_MAGIC).find_map(|at| {
        let (&[.., a, b, c, d], rest) = near[at..].split_first_chunk::<ZIP_HEADER_BYTES>()?;
        let [name, padding] =
            [[a, b], [c, d]].map(|length| usize::from(u16::from_le_bytes(length)));
        (rest.len() == name + padding).then(|| &rest[..name])
    })
}
