//! Which instructions get a probe.
//!
//! All instructions of a block run equally often, so one probe counts all its
//! lines, and it goes on the instruction that is cheapest for the kernel.

use super::{
    Catalog,
    blocks::{self, Block, reachable},
    body::Body,
    callers,
    catalog::{Function, Instance},
    region::{self, Part},
    tables::Pointers,
};
use crate::{
    code::{Handling, steps::Transfer},
    collect::times::Probe,
    elf::ElfAddr,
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

pub struct Plan<'a> {
    pub function: &'a Function,
    pub layouts: Vec<Layout<'a>>,
    pub probes: Vec<Probe>,
    /// The layout and block of each probe, but for the last ones, which are in callers.
    pub owners: Vec<(usize, usize)>,
}

/// The probes of one body.
pub struct Layout<'a> {
    pub body: Body<'a>,
    pub blocks: Vec<Block>,
    pub entry: usize,
    pub parts: Vec<Part>,
    /// For each block, the step that is probed.
    pub probed: Vec<Option<usize>>,
}

impl<'a> Plan<'a> {
    /// Covers every copy of `function`.
    pub fn new(catalog: &'a Catalog, function: &'a Function, placement: Placement) -> Result<Self> {
        let (name, elf) = (&function.path, &catalog.subject.elf);
        let is_wanted = |other: &Function| other.line == function.line && other.identity() == function.identity();
        let bodies: Vec<_> = catalog.units.par_iter().flat_map(|unit| Body::all_in(catalog, unit, is_wanted)).collect();
        let (pointers, mut seen) = (Pointers::of(elf), FxHashSet::default());
        let mut plan = Self { function, layouts: Vec::new(), probes: Vec::new(), owners: Vec::new() };
        let mut refused: Vec<&Instance> = Vec::new();
        for body in bodies {
            match body {
                // The linker keeps one of several equal copies, and all their debuginfo.
                Ok(body) if !seen.insert(body.entry_address()) => {}
                Ok(body) => plan.layouts.push(Layout::new(body, &pointers, placement)),
                Err(host) => refused.push(host),
            }
        }
        let mut points = Vec::new();
        for (index, layout) in plan.layouts.iter().enumerate() {
            for (block, roles) in layout.roles() {
                let step = &layout.body.steps[layout.probed[block].unwrap_or_default()];
                let line = layout.blocks[block].lines.last().map_or(u32::MAX, |&line| line as u32);
                plan.owners.push((index, block));
                points.push((step.addresses.start, step.handling, roles, line));
            }
        }
        let fault = "its code does not match its debuginfo, or is not for this machine; rebuild it";
        ensure!(!points.is_empty() || refused.is_empty(), "cannot probe {name}: {fault}");
        ensure!(!points.is_empty(), "cannot probe {name}: it has no lines; rebuild it with -g and less optimisation");
        for host in refused {
            log::warn!("the copy of {name} in {} is left out: {fault}", host.function.qualified);
        }
        let in_callers = callers::return_points(catalog, &plan.layouts).into_iter();
        points.extend(in_callers.map(|step| (step.addresses.start, step.handling, role::IN_CALLER, u32::MAX)));
        for (address, handling, roles, line) in points {
            let offset =
                elf.segments.offset_of(ElfAddr(address)).with_context(|| format!("cannot probe {name}: {fault}"))?;
            log::debug!("probe at {address:#x}: {handling:?}, roles {roles:#x}");
            plan.probes.push(Probe { offset, handling, roles, line });
        }
        let stepped = plan.probes.iter().filter(|probe| probe.handling == Handling::Stepped).count();
        log::info!("{name}: {} probes, of which {stepped} are on instructions that are stepped", plan.probes.len());
        if !plan.layouts.iter().all(Layout::is_exact) {
            log::warn!("part of {name} takes no probe, so some counts may be low; build it without vector extensions");
        }
        Ok(plan)
    }
}

