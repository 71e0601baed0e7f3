//! Unwinding x86-64 code that has no unwind table, such as musl's. The function's instructions are
//! followed to a return, and their changes to the stack pointer give the size of the frame.

use super::{Fault, Registers, StackCopy};
use crate::code::{Instruction, Transfer};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;

/// The search gives up after this many instructions.
const MAX_INSTRUCTIONS: usize = 4096;

/// Where a frame keeps the values that lead to its caller, as distances from the stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FrameLayout {
    return_address: i64,
    saved_frame_pointer: Option<i64>,
}

impl FrameLayout {
    /// Finds the layout of a frame that resumes at `start`. Returns `None` if no path to a return
    /// can be followed.
    pub fn find(start: u64, instruction_at: impl Fn(u64) -> Option<Instruction>) -> Option<Self> {
        let mut paths = VecDeque::from([(start, Self::default())]);
        let mut seen = FxHashSet::default();
        while seen.len() < MAX_INSTRUCTIONS
            && let Some((address, layout)) = paths.pop_front()
        {
            if !seen.insert(address) {
                continue;
            }
            let Some(instruction) = instruction_at(address) else {
                continue;
            };
            let next = instruction.addresses.end;
            match instruction.transfer {
                Transfer::Return if layout.return_address >= 0 => return Some(layout),
                // The call may never return, so paths with fewer calls go first.
                Transfer::Call(_) => paths.push_back((next, layout)),
                Transfer::Jump(target) => paths.push_front((target, layout)),
                Transfer::Branch(target) => {
                    paths.push_front((target, layout));
                    paths.push_front((next, layout));
                }
                Transfer::Next if !instruction.is_dead_end => {
                    if let Some(layout) = layout.after(&instruction) {
                        paths.push_front((next, layout));
                    }
                }
                _ => {}
            }
        }
        None
    }

    /// Accounts for one more instruction on a path. Until the path returns, `return_address` is how
    /// far the stack pointer has moved. Returns `None` if it moves by an unknown amount.
    fn after(mut self, instruction: &Instruction) -> Option<Self> {
        // Only the first pop counts. A later one belongs to a function that this one tail-calls.
        if instruction.pops_frame_pointer && self.saved_frame_pointer.is_none() {
            self.saved_frame_pointer = Some(self.return_address);
        }
        self.return_address = self.return_address.checked_add(instruction.stack_change?)?;
        Some(self)
    }

    pub fn caller(self, registers: &Registers, stack: &StackCopy) -> Result<Registers, Fault> {
        let slot = |distance| registers.sp().wrapping_add_signed(distance);
        let fp = match self.saved_frame_pointer {
            Some(distance) if distance >= 0 => Some(stack.word(slot(distance))?),
            // The function has not saved the frame pointer yet, or never does.
            _ => registers.get(registers.architecture.frame_pointer),
        };
        let pc = stack.word(slot(self.return_address))?;
        let sp = slot(self.return_address).wrapping_add(8);
        Ok(registers.architecture.pointers(pc, sp, fp))
    }
}

#[cfg(test)]
mod tests {
    use super::FrameLayout;

    fn layout(code: &[u8]) -> Option<FrameLayout> {
        FrameLayout::find(0, |at| {
            crate::code::decode(object::Architecture::X86_64, code.get(at as usize..)?, at).next()
        })
    }

    #[test]
    fn the_path_that_returns_gives_the_layout() {
        // je over a call that never returns and the next function's ret; add $24,%rsp; pop %rbp;
        // pop %rbx; ret
        let code = [
            0x74, 6, 0xe8, 0, 1, 0, 0, 0xc3, 0x48, 0x83, 0xc4, 24, 0x5d, 0x5b, 0xc3,
        ];
        assert_eq!(
            layout(&code),
            Some(FrameLayout {
                return_address: 40,
                saved_frame_pointer: Some(24)
            })
        );
        // leave; ret
        assert_eq!(layout(&[0xc9, 0xc3]), None);
    }
}
