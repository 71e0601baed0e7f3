//! Machine code. Each architecture has one decoder, and everything else asks an [`Instruction`] what it does.

mod aarch64;
mod instruction;
mod plt;
pub mod values;
mod x86;

pub use instruction::{Handling, Instruction, Transfer};
pub use plt::PltTarget;

use crate::elf::{ElfAddr, ElfFile};
use object::Architecture;
use std::ops::Range;

/// An instruction as people read it.
pub struct Listed {
    pub addresses: Range<u64>,
    pub text: String,
    /// Where a direct call or jump leads.
    pub target: Option<ElfAddr>,
    /// The fixed address that it reads, writes or takes.
    pub data: Option<ElfAddr>,
}

/// The instructions of `bytes`, which lie at `start`, up to the first that is not valid.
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
            let words = bytes
                .as_chunks()
                .0
                .iter()
                .zip((start..=u64::MAX).step_by(4));
            Box::new(
                words.map(|(&word, address)| aarch64::decode(u32::from_le_bytes(word), address)),
            )
        }
        _ => Box::new(std::iter::empty()),
    }
}

impl ElfFile {
    pub fn instructions_from(&self, start: u64) -> impl Iterator<Item = Instruction> {
        decode(
            self.architecture,
            self.bytes_at(ElfAddr(start)).unwrap_or_default(),
            start,
        )
    }

    /// The instructions that fill `range` exactly; `None` if it holds anything else.
    pub fn instructions_in(&self, range: &Range<u64>) -> Option<Vec<Instruction>> {
        let found: Vec<_> = self
            .instructions_from(range.start)
            .take_while(|one| one.addresses.start < range.end)
            .collect();
        (found.last().map_or(range.start, |last| last.addresses.end) == range.end).then_some(found)
    }

    /// The instructions that start in `addresses`, the first at its start.
    pub fn listing(&self, addresses: Range<u64>) -> Vec<Listed> {
        let bytes = self.bytes_at(ElfAddr(addresses.start)).unwrap_or_default();
        match self.architecture {
            Architecture::X86_64 => x86::list(64, bytes, addresses),
            Architecture::I386 => x86::list(32, bytes, addresses),
            Architecture::Aarch64 => aarch64::list(bytes, addresses),
            _ => Vec::new(),
        }
    }

    /// Every place that reads as a direct x86 call, with its target. Some lie inside other instructions.
    pub fn apparent_calls(&self) -> impl Iterator<Item = (u64, u64)> {
        self.code_ranges().into_iter().flat_map(|code| {
            let bytes = self.bytes_at(ElfAddr(code.start)).unwrap_or_default();
            x86::apparent_calls(
                &bytes[..bytes.len().min((code.end - code.start) as usize)],
                code.start,
            )
        })
    }
}
