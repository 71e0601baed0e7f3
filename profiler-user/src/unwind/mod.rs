//! Call stacks from copies of the registers and the stack, without frame pointers.
//!
//! Each frame leads to its caller by a *rule*: a row of an unwind table, or else what the
//! function's own code does on its way out. Where neither tells, the frame pointer is tried. That
//! is a guess, which can pass over a caller, so such a stack is marked as cut however far it gets.

mod cfi;
mod epilogue;
mod registers;
mod row;
mod tables;

pub use cfi::Cfi;
pub use registers::{Architecture, Registers};
pub use row::Step;

use crate::{
    elf::{ElfAddr, ElfFile, FileOffset, RuntimeAddr},
    process::{Code, CodeId, Mapping, Mappings},
};
use lineheat_model::profile::Truncation;
use registers::NATIVE;
use rustc_hash::FxHashMap;
use std::{ops::ControlFlow, sync::Arc};
use tables::{Callee, Rule, Tables};

pub const PERF_REGISTER_MASK: u64 = NATIVE.perf.0;

/// Bounds the work on a stack that loops.
const MAX_FRAMES: usize = 1 << 15;
/// The kernel saves less than this when it interrupts a thread on the thread's own stack.
const SIGNAL_FRAME_BYTES: u64 = 16 << 10;
/// Only start-up code runs this close to the top of a stack.
const ENTRY_FRAME_BYTES: u64 = 256;
/// A hole in a copy is at least this large.
const PAGE_BYTES: u64 = 4096;

#[derive(Clone, Copy)]
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    pub end: CopyEnd,
    /// Whether pages that could not be read stand in it as zeros.
    pub has_holes: bool,
}

/// Why a copy ends where it does.
#[derive(Clone, Copy, PartialEq)]
pub enum CopyEnd {
    StackTop,
    /// There was no room for more.
    Limit,
    /// The next page could not be read. It may lie beyond the stack's top.
    Unreadable,
}

/// Why a frame does not lead to its caller.
enum Fault {
    /// The copy does not hold this address.
    Unread(u64),
    /// The value of this register is not known.
    Register(u8),
    Table,
}

impl StackCopy<'_> {
    fn word(&self, address: u64) -> Result<u64, Fault> {
        let bytes = address
            .checked_sub(self.start)
            .and_then(|at| self.bytes.get(at as usize..)?.first_chunk());
        bytes
            .map(|bytes| u64::from_ne_bytes(*bytes))
            .ok_or(Fault::Unread(address))
    }

    fn is_hole(&self, address: u64) -> bool {
        let page = address & !(PAGE_BYTES - 1);
        self.has_holes
            && (0..PAGE_BYTES)
                .step_by(8)
                .all(|at| self.word(page + at).unwrap_or(0) == 0)
    }

    fn limit(&self) -> u64 {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    fn cut_by(&self, fault: &Fault) -> Truncation {
        match (fault, self.end) {
            (&Fault::Unread(address), CopyEnd::Limit) if address >= self.start => {
                Truncation::CopySize
            }
            (&Fault::Unread(address), CopyEnd::Unreadable) if address >= self.start => {
                Truncation::Unreadable
            }
            _ => Truncation::Unwind,
        }
    }
}

/// Finds the debug file of some code, without waiting for a server.
pub type DebugFileOf = Box<dyn Fn(&Code) -> Option<Arc<ElfFile>>>;

pub struct Unwinder {
    debug_file_of: DebugFileOf,
    tables: FxHashMap<CodeId, Option<Tables>>,
    /// By place, and whether that was reached by a return address.
    rules: FxHashMap<(CodeId, FileOffset, bool), Rule>,
    /// By function: whether it may end in a tail call.
    jumps_out: FxHashMap<(CodeId, u64), bool>,
}

/// A place on the stack.
#[derive(Clone, Copy)]
pub struct Frame {
    pub registers: Registers,
    /// Whether `pc` is a return address, and so lies just after the call.
    pub has_called: bool,
    /// Whether a guess led to it, or to one that it called.
    is_guessed: bool,
}

