//! Gives the states of a coroutine their frames: the function, and the line of each `.await`.

use super::{
    catalog::{Catalog, Die},
    names,
    types::{Field, Type, TypeKey, Variant, declared_at},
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
struct AwaitVariable {
    awaitee: TypeKey,
    frame: DwarfFrame,
}

/// What the frames of one coroutine are made from.
pub struct CoroutineFrames {
    /// The first line of the function.
    pub start: DwarfFrame,
    function: FunctionName,
    /// The number of the unit that has the coroutine's type.
    unit: usize,
    /// The awaits in macros that no state has been matched with yet, in the order of the source.
    macro_awaits: Vec<AwaitVariable>,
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

    pub fn of(&mut self, module: &str, coroutine: &Type) -> Option<CoroutineFrames> {
        let path = format!("{module}::{}", coroutine.name);
        let body = self
            .bodies
            .get(&format!("{module}::{}", names::body_of(coroutine.name)))
            .copied();
        let function = body.and_then(|body| self.function_name(body));
        let function = function.unwrap_or_else(|| FunctionName::whole(&names::future_name(&path)));
        let unit = coroutine.die.unit;
        let mut of_states = Vec::new();
        for variant in &coroutine.variants {
            of_states.push(self.frame(&function, unit, variant.member.position));
        }
        let start = of_states.first()?.clone();
        let mut macro_awaits = Vec::new();
        if let Some(body) = body
            && of_states.iter().any(|frame| !is_in_one_file(frame, &start))
        {
            macro_awaits = self.await_variables(&function, body);
            macro_awaits.retain(|variable| {
                let is_same = |frame: &DwarfFrame| {
                    frame.line == variable.frame.line && is_in_one_file(frame, &variable.frame)
                };
                !of_states.iter().any(is_same)
            });
        }
        Some(CoroutineFrames {
            start,
            function,
            unit,
            macro_awaits,
        })
    }

    /// Returns the frame of a suspended state. If a macro from another crate awaits, as `select!`
    /// does, the state's line is in the macro. A variable then has the line that calls the macro.
    pub fn await_frame(
        &mut self,
        frames: &mut CoroutineFrames,
        state: &Variant,
        awaitee: Option<Field>,
    ) -> DwarfFrame {
        let frame = self.frame(&frames.function, frames.unit, state.member.position);
        if is_in_one_file(&frame, &frames.start) {
            return frame;
        }
        let key = awaitee.and_then(|field| self.catalog.type_key(field.of_type));
        let mut variables = frames.macro_awaits.iter();
        match variables.position(|variable| Some(variable.awaitee) == key) {
            Some(position) => frames.macro_awaits.remove(position).frame,
            None => frame,
        }
    }

    /// Returns the name that the symbolizer gives to code in `body`.
    fn function_name(&mut self, body: Die) -> Option<FunctionName> {
        let catalog = self.catalog;
        let mut names = Names::new(catalog.info, catalog.unit(body.unit)?);
        names.function(body.offset, &mut |index| self.file(body.unit, index))
    }

    /// Returns a frame at a position in the unit with this number.
    fn frame(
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

    /// Returns the awaits of `body`, in the order of the source.
    fn await_variables(&mut self, function: &FunctionName, body: Die) -> Vec<AwaitVariable> {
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

fn is_in_one_file(one: &DwarfFrame, other: &DwarfFrame) -> bool {
    one.file.as_ref().map(|file| &file.spelling) == other.file.as_ref().map(|file| &file.spelling)
}
