//! Finds and reads `runtime.allgs`, the slice that points to the record of every goroutine.

use super::code_of;
use crate::{
    code,
    elf::{
        ElfAddr, ElfFile,
        go::{GoFunction, GoTable},
    },
    runtimes::Memory,
};
use object::Architecture;

/// A slice is three words: a pointer, a length and a capacity.
const LENGTH_OFFSET: u64 = 8;
const CAPACITY_OFFSET: u64 = 16;
/// This many goroutines take 10 GiB, so a longer slice is taken to be a bad read.
const MAX_GOROUTINES: u64 = 1 << 22;

/// Finds the slice without a symbol, from the code of `allgadd`, which appends to it.
///
/// The slice is the only variable with pointers whose first and third words that code uses. The
/// variables without pointers are in another section.
pub fn find(program: &ElfFile, table: &GoTable, allgadd: &GoFunction) -> Option<ElfAddr> {
    let variables = table.bss()?;
    let bytes = code_of(program, allgadd);
    let start = allgadd.addresses.start;
    let mut used: Vec<u64> = match program.architecture {
        Architecture::Aarch64 => aarch64_references(bytes, start),
        architecture => code::decode(architecture, bytes, start)
            .filter_map(|instruction| instruction.reference)
            .collect(),
    };
    used.retain(|address| variables.contains(address));
    let is_slice = |address: &&u64| used.contains(&address.wrapping_add(CAPACITY_OFFSET));
    used.iter().find(is_slice).copied().map(ElfAddr)
}

/// Returns the addresses of the records, including those of goroutines that have ended.
pub fn read(memory: &dyn Memory, slice: u64) -> Option<Vec<u64>> {
    // Go stores a grown slice's pointer before its length, so this order never reads past the end.
    let count = memory.word(slice.checked_add(LENGTH_OFFSET)?)?;
    let first = memory.word(slice)?;
    if count > MAX_GOROUTINES {
        return None;
    }
    let mut bytes = vec![0; count as usize * size_of::<u64>()];
    memory.read(first, &mut bytes)?;
    let (words, _) = bytes.as_chunks();
    Some(words.iter().copied().map(u64::from_le_bytes).collect())
}

/// Returns the addresses that aarch64 code computes. Most take two instructions: `adrp` gives the
/// page, and the next instruction adds the rest.
fn aarch64_references(bytes: &[u8], start: u64) -> Vec<u64> {
    let (chunks, _) = bytes.as_chunks();
    let words: Vec<u32> = chunks.iter().copied().map(u32::from_le_bytes).collect();
    let mut references = Vec::new();
    for (index, &[first, second]) in words.array_windows().enumerate() {
        if let Some(base) = relative_address(first, start.wrapping_add(4 * index as u64)) {
            let offset = offset_from(second, first & REGISTER_MASK).unwrap_or(0);
            references.push(base.wrapping_add(offset));
        }
    }
    references
}

const REGISTER_MASK: u32 = 0x1f;

/// Returns the result of an `adr` or `adrp` instruction at `address`.
fn relative_address(word: u32, address: u64) -> Option<u64> {
    const OPCODE_MASK: u32 = 0x9f00_0000;
    const ADR: u32 = 0x1000_0000;
    const ADRP: u32 = 0x9000_0000;
    const PAGE_BITS: u32 = 12;
    // The signed distance has its 19 high bits in bits 5 to 23, and its 2 low bits in bits 29 and 30.
    let high = (word << 8) as i32 >> 13;
    let distance = i64::from(high) << 2 | i64::from(word >> 29 & 3);
    match word & OPCODE_MASK {
        ADR => Some(address.wrapping_add_signed(distance)),
        ADRP => Some((address >> PAGE_BITS).wrapping_add_signed(distance) << PAGE_BITS),
        _ => None,
    }
}

/// Returns the constant that a 64-bit `add`, `ldr` or `str` adds to the register `base`.
fn offset_from(word: u32, base: u32) -> Option<u64> {
    const OPCODE_MASK: u32 = 0xffc0_0000;
    const ADD: u32 = 0x9100_0000;
    const STR: u32 = 0xf900_0000;
    const LDR: u32 = 0xf940_0000;
    if word >> 5 & REGISTER_MASK != base {
        return None;
    }
    let constant = u64::from(word >> 10 & 0xfff);
    match word & OPCODE_MASK {
        ADD => Some(constant),
        LDR | STR => Some(8 * constant),
        _ => None,
    }
}
