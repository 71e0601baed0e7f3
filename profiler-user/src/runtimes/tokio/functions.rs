//! Finds the code of tokio's own functions.
//!
//! Real functions are found by their symbols, and inlined ones by their names and the files that
//! call them. Neither way needs more debuginfo than line tables.

use super::{
    catalog::{Catalog, Scope},
    names,
};
use crate::{
    elf::{ElfAddr, Symbols},
    symbolize::{demangle::demangle, dwarf::lines},
};
use bstr::ByteSlice;
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Both mangling schemes name a function's module within this many bytes of the symbol's start.
const MODULE_BYTES: usize = 64;
const PARKING: [&str; 4] = ["park", "park_timeout", "park_yield", "park_internal"];

/// What one of tokio's functions does.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The function in a task's vtable that polls the task.
    Poll,
    /// The function that does the work of [`Purpose::Poll`].
    PollHarness,
    /// The function that ends a task's last poll, and wakes the task that joins it.
    Complete,
    /// The function that allocates a task.
    NewTask,
    Wake,
    WakeRoot,
    /// A waker's function that is generic over the thing that it wakes.
    WakeGeneric,
    Park,
    /// The main loop of a thread of the blocking pool.
    RunPool,
    BlockOn,
}

/// One copy of one of tokio's functions.
pub struct Function<'c, 'a> {
    pub purpose: Purpose,
    /// The addresses, in ascending order. There is at least one range.
    pub ranges: Vec<Range<u64>>,
    /// With only line tables, a real function has no entry unless something is inlined into it.
    pub scope: Option<&'c Scope<'a>>,
}

impl Function<'_, '_> {
    pub fn start(&self) -> u64 {
        self.ranges[0].start
    }
}

pub struct Functions<'c, 'a> {
    pub catalog: &'c Catalog<'c, 'a>,
    pub symbols: Symbols<'a>,
    /// The entry of each real function, by its first address.
    real: FxHashMap<u64, &'c Scope<'a>>,
    known: Vec<Function<'c, 'a>>,
}

impl<'c, 'a> Functions<'c, 'a> {
    pub fn new(catalog: &'c Catalog<'c, 'a>, symbols: Symbols<'a>) -> Self {
        let scopes = catalog.indexes.iter().flat_map(|index| &index.scopes);
        let real: FxHashMap<_, _> = scopes
            .filter_map(|scope| Some((scope.start?, scope)))
            .collect();
        let all_symbols: Vec<_> = symbols.iter().filter(|symbol| symbol.is_sized).collect();
        let mut known: Vec<_> = all_symbols
            .par_iter()
            .filter_map(|symbol| {
                Some(Function {
                    purpose: purpose_of_symbol(symbol.name)?,
                    ranges: vec![symbol.addresses.clone()],
                    scope: real.get(&symbol.addresses.start).copied(),
                })
            })
            .collect();
        // Functions with identical code are merged, and keep all their symbols.
        known.dedup_by(|one, other| one.purpose == other.purpose && one.ranges == other.ranges);
        known.par_extend(catalog.scopes().filter_map(|scope| inlined(catalog, scope)));
        Self {
            catalog,
            symbols,
            real,
            known,
        }
    }

    pub fn with(&self, purpose: Purpose) -> impl Iterator<Item = &Function<'c, 'a>> {
        let all = self.known.iter();
        all.filter(move |function| function.purpose == purpose)
    }

    /// Returns the addresses of the real function around `address`.
    pub fn around(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.symbols.at(ElfAddr(address))?;
        symbol.is_sized.then(|| symbol.addresses.clone())
    }

    /// Returns the purpose of the real function around `address`.
    pub fn purpose_at(&self, address: u64) -> Option<Purpose> {
        let mut aliases = self.symbols.all_at(ElfAddr(address)).iter();
        aliases.find_map(|symbol| purpose_of_symbol(symbol.name))
    }

    /// Returns the entry of the real function that starts at `start`.
    pub fn scope_at(&self, start: u64) -> Option<&'c Scope<'a>> {
        self.real.get(&start).copied()
    }

    pub fn generic_arguments(&self, scope: Option<&Scope<'a>>) -> Option<&'a str> {
        names::generic_arguments(self.catalog.name_of(scope?).text())
    }
}

/// Whether the generic arguments of a task's function are those of a `spawn_blocking` closure.
/// tokio starts its workers in that way too.
pub fn is_blocking(generic_arguments: &str) -> bool {
    generic_arguments.ends_with("::BlockingSchedule")
}

fn purpose_of_symbol(symbol: &[u8]) -> Option<Purpose> {
    let start = &symbol[..symbol.len().min(MODULE_BYTES)];
    if !start.contains_str("5tokio7runtime") && !start.contains_str("5tokio4util4wake") {
        return None;
    }
    let path = names::plain_path(&demangle(symbol));
    if let Some("wake_arc_raw" | "wake_by_ref_arc_raw") = path.strip_prefix("tokio::util::wake::") {
        return Some(Purpose::WakeGeneric);
    }
    let path = path.strip_prefix("tokio::runtime::")?;
    let name = names::last_segment(path);
    Some(match path {
        "task::raw::poll" => Purpose::Poll,
        "task::harness::Harness::poll" => Purpose::PollHarness,
        "task::harness::Harness::complete" => Purpose::Complete,
        "task::core::Cell::new" => Purpose::NewTask,
        "task::waker::wake_by_val" | "task::waker::wake_by_ref" => Purpose::Wake,
        "scheduler::current_thread::wake_by_val" | "scheduler::current_thread::wake_by_ref" => {
            Purpose::WakeRoot
        }
        "blocking::pool::Inner::run" => Purpose::RunPool,
        _ if name == "run_worker" && path.starts_with("blocking::") => Purpose::RunPool,
        _ if name == "block_on" => Purpose::BlockOn,
        _ if PARKING.contains(&name) => Purpose::Park,
        _ => return None,
    })
}

fn inlined<'c, 'a>(catalog: &Catalog<'_, 'a>, scope: &'c Scope<'a>) -> Option<Function<'c, 'a>> {
    if !scope.is_inlined() {
        return None;
    }
    let name = catalog.name_of(scope);
    let purpose = if name.starts_with("block_on<") {
        Purpose::BlockOn
    } else if name.starts_with("park") && PARKING.contains(&name.text()) {
        Purpose::Park
    } else if name.starts_with("run") && name.text() == "run" {
        Purpose::RunPool
    } else if name.starts_with("new<") && has_scheduler(name.text()) {
        Purpose::NewTask
    } else {
        return None;
    };
    let caller = match purpose {
        Purpose::RunPool => "/src/runtime/blocking/pool.rs",
        Purpose::NewTask => "/src/runtime/task/raw.rs",
        _ => "/src/runtime/",
    };
    let code = catalog.code_of(scope.die)?;
    let file = lines::file_name(catalog.unit(scope.die.unit)?, code.call_file?)?.spelling;
    let crate_directory = &file[..file.rfind(caller)?];
    let is_in_tokio = crate_directory
        .rsplit_str("/")
        .next()?
        .starts_with(b"tokio");
    (is_in_tokio && !code.ranges.is_empty()).then_some(Function {
        purpose,
        ranges: code.ranges,
        scope: Some(scope),
    })
}

/// Whether the generic arguments in a name go on to a scheduler, as those of a task do.
fn has_scheduler(name: &str) -> bool {
    name.contains(", alloc::sync::Arc<tokio::")
}
