//! Finding the instructions for gates, at which a new process waits for its probes.

use crate::{
    elf::{ElfAddr, ElfFile},
    kernel::uprobe::Point,
    sources::instructions,
};
use bstr::ByteSlice;
use lineheat_model::profile::path::as_path;
use lineheat_records::times::gate;
use object::{Object, ObjectKind, ObjectSymbol, SymbolKind, elf};
use std::ops::Range;

/// The functions of the C library whose child goes on in the caller's code.
const FORKERS: [&str; 6] = ["fork", "__fork", "_Fork", "vfork", "forkpty", "daemon"];
/// The symbols of `malloc` and `operator new`. Other libraries' initialisers can call a library
/// that defines one, before its own initialiser has run.
const INTERPOSED: [&str; 2] = ["malloc", "_Znwm"];

/// Returns the gate at an executable's entry point, or at a library's initialiser. Each process
/// passes it once.
pub fn at_start(file: &ElfFile) -> Option<Point> {
    let start = if is_executable(file) {
        file.object().ok()?.entry()
    } else {
        dynamic_entry(file, elf::DT_INIT)?
    };
    at_function(file, start, gate::STARTING)
}

/// Whether the loader or another library can call into the file before the gate of [`at_start`].
pub fn runs_before_start(file: &ElfFile) -> bool {
    let Ok(object) = file.object() else {
        return false;
    };
    let mut exported = object.dynamic_symbols().filter(is_defined_function);
    if is_executable(file) {
        exported.next().is_some() || dynamic_entry(file, elf::DT_PREINIT_ARRAY).is_some()
    } else {
        exported.any(|symbol| symbol.name().is_ok_and(|name| INTERPOSED.contains(&name)))
    }
}

/// Opens the dynamic loader that `program` names.
pub fn loader_of(program: &ElfFile) -> Option<ElfFile> {
    let path = program
        .section_data(".interp")
        .ok()?
        .split_str("\0")
        .next()?;
    ElfFile::open(as_path(path)).ok()
}

/// Returns the gate in `_dl_debug_state`. The loader calls that function for debuggers, after
/// mapping libraries and before initialising them.
pub fn in_loader(loader: &ElfFile) -> Option<Point> {
    at_function(
        loader,
        function_named(loader, "_dl_debug_state")?.start,
        gate::LOADED,
    )
}

/// Whether the file's code can call `fork`, or a function like it.
pub fn can_fork(file: &ElfFile) -> bool {
    let Ok(object) = file.object() else {
        return false;
    };
    let mut imported = object.dynamic_symbols().filter(ObjectSymbol::is_undefined);
    let imports_fork =
        imported.any(|symbol| symbol.name().is_ok_and(|name| FORKERS.contains(&name)));
    // A static program has only those parts of the C library that it uses.
    let is_static = is_executable(file) && file.section(".interp").is_none();
    imports_fork
        || (is_static
            && FORKERS
                .iter()
                .any(|name| function_named(file, name).is_some()))
}

/// Returns the gates after the system call in `fork`, and optionally after that in `vfork`. Only a
/// C library has any.
pub fn after_forks(file: &ElfFile, includes_vfork: bool) -> Vec<Point> {
    let fork = function_named(file, "_Fork").or_else(|| function_named(file, "fork"));
    let vfork = if includes_vfork {
        function_named(file, "vfork")
    } else {
        None
    };
    let returns = fork
        .into_iter()
        .chain(vfork)
        .flat_map(|code| instructions::after_system_calls(file, code));
    returns
        .filter_map(|address| at_function(file, address.0, gate::FORKED))
        .collect()
}

fn at_function(file: &ElfFile, start: u64, cookie: u64) -> Option<Point> {
    let address = instructions::cheapest_entry(file, ElfAddr(start), false)?;
    Some(Point {
        offset: file.segments.offset_of(address)?,
        cookie,
    })
}

/// A position-independent executable has the same ELF type as a library, but only an executable has
/// `DT_DEBUG`.
fn is_executable(file: &ElfFile) -> bool {
    let is_fixed = file
        .object()
        .is_ok_and(|object| object.kind() == ObjectKind::Executable);
    is_fixed || dynamic_entry(file, elf::DT_DEBUG).is_some()
}

/// Returns the value of a tag in the dynamic section of a 64-bit file.
fn dynamic_entry(file: &ElfFile, tag: i64) -> Option<u64> {
    let words = file.section_data(".dynamic").ok()?.as_chunks::<8>().0;
    for &[entry_tag, value] in words.as_chunks::<2>().0 {
        if i64::from_le_bytes(entry_tag) == tag {
            return Some(u64::from_le_bytes(value));
        }
    }
    None
}

fn function_named(file: &ElfFile, name: &str) -> Option<Range<u64>> {
    let object = file.object().ok()?;
    let mut symbols = object.dynamic_symbols().chain(object.symbols());
    let symbol = symbols.find(|symbol| is_defined_function(symbol) && symbol.name() == Ok(name))?;
    Some(symbol.address()..symbol.address().saturating_add(symbol.size()))
}

fn is_defined_function(symbol: &object::Symbol) -> bool {
    symbol.kind() == SymbolKind::Text && !symbol.is_undefined()
}
