//! Tells where unwinding can stop when whole stacks are not wanted.
//!
//! An allocation is attributed to the innermost frame outside the allocator and the standard
//! libraries. So the frames beyond a function whose symbol shows that it is no such wrapper are not
//! needed. The debuginfo decides later which line is the allocation site.

use crate::{elf::ElfFile, process::Code};
use lineheat_model::profile::{LocationId, ModuleId, Profile, library};
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct WrapperFilter {
    /// The functions of each module that are certainly not wrappers.
    functions: FxHashMap<ModuleId, Vec<Range<u64>>>,
    /// The answers so far.
    known: FxHashMap<LocationId, bool>,
}

impl WrapperFilter {
    /// Whether the callers of this location are not needed to find the allocation site.
    pub fn can_stop_at(&mut self, code: &Code, location: LocationId, profile: &Profile) -> bool {
        *self.known.entry(location).or_insert_with(|| {
            let location = &profile.locations[location];
            let (Some(elf), Some(address)) = (code.elf(), location.address) else {
                return true;
            };
            let functions = self.functions.entry(location.module).or_insert_with(|| {
                if library::is_runtime(&profile.modules[location.module]) || elf.was_rewritten() {
                    Vec::new()
                } else {
                    non_wrapper_functions(elf)
                }
            });
            let started = functions.partition_point(|function| function.start <= address.0);
            functions[..started]
                .last()
                .is_some_and(|function| function.contains(&address.0))
        })
    }
}

/// Returns the functions that are certainly not wrappers, sorted by address. A static program has
/// none, since its C library's names look like any other.
fn non_wrapper_functions(elf: &ElfFile) -> Vec<Range<u64>> {
    let object = elf
        .object()
        .ok()
        .filter(|_| !elf.dependencies().needed.is_empty());
    let symbols = object
        .iter()
        .flat_map(|object| object.symbols().chain(object.dynamic_symbols()));
    let mut functions: Vec<_> = symbols
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() != 0)
        .filter(|symbol| {
            symbol
                .name_bytes()
                .is_ok_and(|name| !library::may_be_wrapper(name))
        })
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect();
    functions.sort_unstable_by_key(|function| function.start);
    functions
}
