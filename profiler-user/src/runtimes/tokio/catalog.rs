//! An index of a program's Rust DWARF, made in one pass over all its units.
//!
//! An entry does not refer to its parent, so only such a pass can tell which module a type is in, or
//! which function some code was inlined into. Everything else is read later, on demand.

use crate::symbolize::dwarf::{DebugInfo, Reader, Unit, UnitRef};
use gimli::{Abbreviation, AttributeValue, DebugInfoOffset, EntriesRaw, UnitOffset};
use rayon::prelude::*;
use std::ops::Range;

/// A real chain of references to a function's name has two links, but a damaged one can loop.
const MAX_NAME_REFERENCES: usize = 8;

/// A debugging information entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Die {
    pub unit: usize,
    pub offset: UnitOffset,
}

/// A string whose end has not been looked for. Generic arguments make names thousands of bytes
/// long, and the first few bytes mostly show that a name is of no interest.
#[derive(Clone, Copy, Default)]
pub struct LazyName<'a>(&'a [u8]);

impl<'a> LazyName<'a> {
    pub fn read(unit: UnitRef<'_, 'a>, value: AttributeValue<Reader<'a>>) -> Self {
        let bytes = match value {
            AttributeValue::DebugStrRef(offset) => {
                let strings = gimli::Section::reader(&unit.dwarf.debug_str);
                strings.slice().get(offset.0..)
            }
            other => unit.attr_string(other).ok().map(|text| text.slice()),
        };
        Self(bytes.unwrap_or_default())
    }

    pub fn starts_with(self, prefix: &str) -> bool {
        self.0.starts_with(prefix.as_bytes())
    }

    pub fn text(self) -> &'a str {
        let length = memchr::memchr(0, self.0).unwrap_or(self.0.len());
        str::from_utf8(&self.0[..length]).unwrap_or_default()
    }
}

/// A function's declaration, its code, or one inlined copy of it.
pub struct Scope<'a> {
    pub die: Die,
    name: LazyName<'a>,
    /// The entry that has the name, if this one does not.
    origin: Option<Die>,
    /// The scope that this one is inlined into, as an index into the unit's scopes.
    caller: Option<usize>,
    /// The first address of a function that is not inlined.
    pub start: Option<u64>,
}

impl Scope<'_> {
    pub fn is_inlined(&self) -> bool {
        self.caller.is_some()
    }
}

/// A module, or a function as the parent of the items that are declared in it.
struct Namespace<'a> {
    parent: Option<usize>,
    name: LazyName<'a>,
}

/// An entry, and the index of the namespace that it is declared in.
struct Placement {
    offset: UnitOffset,
    namespace: usize,
}

/// An entry with children, which the pass is inside.
#[derive(Clone, Copy, Default)]
struct Parent {
    namespace: Option<usize>,
    scope: Option<usize>,
}

/// The entries of one unit that are looked for by name. All lists are in the order of the file.
#[derive(Default)]
pub struct UnitIndex<'a> {
    namespaces: Vec<Namespace<'a>>,
    placements: Vec<Placement>,
    pub scopes: Vec<Scope<'a>>,
    /// The types that are called `Cell`.
    pub cells: Vec<Die>,
    /// The variables outside functions, which include vtables and thread-local variables.
    pub statics: Vec<Die>,
}

pub struct Catalog<'i, 'a> {
    pub info: &'i DebugInfo<'a>,
    /// A unit is `None` if it is damaged, or in another language.
    units: Vec<Option<Unit<'a>>>,
    pub indexes: Vec<UnitIndex<'a>>,
}

/// The attributes that the pass reads.
#[derive(Default)]
struct Attributes<'a> {
    name: LazyName<'a>,
    origin: Option<Die>,
    start: Option<u64>,
}

impl<'i, 'a> Catalog<'i, 'a> {
    pub fn new(info: &'i DebugInfo<'a>) -> Self {
        let starts = info.unit_starts(false).par_iter();
        let mut catalog = Self {
            info,
            units: starts.map(|&start| rust_unit(info, start)).collect(),
            indexes: Vec::new(),
        };
        let index_unit = |number| {
            let mut index = UnitIndex::default();
            if let Some(unit) = catalog.unit(number) {
                info.tolerate(catalog.fill_index(number, unit, &mut index));
            }
            index
        };
        let numbers = (0..catalog.units.len()).into_par_iter();
        catalog.indexes = numbers.map(index_unit).collect();
        catalog
    }

