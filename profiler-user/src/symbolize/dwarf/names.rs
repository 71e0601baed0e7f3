//! Function names, which may lie several references and files away.

use super::{DebugInfo, FileName, Reader, Unit, UnitRef, lines};
use crate::symbolize::demangle::{is_fortran, is_mangled, linkage_name, with_source_name};
use gimli::{AttributeValue, DebugInfoOffset, DebuggingInformationEntry, UnitOffset};
use lineheat_model::profile::{Function, path};
use rustc_hash::FxHashMap;
use std::{rc::Rc, sync::Arc};

/// Real chains have two or three links; a damaged one can loop.
const LONGEST_CHAIN: usize = 16;

#[derive(Clone)]
pub struct FunctionName {
    pub text: Arc<str>,
    /// Whether it came from a mangled name, and so has its namespaces.
    pub qualified: bool,
    /// Where it is declared, or 0.
    pub line: u32,
    /// The file that declares it.
    pub file: Option<Arc<FileName>>,
    /// See [`linkage_name`].
    pub linkage_name: Option<Arc<str>>,
}

impl FunctionName {
    /// A name that lacks nothing.
    pub fn whole(text: &str) -> Self {
        Self {
            text: text.into(),
            qualified: true,
            line: 0,
            file: None,
            linkage_name: None,
        }
    }

    /// The function as a profile identifies it.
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

/// An entry of the unit being read, or of another that it refers to.
#[derive(Clone)]
pub struct DieRef<'a> {
    foreign: Option<Rc<ForeignUnit<'a>>>,
    pub offset: UnitOffset,
}

struct ForeignUnit<'a> {
    unit: Unit<'a>,
    in_supplement: bool,
}

impl DieRef<'_> {
    pub fn local(offset: UnitOffset) -> Self {
        Self {
            foreign: None,
            offset,
        }
    }

    pub fn is_local(&self) -> bool {
        self.foreign.is_none()
    }

    /// Another entry of the same unit.
    pub fn beside(&self, offset: UnitOffset) -> Self {
        Self {
            foreign: self.foreign.clone(),
            offset,
        }
    }
}

/// Looks up an index in the file table of the home unit, or of its skeleton if it is a split unit.
pub type FileAt<'f> = &'f mut dyn FnMut(u64) -> Option<Arc<FileName>>;

/// What the debuginfo says where a function is declared.
#[derive(Default)]
struct Declaration<'a> {
    mangled: Option<&'a [u8]>,
    /// The name as the source spells it, without namespaces.
    plain: Option<&'a [u8]>,
    file: Option<Arc<FileName>>,
    line: Option<u32>,
}

/// Follows references from the entries of one unit.
pub struct Names<'u, 'a> {
    info: &'u DebugInfo<'a>,
    home: UnitRef<'u, 'a>,
    foreign: FxHashMap<(bool, usize), Option<Rc<ForeignUnit<'a>>>>,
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

    /// The name and declaration of the function that `entry` describes.
    pub fn function(&mut self, entry: UnitOffset, file_at: FileAt) -> Option<FunctionName> {
        if let Some(known) = self.by_entry.get(&entry) {
            return known.clone();
        }
        let declaration = self.declaration(entry, file_at);
        let name = declaration.mangled.or(declaration.plain).map(|raw| {
            let readable = self.demangled.entry(raw).or_insert_with(|| FunctionName {
                qualified: is_mangled(raw),
                linkage_name: linkage_name(raw).map(Arc::from),
                ..FunctionName::whole(&with_source_name(raw, declaration.plain))
            });
            FunctionName {
                line: declaration.line.unwrap_or(0),
                file: declaration.file,
                ..readable.clone()
            }
        });
        self.by_entry.insert(entry, name.clone());
        name
    }

