//! Where the probes go in one file, by the functions that it defines.

use super::instructions;
use crate::{
    elf::{ElfAddr, ElfFile},
    kernel::uprobe::Point,
};
use lineheat_records::heap::{
    kind,
    role::{CALLOC, FREE, MALLOC, MEMALIGN, NEW, NEW_EXIT, POSIX_MEMALIGN, REALLOC, REALLOCARRAY},
};
use object::{Architecture, Object, ObjectSymbol, SymbolFlags, elf};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

const NATIVE: Architecture = if cfg!(target_arch = "aarch64") { Architecture::Aarch64 } else { Architecture::X86_64 };

/// What allocators put before the names in [`FUNCTIONS`]: jemalloc, Rust's jemalloc, mimalloc and tcmalloc.
const PREFIXES: [&str; 5] = ["", "je_", "_rjem_", "mi_", "tc_"];

const FUNCTIONS: [(u64, &[&str]); 7] = [
    (FREE, &["free", "free_sized", "free_aligned_sized", "dallocx", "sdallocx"]),
    (MALLOC, &["malloc", "valloc", "pvalloc", "mallocx"]),
    (CALLOC, &["calloc"]),
    (MEMALIGN, &["memalign", "aligned_alloc"]),
    (POSIX_MEMALIGN, &["posix_memalign"]),
    (REALLOC, &["realloc", "rallocx"]),
    (REALLOCARRAY, &["reallocarray"]),
];

/// mimalloc's own, which Rust programs call. They take the same first arguments as those above.
const MIMALLOC: [(u64, &[&str]); 3] = [
    (MALLOC, &["mi_zalloc", "mi_malloc_small", "mi_zalloc_small", "mi_malloc_aligned", "mi_zalloc_aligned"]),
    (CALLOC, &["mi_mallocn", "mi_calloc_aligned"]),
    (REALLOC, &["mi_rezalloc", "mi_realloc_aligned", "mi_rezalloc_aligned"]),
];

/// These mark the allocators whose `operator new` does not go through `malloc`.
const HAVE_OWN_NEW: [&str; 4] = ["mallocx", "je_mallocx", "mi_malloc", "tc_malloc"];
const NEW_PREFIXES: [&str; 2] = ["_Znwm", "_Znam"];
const DELETE_PREFIXES: [&str; 2] = ["_ZdlPv", "_ZdaPv"];

#[derive(Default)]
pub struct Plan {
    /// Frees come first, so that no block looks leaked while the probes are being placed.
    pub entries: Vec<Point>,
    pub returns: Vec<Point>,
    /// After a fork and before an exec, which a child passes before it has probes of its own.
    pub child_gates: Vec<Point>,
    pub loader_gates: Vec<Point>,
}

impl Plan {
    pub fn of(elf: &ElfFile) -> Self {
        let functions = Functions::of(elf);
        let point = |address: ElfAddr, cookie| Some(Point { offset: elf.segments.offset_of(address)?, cookie });
        let mut plan = Self::default();
        let mut probed = FxHashSet::default();
        for (role, code) in functions.of_allocators() {
            let Some(entry) = instructions::cheapest_entry(elf, ElfAddr(code.start), role != FREE) else {
                continue;
            };
            // Functions have many names.
            if !probed.insert(entry) {
                continue;
            }
            plan.entries.extend(point(entry, role));
            match role {
                FREE => {}
                NEW => {
                    let exits = instructions::exits(elf, code, |name| functions.0.get(name).cloned());
                    let exits = exits.into_iter().filter(|&exit| probed.insert(exit));
                    plan.entries.extend(exits.filter_map(|exit| point(exit, NEW_EXIT)));
                }
                _ => plan.returns.extend(point(entry, role)),
            }
        }

        let gate = |address, kind: u32| point(instructions::cheapest_entry(elf, address, false)?, kind.into());
        let at_entry = |name, kind| gate(ElfAddr(functions.named(name)?.start), kind);
        // Shells allocate between vfork and exec.
        let forks = [functions.named("_Fork").or(functions.named("fork")), functions.named("vfork")];
        let forked = forks.into_iter().flatten().flat_map(|code| instructions::after_system_calls(elf, code));
        plan.child_gates.extend(forked.filter_map(|address| gate(address, kind::FORKED)));
        plan.child_gates.extend(at_entry("execve", kind::EXECUTING));
        // The loader calls it for debuggers' sake.
        plan.loader_gates.extend(at_entry("_dl_debug_state", kind::LOADED));
        plan
    }

    pub fn has_allocator(&self) -> bool {
        !self.returns.is_empty()
    }
}

/// The functions that may matter, by name.
struct Functions<'a>(FxHashMap<&'a [u8], Range<u64>>);

impl<'a> Functions<'a> {
    fn of(file: &'a ElfFile) -> Self {
        let mut functions = FxHashMap::default();
        let object = file.object().ok().filter(|_| file.architecture == NATIVE && !file.was_rewritten());
        // Local symbols come first in a table, so a global one of the same name wins.
        for symbol in object.iter().flat_map(|object| object.symbols().chain(object.dynamic_symbols())) {
            let is_function =
                matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info & 0xf == elf::STT_FUNC);
            let name = symbol.name_bytes().unwrap_or_default();
            // Nearly all of a large program's names are in namespaces.
            if is_function && !symbol.is_undefined() && !name.starts_with(b"_ZN") && !name.starts_with(b"_R") {
                functions.insert(name, symbol.address()..symbol.address().saturating_add(symbol.size()));
            }
        }
        Self(functions)
    }

    fn named(&self, name: &str) -> Option<Range<u64>> {
        self.0.get(name.as_bytes()).cloned()
    }

    /// Each with its role, frees first.
    fn of_allocators(&self) -> Vec<(u64, Range<u64>)> {
        let mut found = Vec::new();
        let mut add = |prefix: &str, table: &[(u64, &[&str])]| {
            for &(role, names) in table {
                found.extend(names.iter().filter_map(|name| Some((role, self.named(&format!("{prefix}{name}"))?))));
            }
        };
        // Alone, such a name may mean anything.
        let has = |prefix, names: &[&str]| names.iter().any(|name| self.named(&format!("{prefix}{name}")).is_some());
        for prefix in PREFIXES {
            let allocates = FUNCTIONS.iter().any(|&(role, names)| role != FREE && has(prefix, names));
            let is_mimalloc = prefix == "mi_" && MIMALLOC.iter().any(|(_, names)| has("", names));
            if has(prefix, FUNCTIONS[0].1) && (allocates || is_mimalloc) {
                add(prefix, &FUNCTIONS);
                add("", if is_mimalloc { &MIMALLOC } else { &[] });
            }
        }
        if has("", &HAVE_OWN_NEW) {
            // A suffix marks a part that the compiler split off, and `Pv` after the size placement `new`.
            let whole = self.0.iter().filter(|(name, _)| !name.contains(&b'.') && !name.ends_with(b"mPv"));
            for (name, code) in whole.filter(|(name, _)| !name.ends_with(b"PvS_")) {
                let is_among = |prefixes: [&str; 2]| prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()));
                found.extend(is_among(NEW_PREFIXES).then(|| (NEW, code.clone())));
                found.extend(is_among(DELETE_PREFIXES).then(|| (FREE, code.clone())));
            }
        }
        // Code that is both `malloc` and `new` may throw.
        found.sort_by_key(|&(role, _)| (role != FREE, role != NEW));
        found
    }
}
