//! Reads the record that Go's table has for each function.

use super::{Format, GoTable, string_at, u32_at};
use crate::elf::ElfAddr;
use gimli::{EndianSlice, LittleEndian, leb128};
use lineheat_model::limits::INLINE_DEPTH;
use std::{iter, ops::Range};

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

/// A function, real or inlined, and an instruction that has its position in the source.
struct Scope<'a> {
    name: &'a [u8],
    position: ElfAddr,
}

/// Consecutive instructions that have one value in a PC table.
#[derive(Clone, Copy)]
struct Run {
    value: i64,
    /// The offset in the function at which the next run starts.
    end: u64,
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

    /// Returns how far the stack pointer is below its value at the function's entry, just before
    /// the instruction at `address` runs. On x86-64 that leaves out the return address.
    pub fn frame_size_at(&self, address: ElfAddr) -> Option<u32> {
        self.value_at(record::FRAME_SIZE_TABLE, address)
    }

    /// Returns the frames at `address`, innermost first. The last one is this function's.
    pub fn frames_at(&self, address: ElfAddr) -> Vec<GoFrame<'a>> {
        let frame = |scope: Scope<'a>| GoFrame {
            name: scope.name,
            path: self.path_at(scope.position),
            line: self.value_at(record::LINE_TABLE, scope.position),
        };
        self.scopes_at(address).map(frame).collect()
    }

    /// Returns only the names of the [frames](Self::frames_at), which is quicker.
    pub fn names_at(&self, address: ElfAddr) -> impl Iterator<Item = &'a [u8]> {
        self.scopes_at(address).map(|scope| scope.name)
    }

    /// Returns the names of the functions whose calls to `callee` were inlined into this function.
    /// A name can come several times.
    pub fn inlined_callers_of(&self, callee: &str) -> impl Iterator<Item = &'a [u8]> {
        let runs = self
            .inlined_call_table()
            .into_iter()
            .flat_map(|field| self.runs(field));
        runs.filter_map(|run| self.inlined_call(run.value.try_into().ok()?))
            .filter(move |call| call.callee == callee.as_bytes())
            .filter_map(|call| self.names_at(call.site).next())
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

    fn scopes_at(&self, address: ElfAddr) -> impl Iterator<Item = Scope<'a>> {
        let mut next = Some(address);
        let scopes = iter::from_fn(move || {
            let position = next?;
            let call = self.inlined_call_at(position);
            next = call.as_ref().map(|call| call.site);
            let name = call.map_or(self.name, |call| call.callee);
            Some(Scope { name, position })
        });
        scopes.take(INLINE_DEPTH)
    }

    fn inlined_call_at(&self, address: ElfAddr) -> Option<InlinedCall<'a>> {
        self.inlined_call(self.value_at(self.inlined_call_table()?, address)?)
    }

    /// Returns the field of the record that refers to the PC table of inlined calls.
    fn inlined_call_table(&self) -> Option<usize> {
        let field = self.table.format.layout().record_bytes + 4 * INLINED_CALL_TABLE;
        (INLINED_CALL_TABLE < self.extra_table_count()?).then_some(field)
    }

    fn inlined_call(&self, index: u32) -> Option<InlinedCall<'a>> {
        let layout = self.table.format.layout();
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
    fn value_at(&self, field: usize, address: ElfAddr) -> Option<u32> {
        let offset = address.0.checked_sub(self.addresses.start)?;
        let run = self.runs(field).find(|run| offset < run.end)?;
        run.value.try_into().ok()
    }

    /// Decodes the PC table that the record's `field` refers to.
    ///
    /// A table is a list of pairs: a change to the value, which starts at -1, and the number of
    /// instructions that have the new value.
    fn runs(&self, field: usize) -> impl Iterator<Item = Run> {
        // An offset of 0 means that the function has no such table.
        let offset = u32_at(self.record, field).filter(|&offset| offset != 0);
        let pairs = offset.and_then(|offset| self.table.pc_tables.get(offset as usize..));
        let mut reader = EndianSlice::new(pairs.unwrap_or_default(), LittleEndian);
        let mut run = Run { value: -1, end: 0 };
        iter::from_fn(move || {
            let change = leb128::read::unsigned(&mut reader).ok()?;
            // A change of 0 ends the table, except in the first pair.
            if change == 0 && run.end != 0 {
                return None;
            }
            let instructions = leb128::read::unsigned(&mut reader).ok()?;
            let bytes = instructions.checked_mul(self.table.instruction_size)?;
            run.value = run.value.checked_add(zigzag_decode(change))?;
            run.end = run.end.checked_add(bytes)?;
            (bytes != 0).then_some(run)
        })
    }
}

/// Maps 0, 1, 2, 3, … to 0, -1, 1, -2, ….
fn zigzag_decode(encoded: u64) -> i64 {
    let half = (encoded >> 1) as i64;
    if encoded & 1 == 0 { half } else { -half - 1 }
}