impl Frame {
    /// Where the thread was stopped.
    pub fn innermost(registers: Registers) -> Self {
        Self {
            registers,
            has_called: false,
            is_guessed: false,
        }
    }

    pub fn caller(registers: Registers) -> Self {
        Self {
            registers,
            has_called: true,
            is_guessed: false,
        }
    }
}

impl Unwinder {
    pub fn new(debug_file_of: DebugFileOf) -> Self {
        let (tables, rules, jumps_out) = Default::default();
        Self {
            debug_file_of,
            tables,
            rules,
            jumps_out,
        }
    }

    /// Gives `visit` the `frame` and then each caller, with its code and offset, until it breaks or
    /// the thread's entry is reached. Fails with the reason why the stack stops short of that, or
    /// may be wrong.
    pub fn walk(
        &mut self,
        mut frame: Frame,
        stack: &StackCopy,
        mappings: &Mappings,
        mut visit: impl FnMut(&Frame, &Code, FileOffset) -> ControlFlow<()>,
    ) -> Result<(), Truncation> {
        for _ in 0..MAX_FRAMES {
            let outcome = if frame.is_guessed {
                Err(Truncation::Unwind)
            } else {
                Ok(())
            };
            let address = RuntimeAddr(frame.registers.pc.wrapping_sub(frame.has_called.into()));
            let mapping = mappings.at(address).ok_or(Truncation::Unwind)?;
            let offset = mapping.offset_of(address);
            let registers = &frame.registers;
            let rule = self.rule(&mapping.code, offset, frame.has_called);
            let shown = match rule {
                // Nothing called the code that returns from a signal.
                Rule::SignalFrame if frame.has_called => None,
                Rule::Trampoline => Some(FileOffset(offset.0.wrapping_add(1))),
                _ => Some(offset),
            };
            if shown.is_some_and(|offset| visit(&frame, &mapping.code, offset).is_break()) {
                return Ok(());
            }
            let (caller, is_guess) = match *rule {
                Rule::Outermost | Rule::Trampoline => return outcome,
                Rule::Switch => return Err(Truncation::Switch),
                Rule::SignalFrame => {
                    let registers =
                        interrupted(registers, stack).map_err(|fault| stack.cut_by(&fault))?;
                    let has_own_stack =
                        registers.sp().wrapping_sub(frame.registers.sp()) > SIGNAL_FRAME_BYTES;
                    frame = Frame {
                        registers,
                        has_called: false,
                        ..frame
                    };
                    if has_own_stack {
                        // Of the stack that the handler interrupted, only the line is known.
                        let address = RuntimeAddr(registers.pc);
                        mappings
                            .at(address)
                            .inspect(|at| _ = visit(&frame, &at.code, at.offset_of(address)));
                        return Err(Truncation::Switch);
                    }
                    continue;
                }
                Rule::Table(ref row, function) => match row.caller(registers, stack) {
                    Ok(None) => return outcome,
                    Err(Fault::Register(number))
                        if number == registers.architecture.frame_pointer =>
                    {
                        (
                            self.search_frame(frame, (mapping, function), stack, mappings),
                            false,
                        )
                    }
                    caller => (caller.and_then(|caller| caller.ok_or(Fault::Table)), false),
                },
                Rule::Stub => (caller_at_entry(registers, stack), false),
                Rule::Epilogue(layout) => match layout.caller(registers, stack) {
                    Ok(caller) if !self.follows_call(caller.pc, mappings) => {
                        (self.guess(registers, stack, mappings), true)
                    }
                    caller => (caller, false),
                },
                Rule::Guess => (self.guess(registers, stack, mappings), true),
            };
            let is_at_top = stack.end == CopyEnd::StackTop
                && stack.limit().saturating_sub(registers.sp()) < ENTRY_FRAME_BYTES;
            let caller = match caller {
                Err(_) if is_at_top && frame.has_called => return outcome,
                Err(fault) => {
                    return Err(if is_guess {
                        Truncation::Unwind
                    } else {
                        stack.cut_by(&fault)
                    });
                }
                Ok(caller) if caller.pc == 0 && stack.is_hole(caller.sp().wrapping_sub(8)) => {
                    return Err(Truncation::Unreadable);
                }
                // Some runtimes end a stack so.
                Ok(Registers { pc: 0, .. }) => return outcome,
                Ok(caller) if frame.has_called && caller.sp() <= registers.sp() => {
                    return Err(Truncation::Unwind);
                }
                Ok(caller) => caller,
            };
            frame = Frame {
                is_guessed: frame.is_guessed || is_guess,
                ..Frame::caller(caller)
            };
        }
        Err(Truncation::CopySize)
    }

