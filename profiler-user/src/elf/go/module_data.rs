//! Finds `runtime.firstmoduledata`, in which Go's linker says where it put each part of the program.

use super::{Format, Pointers};
use crate::elf::ElfFile;
use memchr::memmem;

/// The record has a section of its own since Go 1.26.
const SECTIONS: [&str; 2] = [".go.module", ".noptrdata"];

/// The indices of the record's 64-bit words. The first word points to the table's header.
mod word {
    pub const NAMES: u64 = 1;
    pub const TEXT: u64 = 22;
    pub const BSS: u64 = 28;
    pub const BSS_END: u64 = 29;
    /// Go 1.20 put the bounds of the coverage counters before the words that follow.
    pub const COVERAGE_WORDS: u64 = 2;
    pub const TYPES: u64 = 35;
    pub const TYPES_END: u64 = 36;
    pub const FUNCTION_DATA: u64 = 38;
}

/// The addresses that the record holds.
#[derive(Clone, Copy)]
pub struct ModuleData {
    pub text: u64,
    pub bss: u64,
    pub bss_end: u64,
    pub types: u64,
    pub types_end: u64,
    /// The base of the offsets by which functions refer to their further data.
    pub function_data: u64,
}

impl ModuleData {
    /// Finds the record by its first two pointers, which lead to the `table` and to its `names`.
    pub fn find(elf: &ElfFile, format: Format, table: u64, names: u64) -> Option<Self> {
        let pointers = Pointers::of(elf);
        let word_of = |record: u64, index: u64| pointers.at(record.checked_add(8 * index)?);
        let is_record = |&record: &u64| word_of(record, word::NAMES) == Some(names);
        let record = places_holding(elf, table)
            .find(is_record)
            .or_else(|| pointers.relocated_to(table).find(is_record))?;
        let shift = match format {
            Format::Go118 => 0,
            Format::Go120 => word::COVERAGE_WORDS,
        };
        Some(Self {
            text: word_of(record, word::TEXT)?,
            bss: word_of(record, word::BSS)?,
            bss_end: word_of(record, word::BSS_END)?,
            types: word_of(record, word::TYPES + shift)?,
            types_end: word_of(record, word::TYPES_END + shift)?,
            function_data: word_of(record, word::FUNCTION_DATA + shift)?,
        })
    }
}

/// Returns the addresses in [`SECTIONS`] at which the file has the 64-bit `value`.
fn places_holding(elf: &ElfFile, value: u64) -> impl Iterator<Item = u64> {
    SECTIONS.into_iter().flat_map(move |name| {
        let start = elf.section(name).map_or(0, |found| found.addresses.start);
        let bytes = elf.section_data(name).unwrap_or_default();
        memmem::find_iter(bytes, &value.to_le_bytes())
            .into_owned()
            .map(move |offset| start.wrapping_add(offset as u64))
    })
}
