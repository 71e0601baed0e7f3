//! Checks whether a caller is plausible, and guesses callers where no rule gives them.

use super::{
    Fault, Frame, Registers, StackCopy, Unwinder,
    tables::{Callee, Rule},
    tables_of,
};
use crate::{
    elf::RuntimeAddr,
    process::{Code, Mapping, Mappings},
};
use std::ops::ControlFlow;

impl Unwinder {
    /// Returns the target of the call instruction that ends at `pc`, or `None` if there is no such
    /// call.
    fn call_before(&mut self, pc: u64, mappings: &Mappings) -> Option<Callee> {
        let in_call = RuntimeAddr(pc.wrapping_sub(1));
        let mapping = mappings.at(in_call)?;
        let Some(elf) = mapping.code.elf() else {
            // Generated code cannot be read, so it may have a call anywhere.
            return Some(Callee::Unknown);
        };
        let address = elf.segments.address_of(mapping.offset_of(in_call))?;
        tables_of(&mut self.tables, &mapping.code)?.call_before(address.0.wrapping_add(1))
    }

    /// Whether `pc` is plausible as a return address.
    pub(super) fn is_return_address(&mut self, pc: u64, mappings: &Mappings) -> bool {
        let in_call = RuntimeAddr(pc.wrapping_sub(1));
        let Some(mapping) = mappings.at(in_call) else {
            return false;
        };
        let rule = self.rule(&mapping.code, mapping.offset_of(in_call), true);
        // The kernel and `makecontext` each push a return address without a call.
        matches!(rule, Rule::SignalFrame | Rule::Trampoline)
            || self.call_before(pc, mappings).is_some()
    }

    /// Whether the call that returns to `caller` can have led to the function that holds `callee`.
    /// Both are return addresses. In doubt, the answer is true.
    pub fn could_have_called(&mut self, caller: u64, callee: u64, mappings: &Mappings) -> bool {
        let Some(Mapping { code, .. }) = mappings.at(RuntimeAddr(caller)) else {
            return true;
        };
        let in_callee = RuntimeAddr(callee.wrapping_sub(1));
        let in_same_module = mappings
            .at(in_callee)
            .filter(|mapping| mapping.code.id == code.id);
        let target = match self.call_before(caller, mappings) {
            Some(Callee::At(target)) => target,
            Some(Callee::OtherModule) => return in_same_module.is_none(),
            Some(Callee::Unknown) | None => return true,
        };
        if let Some(mapping) = in_same_module
            && let Rule::Table { function, .. } =
                self.rule(code, mapping.offset_of(in_callee), true)
            && *function == target
        {
            return true;
        }
        // The call went to another function, which can have reached the callee only by a tail call.
        *self
            .has_tail_call
            .entry((code.id, target))
            .or_insert_with(|| {
                tables_of(&mut self.tables, code).is_none_or(|tables| tables.may_tail_call(target))
            })
    }

    /// Guesses the caller in code without unwind tables, such as a JIT compiler's. The frame
    /// pointer should point at the saved frame pointer, with the return address after it.
    pub(super) fn follow_frame_pointer(
        &mut self,
        registers: &Registers,
        stack: &StackCopy,
        mappings: &Mappings,
    ) -> Result<Registers, Fault> {
        let architecture = registers.architecture;
        let record = registers
            .get(architecture.frame_pointer)
            .filter(|&record| record >= registers.sp())
            .ok_or(Fault::BadRule)?;
        let fp = stack.word(record)?;
        let pc = stack.word(record.wrapping_add(8))? & architecture.address_mask;
        if !self.is_return_address(pc, mappings) {
            return Err(Fault::BadRule);
        }
        Ok(architecture.pointers(pc, record.wrapping_add(16), Some(fp)))
    }

    /// Finds the caller of a frame whose rule needs the frame pointer, when that register is
    /// unknown. `/proc` gives only the stack pointer and the program counter.
    ///
    /// Each aligned address up the stack is tried as the frame pointer. The first one wins that
    /// leads to a call which may be a call of `function`, and from there to the thread's entry.
    pub(super) fn search_frame_pointer(
        &mut self,
        mut frame: Frame,
        mapping: &Mapping,
        function: u64,
        stack: &StackCopy,
        mappings: &Mappings,
    ) -> Result<Registers, Fault> {
        const STACK_ALIGNMENT: u64 = 16;
        let offset = mapping.offset_of(frame.address());
        let frame_pointer = frame.registers.architecture.frame_pointer;
        let lowest = frame
            .registers
            .sp()
            .checked_next_multiple_of(STACK_ALIGNMENT)
            .unwrap_or(u64::MAX);
        for candidate in (lowest..stack.limit()).step_by(STACK_ALIGNMENT as usize) {
            frame.registers.set(frame_pointer, Some(candidate));
            let Rule::Table { row, .. } =
                self.rule(&mapping.code, offset, frame.pc_is_return_address)
            else {
                break;
            };
            if let Ok(Some(caller)) = row.caller(&frame.registers, stack)
                && caller.get(frame_pointer).is_some()
                && self.may_follow_call_of(caller.pc, &mapping.code, function, mappings)
                && self.reaches_entry(caller, stack, mappings)
            {
                return Ok(caller);
            }
        }
        Err(Fault::NotCopied(stack.limit()))
    }

    /// Whether `pc` follows a call whose target may be `function` in `code`.
    fn may_follow_call_of(
        &mut self,
        pc: u64,
        code: &Code,
        function: u64,
        mappings: &Mappings,
    ) -> bool {
        let is_in_same_module = mappings
            .at(RuntimeAddr(pc))
            .is_some_and(|mapping| mapping.code.id == code.id);
        match self.call_before(pc, mappings) {
            Some(Callee::At(target)) => is_in_same_module && target == function,
            Some(Callee::OtherModule) => !is_in_same_module,
            Some(Callee::Unknown) => true,
            None => false,
        }
    }

    fn reaches_entry(&mut self, caller: Registers, stack: &StackCopy, mappings: &Mappings) -> bool {
        self.walk(Frame::caller(caller), stack, mappings, |_, _, _| {
            ControlFlow::Continue(())
        })
        .is_ok()
    }
}
