//! Listing probe points for `lineheat probes`, in the spelling of SystemTap's `stap -L`.

use super::{
    Catalog, Query,
    body::Body,
    catalog::{Identity, Instance, Source, SourceFunction, Unit},
    choose::{by_symbol, no_match},
    tables::Pointers,
};
use crate::code::Transfer;
use anyhow::{Result, anyhow, ensure};
use lineheat_model::profile::wildcard;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

/// Returns the points in sorted order, without the `process("…").` that each starts with.
pub fn list(catalog: &Catalog, query: &Query) -> Result<Vec<String>> {
    let is_match = catalog.matcher(&query.pattern);
    if !catalog
        .instances()
        .any(|instance| is_match(&instance.function))
    {
        return Err(match by_symbol(catalog, &query.pattern)?[..] {
            [other, ..] => {
                anyhow!(
                    "{} has no code of its own; it runs that of {}, so pass that",
                    query.pattern,
                    other.path
                )
            }
            [] => no_match(catalog, &query.pattern, ""),
        });
    }
    let hosts = || {
        catalog
            .instances()
            .filter_map(|host| Some((host.ranges.first()?.start, &*host.function)))
    };
    let lister = Lister {
        catalog,
        query,
        is_match: &is_match,
        by_address: hosts().collect(),
        callable: hosts().map(|(_, function)| function.identity()).collect(),
        pointers: Pointers::of(&catalog.subject.elf),
    };
    let mut points: Vec<String> = catalog
        .units
        .par_iter()
        .flat_map_iter(|unit| lister.points_in(unit))
        .collect();
    points.par_sort_unstable();
    points.dedup();
    ensure!(
        !points.is_empty(),
        "{} has no probe point of that kind; end the probe with .* to see all",
        query.pattern
    );
    Ok(points)
}

struct Lister<'a> {
    catalog: &'a Catalog<'a>,
    query: &'a Query,
    is_match: &'a (dyn Fn(&SourceFunction) -> bool + Sync),
    /// The functions by the addresses of their entry points.
    by_address: FxHashMap<u64, &'a SourceFunction>,
    /// The identities of the functions that have a copy that is not inlined.
    callable: FxHashSet<Identity<'a>>,
    pointers: Pointers<'a>,
}

impl Lister<'_> {
    fn wants(&self, kind: &str) -> bool {
        wildcard(&self.query.kinds, kind)
    }

    fn points_in(&self, unit: &Unit) -> FxHashSet<String> {
        let mut points = FxHashSet::default();
        for instance in &unit.instances {
            if instance.is_continuation {
                continue;
            }
            if let Some(parent) = instance.parent {
                points.extend(
                    self.callee_point(&unit.instances[parent].function, &instance.function),
                );
            }
            if (self.is_match)(&instance.function) {
                points.extend(self.own_points(instance));
            }
        }
        if self.wants("callee") {
            // Asking for every function makes each instruction belong to its innermost one, which
            // is the caller.
            let has_match = unit
                .instances
                .iter()
                .any(|instance| (self.is_match)(&instance.function));
            for body in Body::all_in(self.catalog, unit, |_| has_match)
                .iter()
                .flatten()
            {
                points.extend(self.called_from(body));
            }
        }
        if self.query.statements && self.wants("statement") {
            points.extend(self.statements_in(unit));
        }
        points
    }

    /// Returns the `call` and `return` points of an out-of-line copy. An inlined copy has an `inline`
    /// point, but only if the function has no out-of-line copy.
    fn own_points(&self, instance: &Instance) -> impl Iterator<Item = String> {
        let function = &*instance.function;
        let kinds: &[&str] = match instance.parent {
            None => &["call", "return"],
            Some(_) if self.callable.contains(&function.identity()) => &[],
            Some(_) => &["inline"],
        };
        kinds.iter().filter(|kind| self.wants(kind)).map(|kind| {
            format!(
                "function({}).{kind}{}",
                quoted(function),
                function.arguments
            )
        })
    }

    fn callee_point(&self, caller: &SourceFunction, callee: &SourceFunction) -> Option<String> {
        let is_wanted = self.wants("callee")
            && (self.is_match)(caller)
            && self.query.callees.fit(callee).is_some();
        is_wanted.then(|| {
            format!(
                "function({}).callee({}){}",
                quoted(caller),
                quoted(callee),
                callee.arguments
            )
        })
    }

    /// Returns the `callee` points of the calls and tail calls in `body` whose target is known.
    fn called_from(&self, body: &Body) -> impl Iterator<Item = String> {
        body.instructions
            .iter()
            .zip(&body.line_info)
            .filter_map(move |(instruction, info)| {
                let target = match instruction.transfer {
                    Transfer::Call(Some(target)) => target,
                    Transfer::Jump(target) if body.index_at(target).is_none() => target,
                    Transfer::Call(None) | Transfer::Indirect => {
                        self.pointers.at(instruction.reference?)?
                    }
                    _ => return None,
                };
                let copy = info.line().map_or(body.host, |line| body.lines[line].copy);
                let caller = &body.unit.instances[copy];
                self.callee_point(&caller.function, self.by_address.get(&target)?)
            })
    }

    fn statements_in(&self, unit: &Unit) -> Vec<String> {
        let mut points = Vec::new();
        for body in Body::all_in(self.catalog, unit, self.is_match)
            .iter()
            .flatten()
        {
            let lines = body
                .lines
                .iter()
                .filter(|line| self.query.statement_line.is_none_or(|n| n == line.number));
            points.extend(lines.map(|line| {
                let function = &unit.instances[line.copy].function;
                let file = Source::new(&line.file, &unit.build_directory);
                format!(
                    "statement(\"{}@{}:{}\"){}",
                    function.name, file.shown, line.number, function.arguments
                )
            }));
        }
        points
    }
}

fn quoted(function: &SourceFunction) -> String {
    format!("\"{}{}\"", function.name, function.place())
}
