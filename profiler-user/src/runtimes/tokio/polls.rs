//! Finds the code that polls each type of task, and the instructions at which that code ends.

use super::{
    functions::{Function, Functions, Purpose, is_blocking},
    names,
};
use crate::{
    code::{Instruction, Transfer},
    elf::{ElfAddr, ElfFile},
    symbolize::demangle::demangle,
};
use indexmap::IndexSet;
use object::{Object, RelocationTarget};
use rustc_hash::FxHashMap;
use std::{cell::OnceCell, ops::Range};

const HARNESS: &str = "tokio::runtime::task::harness::Harness::";
/// `Harness` has fewer methods than this.
const MAX_SEARCHED_FUNCTIONS: usize = 32;

/// The code that runs as one poll of one type of task.
pub struct Poll<'a> {
    /// The function in the task's vtable, and then those that it ends by jumping to.
    pub functions: Vec<Range<u64>>,
    /// The types of the future and of its scheduler, if the debuginfo has them.
    pub generic_arguments: Option<&'a str>,
    pub first: Instruction,
    pub exits: Vec<Instruction>,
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

pub fn find<'a>(program: &ElfFile, functions: &Functions<'_, 'a>) -> Vec<Poll<'a>> {
    let finder = Finder {
        program,
        functions,
        relocations: OnceCell::new(),
    };
    let polls = functions.with(Purpose::Poll);
    polls.filter_map(|poll| finder.follow(poll)).collect()
}

struct Finder<'f, 'c, 'a> {
    program: &'f ElfFile,
    functions: &'f Functions<'c, 'a>,
    /// The address that the loader stores in each pointer of the file.
    relocations: OnceCell<FxHashMap<u64, u64>>,
}

impl<'a> Finder<'_, '_, 'a> {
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
        poll.generic_arguments = self.generic_arguments(function.start());
        Some(poll)
    }

    /// Returns the generic arguments of the poll that starts at `start`. Line tables may have no
    /// name for the function itself, but the methods of `Harness` that it calls have the same ones.
    fn generic_arguments(&self, start: u64) -> Option<&'a str> {
        let mut reached = IndexSet::from([start]);
        for visited in 0..MAX_SEARCHED_FUNCTIONS {
            let address = *reached.get_index(visited)?;
            if let Some(scope) = self.functions.scope_at(address) {
                return self.functions.generic_arguments(Some(scope));
            }
            let code = self
                .program
                .instructions_in(&self.functions.around(address)?)?;
            for target in code
                .iter()
                .filter_map(|instruction| self.callee(instruction))
            {
                if let Some(symbol) = self.functions.symbols.at(ElfAddr(target))
                    && names::plain_path(&demangle(symbol.name)).starts_with(HARNESS)
                {
                    reached.insert(symbol.addresses.start);
                }
            }
        }
        None
    }

    /// Returns the target of a call or of an unconditional jump.
    fn callee(&self, instruction: &Instruction) -> Option<u64> {
        match instruction.transfer {
            Transfer::Call(Some(target)) | Transfer::Jump(target) => Some(target),
            Transfer::Call(None) | Transfer::Indirect => self.pointer_at(instruction.reference?),
            _ => None,
        }
    }

    /// Returns the function in which a poll goes on after this tail call. A poll is taken to end at
    /// a jump to other code, such as the allocator, where a probe would fire for much else.
    fn continuation(&self, instruction: &Instruction) -> Option<Range<u64>> {
        // A probe on a conditional jump would also fire when the jump is not taken.
        if let Transfer::Branch(target) = instruction.transfer {
            return self.functions.around(target);
        }
        let target = self.callee(instruction)?;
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
