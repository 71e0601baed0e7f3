//! The frames at addresses of one module: from DWARF or Go's own table, else from symbols, and else from unwind tables.

use super::{
    demangle::{demangle, is_mangled, linkage_name},
    dwarf::{DebugInfo, DwarfFrame, FunctionName, Indexes, Problems},
    go::GoTable,
};
use crate::{
    code::PltTarget,
    elf::{ElfAddr, ElfFile, Symbols},
    locate::DebugFiles,
    unwind::Cfi,
};
use lineheat_model::{
    limits::INLINE_DEPTH,
    profile::{Miss, Module, ModuleKind, function, path},
};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

/// A frame that has a function and no source.
pub fn named(name: &str) -> DwarfFrame {
    DwarfFrame {
        function: Some(FunctionName::whole(name)),
        ..DwarfFrame::default()
    }
}

fn of_symbol(symbol: &[u8]) -> DwarfFrame {
    let function = FunctionName {
        linkage_name: linkage_name(symbol).map(Into::into),
        ..FunctionName::whole(&demangle(symbol))
    };
    DwarfFrame {
        function: Some(function),
        ..DwarfFrame::default()
    }
}

/// The frames at each of the sorted `addresses`; none where nothing is known. With them comes the reason
/// for those that have no file.
pub fn frames(
    module: &Module,
    files: &DebugFiles,
    addresses: &[u64],
    indexes: Option<&Indexes>,
    warnings: &mut Vec<String>,
) -> (Vec<Vec<DwarfFrame>>, Miss) {
    let mut all = vec![Vec::new(); addresses.len()];
    let mut miss = Miss::NoDebuginfo;
    match files.dwarf.as_deref().map(|elf| DebugInfo::new(files, elf)) {
        Some(Ok(mut info)) => {
            info.indexes = indexes;
            all = info.frames(addresses);
            let problems = info.into_problems();
            if problems.damage.is_some() {
                miss = Miss::DamagedDebuginfo;
            }
            warnings.extend(describe(module, problems));
        }
        Some(Err(error)) => {
            miss = Miss::DamagedDebuginfo;
            warnings.push(format!(
                "{}: its debuginfo cannot be used: {error:#}",
                module.name()
            ));
        }
        None => {}
    }
    if let Some(table) = files
        .executable
        .as_deref()
        .filter(|_| files.dwarf.is_none())
        .and_then(GoTable::of)
    {
        all = table.frames(addresses);
        warnings.push(format!(
            "{} has no debuginfo: lines are right, but inlined calls are not known; \
             make it with `go build`, without -ldflags=-s or -w",
            module.name()
        ));
    }

    let symbol_files = files
        .executable
        .iter()
        .chain(&files.dwarf)
        .map(|file| &**file)
        .chain(&files.symbols_only);
    let symbols = LazyCell::new(|| {
        // A stub may be named after a function elsewhere.
        let executable = files.executable.as_deref();
        let resolver = |&address: &u64| match executable
            .filter(|elf| elf.is_plt(ElfAddr(address)))?
            .plt_target(ElfAddr(address))?
        {
            PltTarget::Resolver(resolver) => Some(resolver.0),
            PltTarget::Symbol(_) => None,
        };
        let mut wanted: Vec<u64> = addresses
            .iter()
            .filter_map(resolver)
            .chain(addresses.iter().copied())
            .collect();
        wanted.sort_unstable();
        Symbols::around(symbol_files, &wanted)
    });
    let unwind_table = LazyCell::new(|| Cfi::of(files.executable.as_deref()?, ".eh_frame"));
    let mut demangled = FxHashMap::default();
    for (frames, &address) in all.iter_mut().zip(addresses) {
        let address = ElfAddr(address);
        if let Some(executable) = files
            .executable
            .as_deref()
            .filter(|executable| executable.is_plt(address))
        {
            *frames = vec![named(&plt_name(executable, address, &symbols))];
            continue;
        }
        frames.iter_mut().rev().skip(1).for_each(qualify_by_file);
        let from_dwarf = frames.last().and_then(|frame| frame.function.as_ref());
        if from_dwarf.is_some_and(|name| name.qualified) {
            continue;
        }
        // gcc gives local C++ functions no linkage name, and `operator()` says little.
        let better = symbols
            .at(address)
            .filter(|symbol| from_dwarf.is_none() || is_mangled(symbol.name));
        // A symbol without a size ends where the unwind table has another function start.
        let covered = || unwind_table.as_ref()?.at(address.0);
        let better = better.filter(|symbol| {
            symbol.is_sized
                || covered().is_none_or(|covered| covered.function.start <= symbol.addresses.start)
        });
        let frame = match better {
            Some(symbol) => demangled
                .entry(symbol.name)
                .or_insert_with(|| of_symbol(symbol.name))
                .clone(),
            // Without the code, a label would replace the names that a saved profile has.
            None if from_dwarf.is_none()
                && module.kind == ModuleKind::Supplied
                && files.executable.is_some() =>
            {
                named(&module.path.to_string())
            }
            None if frames.is_empty()
                && let Some(covered) = covered() =>
            {
                named(&function::stand_in(module, covered.function.start))
            }
            None => continue,
        };
        match frames.last_mut() {
            Some(outermost) => {
                // The symbol has the better name, but only the debuginfo knows the declaration.
                let declared = std::mem::replace(&mut outermost.function, frame.function);
                if let Some((function, declared)) = outermost.function.as_mut().zip(declared) {
                    function.file = declared.file;
                    function.line = declared.line;
                }
            }
            None => frames.push(frame),
        }
    }
    (all, miss)
}

/// With only line tables, Rust's inlined functions have bare names, and every
/// `next` or `{closure#0}` would count as one. The file tells its module.
fn qualify_by_file(frame: &mut DwarfFrame) {
    let stem = frame
        .file
        .as_ref()
        .and_then(|file| file.spelling.strip_suffix(b".rs"));
    if let (Some(name), Some(stem)) = (frame.function.as_mut().filter(|name| !name.qualified), stem)
    {
        let mut parts = path::components(stem).rev();
        let module = parts
            .find(|part| !matches!(*part, b"mod" | b"lib" | b"src"))
            .unwrap_or_default();
        name.text = format!("{}::{}", String::from_utf8_lossy(module), name.text).into();
    }
}

fn plt_name(executable: &ElfFile, address: ElfAddr, symbols: &Symbols) -> String {
    let target = executable
        .plt_target(address)
        .and_then(|target| match target {
            PltTarget::Symbol(name) => Some(name),
            PltTarget::Resolver(resolver) => symbols.at(resolver).map(|symbol| symbol.name),
        });
    target.map_or("[plt]".to_owned(), |name| format!("{}@plt", demangle(name)))
}

pub fn describe(module: &Module, problems: Problems) -> impl Iterator<Item = String> {
    let messages = [
        problems
            .damage
            .map(|error| format!("part of its debuginfo is damaged ({error}); rebuild it or fetch it again")),
        problems.missing_dwo.map(|name| {
            format!(
                "split debuginfo {name} is missing: lines are right, but inlined calls are not known; \
                 pass the directory of the .dwo or .dwp files with --debug-dir"
            )
        }),
        problems
            .too_deep
            .then(|| format!("calls are inlined more than {INLINE_DEPTH} deep; the outer ones are left out")),
    ];
    messages
        .into_iter()
        .flatten()
        .map(|message| format!("{}: {message}", module.name()))
}
