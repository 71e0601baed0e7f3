//! Functions that share their code. The debuginfo then has the lines of just one, which may never have been called.

use super::demangle::{demangle, is_mangled};
use crate::{
    elf::{ElfAddr, Symbol, Symbols},
    locate::DebugFiles,
};
use indexmap::IndexSet;
use lineheat_model::profile::{Module, function::brief, library};
use std::collections::BTreeMap;

/// Of the whole profile, in percent.
const WORTH_A_WARNING: u128 = 5;
const MAX_NAMES: usize = 4;

/// `heat` has the sorted addresses of the module that were hit, and `whole` is that of all modules.
pub fn warnings(
    module: &Module,
    files: &DebugFiles,
    heat: &[(u64, u64)],
    whole: u64,
) -> Vec<String> {
    let matters =
        |heat: u64| heat != 0 && 100 * u128::from(heat) >= WORTH_A_WARNING * u128::from(whole);
    // The system's libraries have many names for one function, and mean the same by them.
    if library::is_third_party(&module.path)
        || !matters(heat.iter().fold(0, |sum, (_, one)| one.saturating_add(sum)))
    {
        return Vec::new();
    }
    let addresses = Vec::from_iter(heat.iter().map(|&(address, _)| address));
    let symbols = Symbols::around(
        files
            .executable
            .iter()
            .chain(&files.dwarf)
            .map(|file| &**file),
        &addresses,
    );
    let mut functions = BTreeMap::<u64, (u64, &[Symbol])>::new();
    for &(address, heat) in heat {
        if let names @ [first, _, ..] = symbols.all_at(ElfAddr(address)) {
            let (sum, _) = functions.entry(first.addresses.start).or_insert((0, names));
            *sum = sum.saturating_add(heat);
        }
    }
    let hot = functions.into_values().filter(|&(heat, _)| matters(heat));
    let warning = |names: Vec<String>| {
        let more = if names.len() > MAX_NAMES {
            " and others"
        } else {
            ""
        };
        format!(
            "{}: {}{more} share their code, so the cost of all is on the lines of one",
            module.name(),
            names[..names.len().min(MAX_NAMES)].join(", ")
        )
    };
    hot.map(|(_, symbols)| different_functions(symbols))
        .filter(|names| names.len() > 1)
        .map(warning)
        .collect()
}

/// Without aliases, and with one name for all instances of a template, since those have the same lines.
fn different_functions(symbols: &[Symbol]) -> Vec<String> {
    let own = symbols
        .iter()
        .filter(|symbol| symbol.is_sized && (is_mangled(symbol.name) || !symbol.is_weak));
    // A C library that is linked in has a reserved name beside each public one.
    let own = own.filter(|symbol| is_mangled(symbol.name) || !symbol.name.starts_with(b"_"));
    Vec::from_iter(IndexSet::<String>::from_iter(
        own.map(|symbol| brief(&demangle(symbol.name))),
    ))
}
