//! Call stacks from copies of the registers and the stack, without frame pointers.

mod arch;
mod epilogue;
mod tables;

pub use arch::Registers;

use crate::{
    collect::Recorder,
    elf::{ElfAddr, RuntimeAddr},
    process::{Code, Mapping, Mappings},
    profile::{Cut, Id, LocationId, ModuleId, Profile, StackId},
};
use arch::{Arch, Native};
use framehop::{FrameAddress, Unwinder as _};
use rustc_hash::FxHashMap;
use tables::{Rule, SectionBytes, Tables};

pub const PERF_REGISTER_MASK: u64 = Native::PERF_REGISTER_MASK;

/// One unwinder serves all processes: it sees each module at an address of
/// its own, made of the module's index and the ELF address.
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
    tables: FxHashMap<ModuleId, Option<Tables>>,
    /// By location, and whether that was reached by a return address.
    rules: FxHashMap<(LocationId, bool), Rule>,
    found: Vec<LocationId>,
    reads_code: bool,
}

/// A place on the stack.
#[derive(Clone, Copy)]
struct Frame {
    registers: Registers,
    /// Whether `pc` is a return address, and so lies just after the call.
    has_called: bool,
}

impl Unwinder {
    /// One that reads code without tables, before it falls back on the frame pointer.
    pub fn reading_code() -> Self {
        Self { reads_code: true, ..Self::default() }
    }

    /// The stack of those who called the code at `registers.pc`, and why it is cut if it is.
    pub fn callers(
        &mut self,
        registers: Registers,
        stack: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
    ) -> (Option<StackId>, Option<Cut>) {
        let cut = self.walk(Frame { registers, has_called: false }, stack, mappings, recorder, |_, _, _| false).err();
        (self.found_from(1, recorder), cut)
    }

    /// The stack of a call that has just returned to `registers.pc`, out to the
    /// first frame that `is_last`, and why it is cut if it is.
    pub fn after_call(
        &mut self,
        registers: Registers,
        stack: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
        is_last: impl FnMut(&Code, LocationId, &Profile) -> bool,
    ) -> (Option<StackId>, Option<Cut>) {
        let cut = self.walk(Frame { registers, has_called: true }, stack, mappings, recorder, is_last).err();
        (self.found_from(0, recorder), cut)
    }

    fn found_from(&self, depth: usize, recorder: &mut Recorder) -> Option<StackId> {
        let outermost_first = self.found.iter().skip(depth).rev();
        outermost_first.fold(None, |caller, &location| Some(recorder.builder.stack(caller, location)))
    }

    fn walk(
        &mut self,
        mut frame: Frame,
        stack: &StackCopy,
        mappings: &Mappings,
        recorder: &mut Recorder,
        mut is_last: impl FnMut(&Code, LocationId, &Profile) -> bool,
    ) -> Result<(), Cut> {
        self.found.clear();
        while self.found.len() < MOST_FRAMES {
            let address = RuntimeAddr(frame.registers.pc.wrapping_sub(frame.has_called.into()));
            let mapping = mappings.at(address).ok_or(Cut::Unwind)?;
            let location = recorder.location(&mapping.code, mapping.offset_of(address));
            if is_last(&mapping.code, location, &recorder.builder.profile) {
                self.found.push(location);
                return Ok(());
            }
            let crate::profile::Location { module, address, .. } = recorder.builder.profile.locations[location];
            let rule = match self.rules.get(&(location, frame.has_called)) {
                Some(&rule) => rule,
                None => {
                    let rule = address.and_then(|address| self.find_rule(module, mapping, address, frame.has_called));
                    *self.rules.entry((location, frame.has_called)).or_insert(rule.unwrap_or(Rule::FramePointer))
                }
            };
            // Nothing called the code that returns from a signal.
            if !(rule == Rule::SignalFrame && frame.has_called) {
                self.found.push(location);
            }
            let registers = match rule {
                Rule::Outermost => None,
                Rule::Table => {
                    self.step_by_table(base_of(module) + address.map_or(0, |address| address.0), frame, stack)?
                }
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

    fn find_rule(&mut self, module: ModuleId, mapping: &Mapping, address: ElfAddr, has_called: bool) -> Option<Rule> {
        let tables = self.tables.entry(module).or_insert_with(|| {
            let tables = Tables::of(mapping.code.elf().filter(|elf| !elf.was_rewritten())?);
            self.framehop.add_module(tables.module(base_of(module)..base_of(module) + (1 << MODULE_SHIFT)));
            Some(tables)
        });
        let tables = tables.as_ref().filter(|_| address.0 < u64::from(u32::MAX))?;
        let resumes_at = ElfAddr(address.0 + u64::from(has_called));
        match tables.rule_at(address, resumes_at) {
            Rule::FramePointer if self.reads_code => tables.rule_from_code(resumes_at),
            rule => Some(rule),
        }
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

fn base_of(module: ModuleId) -> u64 {
    (module.index() as u64 + 1) << MODULE_SHIFT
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
