//! The probes for one function, over all its copies.
//!
//! A probe goes only on an instruction that was decoded from the start of its function and that
//! agrees with the line table, since a breakpoint in the middle of an instruction would corrupt the
//! target. Code that fails this check is left out, with a warning.

use super::{
    Catalog,
    body::Body,
    callers,
    catalog::{Instance, Role, Source, SourceFunction},
    outlined,
    probed_body::ProbedBody,
    roles,
    tables::Pointers,
    tasks::{self, futures::StateLocation},
};
use crate::{
    code::{Handling, Instruction},
    elf::{ElfAddr, ElfFile, FileOffset},
    symbolize::dwarf::FileName,
};
use anyhow::{Context, Result, ensure};
use lineheat_records::times::NO_LINE;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::sync::Arc;

const MISMATCH: &str =
    "its code does not match its debuginfo, or is not for this machine; rebuild it";

/// The rule by which instructions are chosen for probes.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// As few and as cheap probes as leave the counts exact.
    Cheapest,
    /// A probe on the first instruction of each line, and of each block within a line. This is
    /// slower, but shows which of several lines in a block took a page fault.
    EveryLine,
}

/// One instruction to probe.
#[derive(Clone, Copy)]
pub struct Probe {
    pub offset: FileOffset,
    pub handling: Handling,
    /// A set of [`role`](lineheat_records::times::role)s.
    pub roles: u32,
    /// The index of the block's last line in its body.
    pub line: u32,
    /// The block that the probe counts, or `None` for a probe in a caller.
    pub block: Option<BlockId>,
    /// Where the future's state is, if a poll starts here.
    pub state: StateLocation,
}

/// A block of one of a plan's bodies.
#[derive(Clone, Copy)]
pub struct BlockId {
    /// An index into [`Plan::bodies`].
    pub body: usize,
    /// An index into [`ProbedBody::blocks`].
    pub block: usize,
}

/// All probes of one function.
pub struct Plan<'a> {
    pub function: &'a SourceFunction,
    pub bodies: Vec<ProbedBody<'a>>,
    /// The probes of each body in order of address, and then the probes in callers.
    pub probes: Vec<Probe>,
    /// The reasons why some counts may be too low.
    pub warnings: Vec<String>,
}

impl<'a> Plan<'a> {
    /// Plans probes for every copy of `function`.
    pub fn new(
        catalog: &'a Catalog,
        function: &'a SourceFunction,
        placement: Placement,
    ) -> Result<Self> {
        let name = &function.path;
        let elf = &catalog.subject.elf;
        let pointers = Pointers::of(elf);
        let mut decoded = Vec::new();
        let mut warnings = Vec::new();
        let mut entries = FxHashSet::default();
        for found in find_bodies(catalog, function) {
            match found {
                // The linker keeps one of several identical copies, but the debuginfo of them all.
                Ok(body) if !entries.insert(body.entry_address()) => {}
                Ok(body) => decoded.push(body),
                Err(host) => warnings.push(format!(
                    "the copy of {name} in {} is left out: {MISMATCH}",
                    host.function.qualified
                )),
            }
        }
        tasks::assign_owners(catalog, &mut decoded);
        let mut bodies: Vec<_> = decoded
            .into_iter()
            .map(|body| ProbedBody::new(body, &pointers, placement))
            .collect();
        find_handovers(&mut bodies);

        let cannot_probe = || format!("cannot probe {name}: {MISMATCH}");
        let mut probes = probes_in_bodies(elf, &bodies).with_context(cannot_probe)?;
        ensure!(!probes.is_empty() || warnings.is_empty(), cannot_probe());
        ensure!(
            !probes.is_empty(),
            "cannot probe {name}: it has no lines; rebuild it with -g and less optimisation"
        );
        let caller_roles = roles::in_callers(&bodies);
        for instruction in callers::return_points(catalog, &bodies) {
            probes.push(Probe::on(elf, &instruction, caller_roles).with_context(cannot_probe)?);
        }

        let stepped = probes
            .iter()
            .filter(|probe| probe.handling == Handling::Stepped)
            .count();
        log::info!(
            "{name}: {} probes, of which {stepped} are on instructions that are stepped",
            probes.len()
        );
        if !bodies.iter().all(ProbedBody::counts_every_line) {
            warnings.push(format!(
                "part of {name} takes no probe, so some counts may be low; build it without vector extensions"
            ));
        }
        Ok(Self {
            function,
            bodies,
            probes,
            warnings,
        })
    }

