//! Where a stack can end without `-g`: at code whose symbol shows that it is no wrapper of the allocator.
//! The debuginfo settles later which line requested the memory.

use crate::{elf::ElfFile, process::Code};
use lineheat_model::profile::{LocationId, ModuleId, Profile, library};
use object::{Object, ObjectSymbol, SymbolKind};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Default)]
pub struct PlainCode {
    functions: FxHashMap<ModuleId, Vec<Range<u64>>>,
    known: FxHashMap<LocationId, bool>,
}

impl PlainCode {
    pub fn holds(&mut self, code: &Code, location: LocationId, profile: &Profile) -> bool {
        *self.known.entry(location).or_insert_with(|| {
            let location = &profile.locations[location];
            let (Some(elf), Some(address)) = (code.elf(), location.address) else {
                return true;
            };
            let is_runtime =
                library::is_runtime(&profile.modules[location.module]) || elf.was_rewritten();
            let find = || {
                if is_runtime {
                    Vec::new()
                } else {
                    plain_functions(elf)
                }
            };
            let functions = self.functions.entry(location.module).or_insert_with(find);
            let before =
                &functions[..functions.partition_point(|function| function.start <= address.0)];
            before
                .last()
                .is_some_and(|function| function.contains(&address.0))
        })
    }
}

/// Sorted. A static program has none, since its C library's names look like any other.
fn plain_functions(elf: &ElfFile) -> Vec<Range<u64>> {
    let object = elf
        .object()
        .ok()
        .filter(|_| !elf.dependencies().needed.is_empty());
    let symbols = object
        .iter()
        .flat_map(|object| object.symbols().chain(object.dynamic_symbols()));
    let plain = symbols.filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() != 0);
    let plain = plain.filter(|symbol| {
        symbol
            .name_bytes()
            .is_ok_and(|name| !library::may_be_wrapper(name))
    });
    let mut functions: Vec<_> = plain
        .map(|symbol| symbol.address()..symbol.address().saturating_add(symbol.size()))
        .collect();
    functions.sort_unstable_by_key(|function| function.start);
    functions
}
