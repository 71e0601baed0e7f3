//! Every function that has code in a binary, with its inlined copies.

use super::{
    Subject, arguments,
    entry::EntryFinder,
    pattern::{Fit, Pattern, plain_path},
};
use crate::{
    elf::{ElfAddr, Symbols},
    symbolize::{
        demangle::{demangle, is_async_body, is_mangled},
        dwarf::{
            DebugInfo, FileName, UnitRef,
            lines::{self, FileNames, Position},
            names::{DieRef, Names},
        },
    },
};
use bstr::ByteSlice;
use gimli::{DebugInfoOffset, UnitOffset};
use lineheat_model::profile::{library, path};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::{fmt, ops::Range, sync::Arc};

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Names,
    Arguments,
}

pub struct Function {
    /// As in the source, with any generic arguments.
    pub name: Box<str>,
    /// With its namespaces, as the rest of lineheat shows it.
    pub qualified: Arc<str>,
    /// With its namespaces and without generic arguments.
    pub path: String,
    pub source: Option<Arc<Source>>,
    pub line: u32,
    /// ` $name:type` for each, under [`Detail::Arguments`].
    pub arguments: String,
    pub role: Role,
}

/// What the compiler made of a function in the source.
#[derive(PartialEq)]
pub enum Role {
    Whole,
    /// The body of a coroutine or async function. What has the plain name only sets it up.
    Resumed,
    /// An OpenMP region of the function with this path.
    RegionOf(String),
    /// Cold code that LLVM moved out of the function with this path, into a function such as `f.cold.1`.
    OutlinedFrom(String),
}

impl Role {
    /// The path of the function that this one is only a piece of.
    pub fn owner(&self) -> Option<&str> {
        match self {
            Self::RegionOf(owner) | Self::OutlinedFrom(owner) => Some(owner),
            Self::Whole | Self::Resumed => None,
        }
    }

    fn of(name: &str, symbol: &[u8]) -> Self {
        if let Some((owner, _)) = name.split_once(".cold.") {
            return Self::OutlinedFrom(plain_path(&demangle(owner.as_bytes())));
        }
        let owner = |name: &[u8]| {
            ["._omp_fn.", ".omp_outlined"]
                .iter()
                .find_map(|mark| Some(demangle(name.split_once_str(mark)?.0)))
        };
        match owner(symbol).or_else(|| owner(name.as_bytes())) {
            Some(owner) => Self::RegionOf(plain_path(&owner)),
            None if is_async_body(name) || symbol.contains_str(".Frame.actor") => Self::Resumed,
            None => Self::Whole,
        }
    }
}

pub struct Source {
    pub path: String,
    /// Relative to the directory of the build, for the user's own files.
    pub shown: String,
}

impl Source {
    pub fn new(file: &FileName, built_in: &[u8]) -> Self {
        let path = path::normalize(&file.spelling);
        let relative = path::strip_prefix(&path, &path::normalize(built_in))
            .filter(|_| !library::is_third_party(&path));
        Self {
            shown: String::from_utf8_lossy(relative.unwrap_or(&path)).into_owned(),
            path: path.to_string(),
        }
    }
}

impl Function {
    /// The same for all copies of one function in the source, generic or inlined.
    pub fn identity(&self) -> (Option<&str>, u32, &str) {
        let name = self.path.rsplit("::").next().unwrap_or_default();
        (
            self.source.as_ref().map(|source| &*source.path),
            self.line,
            name,
        )
    }

    /// Whether `other` is a copy or a part of this one.
    pub fn includes(&self, other: &Self) -> bool {
        let is_in_same_file = || {
            other
                .identity()
                .0
                .is_none_or(|file| Some(file) == self.identity().0)
        };
        (other.line == self.line && other.role == self.role && other.identity() == self.identity())
            || (other.role.owner() == Some(&self.path) && is_in_same_file())
    }

    /// `@FILE:LINE`, as far as that is known.
    pub fn place(&self) -> impl fmt::Display {
        fmt::from_fn(|out| {
            self.source
                .iter()
                .try_for_each(|source| write!(out, "@{}:{}", source.shown, self.line))
        })
    }
}

