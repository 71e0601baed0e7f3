//! From addresses to lines and inlined frames.
//!
//! All addresses are known beforehand, so each unit that holds one is read
//! once, as a stream, and nothing is kept of it. Other units are not parsed.

mod index;
pub mod lines;
pub mod names;
pub mod scopes;
mod split;
mod units;

pub use index::Indexes;
pub use lines::FileName;
pub use names::FunctionName;

use super::{Sweep, indices_in};
use crate::{elf::ElfFile, locate::DebugFiles};
use anyhow::Result;
use gimli::{Abbreviations, DebugAbbrevOffset, DebugInfoOffset, SectionId, UnitHeader};
use rayon::prelude::*;
use std::{
    ops::Range,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub type Unit<'a> = gimli::Unit<Reader<'a>>;
pub type UnitRef<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

/// The sections that lookups read, likely largest first.
pub const SECTIONS: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugStrOffsets,
    SectionId::DebugLineStr,
    SectionId::DebugAranges,
];

#[derive(Clone, Default)]
pub struct DwarfFrame {
    pub function: Option<FunctionName>,
    pub file: Option<Arc<FileName>>,
    pub line: u32,
}

/// One module's DWARF.
pub struct DebugInfo<'a> {
    files: &'a DebugFiles,
    elf: &'a ElfFile,
    pub dwarf: Dwarf<'a>,
    code: Vec<Range<u64>>,
    /// Where decoded units are kept, if they are.
    pub indexes: Option<&'a Indexes>,
    /// Where units start, in the main file and in the supplement.
    unit_starts: [OnceLock<Vec<usize>>; 2],
    last_abbreviations: Mutex<Option<(DebugAbbrevOffset, Arc<Abbreviations>)>>,
    problems: Mutex<Problems>,
}

/// What kept lookups from being complete.
#[derive(Default)]
pub struct Problems {
    pub damage: Option<String>,
    pub missing_dwo: Option<bstr::BString>,
    pub too_deep: bool,
}

impl<'a> DebugInfo<'a> {
    /// `elf` is the one of `files` that has the line table.
    pub fn new(files: &'a DebugFiles, elf: &'a ElfFile) -> Result<Self> {
        let mut dwarf = load(elf, |id| Some(id.name()))?;
        if let Some(supplement) = &files.supplement {
            dwarf.set_sup(load(supplement, |id| Some(id.name()))?);
        }
        Ok(Self {
            files,
            elf,
            dwarf,
            code: elf.code_ranges(),
            indexes: None,
            unit_starts: Default::default(),
            last_abbreviations: Mutex::default(),
            problems: Mutex::default(),
        })
    }

