//! Instructions, as far as they decide where control goes and where a probe can be.

use crate::{
    code::Handling,
    elf::{ElfAddr, ElfFile},
};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::Architecture;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transfer {
    Next,
    /// A call, a system call or a repeated instruction: it can take long, or never end.
    Call(Option<u64>),
    Jump(u64),
    Branch(u64),
    /// Through a table of offsets, so within the function.
    Switch,
    /// Through a pointer, so perhaps to another function.
    Indirect,
    Return,
    Trap,
}

impl Transfer {
    pub fn is_call(self) -> bool {
        matches!(self, Self::Call(_))
    }

    pub fn is_indirect(self) -> bool {
        matches!(self, Self::Switch | Self::Indirect)
    }

    pub fn can_fall_through(self) -> bool {
        matches!(self, Self::Next | Self::Call(_) | Self::Branch(_))
    }

    pub fn target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::Branch(target) = self { Some(target) } else { None }
    }
}

#[derive(Clone)]
pub struct Step {
    pub addresses: Range<u64>,
    pub transfer: Transfer,
    pub handling: Handling,
    pub moves_stack: bool,
    /// Whether it is of the kind that fills the gap before an aligned label.
    pub is_filler: bool,
    /// Whether it only allows indirect jumps to land here.
    pub is_landing_mark: bool,
    /// A constant in it that may be the address of a table or of a label.
    pub reference: Option<u64>,
}

/// The instructions that fill `range` exactly; `None` if it holds anything else.
pub fn decode(elf: &ElfFile, range: &Range<u64>) -> Option<Vec<Step>> {
    let bytes = elf.bytes_at(ElfAddr(range.start))?.get(..usize::try_from(range.end - range.start).ok()?)?;
    match elf.architecture {
        Architecture::X86_64 => x86_64(bytes, range.start),
        Architecture::Aarch64 if range.start.is_multiple_of(4) => {
            let words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            Some(words.zip(range.clone().step_by(4)).map(|(word, address)| aarch64(word, address)).collect())
        }
        _ => None,
    }
}

fn x86_64(bytes: &[u8], start: u64) -> Option<Vec<Step>> {
    let mut summed = Register::None;
    let step = |instruction: Instruction| {
        let (mnemonic, first) = (instruction.mnemonic(), instruction.op0_register());
        let target = instruction.near_branch_target();
        let is_repeated =
            instruction.is_string_instruction() && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
        let transfer = match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Call | FlowControl::IndirectCall => Transfer::Call((target != 0).then_some(target)),
            FlowControl::UnconditionalBranch => Transfer::Jump(target),
            FlowControl::ConditionalBranch => Transfer::Branch(target),
            FlowControl::IndirectBranch if first != Register::None && first == summed => Transfer::Switch,
            FlowControl::IndirectBranch => Transfer::Indirect,
            FlowControl::Return => Transfer::Return,
            FlowControl::Exception => Transfer::Trap,
            _ if is_repeated => Transfer::Call(None),
            _ => Transfer::Next,
        };
        if mnemonic == Mnemonic::Add && instruction.op1_kind() == OpKind::Register {
            summed = first;
        } else if first.full_register() == summed || transfer != Transfer::Next {
            summed = Register::None;
        }
        Some(Step {
            addresses: instruction.ip()..instruction.next_ip(),
            transfer,
            handling: Handling::of_x86_64(bytes.get(instruction.ip().checked_sub(start)? as usize..)?),
            moves_stack: instruction.is_stack_instruction() || first == Register::RSP,
            is_filler: matches!(mnemonic, Mnemonic::Nop | Mnemonic::Int3),
            is_landing_mark: mnemonic == Mnemonic::Endbr64,
            reference: reference(&instruction),
        })
    };
    Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter().map(step).collect()
}

fn reference(instruction: &Instruction) -> Option<u64> {
    let constant = |operand| match instruction.op_kind(operand) {
        OpKind::Memory if matches!(instruction.memory_base(), Register::RIP | Register::None) => {
            Some(instruction.memory_displacement64())
        }
        OpKind::Immediate32 | OpKind::Immediate32to64 => Some(instruction.immediate(operand)),
        _ => None,
    };
    (0..instruction.op_count()).rev().find_map(constant)
}

fn aarch64(word: u32, address: u64) -> Step {
    const NOP: u32 = 0xd503_201f;
    let is = |mask: u32, value: u32| word & mask == value;
    let target = |lowest_bit: u32, bits: u32| {
        let words = ((word << (32 - lowest_bit - bits)) as i32) >> (32 - bits);
        address.wrapping_add_signed(i64::from(words) * 4)
    };
    let transfer = match word {
        _ if is(0xfc00_0000, 0x1400_0000) => Transfer::Jump(target(0, 26)),
        _ if is(0xfc00_0000, 0x9400_0000) => Transfer::Call(Some(target(0, 26))),
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Transfer::Branch(target(5, 19)),
        _ if is(0x7e00_0000, 0x3600_0000) => Transfer::Branch(target(5, 14)),
        _ if is(0xfeff_0000, 0xd61f_0000) => Transfer::Indirect,
        _ if is(0xfeff_0000, 0xd63f_0000) || is(0xffe0_001f, 0xd400_0001) => Transfer::Call(None),
        _ if is(0xffff_0000, 0xd65f_0000) => Transfer::Return,
        _ if is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => Transfer::Trap,
        _ => Transfer::Next,
    };
    Step {
        addresses: address..address.saturating_add(4),
        transfer,
        handling: Handling::of_aarch64(word),
        // Any use of register 31 as a destination or a base is taken for one.
        moves_stack: is(0x1f, 0x1f) || is(0x3e0, 0x3e0),
        is_filler: word == NOP,
        is_landing_mark: is(0xffff_ff3f, 0xd503_241f),
        reference: None,
    }
}

#[cfg(test)]
mod tests {
    use super::Transfer::*;

    #[test]
    fn a_jump_is_a_switch_only_after_an_offset_is_added() {
        let code = [0x48, 0x01, 0xd0, 0xff, 0xe0, 0xff, 0xe0, 0x75, 0xf7, 0xc3];
        let transfers: Vec<_> = super::x86_64(&code, 0x100).unwrap().iter().map(|step| step.transfer).collect();
        assert_eq!(transfers, [Next, Switch, Indirect, Branch(0x100), Return]);
        assert!(super::x86_64(&code[..2], 0x100).is_none());
    }

    #[test]
    fn aarch64_branches_lead_both_ways() {
        let words = [0x54ff_ffe1, 0x9400_0004, 0x17ff_fffe, 0x3600_0040, 0xd61f_0000, 0xd65f_03c0];
        let expected = [Branch(0xfc), Call(Some(0x110)), Jump(0xf8), Branch(0x108), Indirect, Return];
        assert_eq!(words.map(|word| super::aarch64(word, 0x100).transfer), expected);
    }
}
