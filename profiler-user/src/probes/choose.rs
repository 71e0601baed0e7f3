//! Narrowing a pattern to one function, or saying why that cannot be done.

use super::{
    Catalog, Pattern,
    catalog::{Instance, Role, SourceFunction},
};
use crate::symbolize::demangle::demangle;
use anyhow::{Result, anyhow, bail};
use lineheat_analysis::query::own_code;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

const MAX_CANDIDATES: usize = 10;
const MAX_SUGGESTIONS: usize = 5;
const MIN_SIMILARITY: f64 = 0.8;

/// Returns the one function that `pattern` names. The error lists the candidates, or suggests
/// similar names.
pub fn choose<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Result<&'a SourceFunction> {
    let mut found = by_name(catalog, pattern);
    if found.is_empty() {
        found = by_symbol(catalog, pattern)?;
        if let [function] = found[..] {
            crate::console::note(&format!(
                "{pattern} runs the code of {}, so all calls of that count",
                function.path
            ));
        }
    }
    match found[..] {
        [] => Err(no_match(catalog, pattern, ", and --binary names a library")),
        [function] => Ok(function),
        // Libraries have a `run` and a `next` too, but the user almost always means their own
        // function.
        [own, other, ..] if !is_foreign(own) && is_foreign(other) => {
            log::info!(
                "{pattern} also matches library code, such as {}{}",
                other.path,
                other.place()
            );
            Ok(own)
        }
        ref several => bail!(
            "{pattern} matches {} functions; pass one of {}",
            several.len(),
            list(several)
        ),
    }
}

/// Returns the functions that `pattern` matches. A coroutine is replaced by its body.
fn by_name<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Vec<&'a SourceFunction> {
    let is_match = catalog.matcher(pattern);
    let mut coroutine_bodies = FxHashMap::default();
    for function in catalog.functions() {
        if function.role == Role::Resumed {
            coroutine_bodies.insert(&function.path, function);
        }
    }
    let matches = catalog.functions().filter(|function| is_match(function));
    let mut found = distinct(matches.map(|function| {
        coroutine_bodies
            .get(&function.path)
            .copied()
            .unwrap_or(function)
    }));
    // Outlined code is timed with its function, so it is a candidate only if nothing else matches.
    if found.iter().any(|function| function.role.owner().is_none()) {
        found.retain(|function| function.role.owner().is_none());
    }
    found
}

/// Returns the functions behind the symbol that `pattern` spells. This finds an alias, a function
/// that was folded into an identical one, and the choices of an ifunc.
pub fn by_symbol<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Result<Vec<&'a SourceFunction>> {
    let symbols = catalog.subject.symbols();
    let name = pattern.to_string();
    let Some(symbol) = symbols.iter().find(|symbol| demangle(symbol.name) == name) else {
        return Ok(Vec::new());
    };
    // An ifunc's code takes the address of each function that it may pick.
    let starts = if symbol.is_ifunc {
        let resolver = catalog.subject.elf.listing(symbol.addresses.clone());
        resolver
            .iter()
            .filter_map(|listed| Some(listed.data?.0))
            .collect()
    } else {
        vec![symbol.addresses.start]
    };
    let starts_there = |instance: &&Instance| {
        instance
            .ranges
            .first()
            .is_some_and(|range| starts.contains(&range.start))
    };
    let found = distinct(
        catalog
            .instances()
            .filter(starts_there)
            .map(|instance| &*instance.function),
    );
    if symbol.is_ifunc && found.len() > 1 {
        bail!(
            "{pattern} picks a function when it is loaded; pass one of {}",
            list(&found)
        );
    }
    Ok(found)
}

/// Returns the error for a pattern that matches nothing. `last_resort` is added to the advice if
/// there is no similar name to suggest.
pub fn no_match(catalog: &Catalog, pattern: &Pattern, last_resort: &str) -> anyhow::Error {
    let binary = &catalog.subject.module.path;
    let namesakes = distinct(
        catalog
            .functions()
            .filter(|function| pattern.matches_name(*function)),
    );
    let near = near_names(catalog, pattern);
    let remedy = if !namesakes.is_empty() {
        format!("did you mean {}?", list(&namesakes))
    } else if !near.is_empty() {
        format!("did you mean {}?", near.join(", "))
    } else {
        format!(
            "`lineheat probes {}` lists those it has{last_resort}",
            shell_words::quote(&binary.to_string())
        )
    };
    anyhow!("no function in {binary} matches {pattern}; {remedy}")
}

fn is_foreign(function: &SourceFunction) -> bool {
    function
        .source
        .as_ref()
        .is_none_or(|source| !own_code::may_be_own_path(source.path.as_bytes()))
}

/// Keeps one copy of each function in the source, and puts the user's own functions first.
fn distinct<'a>(functions: impl Iterator<Item = &'a SourceFunction>) -> Vec<&'a SourceFunction> {
    let mut found = BTreeMap::new();
    for function in functions {
        found
            .entry((is_foreign(function), function.identity()))
            .or_insert(function);
    }
    found.into_values().collect()
}

/// Spells each function as a pattern that picks it alone.
fn list(functions: &[&SourceFunction]) -> String {
    let spell = |function: &&SourceFunction| format!("{}{}", function.path, function.place());
    let shown = functions
        .iter()
        .take(MAX_CANDIDATES)
        .map(spell)
        .collect::<Vec<_>>()
        .join(", ");
    match functions.len().saturating_sub(MAX_CANDIDATES) {
        0 => shown,
        more => format!("{shown} and {more} more, which `lineheat probes` lists"),
    }
}

/// Returns the function names that are most similar to the name in `pattern`.
fn near_names<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Vec<&'a str> {
    let wanted = pattern
        .name()
        .rsplit("::")
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let names: BTreeSet<&str> = catalog
        .functions()
        .map(|function| function.identity().name)
        .collect();
    let rated = names
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&wanted, &name.to_lowercase()), name));
    let mut near: Vec<(f64, &str)> = rated
        .filter(|&(similarity, _)| similarity >= MIN_SIMILARITY)
        .collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    near.into_iter()
        .take(MAX_SUGGESTIONS)
        .map(|(_, name)| name)
        .collect()
}