    pub fn unit(&self, number: usize) -> Option<UnitRef<'_, 'a>> {
        Some(self.units.get(number)?.as_ref()?.unit_ref(&self.info.dwarf))
    }

    /// Whether the entries of some unit are in a .dwo file.
    pub fn has_split_units(&self) -> bool {
        let mut units = self.units.iter().flatten();
        units.any(|unit| unit.dwo_id.is_some())
    }

    /// Returns the entry that an attribute in the unit with this number refers to.
    pub fn follow(&self, unit: usize, reference: AttributeValue<Reader<'a>>) -> Option<Die> {
        match reference {
            AttributeValue::UnitRef(offset) => Some(Die { unit, offset }),
            AttributeValue::DebugInfoRef(target) => {
                let starts = self.info.unit_starts(false);
                let started = starts.partition_point(|&start| start <= target.0);
                let unit = started.checked_sub(1)?;
                let offset = UnitOffset(target.0 - starts[unit]);
                Some(Die { unit, offset })
            }
            _ => None,
        }
    }

    /// Returns the path of the namespace that declares a type, a static or an async body.
    pub fn module_of(&self, die: Die) -> String {
        let index = &self.indexes[die.unit];
        let placements = &index.placements;
        let found = placements.binary_search_by_key(&die.offset, |placement| placement.offset);
        let mut next = found.ok().map(|position| placements[position].namespace);
        let mut segments = Vec::new();
        while let Some(number) = next {
            segments.push(index.namespaces[number].name.text());
            next = index.namespaces[number].parent;
        }
        segments.reverse();
        segments.join("::")
    }

    pub fn scopes(&self) -> impl ParallelIterator<Item = &Scope<'a>> {
        self.indexes.par_iter().flat_map_iter(|index| &index.scopes)
    }

    /// Returns the scope that has the name and the generic arguments of `scope`.
    pub fn declaration<'s>(&'s self, mut scope: &'s Scope<'a>) -> &'s Scope<'a> {
        for _ in 0..MAX_NAME_REFERENCES {
            match scope.origin.and_then(|origin| self.scope_at(origin)) {
                Some(origin) => scope = origin,
                None => break,
            }
        }
        scope
    }

    pub fn name_of(&self, scope: &Scope<'a>) -> LazyName<'a> {
        self.declaration(scope).name
    }

    fn scope_at(&self, die: Die) -> Option<&Scope<'a>> {
        let scopes = &self.indexes[die.unit].scopes;
        let found = scopes.binary_search_by_key(&die.offset, |scope| scope.die.offset);
        scopes.get(found.ok()?)
    }

    /// Returns the scope that `scope` is inlined into.
    pub fn caller_of(&self, scope: &Scope) -> Option<&Scope<'a>> {
        self.indexes[scope.die.unit].scopes.get(scope.caller?)
    }

    /// Returns the scopes that are inlined into a real function, at any depth.
    pub fn inlined_into(&self, function: &Scope) -> impl Iterator<Item = &Scope<'a>> {
        let scopes = &self.indexes[function.die.unit].scopes;
        let next = scopes.partition_point(|scope| scope.die.offset <= function.die.offset);
        scopes[next..].iter().take_while(|scope| scope.is_inlined())
    }

    /// Returns the addresses of a scope's code, and the file that calls it if it is inlined.
    pub fn code_of(&self, die: Die) -> Option<Code> {
        let unit = self.unit(die.unit)?;
        let mut entries = unit.entries_raw(Some(die.offset)).ok()?;
        let abbreviation = entries.read_abbreviation().ok()??;
        let mut ranges = Vec::new();
        let call = self
            .info
            .read_scope(unit, &mut entries, abbreviation, &mut ranges)
            .ok()?;
        ranges.sort_by_key(|range| range.start);
        Some(Code {
            ranges,
            call_file: call.map(|call| call.file),
        })
    }

    fn fill_index(
        &self,
        number: usize,
        unit: UnitRef<'_, 'a>,
        index: &mut UnitIndex<'a>,
    ) -> gimli::Result<()> {
        let mut entries = unit.entries_raw(None)?;
        let mut parents = Vec::<Parent>::new();
        while !entries.is_empty() {
            let die = Die {
                unit: number,
                offset: entries.next_offset(),
            };
            let Some(abbreviation) = entries.read_abbreviation()? else {
                parents.pop();
                continue;
            };
            let mut parent = parents.last().copied().unwrap_or_default();
            if is_indexed(abbreviation.tag(), parent) {
                let attributes = self.read_attributes(number, unit, &mut entries, abbreviation)?;
                parent = index.add(die, abbreviation.tag(), attributes, parent);
            } else {
                entries.skip_attributes(abbreviation.attributes())?;
            }
            if abbreviation.has_children() {
                parents.push(parent);
            }
        }
        Ok(())
    }

    fn read_attributes(
        &self,
        number: usize,
        unit: UnitRef<'_, 'a>,
        entries: &mut EntriesRaw<'_, Reader<'a>>,
        abbreviation: &Abbreviation,
    ) -> gimli::Result<Attributes<'a>> {
        let mut found = Attributes::default();
        let is_function = abbreviation.tag() == gimli::DW_TAG_subprogram;
        for specification in abbreviation.attributes() {
            let mut read = || entries.read_attribute(*specification);
            match specification.name() {
                gimli::DW_AT_name => found.name = LazyName::read(unit, read()?.value()),
                gimli::DW_AT_abstract_origin | gimli::DW_AT_specification => {
                    found.origin = self.follow(number, read()?.value());
                }
                gimli::DW_AT_low_pc if is_function => {
                    let start = unit.attr_address(read()?.value())?;
                    found.start = start.filter(|&start| self.info.is_live(start));
                }
                _ => entries.skip_attributes(std::slice::from_ref(specification))?,
            }
        }
        Ok(found)
    }
}

