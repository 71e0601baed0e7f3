//! Reads Go's `pclntab`, the table of functions and lines that Go's runtime needs and that
//! therefore survives stripping.
//!
//! The format is that of Go 1.18 and later. The table gives inlined code its own line, but the name
//! of the function that it was inlined into.

use super::dwarf::{DwarfFrame, FileName, FunctionName};
use crate::elf::ElfFile;
use gimli::{EndianSlice, LittleEndian, leb128};
use rustc_hash::FxHashMap;
use std::{ffi::CStr, sync::Arc};

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// The magic numbers of Go 1.18 and Go 1.20.
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// The linker pads the text by no more than this after the last function.
const MAX_TEXT_PADDING: u64 = 32;

/// The layout of the table's header.
mod header {
    /// The offsets of two single bytes.
    pub const INSTRUCTION_SIZE: usize = 6;
    pub const POINTER_SIZE: usize = 7;
    /// The offset of the pointer-sized fields, whose indices follow.
    pub const FIELDS: usize = 8;
    pub const FUNCTION_COUNT: usize = 0;
    pub const TEXT_START: usize = 2;
    pub const NAMES: usize = 3;
    pub const UNIT_FILES: usize = 4;
    pub const PATHS: usize = 5;
    pub const PC_TABLES: usize = 6;
    pub const FUNCTIONS: usize = 7;
}

/// The offsets of the 32-bit fields in a function's record.
mod record {
    pub const NAME: usize = 4;
    pub const FILE_TABLE: usize = 20;
    pub const LINE_TABLE: usize = 24;
    /// The index in `unit_files` at which the files of the function's unit start.
    pub const FIRST_FILE: usize = 32;
}

/// An entry of the function index: a 32-bit offset in the text, and the 32-bit offset of a record.
const INDEX_ENTRY_BYTES: usize = 8;

pub struct GoTable<'a> {
    text_start: u64,
    /// The unit in which the PC tables measure code.
    instruction_size: u64,
    names: &'a [u8],
    /// The files of every compilation unit, as 32-bit offsets in `paths`.
    unit_files: &'a [u8],
    paths: &'a [u8],
    /// Tables that map offsets in a function to values, such as line numbers.
    pc_tables: &'a [u8],
    /// The function index, followed by the end of the last function, and then by the records.
    functions: &'a [u8],
    function_count: usize,
}

/// The files that have been met so far, by path, so that frames can share them.
type FileCache<'a> = FxHashMap<&'a [u8], Arc<FileName>>;

impl<'a> GoTable<'a> {
    /// Returns `None` if the file has no table in a known format.
    pub fn of(elf: &'a ElfFile) -> Option<Self> {
        let bytes = SECTIONS
            .iter()
            .filter_map(|name| elf.section_data(name).ok())
            .find(|bytes| !bytes.is_empty())?;
        if !MAGIC_NUMBERS.contains(&u32_at(bytes, 0)?) {
            return None;
        }
        let function_count = usize::try_from(header_field(bytes, header::FUNCTION_COUNT)?).ok()?;
        if function_count >= bytes.len() {
            return None;
        }
        let subtable = |field| {
            let offset = usize::try_from(header_field(bytes, field)?).ok()?;
            bytes.get(offset..)
        };
        let mut table = Self {
            text_start: header_field(bytes, header::TEXT_START)?,
            instruction_size: bytes[header::INSTRUCTION_SIZE].into(),
            names: subtable(header::NAMES)?,
            unit_files: subtable(header::UNIT_FILES)?,
            paths: subtable(header::PATHS)?,
            pc_tables: subtable(header::PC_TABLES)?,
            functions: subtable(header::FUNCTIONS)?,
            function_count,
        };
        let text_size = table.text_size()?;
        if table.text_start == 0 {
            table.text_start = infer_text_start(elf, text_size)?;
        }
        Some(table)
    }

    /// Returns the offset in the text at which the function with this index starts.
    fn function_start(&self, index: usize) -> Option<u64> {
        u32_at(self.functions, INDEX_ENTRY_BYTES * index).map(u64::from)
    }

    fn text_size(&self) -> Option<u64> {
        self.function_start(self.function_count)
    }

