//! Call stacks from copies of the registers and the stack, without frame pointers.
//!
//! Each frame leads to its caller by a *rule*: a row of an unwind table, or else what the
//! function's own epilogue does. If there is neither, the frame pointer is tried. That is a guess,
//! which can skip a caller, so such a stack is marked as truncated however far it gets. Go code has
//! rules of its own, which also lead from one of a thread's stacks to the next.

mod cfi;
mod epilogue;
mod go;
mod plausibility;
mod registers;
mod row;
mod stack;
mod tables;

pub use cfi::Cfi;
pub use go::C_CALL_BYTES;
pub use registers::{Architecture, Registers};
pub use row::FastRule;
pub use stack::{CopyEnd, GoCopies, StackCopy};

use crate::{
    elf::{ElfAddr, ElfFile, FileOffset, RuntimeAddr},
    process::{Code, CodeId, Mappings},
};
use go::{GoWalk, Role, Step};
use lineheat_model::profile::Truncation;
use registers::NATIVE;
use rustc_hash::FxHashMap;
use std::{ops::ControlFlow, sync::Arc};
use tables::{Rule, Tables};

/// The `sample_regs_user` that a perf event needs for its samples to be unwound.
pub const PERF_REGISTER_MASK: u64 = NATIVE.perf_mask;

/// Bounds the work on a stack that loops.
const MAX_FRAMES: usize = 1 << 15;
/// The kernel saves less than this when it interrupts a thread on the thread's own stack.
const SIGNAL_FRAME_BYTES: u64 = 16 << 10;

/// Why a frame does not lead to its caller.
enum Fault {
    /// The copy of the stack does not hold this address.
    NotCopied(u64),
    /// The value of this register is not known.
    Register(u8),
    /// The rule is damaged or unsupported, or gives an implausible caller.
    BadRule,
}

/// Finds the debug file of some code, without waiting for a server.
pub type DebugFileOf = Box<dyn Fn(&Code) -> Option<Arc<ElfFile>>>;

/// Unwinds stacks, and caches what it learns about each module.
pub struct Unwinder {
    debug_file_of: DebugFileOf,
    /// The tables are `None` for code that has no readable file.
    tables: FxHashMap<CodeId, Option<Tables>>,
    rules: FxHashMap<RuleKey, Rule>,
    /// Whether a function, given by its module and its address, may end in a tail call.
    has_tail_call: FxHashMap<(CodeId, u64), bool>,
}

#[derive(PartialEq, Eq, Hash)]
struct RuleKey {
    code: CodeId,
    offset: FileOffset,
    /// A frame that is in a call resumes after `offset`, and may need another rule than one that
    /// was interrupted there.
    pc_is_return_address: bool,
}

/// One function activation on a stack.
#[derive(Clone, Copy)]
pub struct Frame {
    pub registers: Registers,
    /// Whether `pc` is a return address, and so lies just after the call.
    pub pc_is_return_address: bool,
    /// Whether this frame, or any frame that it called, was found by guessing.
    is_guessed: bool,
}

impl Frame {
    /// Returns the frame in which the thread was interrupted.
    pub fn innermost(registers: Registers) -> Self {
        Self {
            registers,
            pc_is_return_address: false,
            is_guessed: false,
        }
    }

    /// Returns a frame whose `pc` is a return address.
    pub fn caller(registers: Registers) -> Self {
        Self {
            registers,
            pc_is_return_address: true,
            is_guessed: false,
        }
    }

    /// Returns an address inside the instruction that the frame is executing.
    pub fn address(&self) -> RuntimeAddr {
        RuntimeAddr(
            self.registers
                .pc
                .wrapping_sub(self.pc_is_return_address.into()),
        )
    }

    /// Returns `caller`, marked as guessed if this frame is.
    fn followed_by(&self, caller: Self) -> Self {
        Self {
            is_guessed: self.is_guessed,
            ..caller
        }
    }

    /// Returns the result of a walk that ends with this frame as the thread's entry.
    fn end_of_walk(&self) -> Result<(), Truncation> {
        if self.is_guessed {
            Err(Truncation::Unwind)
        } else {
            Ok(())
        }
    }
}

impl Unwinder {
    pub fn new(debug_file_of: DebugFileOf) -> Self {
        Self {
            debug_file_of,
            tables: FxHashMap::default(),
            rules: FxHashMap::default(),
            has_tail_call: FxHashMap::default(),
        }
    }

