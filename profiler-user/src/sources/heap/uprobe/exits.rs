//! Choosing the probes that see calls end.
//!
//! On x86-64 the kernel has to step over a probed `ret`, at many times the cost of a jump. But a function's *tail*,
//! from its last branch on, mostly just moves the result into place. So the probe goes on that branch where it can.

use super::super::definitions::Definitions;
use crate::{
    code::{Handling, Instruction, PltTarget, Transfer, values},
    elf::{ElfAddr, ElfFile},
    unwind::Cfi,
};
use indexmap::IndexMap;
use lineheat_records::{
    allocators::role,
    heap::{Exit, Value},
};
use object::Architecture;
use rustc_hash::FxHashSet;
use std::{collections::BTreeMap, ops::Range};

/// Bounds the search, which takes a few hundred in the allocators known.
const MAX_INSTRUCTIONS: usize = 1 << 14;
const LONGEST_TAIL: usize = 64;
const RAX: u8 = 0;
const RDI: u8 = 7;

/// Probes for all the ways out of `functions`, each given with its role. `entries` have a probe already.
pub fn choose(
    elf: &ElfFile,
    functions: &[(u64, Range<u64>)],
    definitions: &Definitions,
    entries: FxHashSet<ElfAddr>,
) -> IndexMap<ElfAddr, Exit> {
    let mut chosen = IndexMap::new();
    let cfi = Cfi::of(elf, ".eh_frame");
    let ends = FxHashSet::from_iter(definitions.ends());
    let file = File {
        elf,
        definitions,
        cfi,
        ends,
    };
    for (role, code) in functions {
        let body = Body::of(&file, code);
        for (branch, start) in body.starts(code.start) {
            // A block that is returned through memory may be stored in the tail.
            let candidates = body.candidates(branch, start, *role == role::POSIX_MEMALIGN);
            let is_free = |(address, exit): &(ElfAddr, Exit)| {
                !entries.contains(address) && chosen.get(address).is_none_or(|other| other == exit)
            };
            let found = candidates.into_iter().find(is_free);
            chosen.extend(found);
        }
    }
    chosen
}

/// What is known of where a file's functions lie.
struct File<'a> {
    elf: &'a ElfFile,
    definitions: &'a Definitions<'a>,
    cfi: Option<Cfi>,
    ends: FxHashSet<u64>,
}

impl File<'_> {
    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.cfi.as_ref()?.at(address)?.function)
    }

    /// Whether the next instruction can follow. After a call that never returns comes another function.
    fn goes_on(
        &self,
        Instruction {
            addresses,
            transfer,
            ..
        }: &Instruction,
    ) -> bool {
        let is_last = || {
            self.ends.contains(&addresses.end)
                || self
                    .function_at(addresses.start)
                    .is_some_and(|code| code.end == addresses.end)
        };
        transfer.can_fall_through() && !(transfer.is_call() && is_last())
    }

    /// Whether a jump leads to `memset` or `memcpy`, which return their first argument. Their many versions are not followed.
    fn returns_argument(&self, target: u64) -> bool {
        let names = ["memset", "memcpy", "memmove"];
        match self
            .elf
            .is_plt(ElfAddr(target))
            .then(|| self.elf.plt_target(ElfAddr(target)))
        {
            Some(Some(PltTarget::Symbol(name))) => {
                names.iter().any(|known| known.as_bytes() == name)
            }
            // A stub with no name is one for a function that has a version for each CPU.
            Some(_) => true,
            None => names
                .iter()
                .filter_map(|name| self.definitions.named(name))
                .any(|code| code.start == target),
        }
    }
}

/// What a call can run before it returns, without what it calls in turn.
struct Body<'a> {
    file: &'a File<'a>,
    instructions: BTreeMap<u64, Instruction>,
    /// The places that are reached through a stub or a pointer.
    landings: Vec<u64>,
}

/// A conditional branch, and whether it is taken.
type Branch<'a> = Option<(&'a Instruction, bool)>;

