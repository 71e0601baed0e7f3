//! Every function that has code in a binary, with its inlined copies.

use super::{ProbedBinary, arguments, entry::EntryFinder};
use crate::{
    elf::{ElfAddr, Symbols},
    symbolize::{
        demangle::{
            demangle, is_async_body, is_mangled, linkage_name, parameters, with_source_name,
        },
        dwarf::{
            DebugInfo, FileName, UnitRef,
            lines::{self, FileNames, Position},
            names::{DieRef, FunctionName, Names},
        },
    },
};
use bstr::ByteSlice;
use gimli::{DebugInfoOffset, UnitOffset};
use lineheat_model::profile::{
    function::{Candidate, Fit, Pattern, plain_path},
    library, path,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::{borrow::Cow, fmt, ops::Range, sync::Arc};

/// How much the catalog reads about each function.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Names,
    Arguments,
}

/// A function of the source code, as the debuginfo describes it.
pub struct SourceFunction {
    /// The name as in the source, with any generic arguments and without namespaces.
    pub name: Box<str>,
    /// The demangled name with its namespaces, as the rest of lineheat shows it.
    pub qualified: Arc<str>,
    /// The name with its namespaces and without generic arguments.
    pub path: String,
    /// The mangled name of a C++ function.
    pub linkage_name: Option<Arc<str>>,
    /// The file that declares the function.
    pub source: Option<Arc<Source>>,
    /// The line of the declaration, or 0.
    pub line: u32,
    /// ` $name:type` for each argument. It is empty without [`Detail::Arguments`].
    pub arguments: String,
    pub role: Role,
}

/// How a function in the binary relates to the function in the source.
#[derive(PartialEq)]
pub enum Role {
    /// An ordinary function.
    Whole,
    /// The body of a coroutine or async function. The function with the plain name only sets this
    /// body up.
    Resumed,
    /// An OpenMP region of the function with this path.
    RegionOf(String),
    /// Cold code that LLVM moved out of the function with this path, into a function such as `f.cold.1`.
    OutlinedFrom(String),
}

impl Role {
    /// Returns the path of the function that this one was outlined from.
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

/// A source file.
pub struct Source {
    pub path: String,
    /// The path to show. For the user's own files it is relative to the build directory.
    pub shown: String,
    /// The file as the debuginfo gives it.
    file: Arc<FileName>,
}

impl Source {
    pub fn new(file: &Arc<FileName>, build_directory: &[u8]) -> Self {
        let path = path::normalize(&file.spelling);
        let relative = path::strip_prefix(&path, &path::normalize(build_directory))
            .filter(|_| !library::is_third_party(&path));
        Self {
            shown: String::from_utf8_lossy(relative.unwrap_or(&path)).into_owned(),
            path: path.to_string(),
            file: Arc::clone(file),
        }
    }
}

/// A key that is the same for all generic and inlined copies of one function in the source.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity<'a> {
    pub file: Option<&'a str>,
    pub line: u32,
    /// The name without namespaces, which an inlined copy may not have.
    pub name: &'a str,
}

impl SourceFunction {
    pub fn identity(&self) -> Identity<'_> {
        Identity {
            file: self.source.as_ref().map(|source| &*source.path),
            line: self.line,
            name: self.path.rsplit("::").next().unwrap_or_default(),
        }
    }

    /// Whether `other` is a copy of this function, or code that was outlined from it.
    pub fn includes(&self, other: &Self) -> bool {
        // The lines are compared first, because that is much cheaper than making the identities.
        if other.line == self.line && other.role == self.role && other.identity() == self.identity()
        {
            return true;
        }
        other.role.owner() == Some(&self.path)
            && (other.source.is_none() || other.identity().file == self.identity().file)
    }

    /// Whether this is the body of a Rust async function, block or closure.
    pub fn is_rust_future(&self) -> bool {
        self.name.starts_with("{async_")
    }

    /// Returns `@FILE:LINE`, or nothing if the file is not known.
    pub fn place(&self) -> impl fmt::Display {
        fmt::from_fn(|out| match &self.source {
            Some(source) => write!(out, "@{}:{}", source.shown, self.line),
            None => Ok(()),
        })
    }

    /// Returns the name and the declaration under which the function goes into a profile.
    pub fn profile_name(&self) -> FunctionName {
        // All instances of a template are timed as one function, and no linkage name fits them all.
        let is_generic = *self.qualified != *self.path;
        FunctionName {
            line: self.line,
            file: self.source.as_ref().map(|source| Arc::clone(&source.file)),
            linkage_name: self.linkage_name.clone().filter(|_| !is_generic),
            ..FunctionName::whole(&self.path)
        }
    }

    /// Whether the symbol of an out-of-line copy says more than was known of the function. An inlined
    /// copy may be read first, and has no symbol to give its role or its linkage name.
    fn can_learn_from(&self, symbol: &[u8]) -> bool {
        let gives_linkage_name = || self.linkage_name.is_none() && linkage_name(symbol).is_some();
        self.role == Role::Whole && (Role::of("", symbol) != Role::Whole || gives_linkage_name())
    }
}

