//! The size of an x86-64 frame that has no unwind table, as in musl, found by
//! following the code to its return.

use super::{Registers, StackCopy};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;

const MOST_INSTRUCTIONS: usize = 4096;

/// Distances from the stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    return_address: i64,
    saved_frame_pointer: Option<i64>,
}

impl Layout {
    /// For the frame that resumes at `start`. `code_at` gives the bytes from an address on.
    pub fn find<'a>(start: u64, code_at: impl Fn(u64) -> Option<&'a [u8]>) -> Option<Self> {
        let (mut paths, mut seen) = (VecDeque::from([(start, Self::default())]), FxHashSet::default());
        let mut factory = InstructionInfoFactory::new();
        while let Some((address, layout)) = paths.pop_front().filter(|_| seen.len() < MOST_INSTRUCTIONS) {
            let Some(bytes) = code_at(address).filter(|_| seen.insert(address)) else {
                continue;
            };
            let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Return if layout.return_address >= 0 => return Some(layout),
                // The call may never return, so paths with fewer calls go first.
                FlowControl::Call | FlowControl::IndirectCall => paths.push_back((next, layout)),
                FlowControl::UnconditionalBranch => paths.push_front((target, layout)),
                FlowControl::ConditionalBranch => {
                    [target, next].into_iter().for_each(|to| paths.push_front((to, layout)))
                }
                FlowControl::Next => {
                    layout.after(&instruction, &mut factory).inspect(|&layout| paths.push_front((next, layout)));
                }
                _ => {}
            }
        }
        None
    }

    /// `None` if the stack pointer moves by an amount that the code does not tell.
    fn after(self, instruction: &Instruction, factory: &mut InstructionInfoFactory) -> Option<Self> {
        let registers = factory.info(instruction).used_registers();
        let moves = registers.iter().any(|used| used.register() == Register::RSP && used.access() != OpAccess::Read);
        let constant = || instruction.try_immediate(1).ok().map(|constant| constant as i64);
        let step = match instruction.mnemonic() {
            _ if !moves => 0,
            Mnemonic::Push | Mnemonic::Pop => instruction.stack_pointer_increment().into(),
            Mnemonic::Add => constant()?,
            Mnemonic::Sub => constant()?.checked_neg()?,
            _ => return None,
        };
        let restores = instruction.mnemonic() == Mnemonic::Pop && instruction.op0_register() == Register::RBP;
        // After a jump to another function, the frame pointer has been restored once already.
        let saved_frame_pointer = self.saved_frame_pointer.or(restores.then_some(self.return_address));
        Some(Self { return_address: self.return_address.checked_add(step)?, saved_frame_pointer })
    }

    /// Fails with the address that could not be read.
    pub fn caller(self, registers: Registers, stack: &StackCopy) -> Result<Registers, u64> {
        let at = |distance| registers.sp.wrapping_add_signed(distance);
        let saved = self.saved_frame_pointer.filter(|&distance| distance >= 0);
        let fp = saved.map_or(Ok(registers.fp), |distance| stack.word(at(distance)))?;
        Ok(Registers {
            pc: stack.word(at(self.return_address))?,
            sp: at(self.return_address).wrapping_add(8),
            fp,
            lr: 0,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Layout;

    fn layout(code: &[u8]) -> Option<Layout> {
        Layout::find(0, |address| code.get(address as usize..))
    }

    #[test]
    fn the_path_that_returns_gives_the_layout() {
        // je over a call that never returns and the next function's ret; add $24,%rsp; pop %rbp; pop %rbx; ret
        let code = [0x74, 6, 0xe8, 0, 1, 0, 0, 0xc3, 0x48, 0x83, 0xc4, 24, 0x5d, 0x5b, 0xc3];
        assert_eq!(layout(&code), Some(Layout { return_address: 40, saved_frame_pointer: Some(24) }));
        // leave; ret
        assert_eq!(layout(&[0xc9, 0xc3]), None);
    }
}