    /// Calls `visit` with `frame` and then with each caller, until `visit` breaks or the thread's
    /// entry is reached. The error tells why the stack is truncated, or may be wrong.
    pub fn walk(
        &mut self,
        mut frame: Frame,
        copies: &StackCopy,
        mappings: &Mappings,
        mut visit: impl FnMut(&Frame, &Code, FileOffset) -> ControlFlow<()>,
    ) -> Result<(), Truncation> {
        let mut go_walk = GoWalk::new(copies);
        let mut part = *copies;
        for _ in 0..MAX_FRAMES {
            if !part.holds(frame.registers.sp())
                && let Some(other) = copies.part_holding(frame.registers.sp())
            {
                part = other;
            }
            let stack = &part;
            let mapping = mappings.at(frame.address()).ok_or(Truncation::Unwind)?;
            let offset = mapping.offset_of(frame.address());
            let rule = self.rule(&mapping.code, offset, frame.pc_is_return_address);
            if let Some(shown) = shown_offset(rule, &frame, offset)
                && visit(&frame, &mapping.code, shown).is_break()
            {
                return Ok(());
            }

            let registers = &frame.registers;
            let mut is_guess = false;
            let caller = match *rule {
                Rule::Outermost | Rule::Trampoline => return frame.end_of_walk(),
                Rule::NoReturnAddress => return Err(Truncation::Unwind),
                Rule::Go(rule) => {
                    frame = match go_walk.step(rule, &frame, stack) {
                        Ok(Step::Caller(caller)) => frame.followed_by(caller),
                        Ok(Step::End) => return frame.end_of_walk(),
                        Ok(Step::Switch) => return Err(Truncation::Switch),
                        Err(fault) => return Err(stack.truncation_for(&fault)),
                    };
                    continue;
                }
                Rule::SignalFrame => {
                    let handler_sp = registers.sp();
                    frame.registers = interrupted_registers(registers, stack)
                        .map_err(|fault| stack.truncation_for(&fault))?;
                    frame.pc_is_return_address = false;
                    let sp = frame.registers.sp();
                    let is_copied = copies.go.is_some() && copies.part_holding(sp).is_some();
                    if is_copied || sp.wrapping_sub(handler_sp) <= SIGNAL_FRAME_BYTES {
                        continue;
                    }
                    // The handler runs on an alternate stack. The interrupted stack was not copied,
                    // so only its innermost frame is known.
                    if let Some(mapping) = mappings.at(frame.address()) {
                        let _ = visit(&frame, &mapping.code, mapping.offset_of(frame.address()));
                    }
                    return Err(Truncation::Switch);
                }
                Rule::Table { ref row, function } => match row.caller(registers, stack) {
                    Ok(Some(caller)) => Ok(caller),
                    Ok(None) => return frame.end_of_walk(),
                    Err(Fault::Register(number))
                        if number == registers.architecture.frame_pointer =>
                    {
                        self.search_frame_pointer(frame, mapping, function, stack, mappings)
                    }
                    Err(fault) => Err(fault),
                },
                Rule::Stub => caller_at_entry(registers, stack),
                Rule::Epilogue(layout) => match layout.caller(registers, stack) {
                    Ok(caller) if !self.is_return_address(caller.pc, mappings) => {
                        is_guess = true;
                        self.follow_frame_pointer(registers, stack, mappings)
                    }
                    caller => caller,
                },
                Rule::Guess => {
                    // The vDSO has no unwind table on aarch64.
                    if let Some(caller) = go_walk.caller_of_vdso(&frame) {
                        frame = frame.followed_by(caller);
                        continue;
                    }
                    is_guess = true;
                    self.follow_frame_pointer(registers, stack, mappings)
                }
            };

            let caller = match caller {
                Ok(caller) => caller,
                Err(_) if frame.pc_is_return_address && stack.is_near_top(registers.sp()) => {
                    return frame.end_of_walk();
                }
                Err(_) if is_guess => return Err(Truncation::Unwind),
                Err(fault) => return Err(stack.truncation_for(&fault)),
            };
            // Some runtimes end a stack with a return address of 0, but a hole in the copy reads as
            // 0 too.
            if caller.pc == 0 {
                if stack.is_hole(caller.sp().wrapping_sub(8)) {
                    return Err(Truncation::Unreadable);
                }
                return frame.end_of_walk();
            }
            // A function that has made a call has a frame, so its caller's stack pointer must be
            // higher.
            if frame.pc_is_return_address && caller.sp() <= registers.sp() {
                return Err(Truncation::Unwind);
            }
            frame = Frame {
                is_guessed: frame.is_guessed || is_guess,
                ..Frame::caller(caller)
            };
        }
        Err(Truncation::CopySize)
    }

