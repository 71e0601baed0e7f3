//! Call stacks from copies of the registers and the stack, without frame pointers.

mod arch;
mod epilogue;
mod tables;

pub use arch::Registers;

use crate::{
    elf::{ElfAddr, FileOffset, RuntimeAddr},
    process::{Code, CodeId, Mappings},
    profile::Cut,
};
use arch::{Arch, Native};
use framehop::{FrameAddress, Unwinder as _};
use rustc_hash::FxHashMap;
use std::ops::ControlFlow;
use tables::{Rule, SectionBytes, Tables};

pub const PERF_REGISTER_MASK: u64 = Native::PERF_REGISTER_MASK;

/// One unwinder serves all processes: it sees each file at an address of
/// its own, made of the file's number and the ELF address.
const MODULE_SHIFT: u32 = 32;
/// Bounds the work on a stack that loops.
const MOST_FRAMES: usize = 8192;

type Framehop = <Native as Arch>::Unwinder;

pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
    /// Whether the stack may go on beyond the copy.
    pub is_partial: bool,
}

impl StackCopy<'_> {
    /// Fails with the address.
    fn word(&self, address: u64) -> Result<u64, u64> {
        let bytes = address.checked_sub(self.start).and_then(|at| self.bytes.get(at as usize..)?.first_chunk());
        bytes.map(|bytes| u64::from_ne_bytes(*bytes)).ok_or(address)
    }

    fn cut_at(&self, unread: u64) -> Cut {
        if self.is_partial && unread >= self.start { Cut::CopySize } else { Cut::Unwind }
    }
}

#[derive(Default)]
pub struct Unwinder {
    framehop: Framehop,
    cache: <Framehop as framehop::Unwinder>::Cache,
    /// Each with the address at which framehop sees it.
    tables: FxHashMap<CodeId, Option<(Tables, u64)>>,
    /// By place, and whether that was reached by a return address. The address is framehop's.
    rules: FxHashMap<(CodeId, FileOffset, bool), (Rule, u64)>,
    reads_code: bool,
}

/// A place on the stack.
#[derive(Clone, Copy)]
pub struct Frame {
    pub registers: Registers,
    /// Whether `pc` is a return address, and so lies just after the call.
    pub has_called: bool,
}

impl Unwinder {
    /// One that reads code without tables, before it falls back on the frame pointer.
    pub fn reading_code() -> Self {
        Self { reads_code: true, ..Self::default() }
    }

    /// Gives `visit` the code and offset of `frame` and then of each caller, until it breaks or the
    /// thread's entry is reached. Fails with the reason why the stack stops short of that.
    pub fn walk(
        &mut self,
        mut frame: Frame,
        stack: &StackCopy,
        mappings: &Mappings,
        mut visit: impl FnMut(&Code, FileOffset) -> ControlFlow<()>,
    ) -> Result<(), Cut> {
        for _ in 0..MOST_FRAMES {
            let address = RuntimeAddr(frame.registers.pc.wrapping_sub(frame.has_called.into()));
            let mapping = mappings.at(address).ok_or(Cut::Unwind)?;
            let (code, offset) = (&*mapping.code, mapping.offset_of(address));
            let (rule, address) = match self.rules.get(&(code.id, offset, frame.has_called)) {
                Some(&known) => known,
                None => {
                    let found = self.find_rule(code, offset, frame.has_called).unwrap_or((Rule::FramePointer, 0));
                    *self.rules.entry((code.id, offset, frame.has_called)).or_insert(found)
                }
            };
            // Nothing called the code that returns from a signal.
            if !(rule == Rule::SignalFrame && frame.has_called) && visit(code, offset).is_break() {
                return Ok(());
            }
            let registers = match rule {
                Rule::Outermost => None,
                Rule::Table => self.step_by_table(address, frame, stack)?,
                Rule::SignalFrame => Some(interrupted(frame.registers, stack).map_err(|unread| stack.cut_at(unread))?),
                Rule::Stub => {
                    Some(Native::caller_at_entry(frame.registers, stack).map_err(|unread| stack.cut_at(unread))?)
                }
                Rule::Epilogue(layout) => {
                    Some(layout.caller(frame.registers, stack).map_err(|unread| stack.cut_at(unread))?)
                }
                Rule::FramePointer => Some(step_by_frame_pointer(frame.registers, stack).ok_or(Cut::Unwind)?),
            };
            let Some(registers) = registers else {
                return Ok(());
            };
            frame = Frame { registers, has_called: rule != Rule::SignalFrame };
        }
        Err(Cut::Unwind)
    }

    fn find_rule(&mut self, code: &Code, offset: FileOffset, has_called: bool) -> Option<(Rule, u64)> {
        let address = code.elf()?.segments.address_of(offset).filter(|address| address.0 < u64::from(u32::MAX))?;
        let next_base = (self.tables.len() as u64 + 1) << MODULE_SHIFT;
        let tables = self.tables.entry(code.id).or_insert_with(|| {
            let tables = Tables::of(code.elf().filter(|elf| !elf.was_rewritten())?);
            self.framehop.add_module(tables.module(next_base..next_base + (1 << MODULE_SHIFT)));
            Some((tables, next_base))
        });
        let ((tables, base), resumes_at) = (tables.as_ref()?, ElfAddr(address.0 + u64::from(has_called)));
        let rule = match tables.rule_at(address, resumes_at) {
            Rule::FramePointer if self.reads_code => tables.rule_from_code(resumes_at)?,
            rule => rule,
        };
        Some((rule, base + address.0))
    }

    /// `None` where the table says that there is no caller.
    fn step_by_table(&mut self, address: u64, frame: Frame, stack: &StackCopy) -> Result<Option<Registers>, Cut> {
        let pc = address + u64::from(frame.has_called);
        let at = FrameAddress::from_return_address(pc).filter(|_| frame.has_called);
        let at = at.unwrap_or(FrameAddress::from_instruction_pointer(pc));
        let mut registers = Native::to_framehop(Registers { pc, ..frame.registers });
        let mut unread = None;
        let mut read = |address| stack.word(address).map_err(|address| unread = unread.max(Some(address)));
        let stepped = self.framehop.unwind_frame(at, &mut registers, &mut self.cache, &mut read);
        match (stepped, unread) {
            // After a read beyond the copy, whatever framehop gives is a guess.
            (_, Some(unread)) if unread >= stack.start => Err(stack.cut_at(unread)),
            (Ok(caller), _) => Ok(caller.map(|pc| Native::from_framehop(&registers, pc))),
            (Err(_), _) => Err(Cut::Unwind),
        }
    }
}

/// For code without tables, such as a JIT compiler's.
fn step_by_frame_pointer(registers: Registers, stack: &StackCopy) -> Option<Registers> {
    let record = Some(registers.fp).filter(|&record| record >= registers.sp)?;
    Some(Registers { fp: stack.word(record).ok()?, pc: stack.word(record + 8).ok()?, sp: record + 16, lr: 0 })
}

fn interrupted(registers: Registers, stack: &StackCopy) -> Result<Registers, u64> {
    let saved = |offset: u64| stack.word(registers.sp.wrapping_add(offset));
    let Registers { pc, sp, fp, lr } = Native::SAVED_BY_SIGNAL;
    Ok(Registers { pc: saved(pc)?, sp: saved(sp)?, fp: saved(fp)?, lr: saved(lr)? })
}
