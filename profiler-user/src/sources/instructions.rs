//! Choosing the instructions that take the probes.

use crate::{
    code::{Handling, Instruction, Transfer},
    elf::{ElfAddr, ElfFile},
};
use std::ops::Range;

const LONGEST_PROLOGUE: usize = 24;

/// The cheapest instruction that stands for `start`: it always follows, before
/// any store and with the first argument intact. With `is_whole_call`, so are
/// the next two and the stack pointer, by which the call's exit is known.
pub fn cheapest_entry(elf: &ElfFile, start: ElfAddr, is_whole_call: bool) -> Option<ElfAddr> {
    cheapest_of(elf.instructions_from(start.0), is_whole_call)
}

/// For a call with more arguments than three.
pub fn very_entry(elf: &ElfFile, start: ElfAddr) -> Option<ElfAddr> {
    cheapest_of(elf.instructions_from(start.0).take(1), true)
}

fn cheapest_of(
    prologue: impl Iterator<Item = Instruction>,
    is_whole_call: bool,
) -> Option<ElfAddr> {
    let mut candidates = Vec::new();
    for instruction in prologue.take(LONGEST_PROLOGUE) {
        candidates.push((instruction.handling, ElfAddr(instruction.addresses.start)));
        let [first, second, third] = instruction.overwrites_argument;
        let spoils_call =
            first || (is_whole_call && (second || third || instruction.stack_change != Some(0)));
        if spoils_call
            || instruction.stores
            || instruction.transfer != Transfer::Next
            || instruction.is_dead_end
        {
            break;
        }
    }
    candidates
        .into_iter()
        .min()
        .filter(|&(handling, _)| handling != Handling::Unsafe)
        .map(|(_, address)| address)
}

pub fn after_system_calls(elf: &ElfFile, code: Range<u64>) -> Vec<ElfAddr> {
    let instructions = elf
        .instructions_from(code.start)
        .take_while(|one| one.addresses.start < code.end);
    instructions
        .filter(|one| one.is_system_call)
        .map(|call| ElfAddr(call.addresses.end))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use object::Architecture;

    #[test]
    fn a_probe_moves_on_only_while_the_call_is_intact() {
        let cases: [(&str, &[u8], [u64; 2]); 5] = [
            (
                "endbr64; push %rbx",
                &[0xf3, 0x0f, 0x1e, 0xfa, 0x53],
                [4, 4],
            ),
            (
                "test %rdi,%rdi; je",
                &[0x48, 0x85, 0xff, 0x74, 0x10],
                [3, 3],
            ),
            (
                "sub $8,%rsp; call",
                &[0x48, 0x83, 0xec, 0x08, 0xe8, 0, 0, 0, 0],
                [4, 0],
            ),
            ("xor %edi,%edi; jmp", &[0x31, 0xff, 0xeb, 0x10], [0, 0]),
            (
                "mov %rdi,(%rax); jmp",
                &[0x48, 0x89, 0x38, 0xeb, 0x10],
                [0, 0],
            ),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(
                [false, true].map(|whole| cheapest_of(
                    crate::code::decode(Architecture::X86_64, bytes, 0),
                    whole
                )),
                expected.map(|at| Some(ElfAddr(at))),
                "{name}"
            );
        }
    }
}
