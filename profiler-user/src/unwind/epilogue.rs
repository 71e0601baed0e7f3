//! The size of an x86-64 frame that has no unwind table, as in musl, found by
//! following the code to its return.

use super::{Fault, Registers, StackCopy};
use crate::code::{Instruction, Transfer};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;

const MAX_INSTRUCTIONS: usize = 4096;

/// Distances from the stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FrameLayout {
    return_address: i64,
    saved_frame_pointer: Option<i64>,
}

impl FrameLayout {
    /// For the frame that resumes at `start`.
    pub fn find(start: u64, instruction_at: impl Fn(u64) -> Option<Instruction>) -> Option<Self> {
        let mut paths = VecDeque::from([(start, Self::default())]);
        let mut seen = FxHashSet::default();
        while let Some((address, layout)) =
            paths.pop_front().filter(|_| seen.len() < MAX_INSTRUCTIONS)
        {
            let Some(instruction) = seen
                .insert(address)
                .then(|| instruction_at(address))
                .flatten()
            else {
                continue;
            };
            let next = instruction.addresses.end;
            match instruction.transfer {
                Transfer::Return if layout.return_address >= 0 => return Some(layout),
                // The call may never return, so paths with fewer calls go first.
                Transfer::Call(_) => paths.push_back((next, layout)),
                Transfer::Jump(target) => paths.push_front((target, layout)),
                Transfer::Branch(target) => [target, next]
                    .into_iter()
                    .for_each(|to| paths.push_front((to, layout))),
                Transfer::Next if !instruction.is_dead_end => {
                    layout
                        .after(&instruction)
                        .inspect(|&layout| paths.push_front((next, layout)));
                }
                _ => {}
            }
        }
        None
    }

    /// `None` if the stack pointer moves by an amount that the code does not tell.
    fn after(self, instruction: &Instruction) -> Option<Self> {
        // After a jump to another function, the frame pointer has been restored once already.
        let saved_frame_pointer = self.saved_frame_pointer.or(instruction
            .pops_frame_pointer
            .then_some(self.return_address));
        Some(Self {
            return_address: self.return_address.checked_add(instruction.stack_change?)?,
            saved_frame_pointer,
        })
    }

    pub fn caller(self, registers: &Registers, stack: &StackCopy) -> Result<Registers, Fault> {
        let at = |distance| registers.sp().wrapping_add_signed(distance);
        let fp = match self.saved_frame_pointer.filter(|&distance| distance >= 0) {
            Some(distance) => Some(stack.word(at(distance))?),
            None => registers.get(registers.architecture.frame_pointer),
        };
        Ok(registers.architecture.pointers(
            stack.word(at(self.return_address))?,
            at(self.return_address).wrapping_add(8),
            fp,
        ))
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
        // je over a call that never returns and the next function's ret; add $24,%rsp; pop %rbp; pop %rbx; ret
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