impl Candidate for SourceFunction {
    fn name(&self) -> &str {
        &self.qualified
    }

    fn debuginfo_name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn parameters(&self) -> Option<Cow<'_, str>> {
        parameters(self.linkage_name.as_deref()?).map(Cow::Owned)
    }

    fn file(&self) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(&self.source.as_ref()?.path))
    }

    fn relative_file(&self) -> Option<&str> {
        Some(&self.source.as_ref()?.shown)
    }

    fn start_line(&self) -> u32 {
        self.line
    }
}

/// One copy of a function's code.
pub struct Instance {
    pub function: Arc<SourceFunction>,
    /// The copy's entry in the debuginfo.
    pub entry: UnitOffset,
    /// The index of the instance that this one is inlined into.
    pub parent: Option<usize>,
    /// The index of the outermost instance, which may be this one.
    pub host: usize,
    /// The addresses of an out-of-line copy, or none for an inlined one. The first range starts at
    /// the entry point.
    pub ranges: Vec<Range<u64>>,
    /// Whether this is a piece that the compiler split off the function. Entering it continues a
    /// call, and does not start one.
    pub is_continuation: bool,
}

/// A compilation unit, with the copies of functions in it.
pub struct Unit {
    pub offset: DebugInfoOffset,
    pub build_directory: Vec<u8>,
    pub instances: Vec<Instance>,
}

impl Unit {
    fn read(
        info: &DebugInfo,
        offset: DebugInfoOffset,
        symbols: &Symbols,
        detail: Detail,
    ) -> Option<Self> {
        let unit = info.tolerate(info.unit_at(offset))?;
        let unit = unit.unit_ref(&info.dwarf);
        let build_directory = unit
            .comp_dir
            .map(|directory| directory.slice())
            .unwrap_or_default();
        let mut files = FileNames::new(unit);
        let entry_finder = EntryFinder::new(symbols, unit);
        let mut instances = Vec::new();
        info.with_entries(unit, |info, entries| {
            let mut reader = Reader {
                names: Names::new(info, entries),
                file: &mut |index| files.get(index),
                put_entry_first: &|ranges| entry_finder.put_entry_first(ranges),
                sources: FxHashMap::default(),
                functions: FxHashMap::default(),
                build_directory,
                symbols,
                detail,
            };
            info.tolerate(reader.read(info, entries, &mut instances));
        });
        Some(Self {
            offset,
            build_directory: build_directory.to_vec(),
            instances,
        })
    }
}

/// All functions of a binary.
pub struct Catalog<'a> {
    pub subject: &'a ProbedBinary,
    pub info: &'a DebugInfo<'a>,
    pub units: Vec<Unit>,
}

