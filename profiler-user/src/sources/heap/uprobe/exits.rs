//! Chooses the probes that see an allocator's calls end.
//!
//! On x86-64 the kernel has to single-step a probed `ret`, which costs some 10 µs more than a jump
//! that it can emulate. But a function's *tail*, from its last branch on, mostly just moves the
//! result into place. So the probe goes on that branch where it can, and its cookie says how to
//! compute the result.
//!
//! A call that leaves the allocator by a jump through a pointer passes no probe. It is counted as
//! lost at the thread's next call.

use super::super::definitions::{Definitions, EntryPoint};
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

/// Bounds the search of one function. The known allocators need a few hundred instructions.
const MAX_INSTRUCTIONS: usize = 1 << 14;
const MAX_TAIL_INSTRUCTIONS: usize = 64;
const RAX: u8 = 0;
const RDI: u8 = 7;

/// Returns probes for all the ways out of `functions`. The addresses in `entries` have a probe
/// already, and cannot take another.
pub fn choose(
    elf: &ElfFile,
    functions: &[EntryPoint],
    definitions: &Definitions,
    entries: FxHashSet<ElfAddr>,
) -> IndexMap<ElfAddr, Exit> {
    let mut chosen = IndexMap::new();
    let cfi = Cfi::of(elf, ".eh_frame");
    let ends = FxHashSet::from_iter(definitions.ends());
    let file = FunctionBounds {
        elf,
        definitions,
        cfi,
        ends,
    };
    for EntryPoint { role, code } in functions {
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

/// The sources of knowledge about where a file's functions lie.
struct FunctionBounds<'a> {
    elf: &'a ElfFile,
    definitions: &'a Definitions<'a>,
    cfi: Option<Cfi>,
    ends: FxHashSet<u64>,
}

impl FunctionBounds<'_> {
    fn function_at(&self, address: u64) -> Option<Range<u64>> {
        Some(self.cfi.as_ref()?.at(address)?.function)
    }

    /// Whether the next instruction can run after this one. A call at the very end of a function
    /// never returns.
    fn falls_through(&self, instruction: &Instruction) -> bool {
        let Instruction {
            addresses,
            transfer,
            ..
        } = instruction;
        let is_last = || {
            self.ends.contains(&addresses.end)
                || self
                    .function_at(addresses.start)
                    .is_some_and(|code| code.end == addresses.end)
        };
        transfer.can_fall_through() && !(transfer.is_call() && is_last())
    }

    /// Whether a jump leads to `memset`, `memcpy` or `memmove`. These return their first argument,
    /// so their many versions need not be followed.
    fn returns_argument(&self, target: u64) -> bool {
        let names = ["memset", "memcpy", "memmove"];
        if !self.elf.is_plt(ElfAddr(target)) {
            let mut functions = names.iter().filter_map(|name| self.definitions.named(name));
            return functions.any(|code| code.start == target);
        }
        match self.elf.plt_target(ElfAddr(target)) {
            Some(PltTarget::Symbol(name)) => names.iter().any(|known| known.as_bytes() == name),
            // A stub without a name belongs to an IFUNC, which has a version for each CPU.
            _ => true,
        }
    }

    /// Returns the possible targets of the indirect jump at `address`. A jump table may lead to any
    /// instruction of the function that no other falls through to. `fallback` is used as the
    /// function if the CFI names none.
    fn jump_table_targets(&self, address: u64, fallback: &Range<u64>) -> Vec<u64> {
        let function = self
            .function_at(address)
            .or(fallback.contains(&address).then(|| fallback.clone()))
            .unwrap_or(0..0);
        let instructions = self.elf.instructions_in(&function).unwrap_or_default();
        instructions
            .iter()
            .filter(|instruction| !instruction.transfer.can_fall_through())
            .map(|instruction| instruction.addresses.end)
            .filter(|&target| target != function.end)
            .collect()
    }
}

/// The instructions that a call can run before it returns, including tail calls but no other calls.
struct Body<'a> {
    file: &'a FunctionBounds<'a>,
    instructions: BTreeMap<u64, Instruction>,
    /// The addresses that are reached through a PLT stub or an indirect jump.
    landings: Vec<u64>,
}

/// One outcome of a conditional branch.
#[derive(Clone, Copy)]
struct Branch<'a> {
    instruction: &'a Instruction,
    is_taken: bool,
}

/// A possible place for a probe, with the cookie that the probe would need there.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    instruction: &'a Instruction,
    exit: Exit,
}

