//! Finding the argument through which a function reads a field.
//!
//! The debuginfo does not say in which register unoptimised code receives an argument. On x86-64
//! that depends on whether a hidden pointer to the result comes first.

use crate::elf::{ElfAddr, ElfFile};
use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use object::Architecture;
use rustc_hash::FxHashMap;

/// A prologue that saves every register and spills every argument is well within this.
const MAX_INSTRUCTIONS: usize = 64;

impl ElfFile {
    /// For a function that starts by reading the byte at `offset` from its first parameter, returns
    /// the index of the argument register that holds the parameter.
    pub fn register_of_first_parameter(&self, entry: ElfAddr, offset: u64) -> Option<u32> {
        match self.architecture {
            Architecture::X86_64 => argument_read_at(self.bytes_at(entry)?, offset),
            // The pointer to the result has a register of its own.
            Architecture::Aarch64 => Some(0),
            _ => None,
        }
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Place {
    Register(Register),
    /// Memory at an offset from the stack pointer or the frame pointer.
    Slot {
        base: Register,
        offset: u64,
    },
}

/// Follows copies of the first two arguments up to an instruction that reads the byte at `offset`
/// from one of them. Conditional jumps are passed over, since a loop may probe a large frame.
fn argument_read_at(code: &[u8], offset: u64) -> Option<u32> {
    let mut arguments = FxHashMap::default();
    arguments.insert(Place::Register(Register::RDI), 0);
    arguments.insert(Place::Register(Register::RSI), 1);
    let mut factory = InstructionInfoFactory::new();
    let decoder = Decoder::new(64, code, DecoderOptions::NONE);
    for instruction in decoder.into_iter().take(MAX_INSTRUCTIONS) {
        if reads_byte_at(&instruction, offset) {
            return arguments
                .get(&Place::Register(instruction.memory_base()))
                .copied();
        }
        let flow = instruction.flow_control();
        if !matches!(flow, FlowControl::Next | FlowControl::ConditionalBranch) {
            return None;
        }
        let copied = place_of(&instruction, 1)
            .filter(|_| instruction.mnemonic() == Mnemonic::Mov)
            .and_then(|source| arguments.get(&source).copied());
        for used in factory.info(&instruction).used_registers() {
            if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
                arguments.remove(&Place::Register(used.register().full_register()));
            }
        }
        if instruction.mnemonic() == Mnemonic::Mov
            && let Some(destination) = place_of(&instruction, 0)
        {
            match copied {
                Some(argument) => arguments.insert(destination, argument),
                None => arguments.remove(&destination),
            };
        }
    }
    None
}

fn reads_byte_at(instruction: &Instruction, offset: u64) -> bool {
    instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_size().size() == 1
        && instruction.memory_index() == Register::None
        && instruction.memory_displacement64() == offset
}

fn place_of(instruction: &Instruction, operand: u32) -> Option<Place> {
    let base = instruction.memory_base();
    match instruction.op_kinds().nth(operand as usize)? {
        OpKind::Register => Some(Place::Register(instruction.op_register(operand))),
        OpKind::Memory if matches!(base, Register::RSP | Register::RBP) => Some(Place::Slot {
            base,
            offset: instruction.memory_displacement64(),
        }),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::argument_read_at;

    /// `movzbl 0x10(%rdi),%eax`
    const READ_THROUGH_RDI: [u8; 4] = [0x0f, 0xb6, 0x47, 0x10];

    #[test]
    fn a_read_must_be_at_the_offset() {
        assert_eq!(argument_read_at(&READ_THROUGH_RDI, 0x10), Some(0));
        assert_eq!(argument_read_at(&READ_THROUGH_RDI, 0x11), None);
    }

    #[test]
    fn an_argument_is_followed_through_the_stack() {
        // mov %rsi,0x8(%rsp); mov 0x8(%rsp),%rdi
        let spill_and_reload = [0x48, 0x89, 0x74, 0x24, 0x08, 0x48, 0x8b, 0x7c, 0x24, 0x08];
        let code = [&spill_and_reload[..], &READ_THROUGH_RDI].concat();
        assert_eq!(argument_read_at(&code, 0x10), Some(1));
    }

    #[test]
    fn a_changed_register_is_no_argument() {
        // add $8,%rdi
        let code = [[0x48, 0x83, 0xc7, 0x08], READ_THROUGH_RDI].concat();
        assert_eq!(argument_read_at(&code, 0x10), None);
    }
}
