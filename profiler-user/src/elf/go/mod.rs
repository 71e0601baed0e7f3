//! Reads Go's `pclntab`, the table of functions and lines that Go's runtime needs and that
//! therefore survives stripping. The format is that of Go 1.18 and later.

mod function;
mod module_data;
mod pointers;

pub use function::{GoFrame, GoFunction};
pub use pointers::Pointers;

use super::{ElfAddr, ElfFile};
use memchr::memmem;
use module_data::ModuleData;
use std::{ffi::CStr, ops::Range};

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
/// An external linker merges the second of [`SECTIONS`] into this section.
const MERGED_SECTION: &str = ".data.rel.ro";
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

/// An entry of the function index: a 32-bit offset in the text, and the 32-bit offset of a record.
const INDEX_ENTRY_BYTES: usize = 8;

/// A format of the table, named after the first release that has it. The values are the magic numbers.
#[derive(Clone, Copy, PartialEq)]
#[repr(u32)]
enum Format {
    Go118 = 0xffff_fff0,
    Go120 = 0xffff_fff1,
}

impl Format {
    fn of(table: &[u8]) -> Option<Self> {
        let magic = u32_at(table, 0)?;
        [Self::Go118, Self::Go120]
            .into_iter()
            .find(|&format| format as u32 == magic)
    }
}

/// The results of searching a file for its table. Unlike a [`GoTable`], they do not borrow the file.
#[derive(Clone, Copy)]
pub struct TablePlace {
    offset: usize,
    text_start: u64,
    module: Option<ModuleData>,
}

#[derive(Clone, Copy)]
pub struct GoTable<'a> {
    elf: &'a ElfFile,
    pub place: TablePlace,
    format: Format,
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

impl<'a> GoTable<'a> {
    /// Returns `None` if the file has no table in a known format. This searches the file's data, so
    /// callers keep the result or its [`TablePlace`].
    pub fn of(elf: &'a ElfFile) -> Option<Self> {
        for name in SECTIONS {
            if let Some(section) = elf.section(name) {
                return Self::at_address(elf, section.addresses.start);
            }
        }
        Self::find_merged(elf)
    }

    fn find_merged(elf: &'a ElfFile) -> Option<Self> {
        if !elf.is_go() {
            return None;
        }
        let start = elf.section(MERGED_SECTION)?.addresses.start;
        let bytes = elf.section_data(MERGED_SECTION).ok()?;
        // Every magic number has these three high bytes, and two bytes of padding follow.
        memmem::find_iter(bytes, b"\xff\xff\xff\0\0").find_map(|found| {
            let offset = found.checked_sub(1)?;
            let table = Self::at_address(elf, start.checked_add(offset as u64)?)?;
            table.place.module.is_some().then_some(table)
        })
    }

    fn at_address(elf: &'a ElfFile, address: u64) -> Option<Self> {
        let offset = usize::try_from(elf.segments.offset_of(ElfAddr(address))?.0).ok()?;
        let bytes = elf.bytes().get(offset..)?;
        let format = Format::of(bytes)?;
        let names_address = address.checked_add(header_field(bytes, header::NAMES)?)?;
        let place = TablePlace {
            offset,
            text_start: header_field(bytes, header::TEXT_START)?,
            module: ModuleData::find(elf, format, address, names_address),
        };
        let mut table = Self::at(elf, place)?;
        let text_size = table.text_size()?;
        // The header has no start if the dynamic loader fills it in, and has none since Go 1.26.
        if place.text_start == 0 {
            table.place.text_start = match place.module {
                Some(module) => module.text,
                None => infer_text_start(elf, text_size)?,
            };
        }
        Some(table)
    }

