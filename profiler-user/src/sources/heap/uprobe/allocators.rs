//! Where the probes go in one file, by the functions that it defines.

use super::{
    super::definitions::{Definitions, Kind},
    exits,
};
use crate::{
    code::Handling,
    elf::{ElfAddr, ElfFile},
    kernel::uprobe::Point,
    sources::instructions,
};
use lineheat_records::{
    allocators::role,
    heap::{MMAP, RUST_REALLOC, STEPPED, kind},
};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Plan {
    /// Frees come first, so that no block looks leaked while the probes are being placed.
    pub entries: Vec<Point>,
    /// Where calls are about to return. A return probe would change the target's stack, which can kill it.
    pub exits: Vec<Point>,
    /// After a fork and before an exec, which a child passes before it has probes of its own.
    pub child_gates: Vec<Point>,
    pub loader_gates: Vec<Point>,
    /// Whether the compiler may have inlined the allocator.
    pub is_rusts: bool,
}

impl Plan {
    pub fn of(elf: &ElfFile) -> Self {
        let functions = Definitions::of(elf);
        let point = |address: ElfAddr, cookie| {
            Some(Point {
                offset: elf.segments.offset_of(address)?,
                cookie,
            })
        };
        let counted =
            |address: ElfAddr, cookie: u64| point(address, cookie | stepping_flag(elf, address));
        let mut plan = Self::default();
        let mut probed = FxHashSet::default();
        let mut found = functions.entry_points();
        plan.is_rusts = functions.kind() == Some(Kind::Rust);
        found.extend(
            functions
                .named("mmap")
                .filter(|_| !found.is_empty())
                .map(|code| (MMAP, code)),
        );
        found.retain(|(role, code)| {
            let entry = match *role {
                MMAP | RUST_REALLOC => instructions::very_entry(elf, ElfAddr(code.start)),
                role => instructions::cheapest_entry(elf, ElfAddr(code.start), role != role::FREE),
            };
            // Functions have many names.
            let entry = entry.filter(|&entry| probed.insert(entry));
            plan.entries
                .extend(entry.and_then(|entry| counted(entry, *role)));
            entry.is_some() && *role != role::FREE
        });
        let exits = exits::choose(elf, &found, &functions, probed);
        plan.exits.extend(
            exits
                .into_iter()
                .filter_map(|(address, exit)| counted(address, exit.cookie())),
        );

        let gate = |address, kind: u32| {
            point(
                instructions::cheapest_entry(elf, address, false)?,
                kind.into(),
            )
        };
        let at_entry = |name, kind| gate(ElfAddr(functions.named(name)?.start), kind);
        // Shells allocate between vfork and exec.
        let forks = [
            functions.named("_Fork").or(functions.named("fork")),
            functions.named("vfork"),
        ];
        let forked = forks
            .into_iter()
            .flatten()
            .flat_map(|code| instructions::after_system_calls(elf, code));
        plan.child_gates
            .extend(forked.filter_map(|address| gate(address, kind::FORKED)));
        plan.child_gates.extend(at_entry("execve", kind::EXECUTING));
        // The loader calls it for debuggers' sake.
        plan.loader_gates
            .extend(at_entry("_dl_debug_state", kind::LOADED));
        plan
    }

    pub fn has_allocator(&self) -> bool {
        !self.entries.is_empty()
    }
}

/// The part of a cookie by which the program knows what a hit costs.
fn stepping_flag(elf: &ElfFile, address: ElfAddr) -> u64 {
    let instruction = elf.instructions_from(address.0).next();
    if instruction.is_some_and(|instruction| instruction.handling == Handling::Emulated) {
        0
    } else {
        STEPPED
    }
}
