//! Which instructions get a probe.
//!
//! All instructions of a block run equally often, so one probe counts all its
//! lines, and it goes on the instruction that is cheapest for the kernel.

use super::{
    Catalog,
    blocks::{self, Block, reachable},
    body::Body,
    callers,
    catalog::{Function, Instance, Source},
    loops, outlined,
    region::{self, Part},
    tables::Pointers,
};
use crate::{
    code::{Handling, Transfer},
    elf::{ElfAddr, FileOffset},
    symbolize::dwarf::FileName,
};
use anyhow::{Context, Result, ensure};
use lineheat_records::times::role;
use rayon::prelude::*;
use rustc_hash::FxHashSet;
use std::{cmp::Reverse, collections::BTreeSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// As few and as cheap as leaves the counts exact.
    Cheapest,
    /// On the first instruction of each line, and of each block within a line.
    EveryLine,
}

#[derive(Clone, Copy)]
pub struct Probe {
    pub offset: FileOffset,
    pub handling: Handling,
    /// As in the kernel's `Site`.
    pub roles: u32,
    pub line: u32,
}

pub struct Plan<'a> {
    pub function: &'a Function,
    pub bodies: Vec<ProbedBody<'a>>,
    pub probes: Vec<Probe>,
    /// The probed_body and block of each probe, but for the last ones, which are in callers.
    pub owners: Vec<(usize, usize)>,
    /// Why some counts may be too low.
    pub warnings: Vec<String>,
}

/// The probes of one body.
pub struct ProbedBody<'a> {
    pub body: Body<'a>,
    pub blocks: Vec<Block>,
    pub entry: usize,
    pub parts: Vec<Part>,
    /// For each block, the instruction that is probed.
    pub probed: Vec<Option<usize>>,
    /// The blocks from which a call goes on in a part that was split off the function.
    pub handovers: Vec<usize>,
}

impl<'a> Plan<'a> {
    /// Covers every copy of `function`.
    pub fn new(catalog: &'a Catalog, function: &'a Function, placement: Placement) -> Result<Self> {
        let name = &function.path;
        let elf = &catalog.subject.elf;
        let is_wanted = |other: &Function| function.includes(other);
        let mut found: Vec<_> = catalog
            .units
            .par_iter()
            .flat_map(|unit| Body::all_in(catalog, unit, is_wanted))
            .collect();
        keep_own_marks(catalog, function, &mut found);
        outlined::join(function, &mut found);
        let pointers = Pointers::of(elf);
        let mut seen = FxHashSet::default();
        let mut plan = Self {
            function,
            bodies: Vec::new(),
            probes: Vec::new(),
            owners: Vec::new(),
            warnings: Vec::new(),
        };
        let mut refused: Vec<&Instance> = Vec::new();
        for body in found {
            match body {
                // The linker keeps one of several equal copies, and all their debuginfo.
                Ok(body) if !seen.insert(body.entry_address()) => {}
                Ok(body) => plan
                    .bodies
                    .push(ProbedBody::new(body, &pointers, placement)),
                Err(host) => refused.push(host),
            }
        }
        let parts = FxHashSet::from_iter(
            plan.bodies
                .iter()
                .filter(|probed| probed.is_part())
                .map(|part| part.body.entry_address()),
        );
        plan.bodies
            .iter_mut()
            .for_each(|probed_body| probed_body.find_handovers(&parts));
        let mut points = Vec::new();
        for (index, probed_body) in plan.bodies.iter().enumerate() {
            for (block, roles) in probed_body.roles() {
                let instruction =
                    &probed_body.body.instructions[probed_body.probed[block].unwrap_or_default()];
                let line = probed_body.blocks[block]
                    .lines
                    .last()
                    .map_or(u32::MAX, |&line| line as u32);
                plan.owners.push((index, block));
                points.push((
                    instruction.addresses.start,
                    instruction.handling,
                    roles,
                    line,
                ));
            }
        }
        let fault = "its code does not match its debuginfo, or is not for this machine; rebuild it";
        ensure!(
            !points.is_empty() || refused.is_empty(),
            "cannot probe {name}: {fault}"
        );
        ensure!(
            !points.is_empty(),
            "cannot probe {name}: it has no lines; rebuild it with -g and less optimisation"
        );
        for host in refused {
            plan.warnings.push(format!(
                "the copy of {name} in {} is left out: {fault}",
                host.function.qualified
            ));
        }
        let in_callers = callers::return_points(catalog, &plan.bodies).into_iter();
        points.extend(in_callers.map(|instruction| {
            (
                instruction.addresses.start,
                instruction.handling,
                role::IN_CALLER,
                u32::MAX,
            )
        }));
        for (address, handling, roles, line) in points {
            let offset = elf
                .segments
                .offset_of(ElfAddr(address))
                .with_context(|| format!("cannot probe {name}: {fault}"))?;
            log::debug!("probe at {address:#x}: {handling:?}, roles {roles:#x}");
            plan.probes.push(Probe {
                offset,
                handling,
                roles,
                line,
            });
        }
        let stepped = plan
            .probes
            .iter()
            .filter(|probe| probe.handling == Handling::Stepped)
            .count();
        log::info!(
            "{name}: {} probes, of which {stepped} are on instructions that are stepped",
            plan.probes.len()
        );
        if !plan.bodies.iter().all(ProbedBody::is_exact) {
            plan.warnings.push(format!(
                "part of {name} takes no probe, so some counts may be low; build it without vector extensions"
            ));
        }
        Ok(plan)
    }
}

