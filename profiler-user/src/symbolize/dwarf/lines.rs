//! Line tables and the files they name.

use super::{DebugInfo, Sweep, UnitRef};
use bstr::BString;
use lineheat_model::profile::path;
use rustc_hash::{FxHashMap, FxHashSet};
use std::{ops::Range, sync::Arc};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Position {
    /// An index into the unit's file table.
    pub file: u64,
    pub line: u32,
}

pub struct Row {
    /// Empty when the next row has the same address, and so replaces this one.
    pub addresses: Range<u64>,
    pub position: Position,
    pub column: u64,
    pub is_statement: bool,
}

pub struct FileName {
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
        let mut live = false;
        while let Some((_, &next)) = rows.next_row()? {
            match previous {
                None => live = self.is_live(next.address()),
                Some(row) if live => visit(Row {
                    addresses: row.address()..next.address(),
                    position: Position {
                        file: row.file_index(),
                        line: row
                            .line()
                            .and_then(|line| line.get().try_into().ok())
                            .unwrap_or(0),
                    },
                    column: match row.column() {
                        gimli::ColumnType::LeftEdge => 0,
                        gimli::ColumnType::Column(column) => column.get(),
                    },
                    is_statement: row.is_stmt(),
                }),
                Some(_) => {}
            }
            previous = (!next.end_sequence()).then_some(next);
        }
        Ok(())
    }

    /// The spelling of every file that a line table names. It stops early once `is_wanted` turns false.
    pub fn source_files(&self, is_wanted: impl Fn() -> bool) -> FxHashSet<BString> {
        let mut spellings = FxHashSet::default();
        for &start in self.unit_starts(false).iter().take_while(|_| is_wanted()) {
            let Ok(unit) = self.unit_at(gimli::DebugInfoOffset(start)) else {
                continue;
            };
            let count = unit
                .line_program
                .as_ref()
                .map_or(0, |program| program.header().file_names().len() as u64);
            // Files count from 0 in DWARF 5, and from 1 before it.
            let names =
                (0..=count).filter_map(|index| file_name(unit.unit_ref(&self.dwarf), index));
            spellings.extend(names.map(|name| name.spelling));
        }
        self.elf.release_pages();
        spellings
    }

    pub fn rows_at(&self, unit: UnitRef, addresses: &[u64]) -> Vec<Option<Position>> {
        let mut found = vec![None; addresses.len()];
        let mut sweep = Sweep::new(addresses);
        self.tolerate(self.each_row(unit, |row| {
            for slot in &mut found[sweep.indices_in(row.addresses)] {
                slot.get_or_insert(row.position);
            }
        }));
        found
    }
}

/// A unit's file table, with each path built when first asked for.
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

pub fn file_name(unit: UnitRef, index: u64) -> Option<FileName> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let string = |value| unit.attr_string(value).ok().map(|string| string.slice());
    let directory = |index| header.directory(index).and_then(string);
    // Directory 0 is the compilation directory itself, not a path under it.
    let base = directory(0)
        .filter(|base| !base.is_empty())
        .or(unit.comp_dir.map(|base| base.slice()));
    let base = base.unwrap_or_default();
    let directory = match file.directory_index() {
        0 => base.into(),
        index => match directory(index)? {
            // gcc lists it again, which matters when a prefix map made it relative.
            again if again == base => base.into(),
            other => path::join(base, other),
        },
    };
    Some(FileName {
        spelling: path::join(&directory, string(file.path_name())?),
        md5: header
            .file_has_md5()
            .then(|| *file.md5())
            .filter(|md5| *md5 != [0; 16]),
    })
}
