//! Narrowing a pattern to one function, or saying why that cannot be done.

use super::{
    Catalog, Pattern,
    catalog::{Function, Instance, Role},
};
use crate::symbolize::demangle::demangle;
use anyhow::{Result, anyhow, bail};
use lineheat_analysis::query::own_code;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

const MAX_CANDIDATES: usize = 10;
const MAX_SUGGESTIONS: usize = 5;
const MIN_SIMILARITY: f64 = 0.8;

pub fn choose<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Result<&'a Function> {
    let is_match = catalog.matcher(pattern);
    let resumed = FxHashMap::from_iter(
        catalog
            .functions()
            .filter(|body| body.role == Role::Resumed)
            .map(|body| (&body.path, body)),
    );
    let body = |function: &'a Function| resumed.get(&function.path).copied().unwrap_or(function);
    let mut found = distinct(
        catalog
            .functions()
            .filter(|function| is_match(function))
            .map(body),
    );
    if found.iter().any(|function| function.role.owner().is_none()) {
        found.retain(|function| function.role.owner().is_none());
    }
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
        // Rust's library has a `run` and a `next` of its own, and few mean those.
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

/// The function that has the name only as an alias, or that took the place of an equal one.
pub fn by_symbol<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Result<Vec<&'a Function>> {
    let symbols = catalog.subject.symbols();
    let name = pattern.to_string();
    let Some(symbol) = symbols.iter().find(|symbol| demangle(symbol.name) == name) else {
        return Ok(Vec::new());
    };
    // An ifunc's code takes the address of each function that it may pick.
    let starts = match symbol.is_ifunc {
        true => catalog
            .subject
            .elf
            .listing(symbol.addresses.clone())
            .iter()
            .filter_map(|listed| Some(listed.data?.0))
            .collect(),
        false => vec![symbol.addresses.start],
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

/// `last_resort` ends the remedy where no name is near.
pub fn no_match(catalog: &Catalog, pattern: &Pattern, last_resort: &str) -> anyhow::Error {
    let binary = &catalog.subject.module.path;
    let namesakes = distinct(
        catalog
            .functions()
            .filter(|function| pattern.matches_name(function)),
    );
    let remedy = match near_names(catalog, pattern) {
        _ if !namesakes.is_empty() => format!("did you mean {}?", list(&namesakes)),
        near if !near.is_empty() => format!("did you mean {}?", near.join(", ")),
        _ => format!(
            "`lineheat probes {}` lists those it has{last_resort}",
            shell_words::quote(&binary.to_string())
        ),
    };
    anyhow!("no function in {binary} matches {pattern}; {remedy}")
}

fn is_foreign(function: &Function) -> bool {
    function
        .source
        .as_ref()
        .is_none_or(|source| !own_code::may_be_own_path(source.path.as_bytes()))
}

/// One for each function in the source, the user's own first.
fn distinct<'a>(functions: impl Iterator<Item = &'a Function>) -> Vec<&'a Function> {
    let mut found = BTreeMap::new();
    for function in functions {
        found
            .entry((is_foreign(function), function.identity()))
            .or_insert(function);
    }
    found.into_values().collect()
}

fn list(functions: &[&Function]) -> String {
    let spell = |function: &&Function| format!("{}{}", function.path, function.place());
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

fn near_names<'a>(catalog: &'a Catalog, pattern: &Pattern) -> Vec<&'a str> {
    let wanted = pattern
        .name
        .rsplit("::")
        .next()
        .unwrap_or_default()
        .to_lowercase();
    let names: BTreeSet<&str> = catalog
        .functions()
        .map(|function| function.identity().2)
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
