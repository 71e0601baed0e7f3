//! Maps addresses to lines and inlined frames through DWARF.
//!
//! All addresses are known beforehand, so each compilation unit that holds one is read once, as a
//! stream, and the other units are not parsed. Nothing is kept of a unit unless the caller supplies
//! [`UnitIndexes`].

mod index;
pub mod lines;
pub mod names;
pub mod optimisation;
pub mod scopes;
mod split;
mod units;

pub use index::UnitIndexes;
pub use lines::FileName;
pub use names::FunctionName;

use super::lock;
use crate::{elf::ElfFile, locate::DebugFiles};
use anyhow::Result;
use gimli::{Abbreviations, DebugAbbrevOffset, DebugInfoOffset, SectionId, UnitHeader};
use indexmap::IndexSet;
use lines::{FileNames, Position};
use rayon::prelude::*;
use scopes::Scope;
use std::{
    ops::Range,
    sync::{Arc, Mutex, OnceLock},
};

pub type Reader<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub type Unit<'a> = gimli::Unit<Reader<'a>>;
pub type UnitRef<'u, 'a> = gimli::UnitRef<'u, Reader<'a>>;

/// The sections that lookups read. The usually large ones come first, to start decompressing first.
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

/// A function, real or inlined, and the line that it is executing.
#[derive(Clone, Default)]
pub struct DwarfFrame {
    pub function: Option<FunctionName>,
    pub file: Option<Arc<FileName>>,
    /// The line number, or 0 if it is not known.
    pub line: u32,
    /// Whether this is a real frame, and its function is known to have been compiled without optimisation.
    pub is_unoptimised: bool,
}

impl DwarfFrame {
    /// Returns a frame that has a function and no source.
    pub fn named(name: &str) -> Self {
        Self {
            function: Some(FunctionName::whole(name)),
            ..Self::default()
        }
    }
}

/// One module's DWARF.
pub struct DebugInfo<'a> {
    files: &'a DebugFiles,
    elf: &'a ElfFile,
    pub dwarf: Dwarf<'a>,
    /// The addresses of the executable sections.
    code: Vec<Range<u64>>,
    /// A place to keep decoded units, for a module that will be looked up again.
    pub indexes: Option<&'a UnitIndexes>,
    main_unit_starts: OnceLock<Vec<usize>>,
    supplement_unit_starts: OnceLock<Vec<usize>>,
    last_abbreviations: Mutex<Option<(DebugAbbrevOffset, Arc<Abbreviations>)>>,
    problems: Mutex<Problems>,
}

/// The reasons why lookups were incomplete.
#[derive(Default)]
pub struct Problems {
    /// The first error in parsing the DWARF.
    pub damage: Option<String>,
    /// The name of the first .dwo file that was not found.
    pub missing_dwo: Option<bstr::BString>,
    pub is_inlined_too_deeply: bool,
}

/// The line-table row and the scopes at each of some addresses in one unit.
struct UnitLookup {
    positions: Vec<Option<Position>>,
    /// The scopes around each address, outermost first.
    scopes: Vec<Vec<Scope>>,
}

