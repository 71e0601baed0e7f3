//! Finds the first line of an async function in a program that has only line tables.
//!
//! Such debuginfo calls each async function `{async_fn#0}`, with no path. But the function that polls
//! it is generic over its type, and so has the path in its name.

use super::{catalog::Scope, functions::Functions, names};
use crate::{
    code::Transfer,
    elf::{ElfAddr, ElfFile, Symbol},
    symbolize::{
        demangle::demangle,
        dwarf::{DwarfFrame, FunctionName},
    },
};
use bstr::ByteSlice;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// One copy of the code of an async function.
struct Body<'a> {
    /// The path of the function's coroutine type.
    coroutine: &'a str,
    /// The first address of each range of the code.
    starts: Vec<u64>,
    /// The number of functions that this copy is inlined into.
    depth: usize,
}

/// Returns the first line of those `wanted` coroutine types whose code can be found.
pub fn find<'w>(
    program: &ElfFile,
    functions: &Functions,
    wanted: &FxHashSet<&'w str>,
) -> FxHashMap<&'w str, DwarfFrame> {
    let mut found = FxHashMap::default();
    if wanted.is_empty() {
        return found;
    }
    let search = Search {
        program,
        functions,
        wanted,
    };
    let scopes = functions.catalog.scopes();
    let mut bodies: Vec<_> = scopes
        .filter_map(|scope| {
            search
                .inlined_body(scope)
                .or_else(|| search.called_body(scope))
        })
        .collect();
    bodies.extend(search.named_bodies());
    // An inlined copy comes first, because its own calls can be mistaken for calls of the function.
    bodies.sort_by_key(|body| body.depth == 0);

    let mut addresses: Vec<u64> = bodies
        .iter()
        .flat_map(|body| &body.starts)
        .copied()
        .collect();
    addresses.sort_unstable();
    addresses.dedup();
    let frames = functions.catalog.info.frames(&addresses);
    for body in &bodies {
        let frame_at = |start: &u64| {
            let frames = &frames[addresses.binary_search(start).ok()?];
            frames.iter().rev().nth(body.depth)
        };
        let lines = body.starts.iter().filter_map(frame_at);
        if let Some(first) = lines
            .filter(|frame| frame.line != 0)
            .min_by_key(|frame| frame.line)
        {
            let named = || search.named(body, first.clone());
            found.entry(body.coroutine).or_insert_with(named);
        }
    }
    found
}

struct Search<'s, 'c, 'a, 'w> {
    program: &'s ElfFile,
    functions: &'s Functions<'c, 'a>,
    wanted: &'s FxHashSet<&'w str>,
}

impl<'a, 'w> Search<'_, '_, 'a, 'w> {
    /// Returns the wanted coroutine that a function is generic over.
    fn polled_by(&self, caller: &Scope<'a>) -> Option<&'w str> {
        let name = self.functions.catalog.name_of(caller);
        // An async function polls other coroutines than those in its generic arguments.
        if name.starts_with("{async_") {
            return None;
        }
        self.wanted
            .get(names::first_coroutine(name.text())?)
            .copied()
    }

    fn is_body_of(&self, scope: &Scope<'a>, coroutine: &str) -> bool {
        let body = names::body_of(names::last_segment(coroutine));
        self.functions.catalog.name_of(scope).starts_with(&body)
    }

    fn inlined_body(&self, scope: &Scope<'a>) -> Option<Body<'w>> {
        let catalog = self.functions.catalog;
        let caller = catalog.caller_of(scope)?;
        if !catalog.name_of(scope).starts_with("{async_") {
            return None;
        }
        let coroutine = self.polled_by(caller)?;
        let ranges = catalog.code_of(scope.die)?.ranges;
        let callers = std::iter::successors(Some(caller), |&inner| catalog.caller_of(inner));
        self.is_body_of(scope, coroutine).then(|| Body {
            coroutine,
            starts: ranges.iter().map(|range| range.start).collect(),
            depth: callers.count(),
        })
    }

    fn called_body(&self, caller: &Scope<'a>) -> Option<Body<'w>> {
        let catalog = self.functions.catalog;
        let name = catalog.name_of(caller);
        if !name.starts_with("poll<") && !name.starts_with("{closure#") {
            return None;
        }
        let coroutine = self.polled_by(caller)?;
        let ranges = catalog.code_of(caller.die)?.ranges;
        let decoded = ranges
            .iter()
            .filter_map(|range| self.program.instructions_in(range));
        let start = decoded.flatten().find_map(|instruction| {
            let (Transfer::Call(Some(target)) | Transfer::Jump(target)) = instruction.transfer
            else {
                return None;
            };
            let called = self.functions.scope_at(target)?;
            self.is_body_of(called, coroutine).then_some(target)
        })?;
        Some(Body {
            coroutine,
            starts: vec![start],
            depth: 0,
        })
    }

    /// Finds async functions by their symbols, for code whose callers the line tables do not name.
    fn named_bodies(&self) -> Vec<Body<'w>> {
        let mut by_function = FxHashMap::default();
        for &coroutine in self.wanted {
            if let Some(function) = coroutine.strip_suffix("::{async_fn_env#0}") {
                by_function.insert(function, coroutine);
            }
        }
        let symbols: Vec<_> = self.functions.symbols.iter().collect();
        let body_of = |symbol: &&Symbol| {
            let is_closure =
                symbol.name.starts_with(b"_RNC") || symbol.name.contains_str("closure");
            let path = is_closure.then(|| names::plain_path(&demangle(symbol.name)))?;
            let function = path
                .strip_suffix("::{{closure}}")
                .or(path.strip_suffix("::{closure#0}"))?;
            Some(Body {
                coroutine: by_function.get(function)?,
                starts: vec![symbol.addresses.start],
                depth: 0,
            })
        };
        symbols.par_iter().filter_map(body_of).collect()
    }

    /// Completes a bare name. A real function gets its symbol, as it does from the symbolizer.
    fn named(&self, body: &Body, mut frame: DwarfFrame) -> DwarfFrame {
        if frame.function.as_ref().is_some_and(|name| name.qualified) {
            return frame;
        }
        let symbol = self.functions.symbols.at(ElfAddr(body.starts[0]));
        let name = match symbol {
            Some(symbol) if body.depth == 0 => demangle(symbol.name),
            _ => names::future_name(body.coroutine),
        };
        frame.function = Some(FunctionName::whole(&name));
        frame
    }
}