    /// Collects a function's attributes from its entry, and from the entries that it inherits from.
    fn declaration(&mut self, entry: UnitOffset, file_at: FileAt) -> Declaration<'a> {
        let mut found = Declaration::default();
        let mut local_file = None;
        self.find_inherited(DieRef::local(entry), |unit, at, entry| {
            let string = |name| Some(unit.attr_string(entry.attr_value(name)?).ok()?.slice());
            found.plain = found.plain.or_else(|| string(gimli::DW_AT_name));
            found.line = found.line.or_else(|| {
                entry
                    .attr_value(gimli::DW_AT_decl_line)?
                    .udata_value()?
                    .try_into()
                    .ok()
            });
            // Other linkage names are aliases, such as glibc's `__GI_abort`.
            found.mangled = found.mangled.or_else(|| {
                string(gimli::DW_AT_linkage_name)
                    .or_else(|| string(gimli::DW_AT_MIPS_linkage_name))
                    .filter(|name| is_mangled(name) || is_fortran(name))
            });
            if let Some(AttributeValue::FileIndex(index)) = entry.attr_value(gimli::DW_AT_decl_file)
                && local_file.is_none()
                && found.file.is_none()
            {
                if at.is_local() {
                    local_file = Some(index);
                } else {
                    found.file = lines::file_name(unit, index).map(Arc::new);
                }
            }
            let has_file = local_file.is_some() || found.file.is_some();
            (found.mangled.is_some() && found.line.is_some() && has_file).then_some(())
        });
        found.file = found.file.or_else(|| file_at(local_file?));
        found
    }

    /// Asks `look` about an entry, then about those it inherits attributes from.
    pub fn find_inherited<T>(
        &mut self,
        mut at: DieRef<'a>,
        mut look: impl FnMut(
            UnitRef<'_, 'a>,
            &DieRef<'a>,
            &DebuggingInformationEntry<Reader<'a>>,
        ) -> Option<T>,
    ) -> Option<T> {
        for _ in 0..LONGEST_CHAIN {
            let unit = self.unit_of(&at)?;
            let entry = self.info.tolerate(unit.entry(at.offset))?;
            if let Some(found) = look(unit, &at, &entry) {
                return Some(found);
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            at = self.follow(
                &at,
                origin.or_else(|| entry.attr_value(gimli::DW_AT_specification))?,
            )?;
        }
        None
    }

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

    /// The entry that `reference`, an attribute of `from`, points to.
    pub fn follow(
        &mut self,
        from: &DieRef<'a>,
        reference: AttributeValue<Reader<'a>>,
    ) -> Option<DieRef<'a>> {
        let from_supplement = from
            .foreign
            .as_ref()
            .is_some_and(|foreign| foreign.in_supplement);
        let (in_supplement, target) = match reference {
            AttributeValue::UnitRef(offset) => {
                return Some(DieRef {
                    foreign: from.foreign.clone(),
                    offset,
                });
            }
            AttributeValue::DebugInfoRef(target) => (from_supplement, target),
            AttributeValue::DebugInfoRefSup(target) => (true, target),
            _ => return None,
        };
        if !in_supplement && let Some(offset) = target.to_unit_offset(&self.home.header) {
            return Some(DieRef::local(offset));
        }
        let starts = self.info.unit_starts(in_supplement);
        let start = *starts[..starts.partition_point(|&start| start <= target.0)].last()?;
        let dwarf = if in_supplement {
            self.info.dwarf.sup()?
        } else {
            self.home.dwarf
        };
        let foreign = self
            .foreign
            .entry((in_supplement, start))
            .or_insert_with(|| {
                let unit = match std::ptr::eq(dwarf, &self.info.dwarf) {
                    true => self.info.unit_at(DebugInfoOffset(start)),
                    false => dwarf
                        .unit_header(DebugInfoOffset(start))
                        .and_then(|header| dwarf.unit(header)),
                };
                Some(Rc::new(ForeignUnit {
                    unit: self.info.tolerate(unit)?,
                    in_supplement,
                }))
            });
        let offset = target.to_unit_offset(&foreign.as_ref()?.unit.header)?;
        Some(DieRef {
            foreign: foreign.clone(),
            offset,
        })
    }
}
