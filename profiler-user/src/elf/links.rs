//! The other files that an ELF file names.

use super::ElfFile;
use bstr::{BString, ByteSlice};
use gimli::{EndianSlice, LittleEndian, Reader};
use object::{Object, elf};

/// A dwz supplement, which holds DWARF that several files share.
pub struct SupplementLink {
    pub path: BString,
    pub id: Vec<u8>,
}

#[derive(Default)]
pub struct Dependencies {
    pub soname: Option<BString>,
    pub needed: Vec<BString>,
}

impl ElfFile {
    /// The name and CRC-32 of the separate debug file.
    pub fn debuglink(&self) -> Option<(BString, u32)> {
        let (name, crc) = self.object().ok()?.gnu_debuglink().ok()??;
        Some((name.into(), crc))
    }

    pub fn supplement_link(&self) -> Option<SupplementLink> {
        if let Some((path, id)) = self
            .section_data(".gnu_debugaltlink")
            .ok()?
            .split_once_str(b"\0")
        {
            return Some(SupplementLink {
                path: path.into(),
                id: id.to_vec(),
            });
        }
        self.debug_sup()
            .and_then(|(is_supplement, link)| (!is_supplement).then_some(link))
    }

    pub fn is_supplement(&self, id: &[u8]) -> bool {
        self.build_id.as_deref() == Some(id)
            || self
                .debug_sup()
                .is_some_and(|(is_supplement, link)| is_supplement && link.id == id)
    }

    /// DWARF 5's `.debug_sup`, which the supplement and its users both carry.
    fn debug_sup(&self) -> Option<(bool, SupplementLink)> {
        let mut reader = EndianSlice::new(self.section_data(".debug_sup").ok()?, LittleEndian);
        let _version = reader.read_u16().ok()?;
        let is_supplement = reader.read_u8().ok()? != 0;
        let path = reader.read_null_terminated_slice().ok()?.slice().into();
        let length = reader.read_uleb128().ok()?;
        let id = reader
            .slice()
            .get(..usize::try_from(length).ok()?)?
            .to_vec();
        Some((is_supplement, SupplementLink { path, id }))
    }

    pub fn dependencies(&self) -> Dependencies {
        let mut dependencies = Dependencies::default();
        let (Ok(entries), Ok(strings)) =
            (self.section_data(".dynamic"), self.section_data(".dynstr"))
        else {
            return dependencies;
        };
        let word = self
            .architecture
            .address_size()
            .map_or(8, |size| usize::from(size.bytes()));
        let number = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |value, &byte| value << 8 | usize::from(byte))
        };
        for entry in entries.chunks_exact(2 * word) {
            let name = || {
                Some(BString::from(
                    strings
                        .get(number(&entry[word..])..)?
                        .split_once_str(b"\0")?
                        .0,
                ))
            };
            match number(&entry[..word]) {
                tag if tag == elf::DT_NEEDED as usize => dependencies.needed.extend(name()),
                tag if tag == elf::DT_SONAME as usize => dependencies.soname = name(),
                _ => {}
            }
        }
        dependencies
    }
}