    /// Forgets all that it has learnt of other code.
    pub fn retain(&mut self, is_kept: impl Fn(&CodeId) -> bool) {
        self.tables.retain(|code, _| is_kept(code));
        self.rules.retain(|(code, ..), _| is_kept(code));
        self.jumps_out.retain(|(code, _), _| is_kept(code));
    }

    /// The way on from a call at `offset`, if it is a simple one.
    pub fn step(&mut self, code: &Code, offset: FileOffset) -> Option<Step> {
        match self.rule(code, offset, true) {
            Rule::Table(row, _) => row.step(),
            Rule::Outermost => Some(Step::Outermost),
            _ => None,
        }
    }

    fn rule(&mut self, code: &Code, offset: FileOffset, has_called: bool) -> &Rule {
        self.rules
            .entry((code.id, offset, has_called))
            .or_insert_with(|| {
                let address = code.elf().and_then(|elf| elf.segments.address_of(offset));
                let rule = |(tables, address): (&Tables, ElfAddr)| {
                    tables.rule_at(address.0, address.0.wrapping_add(has_called.into()), || {
                        (self.debug_file_of)(code)
                    })
                };
                tables_of(&mut self.tables, code)
                    .zip(address)
                    .map_or(Rule::Guess, rule)
            })
    }

    /// What is called by the call that returns to `pc`, if there is one.
    fn call_before(&mut self, pc: u64, mappings: &Mappings) -> Option<Callee> {
        let mapping = mappings.at(RuntimeAddr(pc.wrapping_sub(1)))?;
        let Some(elf) = mapping.code.elf() else {
            // Generated code cannot be read.
            return Some(Callee::Unknown);
        };
        let address = elf
            .segments
            .address_of(mapping.offset_of(RuntimeAddr(pc.wrapping_sub(1))))?;
        tables_of(&mut self.tables, &mapping.code)?.call_before(address.0.wrapping_add(1))
    }

    fn follows_call(&mut self, pc: u64, mappings: &Mappings) -> bool {
        let address = RuntimeAddr(pc.wrapping_sub(1));
        let rule = mappings
            .at(address)
            .map(|mapping| self.rule(&mapping.code, mapping.offset_of(address), true));
        matches!(rule, Some(Rule::SignalFrame | Rule::Trampoline))
            || self.call_before(pc, mappings).is_some()
    }

    /// Whether the call that returns to `caller` can have led to `callee`, which is itself a return
    /// address.
    pub fn could_have_called(&mut self, caller: u64, callee: u64, mappings: &Mappings) -> bool {
        let (Some(mapping), Some(call)) = (
            mappings.at(RuntimeAddr(caller)),
            self.call_before(caller, mappings),
        ) else {
            return true;
        };
        let code = &mapping.code;
        let address = RuntimeAddr(callee.wrapping_sub(1));
        let in_same_code = mappings.at(address).filter(|at| at.code.id == code.id);
        let target = match call {
            Callee::At(target) => target,
            Callee::Elsewhere => return in_same_code.is_none(),
            Callee::Unknown => return true,
        };
        let is_direct = in_same_code.is_some_and(|at| {
            matches!(*self.rule(code, at.offset_of(address), true), Rule::Table(_, function) if function == target)
        });
        let may_jump_out =
            || tables_of(&mut self.tables, code).is_none_or(|tables| tables.may_jump_out(target));
        is_direct
            || *self
                .jumps_out
                .entry((code.id, target))
                .or_insert_with(may_jump_out)
    }

