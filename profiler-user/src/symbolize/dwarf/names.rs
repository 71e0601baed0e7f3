//! Finds the name and declaration of a function.
//!
//! The entry for a function's code often has neither. It refers to an abstract origin or to a
//! specification, which may be in another unit or in the dwz supplement.

use super::{DebugInfo, FileName, Reader, Unit, UnitRef, lines};
use crate::symbolize::demangle::{is_fortran, is_mangled, linkage_name, with_source_name};
use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, UnitOffset};
use lineheat_model::profile::{Function, path};
use rustc_hash::FxHashMap;
use std::{rc::Rc, sync::Arc};

/// A real chain of references has two or three links, but a damaged one can loop.
const MAX_CHAIN_LENGTH: usize = 16;

/// The readable name of a function, and the facts that identify the function.
#[derive(Clone)]
pub struct FunctionName {
    pub text: Arc<str>,
    /// Whether `text` includes the namespaces, as a demangled name does.
    pub qualified: bool,
    /// The line of the declaration, or 0 if it is not known.
    pub line: u32,
    /// The file of the declaration.
    pub file: Option<Arc<FileName>>,
    /// See [`linkage_name`].
    pub linkage_name: Option<Arc<str>>,
}

impl FunctionName {
    /// Returns a name that needs no further qualification, and has no declaration.
    pub fn whole(text: &str) -> Self {
        Self {
            text: text.into(),
            qualified: true,
            line: 0,
            file: None,
            linkage_name: None,
        }
    }

    /// Returns the function as a profile identifies it.
    pub fn to_function(&self) -> Function {
        Function {
            name: self.text.to_string(),
            linkage_name: self.linkage_name.as_deref().map(str::to_owned),
            file: self
                .file
                .as_ref()
                .map(|file| path::normalize(&file.spelling)),
            start_line: self.line,
            parameters: None,
        }
    }
}

/// A reference to a debugging information entry (DIE).
#[derive(Clone)]
pub struct DieRef<'a> {
    /// The unit of the entry, or `None` for the home unit, which is the one being read.
    foreign: Option<Rc<ForeignUnit<'a>>>,
    pub offset: UnitOffset,
}

/// A unit other than the home unit.
struct ForeignUnit<'a> {
    unit: Unit<'a>,
    in_supplement: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ForeignUnitKey {
    in_supplement: bool,
    start: usize,
}

impl DieRef<'_> {
    /// Returns a reference to an entry of the home unit.
    pub fn local(offset: UnitOffset) -> Self {
        Self {
            foreign: None,
            offset,
        }
    }

    pub fn is_local(&self) -> bool {
        self.foreign.is_none()
    }

    fn is_in_supplement(&self) -> bool {
        self.foreign.as_ref().is_some_and(|unit| unit.in_supplement)
    }

    /// Returns a reference to another entry of the same unit.
    pub fn beside(&self, offset: UnitOffset) -> Self {
        Self {
            foreign: self.foreign.clone(),
            offset,
        }
    }
}

/// Looks up an index in the home unit's file table. A split unit uses the table of its skeleton.
pub type FileAt<'f> = &'f mut dyn FnMut(u64) -> Option<Arc<FileName>>;

/// The attributes of a function, each from the first entry in its chain of references that has it.
#[derive(Default)]
struct Declaration<'a> {
    mangled_name: Option<&'a [u8]>,
    /// The name as the source spells it, without namespaces.
    source_name: Option<&'a [u8]>,
    file: Option<DeclarationFile>,
    line: Option<u32>,
}

enum DeclarationFile {
    /// An index into the home unit's file table, which the caller has to look up.
    InHomeUnit(u64),
    InForeignUnit(Arc<FileName>),
}

impl<'a> Declaration<'a> {
    /// Takes from `entry` the attributes that are still missing.
    fn fill_from(
        &mut self,
        unit: UnitRef<'_, 'a>,
        at: &DieRef<'a>,
        entry: &DebuggingInformationEntry<Reader<'a>>,
    ) {
        let string = |name| Some(unit.attr_string(entry.attr_value(name)?).ok()?.slice());
        if self.source_name.is_none() {
            self.source_name = string(gimli::DW_AT_name);
        }
        if self.mangled_name.is_none() {
            // A linkage name that is not mangled is an alias, such as glibc's `__GI_abort`.
            self.mangled_name = string(gimli::DW_AT_linkage_name)
                .or_else(|| string(gimli::DW_AT_MIPS_linkage_name))
                .filter(|name| is_mangled(name) || is_fortran(name));
        }
        if self.line.is_none()
            && let Some(line) = entry.attr_value(gimli::DW_AT_decl_line)
        {
            self.line = line.udata_value().and_then(|line| line.try_into().ok());
        }
        if self.file.is_none()
            && let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file)
        {
            if at.is_local() {
                self.file = Some(DeclarationFile::InHomeUnit(index));
            } else if let Some(file) = lines::file_name(unit, index) {
                self.file = Some(DeclarationFile::InForeignUnit(Arc::new(file)));
            }
        }
    }

    fn is_complete(&self) -> bool {
        self.mangled_name.is_some() && self.line.is_some() && self.file.is_some()
    }
}

/// Follows references from the entries of one unit, the home unit, and caches the results.
pub struct Names<'u, 'a> {
    info: &'u DebugInfo<'a>,
    home: UnitRef<'u, 'a>,
    foreign: FxHashMap<ForeignUnitKey, Option<Rc<ForeignUnit<'a>>>>,
    by_entry: FxHashMap<UnitOffset, Option<FunctionName>>,
    demangled: FxHashMap<&'a [u8], FunctionName>,
}