    /// Drops the cached tables and rules of all code for which `is_kept` is false.
    pub fn retain(&mut self, is_kept: impl Fn(&CodeId) -> bool) {
        self.tables.retain(|code, _| is_kept(code));
        self.rules.retain(|key, _| is_kept(&key.code));
        self.has_tail_call.retain(|(code, _), _| is_kept(code));
    }

    /// Drops the tables of the files that no process maps any more. Tables keep their file, or its
    /// copy, in memory, so call this after each `Processes::tidy`.
    pub fn release_unused_files(&mut self) {
        self.tables
            .retain(|_, tables| !tables.as_ref().is_some_and(Tables::are_unused));
    }

    /// Returns the fast form of the rule for a call at `offset`, if the rule is simple enough to
    /// have one.
    pub fn fast_rule(&mut self, code: &Code, offset: FileOffset) -> Option<FastRule> {
        match self.rule(code, offset, true) {
            Rule::Table { row, .. } => row.fast_rule(),
            Rule::Outermost => Some(FastRule::Outermost),
            _ => None,
        }
    }

    fn rule(&mut self, code: &Code, offset: FileOffset, pc_is_return_address: bool) -> &Rule {
        let key = RuleKey {
            code: code.id,
            offset,
            pc_is_return_address,
        };
        self.rules.entry(key).or_insert_with(|| {
            let Some(tables) = tables_of(&mut self.tables, code) else {
                return Rule::Guess;
            };
            let Some(ElfAddr(address)) = code.elf().and_then(|elf| elf.segments.address_of(offset))
            else {
                return Rule::Guess;
            };
            let resumes_at = address.wrapping_add(pc_is_return_address.into());
            tables.rule_at(address, resumes_at, || (self.debug_file_of)(code))
        })
    }
}

/// Returns the offset at which a frame appears in the stack, or `None` to leave the frame out.
fn shown_offset(rule: &Rule, frame: &Frame, offset: FileOffset) -> Option<FileOffset> {
    match rule {
        // The code that returns from a signal handler has not run yet, and did not call the
        // handler.
        Rule::SignalFrame if frame.pc_is_return_address => None,
        // The return address is the trampoline's first byte, so `offset` is in the function before
        // it.
        Rule::Trampoline => Some(FileOffset(offset.0.wrapping_add(1))),
        Rule::NoReturnAddress => None,
        Rule::Go(rule) if rule.role == Role::Placeholder => None,
        _ => Some(offset),
    }
}

/// Returns the tables of `code`, which are read at their first use.
fn tables_of<'a>(
    known: &'a mut FxHashMap<CodeId, Option<Tables>>,
    code: &Code,
) -> Option<&'a Tables> {
    let read = || {
        code.elf()
            .filter(|elf| !elf.was_rewritten())
            .map(Tables::of)
    };
    known.entry(code.id).or_insert_with(read).as_ref()
}

/// Returns the caller of a function that has not touched the stack yet.
fn caller_at_entry(registers: &Registers, stack: &StackCopy) -> Result<Registers, Fault> {
    let sp = registers.sp();
    if registers.architecture.pushes_return_address {
        Ok(registers.returned_to(stack.word(sp)?, sp.wrapping_add(8)))
    } else {
        let link_register = registers.get(registers.architecture.return_address);
        Ok(registers.returned_to(link_register.ok_or(Fault::BadRule)?, sp))
    }
}

/// Reads the registers that the kernel saved on the stack when it delivered a signal.
fn interrupted_registers(registers: &Registers, stack: &StackCopy) -> Result<Registers, Fault> {
    let architecture = registers.architecture;
    let order = architecture.signal_frame_order;
    let start = registers
        .sp()
        .wrapping_add(architecture.signal_frame_offset);
    let mut words = Vec::with_capacity(order.len());
    for index in 0..order.len() as u64 {
        words.push(stack.word(start.wrapping_add(8 * index))?);
    }
    Ok(architecture.registers(order.iter().copied(), words))
}