/// The code of a function, or of one inlined copy of it.
pub struct Code {
    /// The addresses, in ascending order.
    pub ranges: Vec<Range<u64>>,
    /// An index into the unit's file table.
    pub call_file: Option<u64>,
}

impl<'a> UnitIndex<'a> {
    /// Adds an entry, and returns the parent of its children.
    fn add(
        &mut self,
        die: Die,
        tag: gimli::DwTag,
        attributes: Attributes<'a>,
        mut parent: Parent,
    ) -> Parent {
        let name = attributes.name;
        match tag {
            gimli::DW_TAG_namespace => {
                let outer = parent.namespace.replace(self.namespaces.len());
                self.namespaces.push(Namespace {
                    parent: outer,
                    name,
                });
            }
            gimli::DW_TAG_structure_type => {
                self.place(die, parent);
                if name.starts_with("Cell<") {
                    self.cells.push(die);
                }
            }
            gimli::DW_TAG_variable => {
                self.place(die, parent);
                self.statics.push(die);
            }
            _ => {
                if name.starts_with("{async_") {
                    self.place(die, parent);
                }
                let outer = parent.scope.replace(self.scopes.len());
                self.scopes.push(Scope {
                    die,
                    name,
                    origin: attributes.origin,
                    caller: outer.filter(|_| tag == gimli::DW_TAG_inlined_subroutine),
                    start: attributes.start,
                });
            }
        }
        parent
    }

    fn place(&mut self, die: Die, parent: Parent) {
        if let Some(namespace) = parent.namespace {
            self.placements.push(Placement {
                offset: die.offset,
                namespace,
            });
        }
    }
}

fn is_indexed(tag: gimli::DwTag, parent: Parent) -> bool {
    match tag {
        gimli::DW_TAG_namespace
        | gimli::DW_TAG_structure_type
        | gimli::DW_TAG_subprogram
        | gimli::DW_TAG_inlined_subroutine => true,
        gimli::DW_TAG_variable => parent.scope.is_none(),
        _ => false,
    }
}

fn rust_unit<'a>(info: &DebugInfo<'a>, start: usize) -> Option<Unit<'a>> {
    let unit = info.tolerate(info.unit_at(DebugInfoOffset(start)))?;
    let root = unit.entry(unit.header.root_offset()).ok()?;
    // The skeleton of a split unit names no language.
    let may_be_rust = root
        .attr_value(gimli::DW_AT_language)
        .is_none_or(|language| language == AttributeValue::Language(gimli::DW_LANG_Rust));
    may_be_rust.then_some(unit)
}
