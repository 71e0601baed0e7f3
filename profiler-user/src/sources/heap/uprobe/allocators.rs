//! Plans where the probes go in one file, from the functions that the file defines.

use super::{
    super::definitions::{AllocatorKind, Definitions, EntryPoint},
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

/// The probes for one file.
#[derive(Default)]
pub struct ProbePlan {
    /// The starts of the allocator's functions. Frees come first, so that no block looks leaked
    /// while the probes are being placed.
    pub entries: Vec<Point>,
    /// The places where calls are about to return. A return probe is not used, because it changes
    /// the target's stack, which can kill the target.
    pub exits: Vec<Point>,
    /// The gates after a fork and before an exec, which a child passes before it has probes of its
    /// own.
    pub child_gates: Vec<Point>,
    /// The gate that the loader passes after mapping a library.
    pub loader_gates: Vec<Point>,
    /// Whether the allocator is a Rust `#[global_allocator]`, which the compiler may have inlined.
    pub is_rust_allocator: bool,
}

impl ProbePlan {
    pub fn of(elf: &ElfFile) -> Self {
        let definitions = Definitions::of(elf);
        let mut plan = Self {
            is_rust_allocator: definitions.kind() == Some(AllocatorKind::Rust),
            ..Self::default()
        };
        plan.add_allocator_probes(elf, &definitions);
        plan.add_gates(elf, &definitions);
        plan
    }

    fn add_allocator_probes(&mut self, elf: &ElfFile, definitions: &Definitions) {
        let mut functions = definitions.entry_points();
        if !functions.is_empty()
            && let Some(code) = definitions.named("mmap")
        {
            functions.push(EntryPoint { role: MMAP, code });
        }
        let mut probed = FxHashSet::default();
        let mut allocating = Vec::new();
        for function in functions {
            let Some(entry) = entry_address(elf, &function) else {
                continue;
            };
            // One function can have several names, and needs only one probe.
            if !probed.insert(entry) {
                continue;
            }
            self.entries.extend(timed_point(elf, entry, function.role));
            if function.role != role::FREE {
                allocating.push(function);
            }
        }
        for (address, exit) in exits::choose(elf, &allocating, definitions, probed) {
            self.exits.extend(timed_point(elf, address, exit.cookie()));
        }
    }

    fn add_gates(&mut self, elf: &ElfFile, definitions: &Definitions) {
        let gate = |address, kind: u32| {
            point(
                elf,
                instructions::cheapest_entry(elf, address, false)?,
                kind.into(),
            )
        };
        let gate_at_entry = |name, kind| gate(ElfAddr(definitions.named(name)?.start), kind);
        // `vfork` needs a gate too, because shells allocate between `vfork` and the exec.
        let forks = [
            definitions.named("_Fork").or(definitions.named("fork")),
            definitions.named("vfork"),
        ];
        for code in forks.into_iter().flatten() {
            for address in instructions::after_system_calls(elf, code) {
                self.child_gates.extend(gate(address, kind::FORKED));
            }
        }
        self.child_gates
            .extend(gate_at_entry("execve", kind::EXECUTING));
        // The loader calls this function after each change to its libraries, for the sake of
        // debuggers.
        self.loader_gates
            .extend(gate_at_entry("_dl_debug_state", kind::LOADED));
    }

    pub fn has_allocator(&self) -> bool {
        !self.entries.is_empty()
    }
}

/// Returns the address for the probe that reads a function's arguments.
fn entry_address(elf: &ElfFile, function: &EntryPoint) -> Option<ElfAddr> {
    let start = ElfAddr(function.code.start);
    match function.role {
        // These two roles need their fourth argument, so no instruction may run before the probe.
        MMAP | RUST_REALLOC => instructions::first_instruction(elf, start),
        role => instructions::cheapest_entry(elf, start, role != role::FREE),
    }
}

fn point(elf: &ElfFile, address: ElfAddr, cookie: u64) -> Option<Point> {
    Some(Point {
        offset: elf.segments.offset_of(address)?,
        cookie,
    })
}

/// Returns a probe whose hits count toward the overhead budget.
fn timed_point(elf: &ElfFile, address: ElfAddr, cookie: u64) -> Option<Point> {
    point(elf, address, cookie | stepping_flag(elf, address))
}

/// Returns the bit of a cookie that tells the BPF program how much a hit costs.
fn stepping_flag(elf: &ElfFile, address: ElfAddr) -> u64 {
    let instruction = elf.instructions_from(address.0).next();
    if instruction.is_some_and(|instruction| instruction.handling == Handling::Emulated) {
        0
    } else {
        STEPPED
    }
}
