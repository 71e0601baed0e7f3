//! Naming the stubs through which one module calls another.

use super::{aarch64, x86};
use crate::elf::{ElfAddr, ElfFile};
use object::{Architecture, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub enum PltTarget<'a> {
    Symbol(&'a [u8]),
    /// The function that picks an indirect function's implementation.
    Resolver(ElfAddr),
}

impl ElfFile {
    pub fn is_plt(&self, address: ElfAddr) -> bool {
        SECTIONS
            .iter()
            .filter_map(|name| self.section(name))
            .any(|section| section.addresses.contains(&address.0))
    }

    /// Where the stub around `address` leads. Linkers lay stubs out in many
    /// ways, but all jump through a slot that a relocation names.
    pub fn plt_target(&self, address: ElfAddr) -> Option<PltTarget<'_>> {
        let slot = match self.architecture {
            // Stubs take 8 or 16 bytes, and some have their jump in the second half.
            Architecture::X86_64 => [(!7, 8), (!15, 16)].into_iter().find_map(|(mask, size)| {
                let start = address.0 & mask;
                x86::slot_of_stub(self.bytes_at(ElfAddr(start))?.get(..size)?, start)
            })?,
            Architecture::Aarch64 => {
                let word_at = |at| {
                    self.bytes_at(ElfAddr(at))?
                        .first_chunk()
                        .copied()
                        .map(u32::from_le_bytes)
                };
                aarch64::slot_of_stub(address.0, word_at)?
            }
            _ => return None,
        };
        self.slot_target(slot)
    }

    /// What the loader stores in a slot of the GOT.
    pub fn slot_target(&self, slot: u64) -> Option<PltTarget<'_>> {
        let object = self.object().ok()?;
        let (_, relocation) = object.dynamic_relocations()?.find(|(at, _)| *at == slot)?;
        match relocation.target() {
            RelocationTarget::Symbol(index) => {
                let symbol = object.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
                symbol.name_bytes().ok().map(PltTarget::Symbol)
            }
            _ => Some(PltTarget::Resolver(ElfAddr(relocation.addend() as u64))),
        }
    }
}