impl<'u, 'a> Names<'u, 'a> {
    pub fn new(info: &'u DebugInfo<'a>, home: UnitRef<'u, 'a>) -> Self {
        Self {
            info,
            home,
            foreign: FxHashMap::default(),
            by_entry: FxHashMap::default(),
            demangled: FxHashMap::default(),
        }
    }

    /// Returns the name and declaration of the function that `entry` describes.
    pub fn function(&mut self, entry: UnitOffset, file_at: FileAt) -> Option<FunctionName> {
        if let Some(known) = self.by_entry.get(&entry) {
            return known.clone();
        }
        let name = self.read_function(entry, file_at);
        self.by_entry.insert(entry, name.clone());
        name
    }

    fn read_function(&mut self, entry: UnitOffset, file_at: FileAt) -> Option<FunctionName> {
        let mut declaration = Declaration::default();
        self.find_inherited(DieRef::local(entry), |unit, at, entry| {
            declaration.fill_from(unit, at, entry);
            declaration.is_complete().then_some(())
        });
        let symbol = declaration.mangled_name.or(declaration.source_name)?;
        let demangled = self
            .demangled
            .entry(symbol)
            .or_insert_with(|| FunctionName {
                qualified: is_mangled(symbol),
                linkage_name: linkage_name(symbol).map(Arc::from),
                ..FunctionName::whole(&with_source_name(symbol, declaration.source_name))
            });
        let file = match declaration.file {
            Some(DeclarationFile::InHomeUnit(index)) => file_at(index),
            Some(DeclarationFile::InForeignUnit(file)) => Some(file),
            None => None,
        };
        Some(FunctionName {
            line: declaration.line.unwrap_or(0),
            file,
            ..demangled.clone()
        })
    }

    /// Calls `look` on an entry and then on each entry that it inherits attributes from, until
    /// `look` returns a value.
    pub fn find_inherited<T>(
        &mut self,
        mut at: DieRef<'a>,
        mut look: impl FnMut(
            UnitRef<'_, 'a>,
            &DieRef<'a>,
            &DebuggingInformationEntry<Reader<'a>>,
        ) -> Option<T>,
    ) -> Option<T> {
        for _ in 0..MAX_CHAIN_LENGTH {
            let unit = self.unit_of(&at)?;
            let entry = self.info.tolerate(unit.entry(at.offset))?;
            if let Some(found) = look(unit, &at, &entry) {
                return Some(found);
            }
            let reference = entry
                .attr_value(gimli::DW_AT_abstract_origin)
                .or_else(|| entry.attr_value(gimli::DW_AT_specification))?;
            at = self.follow(&at, reference)?;
        }
        None
    }

    /// Returns the unit that holds an entry.
    pub fn unit_of<'r>(&self, at: &'r DieRef<'a>) -> Option<UnitRef<'r, 'a>>
    where
        'u: 'r,
    {
        match &at.foreign {
            None => Some(self.home),
            Some(foreign) if foreign.in_supplement => {
                Some(foreign.unit.unit_ref(self.info.dwarf.sup()?))
            }
            Some(foreign) => Some(foreign.unit.unit_ref(self.home.dwarf)),
        }
    }

    /// Returns the entry that `reference`, an attribute of `from`, points to.
    pub fn follow(
        &mut self,
        from: &DieRef<'a>,
        reference: AttributeValue<Reader<'a>>,
    ) -> Option<DieRef<'a>> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(from.beside(offset)),
            AttributeValue::DebugInfoRef(target) => self.entry_at(target, from.is_in_supplement()),
            AttributeValue::DebugInfoRefSup(target) => self.entry_at(target, true),
            _ => None,
        }
    }

    /// Returns the entry at an offset in the `.debug_info` of the main file or of the supplement.
    fn entry_at(&mut self, target: DebugInfoOffset, in_supplement: bool) -> Option<DieRef<'a>> {
        if !in_supplement && let Some(offset) = target.to_unit_offset(&self.home.header) {
            return Some(DieRef::local(offset));
        }
        let starts = self.info.unit_starts(in_supplement);
        let started = starts.partition_point(|&start| start <= target.0);
        let start = *starts[..started].last()?;
        let foreign = self.foreign_unit(ForeignUnitKey {
            in_supplement,
            start,
        })?;
        Some(DieRef {
            offset: target.to_unit_offset(&foreign.unit.header)?,
            foreign: Some(foreign),
        })
    }

    fn foreign_unit(&mut self, key: ForeignUnitKey) -> Option<Rc<ForeignUnit<'a>>> {
        if let Some(known) = self.foreign.get(&key) {
            return known.clone();
        }
        let unit = self.parse_foreign_unit(key).map(Rc::new);
        self.foreign.insert(key, unit.clone());
        unit
    }

    fn parse_foreign_unit(&self, key: ForeignUnitKey) -> Option<ForeignUnit<'a>> {
        let dwarf = if key.in_supplement {
            self.info.dwarf.sup()?
        } else {
            self.home.dwarf
        };
        let offset = DebugInfoOffset(key.start);
        // `unit_at` reuses abbreviation tables, but it can read only the main file.
        let unit = if std::ptr::eq(dwarf, &self.info.dwarf) {
            self.info.unit_at(offset)
        } else {
            dwarf
                .unit_header(offset)
                .and_then(|header| dwarf.unit(header))
        };
        Some(ForeignUnit {
            unit: self.info.tolerate(unit)?,
            in_supplement: key.in_supplement,
        })
    }
}
