//! Finding the targets of the stubs in the procedure linkage table (PLT), through which one module
//! calls another.

use super::{aarch64, x86};
use crate::elf::{ElfAddr, ElfFile};
use object::{Architecture, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

const SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub enum PltTarget<'a> {
    /// The name of the function that the stub calls.
    Symbol(&'a [u8]),
    /// The resolver that picks the implementation of an ifunc.
    Resolver(ElfAddr),
}

impl ElfFile {
    pub fn is_plt(&self, address: ElfAddr) -> bool {
        SECTIONS
            .iter()
            .filter_map(|name| self.section(name))
            .any(|section| section.addresses.contains(&address.0))
    }

    /// Returns the target of the stub around `address`. Linkers lay stubs out in many ways, but
    /// each jumps through a GOT slot that a relocation names.
    pub fn plt_target(&self, address: ElfAddr) -> Option<PltTarget<'_>> {
        let slot = match self.architecture {
            // Stubs take 8 or 16 bytes, and some have their jump in the second half.
            Architecture::X86_64 => self
                .x86_slot(address, 8)
                .or_else(|| self.x86_slot(address, 16)),
            Architecture::Aarch64 => aarch64::slot_of_stub(address.0, |at| self.aarch64_word(at)),
            _ => None,
        };
        self.slot_target(slot?)
    }

    /// Returns the slot of the stub around `address`, assuming that stubs are aligned to
    /// `stub_bytes` and take that much.
    fn x86_slot(&self, address: ElfAddr, stub_bytes: u64) -> Option<u64> {
        let start = address.0 - address.0 % stub_bytes;
        let stub = self.bytes_at(ElfAddr(start))?.get(..stub_bytes as usize)?;
        x86::slot_of_stub(stub, start)
    }

    fn aarch64_word(&self, address: u64) -> Option<u32> {
        let bytes = self.bytes_at(ElfAddr(address))?.first_chunk()?;
        Some(u32::from_le_bytes(*bytes))
    }

    /// Returns the function that the loader stores in a slot of the GOT.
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