/// A mark does not say whose it is, so the function's are told by where they are in its file.
fn keep_own_marks(catalog: &Catalog, function: &Function, bodies: &mut [Result<Body, &Instance>]) {
    let path = function.identity().0;
    let neighbours = catalog
        .functions()
        .filter(|other| other.line > function.line && other.identity().0 == path);
    let next_function = neighbours
        .filter(|other| !function.includes(other))
        .map(|other| other.line)
        .min();
    let is_inside = |file: &FileName, number: u32| {
        (function.line..next_function.unwrap_or(u32::MAX)).contains(&number)
            && Some(&*Source::new(file, b"").path) == path
    };
    let lines = bodies.iter().flatten().flat_map(|body| &body.lines);
    let last = lines
        .filter(|line| is_inside(&line.file, line.number))
        .map(|line| line.number)
        .max();
    for body in bodies.iter_mut().flatten() {
        body.marks
            .retain(|mark| Some(mark.number) <= last && is_inside(&mark.file, mark.number));
    }
}

/// The instruction of a block that would take its probe, if any can.
fn best_instruction(
    body: &Body,
    blocks: &[Block],
    index: usize,
    is_entry: bool,
    placement: Placement,
) -> Option<usize> {
    let mut candidates = blocks[index].instructions.clone();
    let precedes_loop = loops::precedes_inlined(blocks, index);
    let moves_stack = |&instruction: &usize| body.instructions[instruction].moves_stack;
    if is_entry && body.is_wanted_itself {
        // The stack pointer there tells this call from others.
        if let Some(first_move) = candidates.clone().find(moves_stack) {
            candidates.end = first_move + 1;
        }
    } else if precedes_loop && !body.is_wanted_itself {
        // This probe may stand for the loop's calls, and a lower stack pointer after it would pass for a callee's.
        if let Some(last_move) = candidates
            .clone()
            .rfind(moves_stack)
            .filter(|&last| last + 1 < candidates.end)
        {
            candidates.start = last_move + 1;
        }
    }
    let safe = candidates
        .filter(|&instruction| body.instructions[instruction].handling != Handling::Unsafe);
    let mut working = safe
        .clone()
        .filter(|&instruction| !body.instructions[instruction].is_filler);
    let best = match placement {
        Placement::Cheapest => working.min_by_key(|&instruction| {
            (
                body.instructions[instruction].handling,
                Reverse(instruction),
            )
        }),
        Placement::EveryLine => working.next(),
    };
    // The padding that aligns a loop can be all that lies between the loop and a call or a branch.
    best.or_else(|| safe.min().filter(|_| precedes_loop))
}

impl<'a> ProbedBody<'a> {
    fn new(mut body: Body<'a>, pointers: &Pointers, placement: Placement) -> Self {
        let (blocks, entry) = blocks::split(&mut body, pointers, placement);
        let best_instruction =
            |index: usize| best_instruction(&body, &blocks, index, index == entry, placement);
        let parts = region::parts(&body, &blocks, |index| best_instruction(index).is_some());
        // Probes around an inlined loop let `thinning` take away those within it.
        let borders_loop = |index| {
            loops::precedes_inlined(&blocks, index) || loops::follows_inlined(&blocks, index)
        };
        // Any other probe between two lines, on code that has none, would hide the edge between them.
        let needs_probe = |index: usize| match parts[index] {
            Part::Inside => {
                !blocks[index].lines.is_empty()
                    || blocks[index].is_marked
                    || (placement == Placement::Cheapest && borders_loop(index))
                    || blocks[index].is_last()
                    || (index == entry && body.is_wanted_itself)
            }
            Part::After => true,
            Part::Far => false,
        };
        let probed = (0..blocks.len())
            .map(|index| best_instruction(index).filter(|_| needs_probe(index)))
            .collect();
        let mut probed_body = Self {
            body,
            blocks,
            entry,
            parts,
            probed,
            handovers: Vec::new(),
        };
        if placement == Placement::Cheapest {
            probed_body.thin_out();
        }
        probed_body
    }

