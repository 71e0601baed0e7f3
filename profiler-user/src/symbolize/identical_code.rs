//! Warns of hot functions that the compiler or linker has merged by identical code folding.
//!
//! The debuginfo then has the lines of only one of the functions, which may never have been called.

use super::demangle::{demangle, is_mangled};
use crate::{
    elf::{ElfAddr, Symbol, Symbols},
    locate::DebugFiles,
};
use indexmap::IndexSet;
use lineheat_model::profile::{Module, function::brief, library};
use std::collections::BTreeMap;

/// Merged code is reported only if it has at least this share of the whole profile's cost.
const MIN_PERCENT: u128 = 5;
const MAX_NAMES: usize = 4;

pub struct AddressCost {
    pub address: u64,
    pub cost: u64,
}

/// Code that has several names.
struct SharedCode<'s, 'a> {
    symbols: &'s [Symbol<'a>],
    cost: u64,
}

/// Returns a warning for each piece of hot code that several functions share.
/// `sampled` is sorted by address, and `profile_cost` is the cost of all modules.
pub fn warnings(
    module: &Module,
    files: &DebugFiles,
    sampled: &[AddressCost],
    profile_cost: u64,
) -> Vec<String> {
    let is_significant =
        |cost: u64| cost != 0 && 100 * u128::from(cost) >= MIN_PERCENT * u128::from(profile_cost);
    let module_cost = sampled
        .iter()
        .map(|sampled| sampled.cost)
        .fold(0, u64::saturating_add);
    // System libraries give one function many names on purpose.
    if library::is_third_party(&module.path) || !is_significant(module_cost) {
        return Vec::new();
    }

    let addresses: Vec<u64> = sampled.iter().map(|sampled| sampled.address).collect();
    let all_symbols = Symbols::around(files.main_files(), &addresses);
    let mut by_start = BTreeMap::new();
    for &AddressCost { address, cost } in sampled {
        let symbols = all_symbols.all_at(ElfAddr(address));
        if symbols.len() > 1 {
            let start = symbols[0].addresses.start;
            let code = by_start
                .entry(start)
                .or_insert(SharedCode { symbols, cost: 0 });
            code.cost = code.cost.saturating_add(cost);
        }
    }

    let mut warnings = Vec::new();
    for code in by_start.values().filter(|code| is_significant(code.cost)) {
        let names = distinct_functions(code.symbols);
        if names.len() > 1 {
            warnings.push(warning(module, &names));
        }
    }
    warnings
}

fn warning(module: &Module, names: &[String]) -> String {
    let listed = names[..names.len().min(MAX_NAMES)].join(", ");
    let more = if names.len() > MAX_NAMES {
        " and others"
    } else {
        ""
    };
    format!(
        "{}: {listed}{more} share their code, so the cost of all is on the lines of one",
        module.name()
    )
}

/// Returns a name for each function in the source that `symbols` stand for.
/// All instances of a template count as one function, since they have the same lines.
fn distinct_functions(symbols: &[Symbol]) -> Vec<String> {
    let names: IndexSet<String> = symbols
        .iter()
        .filter(|symbol| symbol.is_sized && !is_alias(symbol))
        .map(|symbol| brief(&demangle(symbol.name)))
        .collect();
    names.into_iter().collect()
}

/// Whether a symbol is probably a deliberate alias. A statically linked C library gives most of its
/// functions a weak name and a reserved one.
fn is_alias(symbol: &Symbol) -> bool {
    !is_mangled(symbol.name) && (symbol.is_weak || symbol.name.starts_with(b"_"))
}
