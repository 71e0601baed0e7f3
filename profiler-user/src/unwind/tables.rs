//! How to get from an address of one module to its caller, by the best means that the module has.

use super::{
    cfi::{Cfi, Covered},
    epilogue::FrameLayout,
    registers::{self, NATIVE},
    row::Row,
};
use crate::{
    code::Transfer,
    elf::{ElfAddr, ElfFile},
};
use object::{Architecture, Object, ObjectSymbol};
use std::{cell::OnceCell, ops::Range, sync::Arc};

/// The dynamic loader's entry code has no unwind information, and calls within this distance.
const ENTRY_BYTES: u64 = 64;
/// musl starts a program and a thread in these. They have no table, and never return.
const ENTRIES: [&str; 3] = ["libc_start_main_stage2", "start", "start_c11"];
/// Go's runtime changes stacks in these, and its tables do not say so.
const GO_SWITCHES: [&str; 7] = [
    "systemstack",
    "mcall",
    "morestack",
    "asmcgocall",
    "cgocallback",
    "nanotime1",
    "walltime",
];

pub enum Rule {
    /// With the start of its function.
    Table(Row, u64),
    /// It is where a signal handler returns to.
    SignalFrame,
    /// It is a stub, which leaves the stack as it found it.
    Stub,
    /// It has no table, but its code tells.
    Epilogue(FrameLayout),
    /// Nothing tells, so the frame pointer is all there is to go by.
    Guess,
    /// It is a thread's entry, which has no caller.
    Outermost,
    /// It is where a context made by `makecontext` returns to: a function's start, after no call.
    Trampoline,
    /// Its caller is on another stack.
    Switch,
}

pub enum Callee {
    /// A function of the same module.
    At(u64),
    /// A function of another module, as all are that a program calls through its PLT.
    Elsewhere,
    Unknown,
}

pub struct Tables {
    elf: Arc<ElfFile>,
    entry: u64,
    /// Whether it is a dynamically linked program. The C library can be run too, but defines symbol versions.
    is_program: bool,
    eh_frame: Option<Cfi>,
    /// Of the file itself, or else of its debug file. It is read once `.eh_frame` has failed.
    debug_frame: OnceCell<Option<Cfi>>,
    /// The functions that are known by name, each with whether it changes stacks.
    named: OnceCell<Vec<(Range<u64>, bool)>>,
}

impl Tables {
    /// They hold their file, which must not outlast its use.
    pub fn are_unused(&self) -> bool {
        self.elf.mapped().is_some_and(|file| file.is_unused())
    }

    pub fn of(elf: &Arc<ElfFile>) -> Self {
        let entry = elf.object().map_or(0, |object| object.entry());
        let eh_frame = Cfi::of(elf, ".eh_frame");
        let is_program =
            elf.section(".interp").is_some() && elf.section(".gnu.version_d").is_none();
        Self {
            elf: Arc::clone(elf),
            entry,
            is_program,
            eh_frame,
            debug_frame: OnceCell::new(),
            named: OnceCell::new(),
        }
    }

    fn architecture(&self) -> &'static registers::Architecture {
        registers::Architecture::of(self.elf.architecture).unwrap_or(NATIVE)
    }

    /// `resumes_at` is the instruction that runs next; `address` is the one at fault.
    pub fn rule_at(
        &self,
        address: u64,
        resumes_at: u64,
        debug_file: impl Fn() -> Option<Arc<ElfFile>>,
    ) -> Rule {
        let covered = |address| {
            let in_debug_frame = || {
                let load = || {
                    Cfi::of(&self.elf, ".debug_frame")
                        .or_else(|| Cfi::of(&*debug_file()?, ".debug_frame"))
                };
                self.debug_frame.get_or_init(load).as_ref()?.at(address)
            };
            let in_eh_frame = self.eh_frame.as_ref().and_then(|table| table.at(address));
            in_eh_frame.or_else(|| (!self.elf.was_rewritten()).then(in_debug_frame).flatten())
        };
        let is_intact = !self.elf.was_rewritten();
        if is_intact
            && self
                .elf
                .bytes_at(ElfAddr(resumes_at))
                .is_some_and(|code| code.starts_with(self.architecture().sigreturn))
        {
            return Rule::SignalFrame;
        }
        if is_intact && self.elf.section(".gopclntab").is_some() && self.is_named(address, true) {
            return Rule::Switch;
        }
        match covered(address) {
            _ if is_intact
                && address != resumes_at
                && self.call_before(resumes_at).is_none()
                && covered(resumes_at).is_some_and(|found| found.function.start == resumes_at) =>
            {
                Rule::Trampoline
            }
            Some(Covered {
                function,
                row: Some(row),
            }) => Rule::Table(row, function.start),
            _ if !is_intact => Rule::Guess,
            _ if self.elf.is_plt(ElfAddr(address)) => Rule::Stub,
            _ if self.entry != 0 && address.wrapping_sub(self.entry) < ENTRY_BYTES => {
                Rule::Outermost
            }
            _ if self.is_named(address, false) => Rule::Outermost,
            _ if self.elf.architecture != Architecture::X86_64 => Rule::Guess,
            _ => FrameLayout::find(resumes_at, |at| self.elf.instructions_from(at).next())
                .map_or(Rule::Guess, Rule::Epilogue),
        }
    }

    /// What is called by the call that returns to `address`, if one can.
    pub fn call_before(&self, address: u64) -> Option<Callee> {
        // The likeliest come first.
        let lengths: &[u64] = if self.architecture().pushes_return_address {
            &[5, 2, 3, 6, 7, 4]
        } else {
            &[4]
        };
        lengths
            .iter()
            .filter(|_| !self.elf.was_rewritten())
            .find_map(|&length| {
                let instruction = self
                    .elf
                    .instructions_from(address.checked_sub(length)?)
                    .next()?;
                match instruction.transfer {
                    Transfer::Call(target) if instruction.addresses.end == address => {
                        Some(match target {
                            Some(target) if !self.elf.is_plt(ElfAddr(target)) => Callee::At(target),
                            Some(_) if self.is_program => Callee::Elsewhere,
                            _ => Callee::Unknown,
                        })
                    }
                    _ => None,
                }
            })
    }

    /// Whether the function at `start` may end in a tail call.
    pub fn may_jump_out(&self, start: u64) -> bool {
        self.eh_frame
            .as_ref()
            .and_then(|table| table.at(start))
            .is_none_or(|Covered { function, .. }| {
                let mut body = self
                    .elf
                    .instructions_from(start)
                    .take_while(|one| one.addresses.start < function.end);
                body.any(|one| {
                    one.transfer == Transfer::Indirect
                        || one
                            .transfer
                            .target()
                            .is_some_and(|to| !function.contains(&to))
                })
            })
    }

    fn is_named(&self, address: u64, switches: bool) -> bool {
        let named = self.named.get_or_init(|| {
            let object = self.elf.object().ok();
            let known = object
                .iter()
                .flat_map(|object| object.symbols())
                .filter_map(|symbol| {
                    let name = symbol.name().ok()?;
                    let in_go = name
                        .strip_prefix("runtime.")
                        .map(|name| name.trim_end_matches(".abi0"));
                    let switches = in_go.is_some_and(|name| GO_SWITCHES.contains(&name));
                    let is_entry = symbol.is_local() && ENTRIES.contains(&name);
                    (switches || is_entry).then(|| {
                        (
                            symbol.address()..symbol.address().saturating_add(symbol.size()),
                            switches,
                        )
                    })
                });
            known.collect()
        });
        named
            .iter()
            .any(|(addresses, kind)| addresses.contains(&address) && *kind == switches)
    }
}
