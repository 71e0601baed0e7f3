//! Chooses the instructions at which tokio polls, wakes and creates tasks.

use super::{
    functions::{Function, Functions, Purpose, is_blocking},
    polls::Poll,
};
use crate::{
    code::{Handling, Instruction, Transfer},
    elf::{ElfAddr, ElfFile, Symbols},
    runtimes::{Action, TaskProbe},
};
use bstr::ByteSlice;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

pub struct Planner<'f, 'c, 'a> {
    program: &'f ElfFile,
    functions: &'f Functions<'c, 'a>,
    probes: BTreeMap<u64, TaskProbe>,
}

impl<'f, 'c, 'a> Planner<'f, 'c, 'a> {
    pub fn new(program: &'f ElfFile, functions: &'f Functions<'c, 'a>) -> Self {
        Self {
            program,
            functions,
            probes: BTreeMap::new(),
        }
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