    /// Whether each resumption of a coroutine or a future counts as a call of its own.
    pub fn counts_resumptions(&self) -> bool {
        let is_resumed = self.function.role == Role::Resumed || self.function.is_rust_future();
        is_resumed
            && self
                .bodies
                .iter()
                .all(|probed_body| probed_body.body.future().is_none())
    }
}

impl Probe {
    /// Returns a probe that belongs to no block yet, or `None` if the instruction is not in the file.
    fn on(elf: &ElfFile, instruction: &Instruction, roles: u32) -> Option<Self> {
        let address = instruction.addresses.start;
        let handling = instruction.handling;
        let offset = elf.segments.offset_of(ElfAddr(address))?;
        log::debug!("probe at {address:#x}: {handling:?}, roles {roles:#x}");
        Some(Self {
            offset,
            handling,
            roles,
            line: NO_LINE,
            block: None,
            state: StateLocation::default(),
        })
    }
}

/// Returns every body that holds a copy of `function`. An `Err` is a host that could not be decoded.
fn find_bodies<'a>(
    catalog: &'a Catalog,
    function: &SourceFunction,
) -> Vec<Result<Body<'a>, &'a Instance>> {
    let is_wanted = |other: &SourceFunction| function.includes(other);
    let mut bodies: Vec<_> = catalog
        .units
        .par_iter()
        .flat_map(|unit| Body::all_in(catalog, unit, is_wanted))
        .collect();
    keep_own_marks(catalog, function, &mut bodies);
    outlined::join(function, &mut bodies);
    bodies
}

/// Drops the marks of other functions from the bodies.
///
/// A mark does not say which function it belongs to. So a mark is kept if it lies between the
/// function's declaration and its last line with code, and before the next function in the file.
fn keep_own_marks(
    catalog: &Catalog,
    function: &SourceFunction,
    bodies: &mut [Result<Body, &Instance>],
) {
    let path = function.identity().file;
    let next_function_line = catalog
        .functions()
        .filter(|other| other.line > function.line && other.identity().file == path)
        .filter(|other| !function.includes(other))
        .map(|other| other.line)
        .min()
        .unwrap_or(u32::MAX);
    let is_in_function = |file: &Arc<FileName>, number: u32| {
        (function.line..next_function_line).contains(&number)
            && Some(&*Source::new(file, b"").path) == path
    };
    let lines = bodies.iter().flatten().flat_map(|body| &body.lines);
    let last_line = lines
        .filter(|line| is_in_function(&line.file, line.number))
        .map(|line| line.number)
        .max();
    for body in bodies.iter_mut().flatten() {
        body.marks.retain(|mark| {
            last_line.is_some_and(|last| mark.number <= last)
                && is_in_function(&mark.file, mark.number)
        });
    }
}

fn find_handovers(bodies: &mut [ProbedBody]) {
    let parts = bodies.iter().filter(|probed_body| probed_body.is_part());
    let part_entries = FxHashSet::from_iter(parts.map(|part| part.body.entry_address()));
    for probed_body in bodies {
        probed_body.find_handovers(&part_entries);
    }
}

/// Returns `None` if a probed instruction is not in the file.
fn probes_in_bodies(elf: &ElfFile, bodies: &[ProbedBody]) -> Option<Vec<Probe>> {
    let mut probes = Vec::new();
    for (body, probed_body) in bodies.iter().enumerate() {
        let roles = roles::of_blocks(probed_body);
        let future = probed_body.body.future();
        for (block, &probed) in probed_body.probed.iter().enumerate() {
            let Some(instruction) = probed else { continue };
            let instruction = &probed_body.body.instructions[instruction];
            let last_line = probed_body.blocks[block].lines.last();
            probes.push(Probe {
                line: last_line.map_or(NO_LINE, |&line| line as u32),
                block: Some(BlockId { body, block }),
                state: future.map(|future| future.state).unwrap_or_default(),
                ..Probe::on(elf, instruction, roles[block])?
            });
        }
    }
    Some(probes)
}
