//! Chooses the instructions at which tokio polls, wakes and creates tasks.

use super::functions::{Function, Functions, Purpose, is_blocking};
use crate::{
    code::{Handling, Instruction, Transfer},
    elf::{ElfAddr, ElfFile, Symbols},
    runtimes::{Action, TaskProbe},
};
use bstr::ByteSlice;
use object::{Object, RelocationTarget};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{cell::OnceCell, collections::BTreeMap, ops::Range};

/// The code that runs as one poll of one type of task.
pub struct Poll<'a> {
    /// The function in the task's vtable, and then those that it ends by jumping to.
    pub functions: Vec<Range<u64>>,
    /// The types of the future and of its scheduler, if the debuginfo has them.
    pub generic_arguments: Option<&'a str>,
    first: Instruction,
    exits: Vec<Instruction>,
}

impl Poll<'_> {
    pub fn entry(&self) -> ElfAddr {
        ElfAddr(self.first.addresses.start)
    }

    /// Whether the task is known to be a future, and not a closure on the blocking pool.
    pub fn is_async(&self) -> bool {
        self.generic_arguments
            .is_some_and(|arguments| !is_blocking(arguments))
    }
}

pub struct Planner<'f, 'c, 'a> {
    program: &'f ElfFile,
    functions: &'f Functions<'c, 'a>,
    /// The address that the loader stores in each pointer of the file.
    relocations: OnceCell<FxHashMap<u64, u64>>,
    probes: BTreeMap<u64, TaskProbe>,
}

impl<'f, 'c, 'a> Planner<'f, 'c, 'a> {
    pub fn new(program: &'f ElfFile, functions: &'f Functions<'c, 'a>) -> Self {
        Self {
            program,
            functions,
            relocations: OnceCell::new(),
            probes: BTreeMap::new(),
        }
    }