impl<'a> DebugInfo<'a> {
    /// Loads the DWARF in `elf`, which is the one of `files` that has the line table.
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
            main_unit_starts: OnceLock::new(),
            supplement_unit_starts: OnceLock::new(),
            last_abbreviations: Mutex::default(),
            problems: Mutex::default(),
        })
    }

    /// Returns the frames at each of `addresses`, which are sorted and distinct.
    /// The innermost frame comes first, and an address that the DWARF does not cover has none.
    pub fn frames(&self, addresses: &[u64]) -> Vec<Vec<DwarfFrame>> {
        let units = self.units_holding(addresses);
        let frames_by_unit: Vec<_> = units
            .par_iter()
            .map(|unit| {
                let in_unit: Vec<u64> =
                    unit.indices.iter().map(|&index| addresses[index]).collect();
                let frames = self.tolerate(self.frames_in_unit(unit.offset, &in_unit));
                self.elf.release_pages();
                frames.unwrap_or_default()
            })
            .collect();

        let mut merged = vec![Vec::<DwarfFrame>::new(); addresses.len()];
        for (unit, unit_frames) in units.iter().zip(frames_by_unit) {
            for (&index, frames) in unit.indices.iter().zip(unit_frames) {
                // Units overlap where the linker merged identical code. The first with a line wins.
                let has_line = merged[index]
                    .first()
                    .is_some_and(|frame| frame.file.is_some());
                if !has_line && !frames.is_empty() {
                    merged[index] = frames;
                }
            }
        }
        merged
    }

    fn frames_in_unit(
        &self,
        offset: DebugInfoOffset,
        addresses: &[u64],
    ) -> gimli::Result<Vec<Vec<DwarfFrame>>> {
        let unit = self.unit_at(offset)?;
        let unit = unit.unit_ref(&self.dwarf);
        let mut files = FileNames::new(unit);
        self.with_entries(unit, |info, entries| {
            let index = self
                .indexes
                .and_then(|indexes| indexes.get(offset, info, unit, entries));
            let lookup = match index {
                Some(index) => index.look_up(info, addresses),
                None => UnitLookup {
                    positions: self.rows_at(unit, addresses),
                    scopes: info.scopes_at(entries, addresses),
                },
            };
            let real_functions = lookup.scopes.iter().filter_map(|scopes| scopes.first());
            let real_functions = IndexSet::<_>::from_iter(real_functions.map(|scope| scope.entry));
            let is_unoptimised =
                optimisation::are_unoptimised(entries, real_functions.into_iter()) == Ok(true);
            let mut names = names::Names::new(info, entries);
            let mut frames = Vec::with_capacity(addresses.len());
            for (position, scopes) in lookup.positions.into_iter().zip(lookup.scopes) {
                let mut at_address = build_frames(position, &scopes, &mut names, &mut files);
                if let Some(real_frame) = at_address.last_mut() {
                    real_frame.is_unoptimised = is_unoptimised;
                }
                frames.push(at_address);
            }
            Ok(frames)
        })
    }

    pub fn unit_at(&self, offset: DebugInfoOffset) -> gimli::Result<Unit<'a>> {
        let header = self.dwarf.unit_header(offset)?;
        Unit::new_with_abbreviations(&self.dwarf, header, self.abbreviations(&header)?)
    }

    /// Returns a unit's abbreviation table. The latest table is cached, because units that were
    /// compiled together are adjacent and share one.
    fn abbreviations(&self, header: &UnitHeader<Reader<'a>>) -> gimli::Result<Arc<Abbreviations>> {
        let offset = header.debug_abbrev_offset();
        if let Some((last_offset, table)) = &*lock(&self.last_abbreviations)
            && *last_offset == offset
        {
            return Ok(Arc::clone(table));
        }
        let table = self.dwarf.abbreviations(header)?;
        *lock(&self.last_abbreviations) = Some((offset, Arc::clone(&table)));
        Ok(table)
    }

    /// Whether code that starts at `start` survived linking. Linkers leave the DWARF of discarded
    /// code in place, at address 0 or at some other impossible address.
    pub fn is_live(&self, start: u64) -> bool {
        start != 0 && (self.code.is_empty() || self.code.iter().any(|code| code.contains(&start)))
    }

    /// Turns an error into `None`, so that the rest of the file can still be used.
    /// The first error is kept for a warning.
    pub fn tolerate<T>(&self, result: gimli::Result<T>) -> Option<T> {
        if let Err(error) = &result {
            lock(&self.problems)
                .damage
                .get_or_insert_with(|| error.to_string());
        }
        result.ok()
    }

    pub fn into_problems(self) -> Problems {
        self.problems.into_inner().unwrap_or_default()
    }
}

/// Builds the frames of one address, innermost first, from its scopes, which are outermost first.
///
/// The innermost frame is at `position`, which comes from the line table. Each outer frame is at
/// the call site of the function that was inlined into it.
fn build_frames(
    mut position: Option<Position>,
    scopes: &[Scope],
    names: &mut names::Names,
    files: &mut FileNames,
) -> Vec<DwarfFrame> {
    if scopes.is_empty() && position.is_some() {
        return vec![frame_at(position, files)];
    }
    let mut frames = Vec::with_capacity(scopes.len());
    for scope in scopes.iter().rev() {
        let mut frame = frame_at(position, files);
        frame.function = names.function(scope.entry, &mut |index| files.get(index));
        frames.push(frame);
        position = scope.call;
    }
    frames
}

/// Returns a frame with the file and line of `position`, and no function yet.
fn frame_at(position: Option<Position>, files: &mut FileNames) -> DwarfFrame {
    match position {
        Some(position) => DwarfFrame {
            function: None,
            file: files.get(position.file),
            line: position.line,
            is_unoptimised: false,
        },
        None => DwarfFrame::default(),
    }
}

/// Loads the [`SECTIONS`] of a file. `name_of` gives their names, which differ in a .dwo file.
fn load(elf: &ElfFile, name_of: fn(SectionId) -> Option<&'static str>) -> Result<Dwarf<'_>> {
    let names: Vec<&str> = SECTIONS.into_iter().filter_map(name_of).collect();
    lineheat_analysis::workers::prepare();
    // Reading the sections in parallel decompresses them, and the file keeps the results.
    names
        .par_iter()
        .with_max_len(1)
        .try_for_each(|name| elf.section_data(name).map(drop))?;
    Dwarf::load(|id| {
        let name = if SECTIONS.contains(&id) {
            name_of(id)
        } else {
            None
        };
        section(elf, name)
    })
}

/// Returns a reader of the named section. It is empty if there is no name or no such section.
fn section<'a>(elf: &'a ElfFile, name: Option<&str>) -> Result<Reader<'a>> {
    let bytes = match name {
        Some(name) => elf.section_data(name)?,
        None => &[],
    };
    Ok(Reader::new(bytes, gimli::LittleEndian))
}
