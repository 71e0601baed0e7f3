//! Reads the record that Go's table has for each function.

use super::{Format, GoTable, string_at, u32_at};
use crate::elf::ElfAddr;
use gimli::{EndianSlice, LittleEndian, leb128};
use lineheat_model::limits::INLINE_DEPTH;
use std::ops::Range;

/// The offsets of the 32-bit fields in a function's record.
mod record {
    pub const NAME: usize = 4;
    pub const FRAME_SIZE_TABLE: usize = 16;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    pub const EXTRA_TABLE_COUNT: usize = 28;
    /// The index in `unit_files` at which the files of the function's unit start.
    pub const FIRST_FILE: usize = 32;
}

/// The index of the extra PC table that gives the innermost inlined call (`PCDATA_InlTreeIndex`).
const INLINED_CALL_TABLE: usize = 2;
/// The index of the data that lists the inlined calls (`FUNCDATA_InlTree`).
const INLINED_CALLS: usize = 3;
/// The index of the data that says which function a wrapper calls (`FUNCDATA_WrapInfo`).
const WRAPPED_FUNCTION: usize = 7;
/// The offset of data that a function does not have.
const NO_DATA: u32 = u32::MAX;

/// The sizes and offsets that differ between the formats.
struct Layout {
    /// The size of a record's fixed part, whose last byte is the number of data. The 32-bit offsets
    /// of the extra PC tables follow, and then those of the data.
    record_bytes: usize,
    /// The size of an entry in the list of inlined calls.
    call_bytes: usize,
    call_name: usize,
    /// The field with the offset in the function of an instruction that has the caller's position.
    call_site: usize,
}

impl Format {
    fn layout(self) -> Layout {
        match self {
            Self::Go118 => Layout {
                record_bytes: 40,
                call_bytes: 20,
                call_name: 12,
                call_site: 16,
            },
            Self::Go120 => Layout {
                record_bytes: 44,
                call_bytes: 16,
                call_name: 4,
                call_site: 8,
            },
        }
    }
}

/// A function, real or inlined, and its position in the source.
pub struct GoFrame<'a> {
    pub name: &'a [u8],
    pub path: Option<&'a [u8]>,
    pub line: Option<u32>,
}

struct InlinedCall<'a> {
    callee: &'a [u8],
    /// An instruction that has the position of the call.
    site: ElfAddr,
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

    /// Returns the frames at `address`, innermost first. The last one is this function's.
    pub fn frames_at(&self, mut address: ElfAddr) -> Vec<GoFrame<'a>> {
        let mut frames = Vec::new();
        while frames.len() + 1 < INLINE_DEPTH
            && let Some(call) = self.inlined_call_at(address)
        {
            frames.push(self.frame(call.callee, address));
            address = call.site;
        }
        frames.push(self.frame(self.name, address));
        frames
    }

    /// Returns the function that this one calls, if this is the wrapper that the compiler makes for
    /// a `go` or `defer` statement, and if the callee is known before the program runs.
    pub fn wrapped(&self) -> Option<Self> {
        let text_offset = u32_at(self.data(WRAPPED_FUNCTION)?, 0)?;
        let address = self
            .table
            .place
            .text_start
            .checked_add(text_offset.into())?;
        self.table.function_at(ElfAddr(address))
    }

    fn frame(&self, name: &'a [u8], address: ElfAddr) -> GoFrame<'a> {
        GoFrame {
            name,
            path: self.path_at(address),
            line: self.value_at(record::LINE_TABLE, address),
        }
    }

    fn inlined_call_at(&self, address: ElfAddr) -> Option<InlinedCall<'a>> {
        if INLINED_CALL_TABLE >= self.extra_table_count()? {
            return None;
        }
        let layout = self.table.format.layout();
        let index = self.value_at(layout.record_bytes + 4 * INLINED_CALL_TABLE, address)?;
        let call = self
            .data(INLINED_CALLS)?
            .get(index as usize * layout.call_bytes..)?;
        let site_offset = u32_at(call, layout.call_site)?;
        Some(InlinedCall {
            callee: string_at(self.table.names, u32_at(call, layout.call_name)?)?,
            site: ElfAddr(self.addresses.start.checked_add(site_offset.into())?),
        })
    }

    fn extra_table_count(&self) -> Option<usize> {
        Some(u32_at(self.record, record::EXTRA_TABLE_COUNT)? as usize)
    }

    /// Returns the file's contents from the start of the function's data with this index.
    fn data(&self, index: usize) -> Option<&'a [u8]> {
        let record_bytes = self.table.format.layout().record_bytes;
        if index >= usize::from(*self.record.get(record_bytes - 1)?) {
            return None;
        }
        let field = record_bytes + 4 * (self.extra_table_count()? + index);
        let offset = u32_at(self.record, field).filter(|&offset| offset != NO_DATA)?;
        let base = self.table.place.module?.function_data;
        self.table
            .elf
            .bytes_at(ElfAddr(base.checked_add(offset.into())?))
    }

    pub fn path_at(&self, address: ElfAddr) -> Option<&'a [u8]> {
        let file = self.value_at(record::FILE_TABLE, address)?;
        let index = u32_at(self.record, record::FIRST_FILE)? as usize + file as usize;
        string_at(self.table.paths, u32_at(self.table.unit_files, 4 * index)?)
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