    /// Opens the table at a known place, which takes only a few instructions.
    pub fn at(elf: &'a ElfFile, place: TablePlace) -> Option<Self> {
        let bytes = elf.bytes().get(place.offset..)?;
        let function_count = usize::try_from(header_field(bytes, header::FUNCTION_COUNT)?).ok()?;
        if function_count >= bytes.len() / INDEX_ENTRY_BYTES {
            return None;
        }
        let subtable = |field| {
            let offset = usize::try_from(header_field(bytes, field)?).ok()?;
            bytes.get(offset..)
        };
        Some(Self {
            elf,
            place,
            format: Format::of(bytes)?,
            instruction_size: bytes[header::INSTRUCTION_SIZE].into(),
            names: subtable(header::NAMES)?,
            unit_files: subtable(header::UNIT_FILES)?,
            paths: subtable(header::PATHS)?,
            pc_tables: subtable(header::PC_TABLES)?,
            functions: subtable(header::FUNCTIONS)?,
            function_count,
        })
    }

    /// Whether [`GoFunction::frames_at`] includes inlined calls.
    pub fn has_inlined_calls(&self) -> bool {
        self.place.module.is_some()
    }

    /// Returns the addresses of the descriptions of types that reflection uses.
    pub fn types(&self) -> Option<Range<u64>> {
        let module = self.place.module?;
        Some(module.types..module.types_end)
    }

    /// Returns the addresses of the variables that start as zero and hold pointers.
    pub fn bss(&self) -> Option<Range<u64>> {
        let module = self.place.module?;
        Some(module.bss..module.bss_end)
    }

    /// Returns the functions in the order of their addresses.
    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'a>> {
        (0..self.function_count).filter_map(|index| self.function(index))
    }

    /// Returns the first function with this name. An assembly function shares its name with the
    /// wrapper that adapts its calling convention.
    pub fn function_named(&self, name: &str) -> Option<GoFunction<'a>> {
        self.functions()
            .find(|function| function.name == name.as_bytes())
    }

    pub fn function_at(&self, address: ElfAddr) -> Option<GoFunction<'a>> {
        let text_offset = address.0.checked_sub(self.place.text_start)?;
        let (entries, _) = self.functions.as_chunks::<INDEX_ENTRY_BYTES>();
        let entries = entries.get(..self.function_count)?;
        let started = entries.partition_point(|entry| {
            u32_at(entry, 0).is_some_and(|start| u64::from(start) <= text_offset)
        });
        let function = self.function(started.checked_sub(1)?)?;
        function.addresses.contains(&address.0).then_some(function)
    }

    fn function(&self, index: usize) -> Option<GoFunction<'a>> {
        let start = self
            .place
            .text_start
            .checked_add(self.function_start(index)?)?;
        let end = self
            .place
            .text_start
            .checked_add(self.function_start(index + 1)?)?;
        let record_offset = u32_at(self.functions, INDEX_ENTRY_BYTES * index + 4)?;
        let record = self.functions.get(record_offset as usize..)?;
        GoFunction::new(*self, start..end, record)
    }

    /// Returns the offset in the text at which the function with this index starts.
    fn function_start(&self, index: usize) -> Option<u64> {
        u32_at(self.functions, INDEX_ENTRY_BYTES * index).map(u64::from)
    }

    fn text_size(&self) -> Option<u64> {
        self.function_start(self.function_count)
    }
}

impl ElfFile {
    /// Whether Go's linker made all or part of the file.
    pub fn is_go(&self) -> bool {
        let mut names = SECTIONS.into_iter().chain([".go.buildinfo"]);
        names.any(|name| self.section(name).is_some())
    }
}

/// Returns the start of the Go code if `.text` holds no other code.
fn infer_text_start(elf: &ElfFile, go_text_size: u64) -> Option<u64> {
    let text = &elf.section(".text")?.addresses;
    let other_bytes = (text.end - text.start).checked_sub(go_text_size)?;
    (other_bytes <= MAX_TEXT_PADDING).then_some(text.start)
}

fn header_field(table: &[u8], index: usize) -> Option<u64> {
    if *table.get(header::POINTER_SIZE)? == 4 {
        return u32_at(table, header::FIELDS + 4 * index).map(u64::from);
    }
    u64_at(table, header::FIELDS + 8 * index)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn u64_at(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn string_at(bytes: &[u8], offset: u32) -> Option<&[u8]> {
    let string = CStr::from_bytes_until_nul(bytes.get(offset as usize..)?).ok()?;
    Some(string.to_bytes())
}
