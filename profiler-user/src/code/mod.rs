//! Decoding machine code. Each architecture has one decoder, and the rest of lineheat works with
//! the [`Instruction`]s that the decoders return.

mod aarch64;
mod first_load;
mod instruction;
pub mod origins;
mod plt;
mod spinning;
pub mod values;
mod x86;

pub use instruction::{Handling, Instruction, Transfer};
pub use plt::PltTarget;
pub use x86::apparent_calls as apparent_x86_calls;

use crate::elf::{ElfAddr, ElfFile};
use object::Architecture;
use std::ops::Range;

/// A disassembled instruction, for display.
pub struct Listed {
    pub addresses: Range<u64>,
    pub text: String,
    /// The target of a direct call or jump.
    pub target: Option<ElfAddr>,
    /// The fixed address that the instruction reads, writes or computes.
    pub data: Option<ElfAddr>,
}

/// Decodes `bytes`, whose address is `start`, up to the first invalid instruction.
pub fn decode(
    architecture: Architecture,
    bytes: &[u8],
    start: u64,
) -> Box<dyn Iterator<Item = Instruction> + '_> {
    match architecture {
        Architecture::X86_64 => {
            Box::new(x86::decode(bytes, start).map_while(|instruction| instruction))
        }
        Architecture::Aarch64 if start.is_multiple_of(4) => {
            let (chunks, _remainder) = bytes.as_chunks();
            let words = chunks.iter().copied().map(u32::from_le_bytes);
            let addresses = (start..=u64::MAX).step_by(4);
            Box::new(
                words
                    .zip(addresses)
                    .map(|(word, address)| aarch64::decode(word, address)),
            )
        }
        _ => Box::new(std::iter::empty()),
    }
}

impl ElfFile {
    /// Decodes from `start` on, up to the first invalid instruction.
    pub fn instructions_from(&self, start: u64) -> impl Iterator<Item = Instruction> {
        decode(
            self.architecture,
            self.bytes_at(ElfAddr(start)).unwrap_or_default(),
            start,
        )
    }

    /// Decodes `range`. Returns `None` unless valid instructions fill it exactly.
    pub fn instructions_in(&self, range: &Range<u64>) -> Option<Vec<Instruction>> {
        let found: Vec<_> = self
            .instructions_from(range.start)
            .take_while(|instruction| instruction.addresses.start < range.end)
            .collect();
        let end = found.last().map_or(range.start, |last| last.addresses.end);
        (end == range.end).then_some(found)
    }

    /// Disassembles the instructions that start in `addresses`, which must begin at an instruction.
    pub fn listing(&self, addresses: Range<u64>) -> Vec<Listed> {
        let bytes = self.bytes_at(ElfAddr(addresses.start)).unwrap_or_default();
        match self.architecture {
            Architecture::X86_64 => x86::list(64, bytes, addresses),
            Architecture::I386 => x86::list(32, bytes, addresses),
            Architecture::Aarch64 => aarch64::list(bytes, addresses),
            _ => Vec::new(),
        }
    }

    /// Lists the address and the target of every byte sequence that looks like a direct x86 call.
    /// Some of them lie inside other instructions.
    pub fn apparent_calls(&self) -> impl Iterator<Item = (u64, u64)> {
        self.code_ranges().into_iter().flat_map(|code| {
            let bytes = self.bytes_at(ElfAddr(code.start)).unwrap_or_default();
            let length = bytes.len().min((code.end - code.start) as usize);
            x86::apparent_calls(&bytes[..length], code.start)
        })
    }
}
