//! Reads Rust's types from DWARF, and finds fields in them by name.

use super::catalog::{Catalog, Die, LazyName};
use crate::{
    runtimes::Memory,
    symbolize::dwarf::{Reader, lines::Position},
};
use gimli::{AttributeValue, DebuggingInformationEntry};
use std::collections::VecDeque;

/// A search for a field gives up after this many types. Damaged DWARF can nest a type in itself.
const MAX_SEARCHED_TYPES: usize = 256;
/// No real value is wrapped in more structs and pointers than this.
pub const MAX_WRAPPERS: usize = 16;

pub type Entry<'a> = DebuggingInformationEntry<Reader<'a>>;

/// Identifies a type in all units, each of which has its own copy.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TypeKey(u128);

pub struct Type<'a> {
    pub die: Die,
    pub name: &'a str,
    pub size: u64,
    /// The type that a pointer points to.
    pub pointee: Option<Die>,
    pub members: Vec<Member<'a>>,
    /// The discriminant of an enum or a coroutine, if it has several variants.
    pub tag: Option<Tag>,
    pub variants: Vec<Variant<'a>>,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub name: &'a str,
    pub field: Field,
    /// The declaration. For a coroutine's variant, that is where the coroutine is suspended.
    pub position: Option<Position>,
}

/// A value of some type, at an offset in an outer value.
#[derive(Clone, Copy)]
pub struct Field {
    pub of_type: Die,
    pub offset: u64,
}

pub struct Variant<'a> {
    /// The value of the tag, or `None` for the variant that all other values stand for.
    pub value: Option<u64>,
    pub member: Member<'a>,
}

/// The place of a discriminant.
#[derive(Clone, Copy)]
pub struct Tag {
    pub offset: u64,
    pub size: usize,
}

impl Tag {
    pub fn read(self, memory: &dyn Memory, base: u64) -> Option<u64> {
        memory.number(base.wrapping_add(self.offset), self.size)
    }
}

/// Tells whether an enum holds one certain variant.
#[derive(Clone)]
pub struct VariantTest {
    tag: Option<Tag>,
    value: Option<u64>,
    other_values: Vec<u64>,
}

impl VariantTest {
    pub fn holds(&self, memory: &dyn Memory, base: u64) -> Option<bool> {
        let Some(tag) = self.tag else {
            return Some(true);
        };
        let found = tag.read(memory, base)?;
        Some(match self.value {
            Some(value) => found == value,
            None => !self.other_values.contains(&found),
        })
    }
}

/// The only field of an enum's variant.
pub struct Payload {
    pub test: VariantTest,
    pub field: Field,
}

impl Field {
    pub fn whole(of_type: Die) -> Self {
        Self { of_type, offset: 0 }
    }

    /// Returns a field of this field, with its offset in the outer value.
    pub fn inner(self, inner: Field) -> Self {
        Self {
            of_type: inner.of_type,
            offset: self.offset.wrapping_add(inner.offset),
        }
    }
}

impl Type<'_> {
    pub fn member(&self, name: &str) -> Option<Field> {
        let member = self.members.iter().find(|member| member.name == name)?;
        Some(member.field)
    }

    /// Returns the name without its generic arguments.
    pub fn bare_name(&self) -> &str {
        self.name.split('<').next().unwrap_or_default()
    }

    pub fn is_coroutine(&self) -> bool {
        self.name.starts_with("{async_") && !self.variants.is_empty()
    }
}

