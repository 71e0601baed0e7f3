//! A function's arguments and their types, as SystemTap writes them.

use crate::symbolize::dwarf::{
    Reader, UnitRef,
    names::{DieRef, Names},
};
use gimli::{DebuggingInformationEntry, UnitOffset};

/// Real types have only a few pointers and qualifiers, but damaged debuginfo can form a cycle.
const MAX_MODIFIERS: usize = 16;

/// Returns an entry's own `DW_AT_name`.
pub fn name_of<'a>(
    unit: UnitRef<'_, 'a>,
    entry: &DebuggingInformationEntry<Reader<'a>>,
) -> Option<String> {
    Some(
        unit.attr_string(entry.attr_value(gimli::DW_AT_name)?)
            .ok()?
            .to_string_lossy()
            .into_owned(),
    )
}

/// Returns ` $name:type` for each argument that has a name.
pub fn of<'a>(names: &mut Names<'_, 'a>, function: DieRef<'a>) -> String {
    // A copy of a function leaves out the arguments that it does not need, so they are read from
    // the abstract origin.
    let parameters = names.find_inherited(function, |unit, at, entry| {
        let is_original = entry.attr_value(gimli::DW_AT_abstract_origin).is_none();
        is_original.then(|| (at.clone(), parameters(unit, at.offset).unwrap_or_default()))
    });
    let Some((function, parameters)) = parameters else {
        return String::new();
    };
    let describe = |offset| {
        let parameter = function.beside(offset);
        let name =
            names.find_inherited(parameter.clone(), |unit, _, entry| name_of(unit, entry))?;
        Some(format!(
            " ${name}:{}",
            type_of(names, parameter, MAX_MODIFIERS)
                .as_deref()
                .unwrap_or("?")
        ))
    };
    parameters.into_iter().filter_map(describe).collect()
}

fn parameters(unit: UnitRef, function: UnitOffset) -> gimli::Result<Vec<UnitOffset>> {
    let mut tree = unit.entries_tree(Some(function))?;
    let mut children = tree.root()?.children();
    let mut found = Vec::new();
    while let Some(child) = children.next()? {
        if child.entry().tag() == gimli::DW_TAG_formal_parameter {
            found.push(child.entry().offset());
        }
    }
    Ok(found)
}

/// Spells the type of the entry at `owner`.
fn type_of<'a>(
    names: &mut Names<'_, 'a>,
    owner: DieRef<'a>,
    modifiers_left: usize,
) -> Option<String> {
    let Some(reference) = names
        .unit_of(&owner)?
        .entry(owner.offset)
        .ok()?
        .attr_value(gimli::DW_AT_type)
    else {
        return Some("void".to_owned());
    };
    let at = names.follow(&owner, reference)?;
    let tag = names.unit_of(&at)?.entry(at.offset).ok()?.tag();
    let name = names.find_inherited(at.clone(), |unit, _, entry| name_of(unit, entry));
    let with_keyword = |keyword| Some(format!("{keyword} {}", name.as_deref().unwrap_or("{...}")));
    let suffix = match tag {
        gimli::DW_TAG_structure_type => return with_keyword("struct"),
        gimli::DW_TAG_class_type => return with_keyword("class"),
        gimli::DW_TAG_union_type => return with_keyword("union"),
        gimli::DW_TAG_enumeration_type => return with_keyword("enum"),
        gimli::DW_TAG_pointer_type | gimli::DW_TAG_ptr_to_member_type => "*",
        gimli::DW_TAG_reference_type => "&",
        gimli::DW_TAG_rvalue_reference_type => "&&",
        gimli::DW_TAG_array_type => "[]",
        gimli::DW_TAG_subroutine_type => "()",
        gimli::DW_TAG_const_type => " const",
        gimli::DW_TAG_volatile_type => " volatile",
        gimli::DW_TAG_restrict_type | gimli::DW_TAG_atomic_type => "",
        _ => return name,
    };
    Some(type_of(names, at, modifiers_left.checked_sub(1)?)? + suffix)
}