    /// For code without tables, such as a JIT compiler's.
    fn guess(
        &mut self,
        registers: &Registers,
        stack: &StackCopy,
        mappings: &Mappings,
    ) -> Result<Registers, Fault> {
        let architecture = registers.architecture;
        let record = registers
            .get(architecture.frame_pointer)
            .filter(|&record| record >= registers.sp())
            .ok_or(Fault::Table)?;
        let fp = stack.word(record)?;
        let pc = stack.word(record.wrapping_add(8))? & architecture.address_mask;
        self.follows_call(pc, mappings)
            .then(|| architecture.pointers(pc, record.wrapping_add(16), Some(fp)))
            .ok_or(Fault::Table)
    }

    /// For a frame that needs a frame pointer where none was given, as `/proc` gives none. It takes
    /// the lowest value that leads to a call of `function`, or to one of an unknown target, and
    /// from there to the thread's entry.
    fn search_frame(
        &mut self,
        mut frame: Frame,
        (mapping, function): (&Mapping, u64),
        stack: &StackCopy,
        mappings: &Mappings,
    ) -> Result<Registers, Fault> {
        let offset = mapping.offset_of(RuntimeAddr(
            frame.registers.pc.wrapping_sub(frame.has_called.into()),
        ));
        for candidate in (frame
            .registers
            .sp()
            .checked_next_multiple_of(16)
            .unwrap_or(u64::MAX)..stack.limit())
            .step_by(16)
        {
            frame
                .registers
                .set(frame.registers.architecture.frame_pointer, Some(candidate));
            let Rule::Table(row, _) = self.rule(&mapping.code, offset, frame.has_called) else {
                break;
            };
            let Ok(Some(caller)) = row.caller(&frame.registers, stack) else {
                continue;
            };
            let is_in_same_code = mappings
                .at(RuntimeAddr(caller.pc))
                .is_some_and(|at| at.code.id == mapping.code.id);
            let fits = |callee| match callee {
                Callee::At(target) => target == function && is_in_same_code,
                Callee::Elsewhere => !is_in_same_code,
                Callee::Unknown => true,
            };
            if caller.get(caller.architecture.frame_pointer).is_some()
                && self.call_before(caller.pc, mappings).is_some_and(fits)
                && self
                    .walk(Frame::caller(caller), stack, mappings, |_, _, _| {
                        ControlFlow::Continue(())
                    })
                    .is_ok()
            {
                return Ok(caller);
            }
        }
        Err(Fault::Unread(stack.limit()))
    }
}

fn tables_of<'a>(
    known: &'a mut FxHashMap<CodeId, Option<Tables>>,
    code: &Code,
) -> Option<&'a Tables> {
    if !known.contains_key(&code.id) {
        known.retain(|_, tables| !tables.as_ref().is_some_and(Tables::are_unused));
    }
    known
        .entry(code.id)
        .or_insert_with(|| {
            code.elf()
                .filter(|elf| !elf.was_rewritten())
                .map(Tables::of)
        })
        .as_ref()
}

/// Before a function has touched the stack.
fn caller_at_entry(registers: &Registers, stack: &StackCopy) -> Result<Registers, Fault> {
    Ok(match registers.architecture.pushes_return_address {
        true => registers.returned_to(stack.word(registers.sp())?, registers.sp().wrapping_add(8)),
        false => registers.returned_to(
            registers
                .get(registers.architecture.return_address)
                .ok_or(Fault::Table)?,
            registers.sp(),
        ),
    })
}

fn interrupted(registers: &Registers, stack: &StackCopy) -> Result<Registers, Fault> {
    let (offset, order) = registers.architecture.signal_frame;
    let words = (0..order.len() as u64)
        .map(|index| stack.word(registers.sp().wrapping_add(offset + 8 * index)));
    Ok(registers.architecture.registers(
        order.iter().copied(),
        words.collect::<Result<Vec<u64>, _>>()?,
    ))
}