impl<'a> Body<'a> {
    fn of(file: &'a FunctionBounds, code: &Range<u64>) -> Self {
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
                if let Some(target) = instruction.transfer.target()
                    && !file.returns_argument(target)
                {
                    pending.push(target);
                }
                if file.falls_through(&instruction) {
                    pending.push(instruction.addresses.end);
                }
                if instruction.transfer.is_indirect() {
                    let targets = file.jump_table_targets(address, code);
                    body.landings
                        .extend(targets.into_iter().filter(|target| !seen.contains(target)));
                }
                body.instructions.insert(address, instruction);
            }
            pending.extend(&body.landings[landed..]);
        }
        body
    }

    /// Returns each address where a tail may start, with the branch that leads there, if one does.
    fn starts(&self, entry: u64) -> Vec<(Option<Branch<'_>>, u64)> {
        let mut starts = vec![(None, entry)];
        starts.extend(self.landings.iter().map(|&start| (None, start)));
        for instruction in self.instructions.values() {
            let next = instruction.addresses.end;
            let branch = |is_taken| {
                Some(Branch {
                    instruction,
                    is_taken,
                })
            };
            match instruction.transfer {
                Transfer::Branch(target) => {
                    starts.extend([(branch(true), target), (branch(false), next)])
                }
                Transfer::Call(_) => starts.push((None, next)),
                _ => {}
            }
        }
        starts
    }

    /// Returns the instructions from `start` to a return, or `None` if a branch or a call comes
    /// first.
    fn tail(&self, start: u64) -> Option<Vec<&Instruction>> {
        let next = |last: &&Instruction| match last.transfer {
            Transfer::Next => self.instructions.get(&last.addresses.end),
            Transfer::Jump(target) => self.instructions.get(&target),
            _ => None,
        };
        let tail = Vec::from_iter(
            std::iter::successors(self.instructions.get(&start), next).take(MAX_TAIL_INSTRUCTIONS),
        );
        match tail.last()?.transfer {
            Transfer::Return => Some(tail),
            Transfer::Jump(target) => self.file.returns_argument(target).then_some(tail),
            _ => None,
        }
    }

    /// Returns the probes that would each see the tail at `start` run, best first.
    fn candidates(
        &self,
        branch: Option<Branch>,
        start: u64,
        stops_at_stores: bool,
    ) -> Vec<(ElfAddr, Exit)> {
        let Some(tail) = self.tail(start) else {
            return Vec::new();
        };
        let Some((&last, before)) = tail.split_last() else {
            return Vec::new();
        };
        if self.file.elf.architecture != Architecture::X86_64 {
            return vec![(ElfAddr(last.addresses.start), Exit::AT_RETURN)];
        }
        let mut candidates = self.trace_back(last, before, stops_at_stores);
        // Among instructions of equal cost, the earliest is the least likely to lie on another tail
        // too.
        candidates.reverse();
        let first = candidates[0].exit;
        let reaches_branch = candidates.len() == tail.len();
        // A constant result means that the call failed. That is rare, but every call would pay for
        // a probe on the branch.
        let is_failure = !stops_at_stores && matches!(first.result, Value::Constant(_));
        if reaches_branch
            && !is_failure
            && let Some(branch) = branch
        {
            candidates.extend(self.on_branch(branch, first));
        }
        candidates.retain(|Candidate { instruction, .. }| {
            instruction.handling != Handling::Unsafe || instruction.transfer == Transfer::Return
        });
        candidates.sort_by_key(|candidate| candidate.instruction.handling);
        candidates
            .into_iter()
            .map(|Candidate { instruction, exit }| (ElfAddr(instruction.addresses.start), exit))
            .collect()
    }

    /// Walks a tail backwards from its `last` instruction, for as long as the function's result and
    /// stack pointer can be computed from the registers. Returns a candidate for each instruction
    /// on the way.
    fn trace_back<'i>(
        &self,
        last: &'i Instruction,
        before: &[&'i Instruction],
        stops_at_stores: bool,
    ) -> Vec<Candidate<'i>> {
        // A tail that ends in a jump to `memset` or the like returns its first argument.
        let register = if last.transfer == Transfer::Return {
            RAX
        } else {
            RDI
        };
        let mut exit = Exit {
            stack_bytes: 8,
            result: Value::Register(register, 0),
            condition: None,
        };
        let mut candidates = vec![Candidate {
            instruction: last,
            exit,
        }];
        for &instruction in before.iter().rev() {
            if stops_at_stores && instruction.stores {
                break;
            }
            let Some(earlier) = self.exit_before(instruction, exit) else {
                break;
            };
            exit = earlier;
            candidates.push(Candidate { instruction, exit });
        }
        candidates
    }

    /// Returns the cookie for a probe on `instruction`, given the cookie for a probe right after
    /// it.
    fn exit_before(&self, instruction: &Instruction, after: Exit) -> Option<Exit> {
        let stack_bytes = instruction.stack_change? + i64::from(after.stack_bytes);
        Some(Exit {
            stack_bytes: u16::try_from(stack_bytes)
                .ok()
                .filter(|&bytes| bytes <= Exit::MAX_STACK_BYTES)?,
            result: values::before(self.bytes_of(instruction), after.result)?,
            ..after
        })
    }

    /// Returns the probe on the branch that leads to a tail, given the cookie for the tail's first
    /// instruction.
    fn on_branch<'i>(&self, branch: Branch<'i>, first: Exit) -> Option<Candidate<'i>> {
        // The lowest bit of an x86 condition code negates the condition.
        let condition =
            values::condition(self.bytes_of(branch.instruction))? ^ u8::from(!branch.is_taken);
        Some(Candidate {
            instruction: branch.instruction,
            exit: Exit {
                condition: Some(condition),
                ..first
            },
        })
    }

    fn bytes_of(&self, instruction: &Instruction) -> &[u8] {
        self.file
            .elf
            .bytes_at(ElfAddr(instruction.addresses.start))
            .unwrap_or_default()
    }
}
