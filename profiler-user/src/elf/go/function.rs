//! Reads the record that Go's table has for each function.

use super::{GoTable, string_at, u32_at};
use crate::elf::ElfAddr;
use gimli::{EndianSlice, LittleEndian, leb128};
use std::ops::Range;

/// The offsets of the 32-bit fields in a function's record.
mod record {
    pub const NAME: usize = 4;
    pub const FRAME_SIZE_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    /// The index in `unit_files` at which the files of the function's unit start.
    pub const FIRST_FILE: usize = 32;
}

#[derive(Clone)]
pub struct GoFunction<'a> {
    pub name: &'a [u8],
    /// The function's code, and the padding after it.
    pub addresses: Range<u64>,
    table: GoTable<'a>,
    record: &'a [u8],
}

impl<'a> GoFunction<'a> {
    pub(super) fn new(table: GoTable<'a>, addresses: Range<u64>, record: &'a [u8]) -> Option<Self> {
        Some(Self {
            name: string_at(table.names, u32_at(record, record::NAME)?)?,
            addresses,
            table,
            record,
        })
    }

    /// See [`GoTable::frame_size_at`].
    pub fn frame_size_at(&self, address: ElfAddr) -> Option<u32> {
        self.value_at(record::FRAME_SIZE_TABLE, address)
    }

    pub fn path_at(&self, address: ElfAddr) -> Option<&'a [u8]> {
        let file = self.value_at(record::FILE_TABLE, address)?;
        let index = u32_at(self.record, record::FIRST_FILE)? as usize + file as usize;
        string_at(self.table.paths, u32_at(self.table.unit_files, 4 * index)?)
    }

    pub fn line_at(&self, address: ElfAddr) -> Option<u32> {
        self.value_at(record::LINE_TABLE, address)
    }

    /// Looks up an address in the PC table that the record's `field` refers to.
    ///
    /// A table is a list of pairs: a change to the value, which starts at -1, and the number of
    /// instructions that have the new value.
    fn value_at(&self, field: usize, address: ElfAddr) -> Option<u32> {
        let pc_offset = address.0.checked_sub(self.addresses.start)?;
        let table_offset = u32_at(self.record, field)?;
        // An offset of 0 means that the function has no such table.
        if table_offset == 0 {
            return None;
        }
        let pairs = self.table.pc_tables.get(table_offset as usize..)?;
        let mut reader = EndianSlice::new(pairs, LittleEndian);
        let mut value = -1i64;
        let mut end = 0u64;
        while end <= pc_offset {
            let change = leb128::read::unsigned(&mut reader).ok()?;
            // A change of 0 ends the table, except in the first pair.
            if change == 0 && end != 0 {
                return None;
            }
            value = value.checked_add(zigzag_decode(change))?;
            let instructions = leb128::read::unsigned(&mut reader).ok()?;
            end = end.checked_add(instructions.checked_mul(self.table.instruction_size)?)?;
        }
        value.try_into().ok()
    }
}

/// Maps 0, 1, 2, 3, … to 0, -1, 1, -2, ….
fn zigzag_decode(encoded: u64) -> i64 {
    let half = (encoded >> 1) as i64;
    if encoded & 1 == 0 { half } else { -half - 1 }
}
