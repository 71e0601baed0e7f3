//! Gives the states of a coroutine their frames: the function, and the line of each `.await`.

use super::{
    catalog::{Catalog, Die},
    names,
    types::{Type, TypeKey, declared_at},
};
use crate::symbolize::dwarf::{
    DwarfFrame, FileName, FunctionName,
    lines::{self, Position},
    names::Names,
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A file of one unit's table.
#[derive(PartialEq, Eq, Hash)]
struct FileKey {
    unit: usize,
    index: u64,
}

/// An `.await`, as the function that polls a coroutine declares it.
pub struct AwaitVariable {
    pub awaitee: TypeKey,
    pub frame: DwarfFrame,
}

pub struct FrameMaker<'c, 'a> {
    catalog: &'c Catalog<'c, 'a>,
    /// The function that polls each coroutine, by its path and generic arguments.
    bodies: FxHashMap<String, Die>,
    files: FxHashMap<FileKey, Option<Arc<FileName>>>,
}

impl<'c, 'a> FrameMaker<'c, 'a> {
    pub fn new(catalog: &'c Catalog<'c, 'a>) -> Self {
        let bodies = catalog.scopes().filter_map(|scope| {
            let is_declaration = || catalog.declaration(scope).die == scope.die;
            if scope.is_inlined() || !is_declaration() {
                return None;
            }
            let name = catalog.name_of(scope);
            let path = || format!("{}::{}", catalog.module_of(scope.die), name.text());
            name.starts_with("{async_").then(|| (path(), scope.die))
        });
        Self {
            catalog,
            bodies: bodies.collect(),
            files: FxHashMap::default(),
        }
    }

    pub fn body_of(&self, module: &str, coroutine: &Type) -> Option<Die> {
        let path = format!("{module}::{}", names::body_of(coroutine.name));
        self.bodies.get(&path).copied()
    }

    /// Returns the name that the symbolizer gives to code in `body`.
    pub fn function_name(&mut self, body: Die) -> Option<FunctionName> {
        let catalog = self.catalog;
        let mut names = Names::new(catalog.info, catalog.unit(body.unit)?);
        names.function(body.offset, &mut |index| self.file(body.unit, index))
    }

    /// Returns a frame at a position in the unit with this number.
    pub fn frame(
        &mut self,
        function: &FunctionName,
        unit: usize,
        position: Option<Position>,
    ) -> DwarfFrame {
        DwarfFrame {
            function: Some(function.clone()),
            file: position.and_then(|position| self.file(unit, position.file)),
            line: position.map_or(0, |position| position.line),
            is_unoptimised: false,
        }
    }

    /// Returns the awaits of `body`, in the order of the source. Where a macro from another crate
    /// awaits, these have the line that calls the macro, and the coroutine's type does not.
    pub fn await_variables(&mut self, function: &FunctionName, body: Die) -> Vec<AwaitVariable> {
        let catalog = self.catalog;
        let mut variables = Vec::new();
        // The variables of inlined functions are only references, and have no names.
        catalog.visit_inside(body, |entry, _| {
            let name = catalog.string(body.unit, entry, gimli::DW_AT_name);
            if entry.tag() == gimli::DW_TAG_variable
                && name.starts_with("__awaitee")
                && let Some(of_type) = catalog.reference(body.unit, entry, gimli::DW_AT_type)
                && let Some(awaitee) = catalog.type_key(of_type)
            {
                let frame = self.frame(function, body.unit, declared_at(entry));
                variables.push(AwaitVariable { awaitee, frame });
            }
            true
        });
        variables.sort_by_key(|variable| variable.frame.line);
        variables
    }

    fn file(&mut self, unit: usize, index: u64) -> Option<Arc<FileName>> {
        let read = || lines::file_name(self.catalog.unit(unit)?, index).map(Arc::new);
        let known = self.files.entry(FileKey { unit, index });
        known.or_insert_with(read).clone()
    }
}