impl<'a> Layout<'a> {
    fn new(mut body: Body<'a>, pointers: &Pointers, placement: Placement) -> Self {
        let (blocks, entry) = blocks::split(&mut body, pointers, placement);
        let best_step = |index: usize| {
            let mut steps = blocks[index].steps.clone();
            if index == entry && body.is_wanted_itself {
                // The stack pointer there tells this call from others.
                steps.end = steps.clone().find(|&step| body.steps[step].moves_stack).map_or(steps.end, |step| step + 1);
            }
            let mut usable =
                steps.filter(|&step| body.steps[step].handling != Handling::Unsafe && !body.steps[step].is_filler);
            match placement {
                Placement::Cheapest => usable.min_by_key(|&step| (body.steps[step].handling, Reverse(step))),
                Placement::EveryLine => usable.next(),
            }
        };
        let parts = region::parts(&body, &blocks, |index| best_step(index).is_some());
        // A probe between two lines, on code that has none, would hide the edge between them.
        let needs_probe = |index: usize| match parts[index] {
            Part::Inside => {
                !blocks[index].lines.is_empty() || blocks[index].is_last() || (index == entry && body.is_wanted_itself)
            }
            Part::After => true,
            Part::Far => false,
        };
        let probed = (0..blocks.len()).map(|index| best_step(index).filter(|_| needs_probe(index))).collect();
        let mut layout = Self { body, blocks, entry, parts, probed };
        if placement == Placement::Cheapest {
            layout.thin_out();
        }
        layout
    }

    pub fn is_inside(&self, block: usize) -> bool {
        self.parts[block] == Part::Inside
    }

    /// Whether control passes through without a probe's knowing.
    pub fn is_passed(&self, block: usize) -> bool {
        self.is_inside(block) && self.probed[block].is_none()
    }

    /// Whether a call of an inlined copy can start there.
    pub fn is_entrance(&self, block: usize) -> bool {
        let is_first =
            block == self.entry || self.blocks[block].predecessors.iter().any(|&before| !self.is_inside(before));
        !self.body.is_wanted_itself && self.is_inside(block) && is_first
    }

    /// `blocks`, and for those without a probe, all that follow up to the next probes.
    pub fn up_to_probes(&self, blocks: impl Iterator<Item = usize> + Clone) -> BTreeSet<usize> {
        let none = Vec::new();
        let onward = |block: usize| if self.is_passed(block) { &self.blocks[block].successors } else { &none };
        let mut found = reachable(blocks.clone(), onward, |_| true);
        found.extend(blocks);
        found
    }

    /// Each probed block with its roles.
    fn roles(&self) -> impl Iterator<Item = (usize, u32)> {
        let entrances = self.up_to_probes((0..self.blocks.len()).filter(|&block| self.is_entrance(block)));
        let before_entry = self.probes_before(self.entry);
        let probed = self.blocks.iter().enumerate().filter(|&(index, _)| self.probed[index].is_some());
        probed.map(move |(index, block)| {
            let is_only_entrance =
                self.is_entrance(index) && !block.predecessors.iter().any(|&before| self.is_inside(before));
            let roles = [
                (role::ENTRY, index == self.entry && self.body.is_wanted_itself),
                (role::EXIT, block.end == Transfer::Return),
                (role::CALLS, block.end.is_call()),
                (role::MAY_LEAVE, block.may_leave),
                (role::LEAVES, block.may_leave && block.is_last()),
                (role::LOOPS_TO_ENTRY, before_entry.contains(&index)),
                (role::ENTRANCE, entrances.contains(&index)),
                (role::ONLY_ENTRANCE, is_only_entrance),
                (role::IN_INLINED_LOOP, block.inlined_loop.is_some()),
            ];
            let roles = roles.into_iter().filter(|&(_, holds)| holds).map(|(role, _)| role).sum();
            (index, if self.is_inside(index) { roles } else { role::AFTER_COPY })
        })
    }
}