/// One copy of a function's code.
pub struct Instance {
    pub function: Arc<Function>,
    pub entry: UnitOffset,
    /// The index of the instance that this one is inlined into.
    pub parent: Option<usize>,
    /// The index of the outermost instance, which may be this one.
    pub host: usize,
    /// Of an instance that is not inlined. The first starts at its entry point.
    pub ranges: Vec<Range<u64>>,
    /// Whether the compiler split it off a function, which goes on here.
    pub is_continuation: bool,
}

pub struct Unit {
    pub offset: DebugInfoOffset,
    pub built_in: Vec<u8>,
    pub instances: Vec<Instance>,
}

pub struct Catalog<'a> {
    pub subject: &'a Subject,
    pub info: &'a DebugInfo<'a>,
    pub units: Vec<Unit>,
}

impl<'a> Catalog<'a> {
    pub fn read(subject: &'a Subject, info: &'a DebugInfo<'a>, detail: Detail) -> Self {
        let symbols = subject.symbols();
        let read_unit = |&start: &usize| {
            let unit = info.tolerate(info.unit_at(DebugInfoOffset(start)))?;
            let unit = unit.unit_ref(&info.dwarf);
            let built_in = unit
                .comp_dir
                .map(|directory| directory.slice())
                .unwrap_or_default();
            let mut files = FileNames::new(unit);
            let entry_finder = EntryFinder::new(&symbols, unit);
            let mut instances = Vec::new();
            info.with_entries(unit, |info, entries| {
                let mut reader = Reader {
                    names: Names::new(info, entries),
                    file: &mut |index| files.get(index),
                    put_entry_first: &|ranges| entry_finder.put_entry_first(ranges),
                    sources: FxHashMap::default(),
                    functions: FxHashMap::default(),
                    built_in,
                    symbols: &symbols,
                    detail,
                };
                info.tolerate(reader.read(info, entries, &mut instances));
            });
            Some(Unit {
                offset: DebugInfoOffset(start),
                built_in: built_in.to_vec(),
                instances,
            })
        };
        lineheat_analysis::workers::prepare();
        let units = info
            .unit_starts(false)
            .par_iter()
            .filter_map(read_unit)
            .collect();
        Self {
            subject,
            info,
            units,
        }
    }

    pub fn instances(&self) -> impl Iterator<Item = &Instance> {
        self.units.iter().flat_map(|unit| &unit.instances)
    }

    /// Once for each copy.
    pub fn functions(&self) -> impl Iterator<Item = &Function> {
        self.instances().map(|instance| &*instance.function)
    }

    /// Tells which functions `pattern` names. `*@src/*` means the project's own
    /// `src` where there is one, and only otherwise that of every library.
    pub fn matcher(&self, pattern: &Pattern) -> impl Fn(&Function) -> bool + Sync {
        let fits = self.units.par_iter().flat_map_iter(|unit| &unit.instances);
        let best = fits
            .filter_map(|instance| pattern.fit(&instance.function))
            .max()
            .unwrap_or(Fit::Whole);
        move |function| pattern.fit(function) == Some(best)
    }
}

/// Reads the entries of one unit.
struct Reader<'r, 'u, 'a> {
    names: Names<'u, 'a>,
    file: &'r mut dyn FnMut(u64) -> Option<Arc<FileName>>,
    put_entry_first: &'r dyn Fn(&mut [Range<u64>]),
    sources: FxHashMap<u64, Option<Arc<Source>>>,
    /// By the entry that inlined copies refer to.
    functions: FxHashMap<UnitOffset, Arc<Function>>,
    built_in: &'r [u8],
    symbols: &'r Symbols<'r>,
    detail: Detail,
}

