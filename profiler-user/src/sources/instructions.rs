//! Choosing the instruction for a uprobe at a function's entry or after a system call.
//!
//! A probe on an instruction that the kernel emulates is much cheaper than one on an instruction
//! that it single-steps. So an entry probe moves into the prologue, as long as it would see the
//! same call there.

use crate::{
    code::{Handling, Instruction, Transfer},
    elf::{ElfAddr, ElfFile},
};
use std::ops::Range;

const MAX_PROLOGUE_INSTRUCTIONS: usize = 24;

/// Returns the cheapest place for a probe on the function at `start`, or `None` if no place is
/// safe.
///
/// Every call reaches that place before any store, and with its first argument intact. With
/// `is_whole_call`, the next two arguments are intact too, and so is the stack pointer, which
/// matches the call with its exit.
pub fn cheapest_entry(elf: &ElfFile, start: ElfAddr, is_whole_call: bool) -> Option<ElfAddr> {
    cheapest_of(elf.instructions_from(start.0), is_whole_call)
}

/// Returns `start` if its instruction can take a probe. A probe that needs more than three
/// arguments cannot move, because only three are tracked.
pub fn first_instruction(elf: &ElfFile, start: ElfAddr) -> Option<ElfAddr> {
    cheapest_of(elf.instructions_from(start.0).take(1), true)
}

fn cheapest_of(
    prologue: impl Iterator<Item = Instruction>,
    is_whole_call: bool,
) -> Option<ElfAddr> {
    let mut candidates = Vec::new();
    for instruction in prologue.take(MAX_PROLOGUE_INSTRUCTIONS) {
        candidates.push((instruction.handling, ElfAddr(instruction.addresses.start)));
        if !can_move_past(&instruction, is_whole_call) {
            break;
        }
    }
    // Among equally cheap candidates, the earliest wins.
    let (handling, address) = candidates.into_iter().min()?;
    (handling != Handling::Unsafe).then_some(address)
}

/// Whether a probe after `instruction` sees the same call as a probe before it.
fn can_move_past(instruction: &Instruction, is_whole_call: bool) -> bool {
    let [first, second, third] = instruction.overwrites_argument;
    let changes_rest_of_call = second || third || instruction.stack_change != Some(0);
    let changes_call = first || (is_whole_call && changes_rest_of_call);
    let always_continues = instruction.transfer == Transfer::Next && !instruction.is_dead_end;
    always_continues && !changes_call && !instruction.stores
}

/// Returns the address after each system call instruction in `code`.
pub fn after_system_calls(elf: &ElfFile, code: Range<u64>) -> Vec<ElfAddr> {
    elf.instructions_from(code.start)
        .take_while(|instruction| instruction.addresses.start < code.end)
        .filter(|instruction| instruction.is_system_call)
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