    /// Whether the body is a piece that the compiler split off the function.
    pub fn is_part(&self) -> bool {
        self.body.is_wanted_itself && self.body.instance().is_continuation && !self.is_region()
    }

    /// Whether the body is an OpenMP region or outlined code, which runs within a call and is no call itself.
    fn is_region(&self) -> bool {
        self.body.is_wanted_itself && self.body.instance().function.role.owner().is_some()
    }

    /// Where the function's first test is known to fail, a caller goes straight to the part. That is a new call.
    fn find_handovers(&mut self, parts: &FxHashSet<u64>) {
        let Self { body, blocks, .. } = self;
        let hands_over = |block: &Block| {
            let target = if let Transfer::Call(target) = block.end {
                target
            } else {
                block.end.target()
            };
            let is_of_head =
                |&line: &usize| !body.unit.instances[body.lines[line].copy].is_continuation;
            target.is_some_and(|target| parts.contains(&target))
                && block.lines.last().is_some_and(is_of_head)
        };
        self.handovers = (0..blocks.len())
            .filter(|&index| hands_over(&blocks[index]))
            .collect();
    }

    pub fn block_of(&self, instruction: usize) -> usize {
        blocks::block_of(&self.blocks, instruction)
    }

    /// In the graph of a run. A loop of inlined code is one node, since its rounds are not the line's.
    pub fn node(&self, block: usize) -> usize {
        self.blocks[block].inlined_loop.unwrap_or(block)
    }

    pub fn is_inside(&self, block: usize) -> bool {
        self.parts[block] == Part::Inside
    }

    /// Whether control passes through without a probe's knowing.
    pub fn is_passed(&self, block: usize) -> bool {
        self.is_inside(block) && self.probed[block].is_none()
    }

    /// A block in which an inlined loop can make a call between the probe of `block` and the next.
    pub fn call_in_loop_after(&self, block: usize) -> Option<usize> {
        self.probed[block]?;
        let is_looping =
            |index: usize| self.is_passed(index) && self.blocks[index].inlined_loop.is_some();
        let passed = reachable([block], |index| &self.blocks[index].successors, is_looping);
        passed
            .into_iter()
            .find(|&index| self.blocks[index].end.is_call())
    }

    /// Whether a call of an inlined copy can start there.
    pub fn is_entrance(&self, block: usize) -> bool {
        let is_first = block == self.entry
            || self.blocks[block]
                .predecessors
                .iter()
                .any(|&before| !self.is_inside(before));
        !self.body.is_wanted_itself && self.is_inside(block) && is_first
    }

    /// `blocks`, and for those without a probe, all that follow up to the next probes.
    pub fn up_to_probes(&self, blocks: impl Iterator<Item = usize> + Clone) -> BTreeSet<usize> {
        let none = Vec::new();
        let onward = |block: usize| {
            if self.is_passed(block) {
                &self.blocks[block].successors
            } else {
                &none
            }
        };
        let mut found = reachable(blocks.clone(), onward, |_| true);
        found.extend(blocks);
        found
    }

    /// Each probed block with its roles.
    fn roles(&self) -> impl Iterator<Item = (usize, u32)> {
        let entrances =
            self.up_to_probes((0..self.blocks.len()).filter(|&block| self.is_entrance(block)));
        let before_entry = self.probes_before(self.entry);
        let probed = self
            .blocks
            .iter()
            .enumerate()
            .filter(|&(index, _)| self.probed[index].is_some());
        probed.map(move |(index, block)| {
            let is_only_entrance = self.is_entrance(index)
                && !block
                    .predecessors
                    .iter()
                    .any(|&before| self.is_inside(before));
            let roles = [
                (
                    role::ENTRY,
                    index == self.entry && self.body.is_wanted_itself,
                ),
                (role::EXIT, block.end == Transfer::Return),
                (
                    role::CALLS,
                    block.end.is_call() || self.call_in_loop_after(index).is_some(),
                ),
                (role::MAY_LEAVE, block.may_leave),
                (role::LEAVES, block.may_leave && block.is_last()),
                (role::LOOPS_TO_ENTRY, before_entry.contains(&index)),
                (role::ENTRANCE, entrances.contains(&index)),
                (role::ONLY_ENTRANCE, is_only_entrance),
                (role::PART, index == self.entry && self.is_part()),
                (role::HANDS_OVER, self.handovers.contains(&index)),
                (role::REGION, self.is_region()),
                (role::IN_INLINED_LOOP, block.inlined_loop.is_some()),
            ];
            let roles = roles
                .into_iter()
                .filter(|&(_, holds)| holds)
                .map(|(role, _)| role)
                .sum();
            (
                index,
                if self.is_inside(index) {
                    roles
                } else {
                    role::AFTER_COPY
                },
            )
        })
    }
}