    pub fn polls(&self) -> Vec<Poll<'a>> {
        let functions = self.functions.with(Purpose::Poll);
        functions.filter_map(|poll| self.follow(poll)).collect()
    }

    /// Finds the exits of a poll, through its tail calls.
    fn follow(&self, function: &Function) -> Option<Poll<'a>> {
        let mut poll = Poll {
            functions: function.ranges.clone(),
            generic_arguments: None,
            first: self.program.instructions_from(function.start()).next()?,
            exits: Vec::new(),
        };
        let mut followed = 0;
        while let Some(range) = poll.functions.get(followed).cloned() {
            followed += 1;
            if poll.generic_arguments.is_none() {
                let scope = self.functions.scope_at(range.start);
                poll.generic_arguments = self.functions.generic_arguments(scope);
            }
            for instruction in self.program.instructions_in(&range)? {
                if !may_leave(&instruction, &range) {
                    continue;
                }
                match self.continuation(&instruction) {
                    Some(next) if poll.functions.contains(&next) => {}
                    Some(next) => poll.functions.push(next),
                    None => poll.exits.push(instruction),
                }
            }
        }
        Some(poll)
    }

    /// Returns the function in which a poll goes on after this tail call. A poll is taken to end at
    /// a jump to other code, such as the allocator, where a probe would fire for much else.
    fn continuation(&self, instruction: &Instruction) -> Option<Range<u64>> {
        let target = match instruction.transfer {
            // A probe on a conditional jump would also fire when the jump is not taken.
            Transfer::Branch(target) => return self.functions.around(target),
            Transfer::Jump(target) => target,
            Transfer::Indirect => self.pointer_at(instruction.reference?)?,
            _ => return None,
        };
        match self.functions.purpose_at(target)? {
            Purpose::PollHarness | Purpose::Complete => self.functions.around(target),
            _ => None,
        }
    }

    /// Reads a slot of the global offset table, through which rustc calls other crates.
    fn pointer_at(&self, slot: u64) -> Option<u64> {
        let relocations = self.relocations.get_or_init(|| relocations(self.program));
        let stored = || self.program.bytes_at(ElfAddr(slot))?.first_chunk().copied();
        let relocated = relocations.get(&slot).copied();
        relocated.or_else(|| stored().map(u64::from_le_bytes))
    }

    /// Probes a poll, unless its start or one of its exits cannot be probed.
    pub fn add_poll(&mut self, poll: &Poll, id_offset: u16) {
        let is_unfit = |exit: &Instruction| {
            exit.handling == Handling::Unsafe || exit.addresses == poll.first.addresses
        };
        if poll.first.handling == Handling::Unsafe || poll.exits.iter().any(is_unfit) {
            return;
        }
        self.add(&poll.first, Action::StartPoll { id_offset });
        for exit in &poll.exits {
            self.add(exit, Action::EndPoll);
        }
    }

    pub fn add_wakes(&mut self) {
        let functions = self.functions;
        for function in functions.with(Purpose::Wake) {
            self.add_at_or_after(function.start(), Action::Wake);
        }
        let generic = functions.with(Purpose::WakeGeneric);
        let of_scheduler = generic.filter(|function| {
            let woken = functions.generic_arguments(function.scope);
            woken == Some("tokio::runtime::scheduler::current_thread::Handle")
        });
        for function in functions.with(Purpose::WakeRoot).chain(of_scheduler) {
            self.add_at_or_after(function.start(), Action::WakeRoot);
        }
    }

    pub fn add_spawns(&mut self, data: &Symbols) {
        // These parts of the symbol are the same in both mangling schemes.
        let Some(counter) = data.iter().find(|symbol| {
            symbol.name.contains_str("5tokio7runtime4task") && symbol.name.contains_str("7NEXT_ID")
        }) else {
            return;
        };
        let next_id = ElfAddr(counter.addresses.start);
        for function in self.functions.with(Purpose::NewTask) {
            let arguments = self.functions.generic_arguments(function.scope);
            if arguments.is_some_and(|arguments| !is_blocking(arguments))
                && let Some(address) = self.passed_once(function)
            {
                self.add_at_or_after(address, Action::Spawn { next_id });
            }
        }
    }

    /// Returns an instruction that runs once in each call of a function that allocates a task. Most
    /// inlined instructions may have been moved, but the call of the allocator stays in its place.
    fn passed_once(&self, function: &Function) -> Option<u64> {
        if !function.scope?.is_inlined() {
            return Some(function.start());
        }
        let ranges = function.ranges.iter();
        let decoded = ranges.filter_map(|range| self.program.instructions_in(range));
        let mut instructions = decoded.flatten();
        let call = instructions.find(|instruction| instruction.transfer.is_call())?;
        Some(call.addresses.start)
    }

    /// Probes the cheapest instruction that runs exactly when the one at `address` does.
    fn add_at_or_after(&mut self, address: u64, action: Action) {
        let function = self.functions.around(address);
        let Some(code) = function.and_then(|range| self.program.instructions_in(&range)) else {
            return;
        };
        let labels: FxHashSet<u64> = code
            .iter()
            .filter_map(|instruction| instruction.transfer.target())
            .collect();
        let mut candidates = Vec::new();
        for instruction in code
            .iter()
            .skip_while(|next| next.addresses.start != address)
        {
            if !candidates.is_empty() && labels.contains(&instruction.addresses.start) {
                break;
            }
            candidates.push(instruction);
            let loses_task = action == Action::Wake && instruction.overwrites_argument[0];
            if loses_task || instruction.transfer != Transfer::Next {
                break;
            }
        }
        if let Some(best) = candidates.iter().min_by_key(|candidate| candidate.handling) {
            self.add(best, action);
        }
    }

    fn add(&mut self, instruction: &Instruction, action: Action) {
        if instruction.handling != Handling::Unsafe {
            let address = instruction.addresses.start;
            self.probes.entry(address).or_insert(TaskProbe {
                address: ElfAddr(address),
                handling: instruction.handling,
                action,
            });
        }
    }

    pub fn finish(self) -> Vec<TaskProbe> {
        self.probes.into_values().collect()
    }
}

/// Whether an instruction may leave `function` for good.
fn may_leave(instruction: &Instruction, function: &Range<u64>) -> bool {
    match instruction.transfer {
        Transfer::Return | Transfer::Indirect => true,
        Transfer::Jump(target) | Transfer::Branch(target) => !function.contains(&target),
        _ => false,
    }
}

fn relocations(program: &ElfFile) -> FxHashMap<u64, u64> {
    let mut targets = FxHashMap::default();
    if let Ok(object) = program.object() {
        for (slot, relocation) in object.dynamic_relocations().into_iter().flatten() {
            if relocation.target() == RelocationTarget::Absolute {
                targets.insert(slot, relocation.addend() as u64);
            }
        }
    }
    targets
}
