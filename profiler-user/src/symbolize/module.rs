//! Looks up addresses in one module.
//!
//! Lines come from DWARF, or else from Go's own table. Symbols supply the function names that are
//! missing or incomplete. Code with no symbol is named after its start in the unwind table.

use super::{
    demangle::{demangle, is_mangled, linkage_name},
    dwarf::{DebugInfo, DwarfFrame, FunctionName, Problems, UnitIndexes},
    go,
};
use crate::{
    code::PltTarget,
    elf::{ElfAddr, ElfFile, Symbol, Symbols, go::GoTable},
    locate::DebugFiles,
    unwind::Cfi,
};
use lineheat_model::{
    limits::INLINE_DEPTH,
    profile::{Miss, Module, ModuleKind, function, path},
};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

/// The result of looking up a list of addresses.
pub struct Lookup {
    /// The frames at each address, innermost first. An unknown address has none.
    pub frames: Vec<Vec<DwarfFrame>>,
    /// The reason to give for an address that has no source file.
    pub miss: Miss,
    pub warnings: Vec<String>,
}

/// Looks up the sorted `addresses`. Decoded DWARF units are kept in `indexes`, if it is given.
pub fn look_up(
    module: &Module,
    files: &DebugFiles,
    addresses: &[u64],
    indexes: Option<&UnitIndexes>,
) -> Lookup {
    let mut lookup = Lookup {
        frames: vec![Vec::new(); addresses.len()],
        miss: Miss::NoDebuginfo,
        warnings: Vec::new(),
    };
    if let Some(elf) = &files.dwarf {
        match DebugInfo::new(files, elf) {
            Ok(mut info) => {
                info.indexes = indexes;
                lookup.frames = info.frames(addresses);
                let problems = info.into_problems();
                if problems.damage.is_some() {
                    lookup.miss = Miss::DamagedDebuginfo;
                }
                lookup.warnings.extend(describe(module, problems));
            }
            Err(error) => {
                lookup.miss = Miss::DamagedDebuginfo;
                let name = module.name();
                lookup
                    .warnings
                    .push(format!("{name}: its debuginfo cannot be used: {error:#}"));
            }
        }
    } else if let Some(table) = files.executable.as_deref().and_then(GoTable::of) {
        lookup.frames = go::frames(&table, addresses);
        if !table.has_inlined_calls() {
            lookup.warnings.push(format!(
                "{} has no debuginfo: lines are right, but inlined calls are not known; \
             make it with `go build`, without -ldflags=-s or -w",
                module.name()
            ));
        }
    }

    let namer = FunctionNamer {
        module,
        files,
        addresses,
        symbols: OnceCell::new(),
        unwind_table: OnceCell::new(),
    };
    let mut demangled = DemangledNames::default();
    for (frames, &address) in lookup.frames.iter_mut().zip(addresses) {
        namer.complete_names(ElfAddr(address), frames, &mut demangled);
    }
    lookup
}

/// The function name for each symbol that has been demangled so far.
type DemangledNames<'a> = FxHashMap<&'a [u8], FunctionName>;

/// Names the functions that the debuginfo names badly or not at all.
/// The tables are read on first use, because good debuginfo needs neither.
struct FunctionNamer<'a> {
    module: &'a Module,
    files: &'a DebugFiles,
    addresses: &'a [u64],
    symbols: OnceCell<Symbols<'a>>,
    unwind_table: OnceCell<Option<Cfi>>,
}

impl<'a> FunctionNamer<'a> {
    fn complete_names(
        &self,
        address: ElfAddr,
        frames: &mut Vec<DwarfFrame>,
        demangled: &mut DemangledNames<'a>,
    ) {
        if let Some(executable) = &self.files.executable
            && executable.is_plt(address)
        {
            *frames = vec![DwarfFrame::named(&self.plt_name(executable, address))];
            return;
        }
        if let Some((_outermost, inlined)) = frames.split_last_mut() {
            for frame in inlined {
                qualify_by_file(frame);
            }
        }
        if let Some(name) = self.better_name(address, frames.last(), demangled) {
            rename_outermost(frames, name);
        }
    }

    /// Returns a better name than the debuginfo gave to the `outermost` frame, if there is one.
    fn better_name(
        &self,
        address: ElfAddr,
        outermost: Option<&DwarfFrame>,
        demangled: &mut DemangledNames<'a>,
    ) -> Option<FunctionName> {
        let dwarf_name = outermost.and_then(|frame| frame.function.as_ref());
        if dwarf_name.is_some_and(|name| name.qualified) {
            return None;
        }
        // A mangled symbol beats a bare name: gcc gives local C++ functions no linkage name in the
        // DWARF, and a name such as `operator()` says little.
        if let Some(symbol) = self.symbols().at(address)
            && (dwarf_name.is_none() || is_mangled(symbol.name))
            && self.extends_to(symbol, address)
        {
            let name = demangled
                .entry(symbol.name)
                .or_insert_with(|| name_of_symbol(symbol.name));
            return Some(name.clone());
        }
        // Unnamed code in a module that the kernel supplies, such as the vDSO, is named after the
        // module. If the module's file is missing, a saved profile's own names are better.
        let is_supplied = self.module.kind == ModuleKind::Supplied;
        if dwarf_name.is_none() && is_supplied && self.files.executable.is_some() {
            return Some(FunctionName::whole(&self.module.path.to_string()));
        }
        if outermost.is_some() {
            return None;
        }
        let start = self.function_start(address)?;
        Some(FunctionName::whole(&function::stand_in(self.module, start)))
    }

