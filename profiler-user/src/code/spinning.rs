//! Recognising a spin loop, in which a thread does nothing but wait for another to change some memory.
//!
//! Names would not do, since libraries such as libgomp are stripped and most spin loops are inlined.

use crate::elf::{ElfAddr, ElfFile};
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::Architecture;

/// A loop of more instructions than this does some work of its own.
const MAX_LOOP_LENGTH: usize = 12;
/// This many bytes of code are looked at, on each side of an address.
const REACH: u64 = 128;
const X86_PAUSE: [u8; 2] = [0xf3, 0x90];
/// These are `yield`, `wfe` and `isb`. Rust and glibc spin with the last.
const AARCH64_HINTS: [u32; 3] = [0xd503_203f, 0xd503_205f, 0xd503_3fdf];

impl ElfFile {
    /// Returns whether the instruction at `address` is part of a spin loop.
    pub fn is_in_spin_loop(&self, address: ElfAddr) -> bool {
        let Some(bytes) = address
            .0
            .checked_sub(REACH)
            .and_then(|start| self.bytes_at(ElfAddr(start)))
        else {
            return false;
        };
        let code = &bytes[..bytes.len().min(2 * REACH as usize)];
        match self.architecture {
            Architecture::X86_64 => is_x86_spin_loop(code, REACH as usize),
            Architecture::Aarch64 => is_near_aarch64_hint(code, REACH as usize),
            _ => false,
        }
    }
}

fn is_near_aarch64_hint(code: &[u8], position: usize) -> bool {
    let near = code
        .get(position.saturating_sub(8)..position + 8)
        .unwrap_or_default();
    let (words, _) = near.as_chunks();
    words
        .iter()
        .any(|&word| AARCH64_HINTS.contains(&u32::from_le_bytes(word)))
}

fn is_x86_spin_loop(code: &[u8], position: usize) -> bool {
    // `pause` is slow, so most samples in a loop of any shape fall just after it.
    if code
        .get(..position)
        .is_some_and(|before| before.ends_with(&X86_PAUSE))
    {
        return true;
    }
    let mut body = Vec::new();
    find_loop(code, position as u64, position as u64, &mut body)
        && (body
            .iter()
            .any(|instruction| instruction.mnemonic() == Mnemonic::Pause)
            || only_polls_memory(&body))
}

/// Looks for a short way from the instruction at `next` back to `start`, and leaves its instructions in `body`.
fn find_loop(code: &[u8], start: u64, next: u64, body: &mut Vec<Instruction>) -> bool {
    if next == start && !body.is_empty() {
        return true;
    }
    let bytes = usize::try_from(next).ok().and_then(|next| code.get(next..));
    let Some(bytes) = bytes.filter(|_| body.len() < MAX_LOOP_LENGTH) else {
        return false;
    };
    let instruction = Decoder::with_ip(64, bytes, next, DecoderOptions::NONE).decode();
    let target = instruction.near_branch_target();
    let successors = match instruction.flow_control() {
        FlowControl::Next => [Some(instruction.next_ip()), None],
        FlowControl::UnconditionalBranch => [Some(target), None],
        FlowControl::ConditionalBranch => [Some(target), Some(instruction.next_ip())],
        _ => return false,
    };
    body.push(instruction);
    if successors
        .into_iter()
        .flatten()
        .any(|successor| find_loop(code, start, successor, body))
    {
        return true;
    }
    body.pop();
    false
}

/// Whether a loop reads memory and computes nothing, so that only another thread can end it.
fn only_polls_memory(body: &[Instruction]) -> bool {
    let mut written = Vec::new();
    let mut in_addresses = Vec::new();
    let mut has_exit = false;
    for instruction in body {
        let has_memory = |operand| instruction.op_kind(operand) == OpKind::Memory;
        match instruction.mnemonic() {
            Mnemonic::Nop | Mnemonic::Jmp => continue,
            Mnemonic::Test | Mnemonic::Cmp => {}
            Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx if !has_memory(0) => {
                written.push(instruction.op0_register().full_register());
            }
            Mnemonic::Xchg | Mnemonic::Cmpxchg if has_memory(0) => {
                written.push(instruction.op1_register().full_register());
            }
            _ if instruction.flow_control() == FlowControl::ConditionalBranch => has_exit = true,
            _ => return false,
        }
        if (0..instruction.op_count()).any(has_memory) {
            in_addresses.extend(
                [instruction.memory_base(), instruction.memory_index()]
                    .map(Register::full_register),
            );
        }
    }
    // A loop that loads its next address walks a list.
    has_exit
        && !in_addresses.is_empty()
        && !written
            .iter()
            .any(|register| in_addresses.contains(register))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loop_that_waits_for_memory_is_a_spin_loop() {
        let cases: [(&str, &[u8], bool); 7] = [
            (
                "pause; mov (%rdi),%eax; test; je",
                b"\xf3\x90\x8b\x07\x85\xc0\x74\xf8",
                true,
            ),
            (
                "mov (%rdi),%eax; test; je",
                b"\x8b\x07\x85\xc0\x74\xfa",
                true,
            ),
            (
                "mov %edx,%eax; xchg %eax,(%rdi); test; jne",
                b"\x89\xd0\x87\x07\x85\xc0\x75\xf8",
                true,
            ),
            (
                "mov (%rax),%rax; test; jne",
                b"\x48\x8b\x00\x48\x85\xc0\x75\xf8",
                false,
            ),
            (
                "inc %rdi; cmpb $0,(%rdi); jne",
                b"\x48\xff\xc7\x80\x3f\x00\x75\xf8",
                false,
            ),
            (
                "mov (%rdi),%eax; mov %eax,(%rsi); jmp",
                b"\x8b\x07\x89\x06\xeb\xfa",
                false,
            ),
            ("nothing", b"", false),
        ];
        for (name, code, expected) in cases {
            assert_eq!(is_x86_spin_loop(code, 0), expected, "{name}");
        }
    }

    #[test]
    fn a_hint_on_aarch64_marks_its_neighbours() {
        let code = [0, 0, AARCH64_HINTS[0], 0, 0, 0, 0, 0]
            .map(u32::to_le_bytes)
            .concat();
        assert!(is_near_aarch64_hint(&code, 12));
        assert!(!is_near_aarch64_hint(&code, 24));
    }
}