impl<'a> Catalog<'a> {
    pub fn read(subject: &'a ProbedBinary, info: &'a DebugInfo<'a>, detail: Detail) -> Self {
        let symbols = subject.symbols();
        lineheat_analysis::workers::prepare();
        let units = info
            .unit_starts(false)
            .par_iter()
            .filter_map(|&start| Unit::read(info, DebugInfoOffset(start), &symbols, detail))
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

    /// Returns each function once for every copy of it.
    pub fn functions(&self) -> impl Iterator<Item = &SourceFunction> {
        self.instances().map(|instance| &*instance.function)
    }

    /// Returns a test for the functions that match `pattern` most closely. So `*@src/*` means the
    /// project's own `src` if it has one, and otherwise the `src` of every library.
    pub fn matcher(&self, pattern: &Pattern) -> impl Fn(&SourceFunction) -> bool + Sync {
        let instances = self.units.par_iter().flat_map_iter(|unit| &unit.instances);
        let best = instances
            .filter_map(|instance| pattern.fit(&*instance.function))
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
    /// The files by their index in the unit's file table.
    sources: FxHashMap<u64, Option<Arc<Source>>>,
    /// The functions by their abstract origin, which is the entry that all their copies refer to.
    functions: FxHashMap<UnitOffset, Arc<SourceFunction>>,
    build_directory: &'r [u8],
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
        // For each function entry that encloses the current entry: its depth, and its index in
        // `found` if it has code.
        let mut open: Vec<(isize, Option<usize>)> = Vec::new();
        while !entries.is_empty() {
            let entry = entries.next_offset();
            let depth = entries.next_depth();
            let Some(abbreviation) = entries.read_abbreviation()? else {
                continue;
            };
            while open.last().is_some_and(|&(outer, _)| outer >= depth) {
                open.pop();
            }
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
            // gcc can inline a part back into its head. The call site of such a part is the line
            // that declares the function.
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

    /// Returns the function that `entry` is a copy of. If `symbol` improves its description, the
    /// copies in `found` are updated too.
    fn function(
        &mut self,
        unit: UnitRef<'_, 'a>,
        entry: UnitOffset,
        symbol: Option<&[u8]>,
        found: &mut [Instance],
    ) -> Arc<SourceFunction> {
        let origin = match unit
            .entry(entry)
            .ok()
            .and_then(|entry| entry.attr_value(gimli::DW_AT_abstract_origin))
        {
            Some(gimli::AttributeValue::UnitRef(origin)) => origin,
            _ => entry,
        };
        if let Some(known) = self.functions.get(&origin)
            && !symbol.is_some_and(|symbol| known.can_learn_from(symbol))
        {
            return Arc::clone(known);
        }
        let function = Arc::new(self.describe(origin, symbol));
        if let Some(earlier) = self.functions.insert(origin, Arc::clone(&function)) {
            for copy in found {
                if Arc::ptr_eq(&copy.function, &earlier) {
                    copy.function = Arc::clone(&function);
                }
            }
        }
        function
    }

    fn qualified_name(&mut self, entry: UnitOffset, symbol: Option<&[u8]>) -> FunctionName {
        let from_symbol = |symbol: &[u8]| FunctionName {
            linkage_name: linkage_name(symbol).map(Arc::from),
            ..FunctionName::whole(&demangle(symbol))
        };
        match (self.names.function(entry, self.file), symbol) {
            // With only line tables, rustc gives no function a linkage name.
            (Some(name), Some(symbol)) if !name.qualified && is_async_body(&name.text) => {
                FunctionName::whole(&with_source_name(symbol, Some(name.text.as_bytes())))
            }
            // gcc gives local C++ functions no linkage name in the debuginfo.
            (Some(name), Some(symbol)) if !name.qualified && is_mangled(symbol) => {
                from_symbol(symbol)
            }
            (Some(name), _) => name,
            (None, symbol) => from_symbol(symbol.unwrap_or(b"[unknown]")),
        }
    }

    fn describe(&mut self, entry: UnitOffset, symbol: Option<&[u8]>) -> SourceFunction {
        let at = DieRef::local(entry);
        let FunctionName {
            text: qualified,
            linkage_name,
            ..
        } = self.qualified_name(entry, symbol);
        let name = self
            .names
            .find_inherited(at.clone(), |unit, _, entry| arguments::name_of(unit, entry));
        let line = self.names.find_inherited(at.clone(), |_, _, entry| {
            entry.attr_value(gimli::DW_AT_decl_line)?.udata_value()
        });
        let source = self.names.find_inherited(at.clone(), |unit, at, entry| {
            let index = entry.attr(gimli::DW_AT_decl_file)?.udata_value()?;
            let source = |file: Arc<FileName>| Arc::new(Source::new(&file, self.build_directory));
            if !at.is_local() {
                return lines::file_name(unit, index).map(Arc::new).map(source);
            }
            let cached = self.sources.entry(index);
            cached
                .or_insert_with(|| (self.file)(index).map(source))
                .clone()
        });
        SourceFunction {
            role: Role::of(
                name.as_deref().unwrap_or_default(),
                symbol.unwrap_or_default(),
            ),
            name: name.map_or_else(|| Box::from(&*qualified), String::into_boxed_str),
            path: plain_path(&qualified),
            qualified,
            linkage_name,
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
