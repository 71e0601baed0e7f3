//! Tells whether a program uses tokio, and builds the tables for following its tasks.

use super::{
    Tokio,
    builder::ShapeBuilder,
    catalog::{Catalog, Die},
    first_lines,
    functions::{Functions, Purpose},
    listing::Lister,
    names,
    polls::{self, Poll},
    probes::Planner,
    roles::Roles,
    roots::Roots,
    shape::Shapes,
    tasks::{CellLayout, FutureType, Layout},
};
use crate::{
    elf::{ElfAddr, ElfFile, Symbols},
    locate::DebugFiles,
    runtimes::Recognition,
    symbolize::dwarf::{DebugInfo, DwarfFrame, Reader},
};
use anyhow::Result;
use memchr::memmem;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The messages of tokio's assertions about a task's state name this file, even in a stripped program.
const STATE_FILE: &str = "/src/runtime/task/state.rs";

const NO_DEBUGINFO: &str = "it uses tokio, but has no debuginfo or no symbols; \
    build it with `debug = true` and no `strip`, as `cargo lineheat` does";
const SPLIT_DEBUGINFO: &str = "it uses tokio, and its debuginfo is in .dwo or .dwp files; \
    build it with `split-debuginfo = \"off\"`";
const UNKNOWN_LAYOUT: &str = "its version of tokio lays tasks out in a way that lineheat does not \
    know; use tokio 1.32 or later, or a newer lineheat";
const ONLY_LINE_TABLES: &str = "its debuginfo lacks the types of tasks, so their waits are on the \
    first line of each task's function; build it with `debug = true` to get the lines that await";
const SPLIT_TYPES: &str = "its types are in .dwo or .dwp files, so each task's waits are on the \
    first line of the task's function; build it with `debug = true` and `split-debuginfo = \"off\"` \
    to get the lines that await";

/// Whether the program has tokio's runtime. This is quick enough to ask of every program.
pub fn is_in(program: &ElfFile) -> bool {
    let contains = |section, text: &str| {
        let bytes = program.section_data(section).unwrap_or_default();
        memmem::find(bytes, text.as_bytes()).is_some()
    };
    // The constants of a large program are only searched if rustc may have made it.
    let may_be_rust = match program.section(".comment") {
        Some(_) => contains(".comment", "rustc"),
        None => program.section(".gcc_except_table").is_some(),
    };
    may_be_rust && contains(".rodata", STATE_FILE)
}

pub fn recognise(files: &DebugFiles) -> Recognition {
    let Some(program) = files.executable.as_deref().filter(|program| is_in(program)) else {
        return Recognition::Absent;
    };
    let Some(elf) = &files.dwarf else {
        return Recognition::NotUnderstood(NO_DEBUGINFO.to_owned());
    };
    let recognition = match load(files, elf) {
        Ok(info) => read_program(files, program, &Catalog::new(&info)),
        Err(error) => Recognition::NotUnderstood(format!(
            "it uses tokio, but its debuginfo cannot be used ({error:#}); \
             rebuild it or fetch it again"
        )),
    };
    elf.release_pages();
    recognition
}

/// Loads the DWARF with the locations of variables, which the symbolizer has no use for.
fn load<'a>(files: &'a DebugFiles, elf: &'a ElfFile) -> Result<DebugInfo<'a>> {
    let section =
        |name| Ok::<_, anyhow::Error>(Reader::new(elf.section_data(name)?, gimli::LittleEndian));
    let mut info = DebugInfo::new(files, elf)?;
    info.dwarf.locations = gimli::LocationLists::new(
        section(".debug_loc")?.into(),
        section(".debug_loclists")?.into(),
    );
    Ok(info)
}

/// A type of task or of root future, whose first line is not known yet.
struct Found<'n> {
    entry: ElfAddr,
    /// Some text that starts with the name of the future's type.
    type_name: &'n str,
    layout: Layout,
}

impl Found<'_> {
    fn has_type(&self) -> bool {
        !matches!(self.layout, Layout::Unknown)
    }

    fn cell(&self) -> Option<&CellLayout> {
        match &self.layout {
            Layout::Task(cell) => Some(cell),
            Layout::Root(_) | Layout::Unknown => None,
        }
    }

    fn id_offset(&self) -> u16 {
        self.cell()
            .and_then(|cell| cell.id.try_into().ok())
            .unwrap_or(0)
    }
}

