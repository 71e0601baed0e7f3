//! Reads line tables and the files that they name.

use super::{DebugInfo, Reader, UnitRef};
use crate::symbolize::address_ranges::AddressSweep;
use bstr::BString;
use lineheat_model::profile::path;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::Range, sync::Arc};

/// A source line, as one compilation unit refers to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// An index into the unit's file table.
    pub file: u64,
    pub line: u32,
}

/// A row of a line table.
pub struct Row {
    /// The range is empty when the next row has the same address, and so replaces this one.
    pub addresses: Range<u64>,
    pub position: Position,
    pub column: u64,
    pub is_statement: bool,
}

impl Row {
    fn new(row: &gimli::LineRow, end_address: u64) -> Self {
        let line = row.line().map_or(0, |line| line.get());
        Self {
            addresses: row.address()..end_address,
            position: Position {
                file: row.file_index(),
                line: line.try_into().unwrap_or(0),
            },
            column: match row.column() {
                gimli::ColumnType::LeftEdge => 0,
                gimli::ColumnType::Column(column) => column.get(),
            },
            is_statement: row.is_stmt(),
        }
    }
}

/// An entry of a unit's file table.
pub struct FileName {
    /// The full path as the compiler wrote it, with any `..` left in place.
    pub spelling: BString,
    pub md5: Option<[u8; 16]>,
}

impl DebugInfo<'_> {
    /// Visits the rows of all code that survived linking.
    pub fn each_row(&self, unit: UnitRef, mut visit: impl FnMut(Row)) -> gimli::Result<()> {
        let Some(program) = unit.line_program.clone() else {
            return Ok(());
        };
        let mut rows = program.rows();
        let mut previous: Option<gimli::LineRow> = None;
        let mut is_sequence_live = false;
        while let Some((_, &next)) = rows.next_row()? {
            match previous {
                None => is_sequence_live = self.is_live(next.address()),
                Some(row) if is_sequence_live => visit(Row::new(&row, next.address())),
                Some(_) => {}
            }
            previous = (!next.end_sequence()).then_some(next);
        }
        Ok(())
    }

    /// Returns the path of every file that a line table names.
    /// The walk stops early if `is_wanted` returns false.
    pub fn source_files(&self, is_wanted: impl Fn() -> bool) -> FxHashSet<BString> {
        let mut spellings = FxHashSet::default();
        for &start in self.unit_starts(false).iter().take_while(|_| is_wanted()) {
            let Ok(unit) = self.unit_at(gimli::DebugInfoOffset(start)) else {
                continue;
            };
            let Some(program) = &unit.line_program else {
                continue;
            };
            // Files are numbered from 0 in DWARF 5, and from 1 in earlier versions.
            for index in 0..=program.header().file_names().len() as u64 {
                if let Some(name) = file_name(unit.unit_ref(&self.dwarf), index) {
                    spellings.insert(name.spelling);
                }
            }
        }
        self.elf.release_pages();
        spellings
    }

    /// Returns the position of the first row that covers each of the sorted `addresses`.
    pub fn rows_at(&self, unit: UnitRef, addresses: &[u64]) -> Vec<Option<Position>> {
        let mut found = vec![None; addresses.len()];
        let mut sweep = AddressSweep::new(addresses);
        self.tolerate(self.each_row(unit, |row| {
            for slot in &mut found[sweep.indices_in(row.addresses)] {
                slot.get_or_insert(row.position);
            }
        }));
        found
    }
}

/// A unit's file table, in which each path is built on first use.
pub struct FileNames<'u, 'a> {
    unit: UnitRef<'u, 'a>,
    known: FxHashMap<u64, Option<Arc<FileName>>>,
}

impl<'u, 'a> FileNames<'u, 'a> {
    pub fn new(unit: UnitRef<'u, 'a>) -> Self {
        Self {
            unit,
            known: FxHashMap::default(),
        }
    }

    pub fn get(&mut self, index: u64) -> Option<Arc<FileName>> {
        self.known
            .entry(index)
            .or_insert_with(|| file_name(self.unit, index).map(Arc::new))
            .clone()
    }
}

/// Returns the entry with this index in the unit's file table.
pub fn file_name(unit: UnitRef, index: u64) -> Option<FileName> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let directory = directory_path(unit, header, file.directory_index())?;
    let name = unit.attr_string(file.path_name()).ok()?;
    // A checksum of zeroes stands for none, in a table where only some files have one.
    let has_md5 = header.file_has_md5() && *file.md5() != [0; 16];
    Some(FileName {
        spelling: path::join(&directory, name.slice()),
        md5: has_md5.then(|| *file.md5()),
    })
}

/// Returns the full path of the entry with this index in the unit's directory table.
fn directory_path<'a>(
    unit: UnitRef<'_, 'a>,
    header: &gimli::LineProgramHeader<Reader<'a>>,
    index: u64,
) -> Option<BString> {
    let entry = |index| Some(unit.attr_string(header.directory(index)?).ok()?.slice());
    // Directory 0 is the compilation directory itself, and the others are relative to it.
    let comp_dir = match entry(0) {
        Some(directory) if !directory.is_empty() => directory,
        _ => unit
            .comp_dir
            .map(|directory| directory.slice())
            .unwrap_or_default(),
    };
    let directory = if index == 0 { comp_dir } else { entry(index)? };
    // gcc lists the compilation directory a second time. If a prefix map has made that directory
    // relative, joining it to itself would give a wrong path.
    if directory == comp_dir {
        Some(comp_dir.into())
    } else {
        Some(path::join(comp_dir, directory))
    }
}
