//! Reads the pointers in a 64-bit program's data.
//!
//! In a position-independent program, some linkers leave a pointer as zero and put its target only
//! in a relocation.

use super::u64_at;
use crate::elf::{ElfAddr, ElfFile};
use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE};
use std::cell::OnceCell;

/// Go's own linker uses the first name, and other linkers the second.
const RELOCATION_SECTIONS: [&str; 2] = [".rela", ".rela.dyn"];
/// A relocation has three 64-bit words: the place, the type and the addend.
const RELOCATION_BYTES: usize = 24;

pub struct Pointers<'a> {
    elf: &'a ElfFile,
    /// The relocations in the order of their places. They are read on first use.
    relocations: OnceCell<Vec<Relocation>>,
}

struct Relocation {
    place: u64,
    target: u64,
}

impl<'a> Pointers<'a> {
    pub fn of(elf: &'a ElfFile) -> Self {
        Self {
            elf,
            relocations: OnceCell::new(),
        }
    }

    /// Returns the target of the pointer at `place`, or `None` if the pointer is null.
    pub fn at(&self, place: u64) -> Option<u64> {
        let stored = u64_at(self.elf.bytes_at(ElfAddr(place))?, 0)?;
        if stored != 0 {
            return Some(stored);
        }
        let relocations = self.relocations();
        let index = relocations.binary_search_by_key(&place, |relocation| relocation.place);
        Some(relocations[index.ok()?].target)
    }

    /// Returns the places that the dynamic loader points at `target`.
    pub fn relocated_to(&self, target: u64) -> impl Iterator<Item = u64> {
        self.relocations()
            .iter()
            .filter(move |relocation| relocation.target == target)
            .map(|relocation| relocation.place)
    }

    fn relocations(&self) -> &[Relocation] {
        self.relocations.get_or_init(|| {
            let mut relocations = Vec::new();
            for name in RELOCATION_SECTIONS {
                let bytes = self.elf.section_data(name).unwrap_or_default();
                let entries = bytes.chunks_exact(RELOCATION_BYTES);
                relocations.extend(entries.filter_map(Relocation::parse));
            }
            // The entries come in a few sorted runs, which the stable sort merges quickly.
            relocations.sort_by_key(|relocation| relocation.place);
            relocations
        })
    }
}

impl Relocation {
    /// Returns `None` unless the relocation points into the same file.
    fn parse(entry: &[u8]) -> Option<Self> {
        let kind = u32::try_from(u64_at(entry, 8)?).ok()?;
        if kind != R_X86_64_RELATIVE && kind != R_AARCH64_RELATIVE {
            return None;
        }
        Some(Self {
            place: u64_at(entry, 0)?,
            target: u64_at(entry, 16)?,
        })
    }
}
