//! The table of functions and lines that Go's runtime needs, and that stripping therefore leaves.
//!
//! It is read as Go 1.18 and later write it. It gives inlined code its own line, but the name of the function around it.

use super::dwarf::{DwarfFrame, FileName, FunctionName};
use crate::elf::ElfFile;
use rustc_hash::FxHashMap;
use std::sync::Arc;

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const MAGIC_NUMBERS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];
/// The linker pads the text by no more than this after the last function.
const PADDING: u64 = 32;

/// The offsets of fields in a function's record.
const NAME: usize = 4;
const FILE_TABLE: usize = 20;
const LINE_TABLE: usize = 24;
const UNIT: usize = 32;

pub struct GoTable<'a> {
    text: u64,
    instruction_size: u64,
    names: &'a [u8],
    /// For each unit's files, offsets in `paths`.
    units: &'a [u8],
    paths: &'a [u8],
    /// Tables from addresses to values.
    values: &'a [u8],
    /// For each function, its offset in the text and that of its record here. The end of the last follows.
    functions: &'a [u8],
    count: usize,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn string(bytes: &[u8], at: u32) -> Option<&[u8]> {
    Some(
        std::ffi::CStr::from_bytes_until_nul(bytes.get(at as usize..)?)
            .ok()?
            .to_bytes(),
    )
}

impl<'a> GoTable<'a> {
    pub fn of(elf: &'a ElfFile) -> Option<Self> {
        let bytes = SECTIONS.iter().find_map(|name| {
            elf.section_data(name)
                .ok()
                .filter(|bytes| !bytes.is_empty())
        })?;
        let (&[.., instruction_size, pointer_size], fields) = bytes.split_first_chunk::<8>()?;
        let field = |index: usize| match pointer_size {
            4 => word(fields, 4 * index).map(u64::from),
            _ => Some(u64::from_le_bytes(*fields.get(8 * index..)?.first_chunk()?)),
        };
        let part = |index| bytes.get(usize::try_from(field(index)?).ok()?..);
        let mut table = Self {
            text: field(2)
                .filter(|_| word(bytes, 0).is_some_and(|magic| MAGIC_NUMBERS.contains(&magic)))?,
            instruction_size: instruction_size.into(),
            names: part(3)?,
            units: part(4)?,
            paths: part(5)?,
            values: part(6)?,
            functions: part(7)?,
            count: usize::try_from(field(0)?)
                .ok()
                .filter(|&count| count < bytes.len())?,
        };
        let length = table.start(table.count)?;
        // Where the loader fills in the start, it is known only if the text holds no other code.
        if table.text == 0 {
            let text = &elf.section(".text")?.addresses;
            table.text =
                ((text.end - text.start).checked_sub(length)? <= PADDING).then_some(text.start)?;
        }
        Some(table)
    }

    fn start(&self, function: usize) -> Option<u64> {
        word(self.functions, 8 * function).map(u64::from)
    }

    /// One frame or none at each address.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Vec<DwarfFrame>> {
        let mut files = FxHashMap::default();
        addresses
            .iter()
            .map(|&address| Vec::from_iter(self.frame(address, &mut files)))
            .collect()
    }

    fn frame(
        &self,
        address: u64,
        files: &mut FxHashMap<&'a [u8], Arc<FileName>>,
    ) -> Option<DwarfFrame> {
        let offset = address
            .checked_sub(self.text)
            .filter(|&offset| Some(offset) < self.start(self.count))?;
        let (entries, _) = self.functions.as_chunks::<8>();
        let has_started =
            |entry: &[u8; 8]| word(entry, 0).is_some_and(|start| u64::from(start) <= offset);
        let function = entries
            .get(..self.count)?
            .partition_point(has_started)
            .checked_sub(1)?;
        let record = self
            .functions
            .get(word(self.functions, 8 * function + 4)? as usize..)?;
        let within = offset.checked_sub(self.start(function)?)?;
        let value = |table| self.value_at(word(record, table)?, within);
        let path = value(FILE_TABLE).and_then(|file| {
            string(
                self.paths,
                word(
                    self.units,
                    4 * (word(record, UNIT)? as usize + file as usize),
                )?,
            )
        });
        let file = path.map(|path| {
            Arc::clone(files.entry(path).or_insert_with(|| {
                Arc::new(FileName {
                    spelling: path.into(),
                    md5: None,
                })
            }))
        });
        let name = String::from_utf8_lossy(string(self.names, word(record, NAME)?)?);
        let line = file.as_ref().and(value(LINE_TABLE)).unwrap_or(0);
        Some(DwarfFrame {
            function: Some(FunctionName::whole(&name)),
            file,
            line,
        })
    }

    /// A table is pairs of a change in the value and the number of instructions that have it.
    fn value_at(&self, table: u32, within: u64) -> Option<u32> {
        let mut pairs =
            gimli::EndianSlice::new(self.values.get(table as usize..)?, gimli::LittleEndian);
        let mut number = || gimli::leb128::read::unsigned(&mut pairs).ok();
        let mut value = -1i64;
        let mut end = 0u64;
        while table != 0 && end <= within {
            // Only the first change can be none, so a later one ends the table.
            let change = number().filter(|&change| change != 0 || end == 0)?;
            value = value.checked_add((change >> 1) as i64 ^ -((change & 1) as i64))?;
            end = end.checked_add(number()?.checked_mul(self.instruction_size)?)?;
        }
        value.try_into().ok()
    }
}
