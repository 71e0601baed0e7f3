//! Reads the references from an ELF file to its debug files and shared libraries.

use super::ElfFile;
use bstr::{BString, ByteSlice};
use gimli::{EndianSlice, LittleEndian, Reader};
use object::{Object, elf};

/// A reference to a dwz supplement, which holds DWARF that several files share.
pub struct SupplementLink {
    pub path: BString,
    pub id: Vec<u8>,
}

/// DWARF 5's `.debug_sup` section, which a supplement and the files that use it both carry.
struct DebugSup {
    is_supplement: bool,
    link: SupplementLink,
}

/// The `DT_SONAME` and `DT_NEEDED` entries of the dynamic section.
#[derive(Default)]
pub struct Dependencies {
    pub soname: Option<BString>,
    pub needed: Vec<BString>,
}

impl ElfFile {
    /// Returns the name and CRC-32 of the separate debug file.
    pub fn debuglink(&self) -> Option<(BString, u32)> {
        let (name, crc) = self.object().ok()?.gnu_debuglink().ok()??;
        Some((name.into(), crc))
    }

    /// Returns the supplement that this file's DWARF refers to, in GNU's form or in DWARF 5's.
    pub fn supplement_link(&self) -> Option<SupplementLink> {
        let gnu_link = self.section_data(".gnu_debugaltlink").ok()?;
        if let Some((path, id)) = gnu_link.split_once_str(b"\0") {
            return Some(SupplementLink {
                path: path.into(),
                id: id.to_vec(),
            });
        }
        let section = self.debug_sup()?;
        (!section.is_supplement).then_some(section.link)
    }

    /// Whether this file is the supplement that a link with this `id` refers to.
    pub fn is_supplement(&self, id: &[u8]) -> bool {
        self.build_id.as_deref() == Some(id)
            || self
                .debug_sup()
                .is_some_and(|section| section.is_supplement && section.link.id == id)
    }

    fn debug_sup(&self) -> Option<DebugSup> {
        let mut reader = EndianSlice::new(self.section_data(".debug_sup").ok()?, LittleEndian);
        let _version = reader.read_u16().ok()?;
        let is_supplement = reader.read_u8().ok()? != 0;
        let path = reader.read_null_terminated_slice().ok()?.slice().into();
        let id_length = usize::try_from(reader.read_uleb128().ok()?).ok()?;
        let id = reader.slice().get(..id_length)?.to_vec();
        Some(DebugSup {
            is_supplement,
            link: SupplementLink { path, id },
        })
    }

    pub fn dependencies(&self) -> Dependencies {
        let mut dependencies = Dependencies::default();
        let entries = self.section_data(".dynamic").unwrap_or_default();
        let Ok(strings) = self.section_data(".dynstr") else {
            return dependencies;
        };
        let address_size = self.architecture.address_size();
        let word_bytes = address_size.map_or(8, |size| usize::from(size.bytes()));
        for entry in entries.chunks_exact(2 * word_bytes) {
            let (tag, value) = entry.split_at(word_bytes);
            let tag = read_little_endian(tag);
            let name_offset = read_little_endian(value);
            if tag == elf::DT_NEEDED as usize {
                dependencies.needed.extend(string_at(strings, name_offset));
            } else if tag == elf::DT_SONAME as usize {
                dependencies.soname = string_at(strings, name_offset);
            }
        }
        dependencies
    }
}

fn read_little_endian(bytes: &[u8]) -> usize {
    let mut value = 0;
    for &byte in bytes.iter().rev() {
        value = value << 8 | usize::from(byte);
    }
    value
}

fn string_at(string_table: &[u8], offset: usize) -> Option<BString> {
    let (string, _) = string_table.get(offset..)?.split_once_str(b"\0")?;
    Some(string.into())
}