impl<'a> Catalog<'_, 'a> {
    pub fn entry(&self, die: Die) -> Option<Entry<'a>> {
        self.unit(die.unit)?.entry(die.offset).ok()
    }

    /// Returns a string attribute of an entry in the unit with this number.
    pub fn string(&self, unit: usize, entry: &Entry<'a>, name: gimli::DwAt) -> LazyName<'a> {
        let read = || Some(LazyName::read(self.unit(unit)?, entry.attr_value(name)?));
        read().unwrap_or_default()
    }

    /// Returns the entry that an attribute of an entry in the unit with this number refers to.
    pub fn reference(&self, unit: usize, entry: &Entry<'a>, name: gimli::DwAt) -> Option<Die> {
        self.follow(unit, entry.attr_value(name)?)
    }

    /// Calls `visit` with each entry inside `die` and its depth, until `visit` returns false.
    /// Children have depth 1.
    pub fn visit_inside(&self, die: Die, mut visit: impl FnMut(&Entry<'a>, isize) -> bool) {
        let Some(unit) = self.unit(die.unit) else {
            return;
        };
        let Ok(mut entries) = unit.entries_at_offset(die.offset) else {
            return;
        };
        let Ok(Some(outer_depth)) = entries.next_dfs().map(|outer| outer.map(Entry::depth)) else {
            return;
        };
        while let Ok(Some(entry)) = entries.next_dfs() {
            let depth = entry.depth() - outer_depth;
            if depth <= 0 || !visit(entry, depth) {
                break;
            }
        }
    }

    pub fn type_key(&self, die: Die) -> Option<TypeKey> {
        let entry = self.entry(die)?;
        let name = self.string(die.unit, &entry, gimli::DW_AT_name).text();
        let identity = if name.is_empty() {
            format!("{die:?}")
        } else {
            format!("{}::{name}", self.module_of(die))
        };
        // The size tells most types of one name apart, as from two versions of a crate.
        let size = number(&entry, gimli::DW_AT_byte_size).unwrap_or(0);
        let hash = twox_hash::XxHash3_128::oneshot_with_seed(size, identity.as_bytes());
        Some(TypeKey(hash))
    }

    /// Reads a type. Only structs have members: a union does not tell which of its own is valid.
    pub fn read_type(&self, die: Die) -> Option<Type<'a>> {
        let entry = self.entry(die)?;
        let mut found = Type {
            die,
            name: self.string(die.unit, &entry, gimli::DW_AT_name).text(),
            size: number(&entry, gimli::DW_AT_byte_size).unwrap_or(0),
            pointee: None,
            members: Vec::new(),
            tag: None,
            variants: Vec::new(),
        };
        match entry.tag() {
            gimli::DW_TAG_pointer_type => {
                found.size = 8;
                found.pointee = self.reference(die.unit, &entry, gimli::DW_AT_type);
            }
            gimli::DW_TAG_structure_type => self.read_members(&mut found),
            _ => {}
        }
        Some(found)
    }

    fn read_members(&self, found: &mut Type<'a>) {
        let unit = found.die.unit;
        let mut value = None;
        self.visit_inside(found.die, |entry, depth| {
            match entry.tag() {
                // Methods and the types of variants follow the members.
                gimli::DW_TAG_subprogram | gimli::DW_TAG_structure_type => return false,
                gimli::DW_TAG_variant => value = discriminant_value(entry),
                gimli::DW_TAG_member => match self.read_member(unit, entry) {
                    Some(member) if depth == 1 => found.members.push(member),
                    Some(member) if depth == 2 => found.tag = self.tag_in(member.field),
                    Some(member) => found.variants.push(Variant { value, member }),
                    None => {}
                },
                _ => {}
            }
            true
        });
        if let Some(tag) = found.tag {
            for variant in &mut found.variants {
                let mask = u64::MAX >> (64 - 8 * tag.size);
                variant.value = variant.value.map(|value| value & mask);
            }
        }
    }

    fn read_member(&self, unit: usize, entry: &Entry<'a>) -> Option<Member<'a>> {
        Some(Member {
            name: self.string(unit, entry, gimli::DW_AT_name).text(),
            field: Field {
                of_type: self.reference(unit, entry, gimli::DW_AT_type)?,
                offset: number(entry, gimli::DW_AT_data_member_location)?,
            },
            position: declared_at(entry),
        })
    }

    fn tag_in(&self, field: Field) -> Option<Tag> {
        let size = number(&self.entry(field.of_type)?, gimli::DW_AT_byte_size)?;
        Some(Tag {
            offset: field.offset,
            size: size.clamp(1, 8) as usize,
        })
    }

    /// Returns the least deeply nested part of `outer` for which `select` gives a field. Searching
    /// passes through wrappers such as `Mutex` and `UnsafeCell`, whatever their own layout is.
    fn search(&self, outer: Field, select: impl Fn(&Type) -> Option<Field>) -> Option<Field> {
        let mut queue = VecDeque::from([outer]);
        for _ in 0..MAX_SEARCHED_TYPES {
            let field = queue.pop_front()?;
            let found = self.read_type(field.of_type)?;
            if let Some(selected) = select(&found) {
                return Some(field.inner(selected));
            }
            queue.extend(found.members.iter().map(|member| field.inner(member.field)));
        }
        None
    }

    /// Finds each name of `path` in the field before it, at any depth.
    pub fn find(&self, outer: Field, path: &[&str]) -> Option<Field> {
        path.iter().try_fold(outer, |field, name| {
            self.search(field, |found| found.member(name))
        })
    }

    /// Returns the type that the pointer in `outer` points to, with the offset of that pointer.
    pub fn find_pointer(&self, outer: Field) -> Option<Field> {
        self.search(outer, |found| found.pointee.map(Field::whole))
    }

    /// Finds the enum in `outer` that has a variant of this name.
    pub fn find_variant(&self, outer: Field, name: &str) -> Option<Payload> {
        let position_in = |found: &Type| {
            let mut variants = found.variants.iter();
            variants.position(|variant| variant.member.name == name)
        };
        let holder = self.search(outer, |found| {
            position_in(found).map(|_| Field::whole(found.die))
        })?;
        let found = self.read_type(holder.of_type)?;
        let variant = &found.variants[position_in(&found)?];
        let values = found.variants.iter().filter_map(|variant| variant.value);
        let tag = found.tag.map(|tag| Tag {
            offset: holder.offset.wrapping_add(tag.offset),
            ..tag
        });
        Some(Payload {
            test: VariantTest {
                tag,
                value: variant.value,
                other_values: values.collect(),
            },
            field: self.find(holder.inner(variant.member.field), &["__0"])?,
        })
    }
}

fn number(entry: &Entry, name: gimli::DwAt) -> Option<u64> {
    entry.attr_value(name)?.udata_value()
}

fn discriminant_value(variant: &Entry) -> Option<u64> {
    match variant.attr_value(gimli::DW_AT_discr_value)? {
        AttributeValue::Sdata(value) => Some(value as u64),
        // Only the low half of a 128-bit tag is compared.
        AttributeValue::Block(bytes) => Some(u64::from_le_bytes(*bytes.slice().first_chunk()?)),
        value => value.udata_value(),
    }
}

pub fn declared_at(entry: &Entry) -> Option<Position> {
    let AttributeValue::FileIndex(file) = entry.attr_value(gimli::DW_AT_decl_file)? else {
        return None;
    };
    let line = number(entry, gimli::DW_AT_decl_line)?.try_into().ok()?;
    Some(Position { file, line })
}
