//! Reading the type of an async function's future from the debuginfo.
//!
//! The function's body takes a `Pin<&mut F>`, where `F` is an enum. Its variants are `Unresumed`,
//! `Returned`, `Panicked`, and a `SuspendN` for each `.await`, which holds the awaited future as
//! `__awaitee`.

use crate::{
    probes::arguments::name_of,
    symbolize::dwarf::{
        FileName, lines,
        names::{DieRef, FileAt, Names},
    },
};
use gimli::{DwAt, DwTag};
use lineheat_records::times::future_state;
use std::sync::Arc;

/// The future is behind a `Pin` and a reference, but damaged debuginfo can form a cycle.
const MAX_WRAPPERS: usize = 4;
const AWAITEE: &str = "__awaitee";

pub struct FutureType {
    /// The offset of the byte that tells the variants apart.
    pub state_offset: u32,
    pub suspensions: Vec<Suspension>,
}

/// A state in which the future waits at an `.await`.
pub struct Suspension {
    pub state: u8,
    /// The lines that the debuginfo has for the `.await`. They differ if it comes from a macro such
    /// as `select!`. The line that uses the macro is then the last.
    pub lines: Vec<Declaration>,
}

pub struct Declaration {
    pub file: Arc<FileName>,
    pub line: u32,
}

pub struct TypeReader<'r, 'u, 'a> {
    pub names: Names<'u, 'a>,
    pub file_at: FileAt<'r>,
}

impl<'a> TypeReader<'_, '_, 'a> {
    /// Returns `None` if the debuginfo has no types, or the future is not laid out as the BPF
    /// program expects.
    pub fn future_of(&mut self, function: &DieRef<'a>) -> Option<FutureType> {
        let variant_part = self.variant_part_of_parameter(function)?;
        let discriminant = self.target(&variant_part, gimli::DW_AT_discr)?;
        let state_type = self.target(&discriminant, gimli::DW_AT_type)?;
        if self.number(&state_type, gimli::DW_AT_byte_size)? != 1 {
            return None;
        }
        let awaitees = self.awaitee_variables(function)?;
        let mut suspensions = Vec::new();
        for variant in self.children(&variant_part, gimli::DW_TAG_variant)? {
            let state = u8::try_from(self.number(&variant, gimli::DW_AT_discr_value)?).ok()?;
            let member = self.first_child(&variant, gimli::DW_TAG_member)?;
            let name = self.type_name(&member)?;
            if (name == "Unresumed") != (state == future_state::UNRESUMED)
                || (name == "Returned") != (state == future_state::RETURNED)
            {
                return None;
            }
            if name.starts_with("Suspend") {
                let mut lines = Vec::from_iter(self.declaration(&member));
                lines.extend(self.declaration_of_awaitee(&member, &awaitees));
                suspensions.push(Suspension { state, lines });
            }
        }
        let state_offset = self.number(&discriminant, gimli::DW_AT_data_member_location)?;
        Some(FutureType {
            state_offset: state_offset.try_into().ok()?,
            suspensions,
        })
    }

    fn variant_part_of_parameter(&mut self, function: &DieRef<'a>) -> Option<DieRef<'a>> {
        let mut owner = self.first_child(function, gimli::DW_TAG_formal_parameter)?;
        for _ in 0..MAX_WRAPPERS {
            let wrapper = self.target(&owner, gimli::DW_AT_type)?;
            if let Some(part) = self.first_child(&wrapper, gimli::DW_TAG_variant_part) {
                return Some(part);
            }
            // A struct has the next type in its member, and a pointer in itself.
            owner = self
                .first_child(&wrapper, gimli::DW_TAG_member)
                .unwrap_or(wrapper);
        }
        None
    }

    /// Returns the function's own `__awaitee` variables, without those of inlined functions.
    fn awaitee_variables(&mut self, function: &DieRef<'a>) -> Option<Vec<DieRef<'a>>> {
        let mut variables = Vec::new();
        let mut scopes = vec![function.clone()];
        while let Some(scope) = scopes.pop() {
            variables.extend(self.children(&scope, gimli::DW_TAG_variable)?);
            scopes.extend(self.children(&scope, gimli::DW_TAG_lexical_block)?);
        }
        variables.retain(|variable| self.is_awaitee(variable));
        Some(variables)
    }

    /// Returns the declaration of the variable that has the type which a variant awaits.
    fn declaration_of_awaitee(
        &mut self,
        variant_member: &DieRef<'a>,
        variables: &[DieRef<'a>],
    ) -> Option<Declaration> {
        let fields = self.target(variant_member, gimli::DW_AT_type)?;
        let fields = self.children(&fields, gimli::DW_TAG_member)?;
        let field = fields.iter().find(|field| self.is_awaitee(field))?;
        let awaited = self.type_name(field)?;
        let mut matches = Vec::from_iter(variables);
        matches.retain(|variable| self.type_name(variable).as_ref() == Some(&awaited));
        match matches[..] {
            [variable] => self.declaration(variable),
            _ => None,
        }
    }

    fn is_awaitee(&mut self, at: &DieRef<'a>) -> bool {
        self.name(at).is_some_and(|name| name == AWAITEE)
    }

    fn name(&mut self, at: &DieRef<'a>) -> Option<String> {
        self.names
            .find_inherited(at.clone(), |unit, _, entry| name_of(unit, entry))
    }

    fn type_name(&mut self, at: &DieRef<'a>) -> Option<String> {
        let type_entry = self.target(at, gimli::DW_AT_type)?;
        self.name(&type_entry)
    }

    fn declaration(&mut self, at: &DieRef<'a>) -> Option<Declaration> {
        let line = self.number(at, gimli::DW_AT_decl_line)?.try_into().ok()?;
        let file = self.names.find_inherited(at.clone(), |unit, at, entry| {
            let index = entry.attr(gimli::DW_AT_decl_file)?.udata_value()?;
            if at.is_local() {
                (self.file_at)(index)
            } else {
                lines::file_name(unit, index).map(Arc::new)
            }
        })?;
        Some(Declaration { file, line })
    }

    fn number(&mut self, at: &DieRef<'a>, attribute: DwAt) -> Option<u64> {
        self.names.find_inherited(at.clone(), |_, _, entry| {
            entry.attr_value(attribute)?.udata_value()
        })
    }

    /// Returns the entry that an attribute refers to.
    fn target(&mut self, at: &DieRef<'a>, attribute: DwAt) -> Option<DieRef<'a>> {
        let holder = self.names.find_inherited(at.clone(), |_, at, entry| {
            entry.attr(attribute).map(|_| at.clone())
        })?;
        let entry = self.names.unit_of(&holder)?.entry(holder.offset).ok()?;
        self.names.follow(&holder, entry.attr_value(attribute)?)
    }

    fn first_child(&self, parent: &DieRef<'a>, tag: DwTag) -> Option<DieRef<'a>> {
        self.children(parent, tag)?.into_iter().next()
    }

    fn children(&self, parent: &DieRef<'a>, tag: DwTag) -> Option<Vec<DieRef<'a>>> {
        let unit = self.names.unit_of(parent)?;
        let mut tree = unit.entries_tree(Some(parent.offset)).ok()?;
        let mut children = tree.root().ok()?.children();
        let mut found = Vec::new();
        while let Some(child) = children.next().ok()? {
            if child.entry().tag() == tag {
                found.push(parent.beside(child.entry().offset()));
            }
        }
        Some(found)
    }
}