fn read_program<'a>(
    files: &'a DebugFiles,
    program: &ElfFile,
    catalog: &Catalog<'_, 'a>,
) -> Recognition {
    let symbol_files = || files.main_files().chain(&files.symbols_only);
    let functions = Functions::new(catalog, Symbols::of(symbol_files()));
    let polls = polls::find(program, &functions);
    let async_polls: Vec<_> = polls.iter().filter(|poll| poll.is_async()).collect();
    let mut builder = ShapeBuilder::new(catalog);
    let roots = Roots::new(program, &functions, &mut builder);
    let async_roots: Vec<_> = roots.all.iter().filter(|root| root.is_async()).collect();
    if async_polls.is_empty() && async_roots.is_empty() {
        return explain_absence(&functions, &polls);
    }

    let cells = cell_types(catalog);
    let Some(mut found) = task_types(catalog, &mut builder, &cells, &async_polls) else {
        return Recognition::NotUnderstood(UNKNOWN_LAYOUT.to_owned());
    };
    let mut planner = Planner::new(program, &functions);
    for (poll, task) in async_polls.iter().zip(&found) {
        planner.add_poll(poll, task.id_offset());
    }
    planner.add_wakes();
    planner.add_spawns(&Symbols::of_data(symbol_files()));

    let has_types =
        found.iter().all(Found::has_type) && async_roots.iter().all(|root| root.shape.is_some());
    let cause = if catalog.has_split_units() {
        SPLIT_TYPES
    } else {
        ONLY_LINE_TABLES
    };
    let any_task = found.iter().find(|task| task.has_type());
    let lister = any_task.and_then(|task| {
        Lister::new(
            catalog,
            files,
            *cells.get(task.type_name)?,
            task.cell()?.header,
        )
    });
    for root in &roots.all {
        found.push(Found {
            entry: root.entry,
            type_name: &root.type_name,
            layout: root.shape.map_or(Layout::Unknown, Layout::Root),
        });
    }
    let shapes = builder.finish();
    Recognition::Understood(Arc::new(Tokio {
        probes: planner.finish(),
        roles: Roles::new(&functions, &polls),
        futures: with_first_lines(program, &functions, &shapes, found),
        shapes,
        roots,
        lister,
        limitation: (!has_types).then_some(cause),
    }))
}

/// Returns the type of task for each of `polls`, or `None` if some layout is not understood.
fn task_types<'a>(
    catalog: &Catalog,
    builder: &mut ShapeBuilder,
    cells: &FxHashMap<&str, Die>,
    polls: &[&Poll<'a>],
) -> Option<Vec<Found<'a>>> {
    let mut found = Vec::new();
    for poll in polls {
        let type_name = poll.generic_arguments?;
        let layout = match cells.get(type_name) {
            Some(&cell) => Layout::Task(CellLayout::read(catalog, builder, cell)?),
            None => Layout::Unknown,
        };
        found.push(Found {
            entry: poll.entry(),
            type_name,
            layout,
        });
    }
    Some(found)
}

/// Tells a program that polls no async code from one whose debuginfo does not show that it does.
fn explain_absence(functions: &Functions, polls: &[Poll]) -> Recognition {
    let has_symbols = !polls.is_empty() || functions.with(Purpose::Wake).next().is_some();
    let is_described = functions
        .catalog
        .indexes
        .iter()
        .any(|index| !index.scopes.is_empty())
        && polls.iter().all(|poll| poll.generic_arguments.is_some())
        && functions
            .with(Purpose::BlockOn)
            .all(|function| function.scope.is_some());
    if functions.catalog.has_split_units() {
        Recognition::NotUnderstood(SPLIT_DEBUGINFO.to_owned())
    } else if has_symbols && is_described {
        Recognition::Absent
    } else {
        Recognition::NotUnderstood(NO_DEBUGINFO.to_owned())
    }
}

/// Returns the type of each task's allocation, by its generic arguments.
fn cell_types<'a>(catalog: &Catalog<'_, 'a>) -> FxHashMap<&'a str, Die> {
    let mut cells = FxHashMap::default();
    for &die in catalog.indexes.iter().flat_map(|index| &index.cells) {
        if catalog.module_of(die) == "tokio::runtime::task::core"
            && let Some(cell) = catalog.read_type(die)
            && !cell.members.is_empty()
            && let Some(arguments) = names::generic_arguments(cell.name)
        {
            cells.insert(arguments, die);
        }
    }
    cells
}

fn with_first_lines(
    program: &ElfFile,
    functions: &Functions,
    shapes: &Shapes,
    found: Vec<Found>,
) -> FxHashMap<ElfAddr, FutureType> {
    let untyped = found.iter().filter(|future| !future.has_type());
    let wanted = untyped.filter_map(|future| names::first_coroutine(future.type_name));
    let first_lines = first_lines::find(program, functions, &wanted.collect());
    let start_of = |future: &Found| match &future.layout {
        Layout::Task(cell) => Some(Arc::clone(
            &shapes.first_coroutine(cell.future.shape)?.start,
        )),
        Layout::Root(shape) => Some(Arc::clone(&shapes.first_coroutine(*shape)?.start)),
        Layout::Unknown => {
            let frame = first_lines.get(names::first_coroutine(future.type_name)?)?;
            Some(Arc::new(frame.clone()))
        }
    };
    let mut futures = FxHashMap::default();
    for future in found {
        let named = || Arc::new(DwarfFrame::named(&names::future_name(future.type_name)));
        let start = start_of(&future).unwrap_or_else(named);
        let layout = future.layout;
        futures.insert(future.entry, FutureType { start, layout });
    }
    futures
}