    /// The frames at each of `addresses`, which are sorted and distinct:
    /// innermost first, and none where the DWARF says nothing.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Vec<DwarfFrame>> {
        let mut all = vec![Vec::<DwarfFrame>::new(); addresses.len()];
        let by_unit = self.units_holding(addresses);
        let found: Vec<_> = by_unit
            .par_iter()
            .map(|(offset, indices)| {
                let wanted: Vec<u64> = indices.iter().map(|&index| addresses[index]).collect();
                let frames = self.tolerate(self.frames_in_unit(*offset, &wanted));
                self.elf.release_pages();
                frames.unwrap_or_default()
            })
            .collect();
        // Units overlap where the linker merged identical code: the first with a line wins.
        for ((_, indices), frames) in by_unit.iter().zip(found) {
            for (&index, frames) in indices.iter().zip(frames) {
                if !frames.is_empty() && all[index].first().is_none_or(|known| known.file.is_none())
                {
                    all[index] = frames;
                }
            }
        }
        all
    }

    fn frames_in_unit(
        &self,
        offset: DebugInfoOffset,
        addresses: &[u64],
    ) -> gimli::Result<Vec<Vec<DwarfFrame>>> {
        let unit = self.unit_at(offset)?;
        let unit = unit.unit_ref(&self.dwarf);
        let mut files = lines::FileNames::new(unit);
        self.with_entries(unit, |info, entries| {
            let (rows, chains) = match self
                .indexes
                .and_then(|indexes| indexes.of(offset, info, unit, entries))
            {
                Some(index) => index.look_up(info, addresses),
                None => (
                    self.rows_at(unit, addresses),
                    info.scopes_at(entries, addresses),
                ),
            };
            let mut names = names::Names::new(info, entries);
            let frames = rows.into_iter().zip(chains).map(|(mut position, chain)| {
                let mut frames = Vec::with_capacity(chain.len().max(1));
                if chain.is_empty() && position.is_some() {
                    frames.push(frame_at(position, &mut files));
                }
                for scope in chain.iter().rev() {
                    let function = names.function(scope.entry, &mut |index| files.get(index));
                    frames.push(DwarfFrame {
                        function,
                        ..frame_at(position, &mut files)
                    });
                    position = scope.call;
                }
                frames
            });
            Ok(frames.collect())
        })
    }

    pub fn unit_at(&self, offset: DebugInfoOffset) -> gimli::Result<Unit<'a>> {
        let header = self.dwarf.unit_header(offset)?;
        Unit::new_with_abbreviations(&self.dwarf, header, self.abbreviations(&header)?)
    }

    /// Units that were compiled together, and so lie together, share one table.
    fn abbreviations(&self, header: &UnitHeader<Reader<'a>>) -> gimli::Result<Arc<Abbreviations>> {
        let offset = header.debug_abbrev_offset();
        let last = || {
            self.last_abbreviations
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        if let Some((_, table)) = last().as_ref().filter(|(at, _)| *at == offset) {
            return Ok(Arc::clone(table));
        }
        let table = self.dwarf.abbreviations(header)?;
        *last() = Some((offset, Arc::clone(&table)));
        Ok(table)
    }

    /// Whether code that starts here survived linking. Linkers leave the DWARF
    /// of discarded code in place, at address 0 or some other impossible one.
    pub fn is_live(&self, start: u64) -> bool {
        start != 0 && (self.code.is_empty() || self.code.iter().any(|code| code.contains(&start)))
    }

    /// Notes the first damage, so that the rest of the file can still be used.
    pub fn tolerate<T>(&self, result: gimli::Result<T>) -> Option<T> {
        result
            .map_err(|error| {
                self.note(|problems| _ = problems.damage.get_or_insert(error.to_string()))
            })
            .ok()
    }

    fn note(&self, change: impl FnOnce(&mut Problems)) {
        if let Ok(mut problems) = self.problems.lock() {
            change(&mut problems);
        }
    }

    pub fn into_problems(self) -> Problems {
        self.problems.into_inner().unwrap_or_default()
    }
}

/// A frame with the file and line of `position`, and no function yet.
fn frame_at(position: Option<lines::Position>, files: &mut lines::FileNames) -> DwarfFrame {
    DwarfFrame {
        function: None,
        file: position.and_then(|position| files.get(position.file)),
        line: position.map_or(0, |position| position.line),
    }
}

fn load(elf: &ElfFile, name: fn(SectionId) -> Option<&'static str>) -> Result<Dwarf<'_>> {
    let names: Vec<&str> = SECTIONS.into_iter().filter_map(name).collect();
    lineheat_analysis::workers::prepare();
    // Decompresses them side by side; the file keeps the results.
    names
        .par_iter()
        .with_max_len(1)
        .try_for_each(|name| elf.section_data(name).map(drop))?;
    Dwarf::load(|id| section(elf, name(id).filter(|_| SECTIONS.contains(&id))))
}

fn section<'a>(elf: &'a ElfFile, name: Option<&str>) -> Result<Reader<'a>> {
    Ok(Reader::new(
        name.map_or(Ok(&[][..]), |name| elf.section_data(name))?,
        gimli::LittleEndian,
    ))
}