impl<'a> Reader<'_, '_, 'a> {
    fn read(
        &mut self,
        info: &DebugInfo<'a>,
        unit: UnitRef<'_, 'a>,
        found: &mut Vec<Instance>,
    ) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        // The depth of each open function, and its index if it has code.
        let mut open: Vec<(isize, Option<usize>)> = Vec::new();
        while !entries.is_empty() {
            let entry = entries.next_offset();
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            while open.pop_if(|(outer, _)| *outer >= depth).is_some() {}
            let parent = match (abbreviation.tag(), open.last()) {
                (gimli::DW_TAG_subprogram, _) => None,
                (gimli::DW_TAG_inlined_subroutine, Some(&(_, Some(parent)))) => Some(parent),
                _ => {
                    entries.skip_attributes(abbreviation.attributes())?;
                    continue;
                }
            };
            let mut ranges = Vec::new();
            let call = info.read_scope(unit, &mut entries, abbreviation, &mut ranges)?;
            if parent.is_none() {
                (self.put_entry_first)(&mut ranges);
            }
            open.push((depth, (!ranges.is_empty()).then_some(found.len())));
            let Some(start) = ranges.first().map(|range| ElfAddr(range.start)) else {
                continue;
            };
            let symbol = self
                .symbols
                .at(start)
                .filter(|_| parent.is_none())
                .map(|symbol| symbol.name);
            let function = self.function(unit, entry, symbol, found);
            // gcc calls the part that it split off from the line that declares the function.
            let continues = |parent: usize| {
                found[parent].function.identity() == function.identity()
                    && call.is_none_or(|Position { line, .. }| line == function.line)
            };
            let is_part = function.role.owner().is_some()
                || symbol.is_some_and(|name| memchr::memmem::find(name, b".part.").is_some());
            found.push(Instance {
                is_continuation: is_part || parent.is_some_and(continues),
                host: parent.map_or(found.len(), |parent| found[parent].host),
                ranges: if parent.is_none() { ranges } else { Vec::new() },
                function,
                entry,
                parent,
            });
        }
        Ok(())
    }

    fn function(
        &mut self,
        unit: UnitRef<'_, 'a>,
        entry: UnitOffset,
        symbol: Option<&[u8]>,
        found: &mut [Instance],
    ) -> Arc<Function> {
        let origin = match unit
            .entry(entry)
            .ok()
            .and_then(|entry| entry.attr_value(gimli::DW_AT_abstract_origin))
        {
            Some(gimli::AttributeValue::UnitRef(origin)) => origin,
            _ => entry,
        };
        // An inlined copy may come first, and has no symbol to tell its role.
        let is_complete = |known: &&Arc<Function>| {
            known.role != Role::Whole
                || symbol.is_none_or(|symbol| Role::of("", symbol) == Role::Whole)
        };
        if let Some(known) = self.functions.get(&origin).filter(is_complete) {
            return Arc::clone(known);
        }
        let function = Arc::new(self.describe(origin, symbol));
        if let Some(earlier) = self.functions.insert(origin, Arc::clone(&function)) {
            let copies = found
                .iter_mut()
                .filter(|copy| Arc::ptr_eq(&copy.function, &earlier));
            copies.for_each(|copy| copy.function = Arc::clone(&function));
        }
        function
    }

    fn describe(&mut self, entry: UnitOffset, symbol: Option<&[u8]>) -> Function {
        let at = DieRef::local(entry);
        let qualified = match (self.names.function(entry, self.file), symbol) {
            // gcc gives local C++ functions no linkage name.
            (Some(name), Some(symbol)) if !name.qualified && is_mangled(symbol) => {
                demangle(symbol).into()
            }
            (Some(name), _) => name.text,
            (None, symbol) => demangle(symbol.unwrap_or(b"[unknown]")).into(),
        };
        let name = self
            .names
            .find_inherited(at.clone(), |unit, _, entry| arguments::name_of(unit, entry));
        let line = self.names.find_inherited(at.clone(), |_, _, entry| {
            entry.attr_value(gimli::DW_AT_decl_line)?.udata_value()
        });
        let source = self.names.find_inherited(at.clone(), |unit, at, entry| {
            let index = entry.attr(gimli::DW_AT_decl_file)?.udata_value()?;
            let source = |file: &FileName| Arc::new(Source::new(file, self.built_in));
            match at.is_local() {
                true => self
                    .sources
                    .entry(index)
                    .or_insert_with(|| (self.file)(index).as_deref().map(source))
                    .clone(),
                false => lines::file_name(unit, index).as_ref().map(source),
            }
        });
        Function {
            role: Role::of(
                name.as_deref().unwrap_or_default(),
                symbol.unwrap_or_default(),
            ),
            name: name.map_or_else(|| Box::from(&*qualified), String::into_boxed_str),
            path: plain_path(&qualified),
            qualified,
            source,
            line: line.and_then(|line| line.try_into().ok()).unwrap_or(0),
            arguments: if self.detail == Detail::Arguments {
                arguments::of(&mut self.names, at)
            } else {
                String::new()
            },
        }
    }
}