    /// Returns one frame for each address, or none if the address is not in Go code.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Vec<DwarfFrame>> {
        let mut files = FileCache::default();
        addresses
            .iter()
            .map(|&address| Vec::from_iter(self.frame(address, &mut files)))
            .collect()
    }

    fn frame(&self, address: u64, files: &mut FileCache<'a>) -> Option<DwarfFrame> {
        let text_offset = address.checked_sub(self.text_start)?;
        let index = self.function_at(text_offset)?;
        let record_offset = u32_at(self.functions, INDEX_ENTRY_BYTES * index + 4)?;
        let record = self.functions.get(record_offset as usize..)?;
        let pc_offset = text_offset.checked_sub(self.function_start(index)?)?;

        let name = string_at(self.names, u32_at(record, record::NAME)?)?;
        let mut frame = DwarfFrame {
            function: Some(FunctionName::whole(&String::from_utf8_lossy(name))),
            ..DwarfFrame::default()
        };
        if let Some(path) = self.path_at(record, pc_offset) {
            let file = files.entry(path).or_insert_with(|| {
                Arc::new(FileName {
                    spelling: path.into(),
                    md5: None,
                })
            });
            frame.file = Some(Arc::clone(file));
            frame.line = self.line_at(record, pc_offset).unwrap_or(0);
        }
        Some(frame)
    }

    /// Returns the index of the function that contains an offset in the text.
    fn function_at(&self, text_offset: u64) -> Option<usize> {
        if text_offset >= self.text_size()? {
            return None;
        }
        let (entries, _) = self.functions.as_chunks::<INDEX_ENTRY_BYTES>();
        let entries = entries.get(..self.function_count)?;
        let started = entries.partition_point(|entry| {
            u32_at(entry, 0).is_some_and(|start| u64::from(start) <= text_offset)
        });
        started.checked_sub(1)
    }

    fn path_at(&self, record: &[u8], pc_offset: u64) -> Option<&'a [u8]> {
        let file = self.value_at(u32_at(record, record::FILE_TABLE)?, pc_offset)?;
        let index = u32_at(record, record::FIRST_FILE)? as usize + file as usize;
        string_at(self.paths, u32_at(self.unit_files, 4 * index)?)
    }

    fn line_at(&self, record: &[u8], pc_offset: u64) -> Option<u32> {
        self.value_at(u32_at(record, record::LINE_TABLE)?, pc_offset)
    }

    /// Looks up an offset within a function in the PC table that starts at `table_offset`.
    ///
    /// A table is a list of pairs: a change to the value, which starts at -1, and the number of
    /// instructions that have the new value.
    fn value_at(&self, table_offset: u32, pc_offset: u64) -> Option<u32> {
        // An offset of 0 means that the function has no such table.
        if table_offset == 0 {
            return None;
        }
        let mut reader =
            EndianSlice::new(self.pc_tables.get(table_offset as usize..)?, LittleEndian);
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
            end = end.checked_add(instructions.checked_mul(self.instruction_size)?)?;
        }
        value.try_into().ok()
    }
}

/// Returns the start of the Go code for a table that leaves it to the dynamic loader to fill in.
/// The start is known only if `.text` holds no other code.
fn infer_text_start(elf: &ElfFile, go_text_size: u64) -> Option<u64> {
    let text = &elf.section(".text")?.addresses;
    let other_bytes = (text.end - text.start).checked_sub(go_text_size)?;
    (other_bytes <= MAX_TEXT_PADDING).then_some(text.start)
}

fn header_field(table: &[u8], index: usize) -> Option<u64> {
    if *table.get(header::POINTER_SIZE)? == 4 {
        return u32_at(table, header::FIELDS + 4 * index).map(u64::from);
    }
    let field = table.get(header::FIELDS + 8 * index..)?.first_chunk()?;
    Some(u64::from_le_bytes(*field))
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn string_at(bytes: &[u8], offset: u32) -> Option<&[u8]> {
    let string = CStr::from_bytes_until_nul(bytes.get(offset as usize..)?).ok()?;
    Some(string.to_bytes())
}

/// Maps 0, 1, 2, 3, … to 0, -1, 1, -2, ….
fn zigzag_decode(encoded: u64) -> i64 {
    let half = (encoded >> 1) as i64;
    if encoded & 1 == 0 { half } else { -half - 1 }
}