impl<'a> Body<'a> {
    fn of(file: &'a File, code: &Range<u64>) -> Self {
        let elf = file.elf;
        let mut body = Self {
            file,
            instructions: BTreeMap::new(),
            landings: Vec::new(),
        };
        let mut pending = vec![code.start];
        let mut seen = FxHashSet::default();
        while let Some(address) = pending.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
            let landed = body.landings.len();
            if !seen.insert(address) {
                continue;
            } else if elf.is_plt(ElfAddr(address)) {
                if let Some(PltTarget::Symbol(name)) = elf.plt_target(ElfAddr(address)) {
                    body.landings.extend(file.definitions.exported(name));
                }
            } else if let Some(instruction) = elf
                .instructions_from(address)
                .next()
                .filter(|one| !one.is_dead_end)
            {
                pending.extend(
                    instruction
                        .transfer
                        .target()
                        .filter(|&target| !file.returns_argument(target)),
                );
                pending.extend(
                    file.goes_on(&instruction)
                        .then_some(instruction.addresses.end),
                );
                if instruction.transfer.is_indirect() {
                    // A table may lead to any instruction of the function that none falls into.
                    let around = file
                        .function_at(address)
                        .or(code.contains(&address).then(|| code.clone()))
                        .unwrap_or(0..0);
                    let all = elf.instructions_in(&around).unwrap_or_default();
                    let ends = all
                        .iter()
                        .filter(|one| !one.transfer.can_fall_through())
                        .map(|one| one.addresses.end);
                    body.landings
                        .extend(ends.filter(|end| *end != around.end && !seen.contains(end)));
                }
                body.instructions.insert(address, instruction);
            }
            pending.extend(&body.landings[landed..]);
        }
        body
    }

    /// Each place where a tail may start, with the branch that leads there.
    fn starts(&self, entry: u64) -> Vec<(Branch<'_>, u64)> {
        let mut starts = Vec::from_iter(
            [entry]
                .iter()
                .chain(&self.landings)
                .map(|&start| (None, start)),
        );
        for instruction in self.instructions.values() {
            match (instruction.transfer, instruction.addresses.end) {
                (Transfer::Branch(target), next) => {
                    starts.extend([
                        (Some((instruction, true)), target),
                        (Some((instruction, false)), next),
                    ]);
                }
                (Transfer::Call(_), next) => starts.push((None, next)),
                _ => {}
            }
        }
        starts
    }

    /// The instructions from `start` to a return, unless a branch or a call comes first.
    fn tail(&self, start: u64) -> Option<Vec<&Instruction>> {
        let next = |last: &&Instruction| match last.transfer {
            Transfer::Next => self.instructions.get(&last.addresses.end),
            Transfer::Jump(target) => self.instructions.get(&target),
            _ => None,
        };
        let tail = Vec::from_iter(
            std::iter::successors(self.instructions.get(&start), next).take(LONGEST_TAIL),
        );
        match tail.last()?.transfer {
            Transfer::Return => Some(tail),
            Transfer::Jump(target) => self.file.returns_argument(target).then_some(tail),
            _ => None,
        }
    }

    /// The probes that would each see the tail at `start` run, best first.
    fn candidates(
        &self,
        branch: Branch,
        start: u64,
        stops_at_stores: bool,
    ) -> Vec<(ElfAddr, Exit)> {
        let Some((last, before)) = self
            .tail(start)
            .and_then(|mut tail| Some((tail.pop()?, tail)))
        else {
            return Vec::new();
        };
        if self.file.elf.architecture != Architecture::X86_64 {
            return vec![(ElfAddr(last.addresses.start), Exit::AT_RETURN)];
        }
        let bytes = |instruction: &Instruction| {
            self.file
                .elf
                .bytes_at(ElfAddr(instruction.addresses.start))
                .unwrap_or_default()
        };
        let result = Value::Register(
            if last.transfer == Transfer::Return {
                RAX
            } else {
                RDI
            },
            0,
        );
        let mut known = vec![(
            last,
            Exit {
                stack_bytes: 8,
                result,
                condition: None,
            },
        )];
        for &instruction in before
            .iter()
            .rev()
            .take_while(|one| !(stops_at_stores && one.stores))
        {
            let (_, after) = known[known.len() - 1];
            let stack_bytes = instruction
                .stack_change
                .and_then(|change| u16::try_from(change + i64::from(after.stack_bytes)).ok());
            let stack_bytes = stack_bytes.filter(|&bytes| bytes <= Exit::MAX_STACK_BYTES);
            let Some((result, stack_bytes)) =
                values::before(bytes(instruction), after.result).zip(stack_bytes)
            else {
                break;
            };
            known.push((
                instruction,
                Exit {
                    result,
                    stack_bytes,
                    ..after
                },
            ));
        }
        // A constant tells of a failure. That is rare, but every call would pay for a probe on its branch.
        let (_, first) = known[known.len() - 1];
        let is_worth_branch = known.len() > before.len()
            && (stops_at_stores || !matches!(first.result, Value::Constant(_)));
        let on_branch = branch
            .filter(|_| is_worth_branch)
            .and_then(|(branch, is_taken)| {
                Some((
                    branch,
                    Exit {
                        condition: Some(values::condition(bytes(branch))? ^ u8::from(!is_taken)),
                        ..first
                    },
                ))
            });
        // Of those that are stepped, the earliest is the least likely to lie on another tail too.
        let mut all = Vec::from_iter(known.into_iter().rev().chain(on_branch));
        all.retain(|(instruction, _)| {
            instruction.handling != Handling::Unsafe || instruction.transfer == Transfer::Return
        });
        all.sort_by_key(|(instruction, _)| instruction.handling);
        all.into_iter()
            .map(|(instruction, exit)| (ElfAddr(instruction.addresses.start), exit))
            .collect()
    }
}
