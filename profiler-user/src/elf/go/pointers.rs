//! Reads the pointers in a 64-bit program's data.
//!
//! In a position-independent program, a pointer's target may be only in a relocation. lld stores zero
//! in the pointer, and GNU ld for aarch64 stores a wrong address.

use super::u64_at;
use crate::elf::{ElfAddr, ElfFile};
use object::elf::{R_AARCH64_RELATIVE, R_X86_64_RELATIVE};
use std::cell::OnceCell;

/// The relocations of Go's own linker, which are in no order.
const GO_SECTION: &str = ".rela";
/// The relocations of other linkers. The relative ones normally come first, in the order of their places.
const EXTERNAL_SECTION: &str = ".rela.dyn";
/// A relocation has three 64-bit words: the place, the type and the addend.
const RELOCATION_BYTES: usize = 24;

pub struct Pointers<'a> {
    elf: &'a ElfFile,
    external: &'a [[u8; RELOCATION_BYTES]],
    /// All relocations, in the order of their places. A large program has several hundred thousand,
    /// so they are sorted only if a pointer cannot be read otherwise.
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
            external: entries_of(elf, EXTERNAL_SECTION),
            relocations: OnceCell::new(),
        }
    }

    /// Returns the target of the pointer at `place`, or `None` if the pointer is null.
    pub fn at(&self, place: u64) -> Option<u64> {
        if let Some(target) = self.external_target(place) {
            return Some(target);
        }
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

    fn external_target(&self, place: u64) -> Option<u64> {
        let index = self.external.partition_point(|entry| {
            Relocation::parse(entry).is_some_and(|relocation| relocation.place < place)
        });
        let relocation = Relocation::parse(self.external.get(index)?)?;
        (relocation.place == place).then_some(relocation.target)
    }

    fn relocations(&self) -> &[Relocation] {
        self.relocations.get_or_init(|| {
            let entries = entries_of(self.elf, GO_SECTION).iter().chain(self.external);
            let mut relocations: Vec<_> = entries.filter_map(Relocation::parse).collect();
            // The entries come in a few sorted runs, which the stable sort merges quickly.
            relocations.sort_by_key(|relocation| relocation.place);
            relocations
        })
    }
}

impl Relocation {
    /// Returns `None` unless the relocation points into the same file.
    fn parse(entry: &[u8; RELOCATION_BYTES]) -> Option<Self> {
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

fn entries_of<'a>(elf: &'a ElfFile, section: &str) -> &'a [[u8; RELOCATION_BYTES]] {
    elf.section_data(section).unwrap_or_default().as_chunks().0
}