    /// Whether a symbol really reaches `address`. A symbol with no size ends where the unwind table
    /// starts another function.
    fn extends_to(&self, symbol: &Symbol, address: ElfAddr) -> bool {
        symbol.is_sized
            || self
                .function_start(address)
                .is_none_or(|start| start <= symbol.addresses.start)
    }

    /// Returns the start of the function around `address`, according to the unwind table.
    fn function_start(&self, address: ElfAddr) -> Option<u64> {
        let read = || Cfi::of(self.files.executable.as_deref()?, ".eh_frame");
        let table = self.unwind_table.get_or_init(read).as_ref()?;
        Some(table.at(address.0)?.function.start)
    }

    fn symbols(&self) -> &Symbols<'a> {
        self.symbols.get_or_init(|| {
            let mut wanted = self.addresses.to_vec();
            // The PLT stub of an IFUNC is named after its resolver, so that symbol is needed too.
            if let Some(executable) = &self.files.executable {
                for &address in self.addresses {
                    if executable.is_plt(ElfAddr(address))
                        && let Some(PltTarget::Resolver(resolver)) =
                            executable.plt_target(ElfAddr(address))
                    {
                        wanted.push(resolver.0);
                    }
                }
            }
            wanted.sort_unstable();
            Symbols::around(
                self.files.main_files().chain(&self.files.symbols_only),
                &wanted,
            )
        })
    }

    fn plt_name(&self, executable: &ElfFile, address: ElfAddr) -> String {
        let target = match executable.plt_target(address) {
            Some(PltTarget::Symbol(name)) => Some(name),
            Some(PltTarget::Resolver(resolver)) => {
                self.symbols().at(resolver).map(|symbol| symbol.name)
            }
            None => None,
        };
        match target {
            Some(name) => format!("{}@plt", demangle(name)),
            None => "[plt]".to_owned(),
        }
    }
}

fn name_of_symbol(symbol: &[u8]) -> FunctionName {
    FunctionName {
        linkage_name: linkage_name(symbol).map(Into::into),
        ..FunctionName::whole(&demangle(symbol))
    }
}

/// Names the outermost frame, and adds that frame if there are none.
fn rename_outermost(frames: &mut Vec<DwarfFrame>, mut name: FunctionName) {
    let Some(outermost) = frames.last_mut() else {
        frames.push(DwarfFrame {
            function: Some(name),
            ..DwarfFrame::default()
        });
        return;
    };
    // The symbol has the better name, but only the debuginfo knows the declaration.
    if let Some(declared) = outermost.function.take() {
        name.file = declared.file;
        name.line = declared.line;
    }
    outermost.function = Some(name);
}

/// Prefixes the bare name of an inlined Rust function with its module, as its file name tells it.
///
/// With `debug = "line-tables-only"` such functions have no paths, so every `next` or `{closure#0}`
/// would look alike.
fn qualify_by_file(frame: &mut DwarfFrame) {
    if let Some(name) = &mut frame.function
        && !name.qualified
        && let Some(file) = &frame.file
        && let Some(stem) = file.spelling.strip_suffix(b".rs")
    {
        let module = path::components(stem)
            .rfind(|component| !matches!(*component, b"mod" | b"lib" | b"src"))
            .unwrap_or_default();
        name.text = format!("{}::{}", String::from_utf8_lossy(module), name.text).into();
    }
}

/// Returns a warning for each problem that was met in a module's DWARF.
pub fn describe(module: &Module, problems: Problems) -> impl Iterator<Item = String> {
    let name = module.name();
    let mut warnings = Vec::new();
    if let Some(error) = problems.damage {
        warnings.push(format!(
            "{name}: part of its debuginfo is damaged ({error}); rebuild it or fetch it again"
        ));
    }
    if let Some(dwo) = problems.missing_dwo {
        warnings.push(format!(
            "{name}: split debuginfo {dwo} is missing: lines are right, but inlined calls are not \
             known; pass the directory of the .dwo or .dwp files with --debug-dir"
        ));
    }
    if problems.is_inlined_too_deeply {
        warnings.push(format!(
            "{name}: calls are inlined more than {INLINE_DEPTH} deep; the outer ones are left out"
        ));
    }
    warnings.into_iter()
}
