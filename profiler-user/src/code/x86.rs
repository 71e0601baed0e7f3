//! Decoding x86 instructions.

use super::{Handling, Instruction, Listed, Transfer};
use crate::elf::ElfAddr;
use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, Formatter, GasFormatter,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use std::ops::Range;

/// The instructions of `bytes`, which lie at `start`. One that is not valid is `None`.
pub fn decode(bytes: &[u8], start: u64) -> impl Iterator<Item = Option<Instruction>> {
    let mut factory = InstructionInfoFactory::new();
    // The register that the instructions just before have added another to.
    let mut summed = Register::None;
    let describe = move |instruction: iced_x86::Instruction| {
        let mnemonic = instruction.mnemonic();
        let first = instruction.op0_register();
        let target = instruction.near_branch_target();
        let is_repeated = instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
        let transfer = match instruction.flow_control() {
            _ if instruction.is_invalid() => return None,
            FlowControl::Call | FlowControl::IndirectCall => {
                Transfer::Call((target != 0).then_some(target))
            }
            FlowControl::UnconditionalBranch => Transfer::Jump(target),
            FlowControl::ConditionalBranch => Transfer::Branch(target),
            FlowControl::IndirectBranch if first != Register::None && first == summed => {
                Transfer::Switch
            }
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
        let effects = factory.info(&instruction);
        let is_write = |access| {
            !matches!(
                access,
                OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
            )
        };
        let writes = |register: Register| {
            effects
                .used_registers()
                .iter()
                .any(|used| used.register().full_register() == register && is_write(used.access()))
        };
        Some(Instruction {
            addresses: instruction.ip()..instruction.next_ip(),
            transfer,
            handling: handling(
                &instruction,
                bytes.get(instruction.ip().checked_sub(start)? as usize..)?,
            ),
            moves_stack: instruction.is_stack_instruction() || first == Register::RSP,
            stack_change: if writes(Register::RSP) {
                stack_change(&instruction)
            } else {
                Some(0)
            },
            pops_frame_pointer: mnemonic == Mnemonic::Pop && first == Register::RBP,
            stores: effects
                .used_memory()
                .iter()
                .any(|used| is_write(used.access())),
            overwrites_argument: [Register::RDI, Register::RSI, Register::RDX].map(writes),
            is_system_call: mnemonic == Mnemonic::Syscall,
            is_move: is_move(&instruction),
            is_dead_end: matches!(mnemonic, Mnemonic::Int3 | Mnemonic::Hlt),
            is_filler: matches!(mnemonic, Mnemonic::Nop | Mnemonic::Int3),
            is_landing_mark: mnemonic == Mnemonic::Endbr64,
            reference: reference(&instruction),
        })
    };
    Decoder::with_ip(64, bytes, start, DecoderOptions::NONE)
        .into_iter()
        .map(describe)
}

fn is_move(instruction: &iced_x86::Instruction) -> bool {
    let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    let base = instruction.memory_base();
    match instruction.mnemonic() {
        Mnemonic::Mov | Mnemonic::Movaps | Mnemonic::Movapd | Mnemonic::Movdqa => {
            !has_memory || base == Register::RSP
        }
        Mnemonic::Lea => matches!(base, Register::RIP | Register::RSP),
        Mnemonic::Xor | Mnemonic::Xorps | Mnemonic::Pxor => {
            instruction.op0_register() == instruction.op1_register() && !has_memory
        }
        _ => false,
    }
}

fn stack_change(instruction: &iced_x86::Instruction) -> Option<i64> {
    let constant = || {
        instruction
            .try_immediate(1)
            .ok()
            .map(|constant| constant as i64)
    };
    match instruction.mnemonic() {
        Mnemonic::Push | Mnemonic::Pop => Some(instruction.stack_pointer_increment().into()),
        Mnemonic::Add => constant(),
        Mnemonic::Sub => constant()?.checked_neg(),
        _ => None,
    }
}

fn reference(instruction: &iced_x86::Instruction) -> Option<u64> {
    let constant = |operand| match instruction.op_kind(operand) {
        OpKind::Memory if matches!(instruction.memory_base(), Register::RIP | Register::None) => {
            Some(instruction.memory_displacement64())
        }
        OpKind::Immediate32 | OpKind::Immediate32to64 => Some(instruction.immediate(operand)),
        _ => None,
    };
    (0..instruction.op_count()).rev().find_map(constant)
}

/// It holds on every kernel since 6.1. `bytes` start with the instruction.
fn handling(instruction: &iced_x86::Instruction, bytes: &[u8]) -> Handling {
    const REFUSED_PREFIXES: [u8; 5] = [0x26, 0x2e, 0x36, 0x3e, 0xf0];
    const OTHER_PREFIXES: [u8; 6] = [0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3];
    let count = bytes
        .iter()
        .take_while(|byte| REFUSED_PREFIXES.contains(byte) || OTHER_PREFIXES.contains(byte));
    let (prefixes, opcode) = bytes.split_at(count.count());
    let is_unsafe = prefixes.iter().any(|prefix| REFUSED_PREFIXES.contains(prefix))
        || (instruction.encoding() != EncodingKind::Legacy && !is_harmless_vector_opcode(opcode))
        // A step ends after one round, and the probe fires again.
        || (instruction.is_string_instruction() && !prefixes.is_empty())
        || instruction.is_privileged()
        || matches!(
            instruction.flow_control(),
            FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend
        )
        // These show the trap flag to the program, or delay the trap.
        || matches!(instruction.mnemonic(), Mnemonic::Pushfq | Mnemonic::Popfq | Mnemonic::Syscall)
        || instruction.op0_register().is_segment_register();
    match opcode {
        _ if is_unsafe => Handling::Unsafe,
        [0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => {
            if prefixes.contains(&0x66) {
                Handling::Unsafe
            } else {
                Handling::Emulated
            }
        }
        // An exchange with r8, which the kernel takes for a nop.
        [0x40..=0x4f, 0x90, ..] => Handling::Unsafe,
        [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] if prefixes.is_empty() => Handling::Emulated,
        _ => Handling::Stepped,
    }
}

/// The kernel reads a vector opcode as the one-byte opcode of that value: it refuses
/// some, and takes others for jumps. These are the moves and arithmetic of floating point.
fn is_harmless_vector_opcode(bytes: &[u8]) -> bool {
    match bytes {
        [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] => {
            matches!(opcode, 0x10..=0x15 | 0x28..=0x2d | 0x51..=0x5f)
        }
        _ => false,
    }
}

/// In AT&T syntax, as perf and objdump show it.
pub fn list(bits: u32, bytes: &[u8], addresses: Range<u64>) -> Vec<Listed> {
    let mut formatter = GasFormatter::new();
    let options = formatter.options_mut();
    options.set_uppercase_hex(false);
    options.set_branch_leading_zeros(false);
    options.set_first_operand_char_index(7);
    options.set_rip_relative_addresses(true);
    let decoded = Decoder::with_ip(bits, bytes, addresses.start, DecoderOptions::NONE).into_iter();
    let describe = |instruction: iced_x86::Instruction| {
        let mut text = String::new();
        formatter.format(&instruction, &mut text);
        let target = Some(instruction.near_branch_target())
            .filter(|&target| target != 0)
            .map(ElfAddr);
        let is_absolute = instruction.memory_base() == Register::None;
        let data = Some(instruction.memory_displacement64()).filter(|_| {
            instruction.is_ip_rel_memory_operand()
                || (is_absolute
                    && !instruction.has_segment_prefix()
                    && instruction.op_kinds().any(|kind| kind == OpKind::Memory))
        });
        Listed {
            addresses: instruction.ip()..instruction.next_ip(),
            text,
            target,
            data: data.map(ElfAddr),
        }
    };
    decoded
        .take_while(|instruction| addresses.contains(&instruction.ip()))
        .map(describe)
        .collect()
}

/// The places in `bytes` that read as a direct call, each with its target. Nothing is decoded
/// from a known start, so some of them lie inside other instructions.
pub fn apparent_calls(bytes: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    const CALL: u8 = 0xe8;
    const CALL_BYTES: u64 = 5;
    memchr::memchr_iter(CALL, bytes).filter_map(move |at| {
        let address = start.wrapping_add(at as u64);
        let distance = i32::from_le_bytes(*bytes[at + 1..].first_chunk()?);
        Some((
            address,
            address
                .wrapping_add(CALL_BYTES)
                .wrapping_add_signed(distance.into()),
        ))
    })
}

/// The slot that the first `jmp *slot(%rip)` in a stub at `start` reads.
pub fn slot_of_stub(stub: &[u8], start: u64) -> Option<u64> {
    const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];
    let jump = memchr::memmem::find(stub, &JUMP_THROUGH_SLOT)?;
    decode(&stub[jump..], start.checked_add(jump as u64)?)
        .next()??
        .reference
}

#[cfg(test)]
mod tests {
    use super::{
        ElfAddr,
        Handling::{self, Emulated, Stepped, Unsafe},
        Transfer::*,
        decode, list,
    };

    #[test]
    fn instructions_that_take_a_probe_are_told_apart() {
        let cases: [(&str, &[u8], Handling); 14] = [
            ("push %r12", &[0x41, 0x54], Emulated),
            ("jne", &[0x0f, 0x85, 1, 0, 0, 0], Emulated),
            ("call", &[0xe8, 1, 0, 0, 0], Emulated),
            ("nop", &[0x90], Emulated),
            ("endbr64", &[0xf3, 0x0f, 0x1e, 0xfa], Stepped),
            ("ret", &[0xc3], Stepped),
            ("jmp *%rax", &[0xff, 0xe0], Stepped),
            ("vaddsd", &[0xc5, 0xfb, 0x58, 0xc1], Stepped),
            ("notrack jmp *%rax", &[0x3e, 0xff, 0xe0], Unsafe),
            ("lock incl (%rax)", &[0xf0, 0xff, 0x00], Unsafe),
            ("rep stosq", &[0xf3, 0x48, 0xab], Unsafe),
            ("vmovdqu %ymm0,(%rax)", &[0xc5, 0xfe, 0x7f, 0x00], Unsafe),
            ("xchg %rax,%r8", &[0x49, 0x90], Unsafe),
            ("half a call", &[0xe8, 1], Unsafe),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(
                decode(bytes, 0)
                    .next()
                    .flatten()
                    .map_or(Unsafe, |one| one.handling),
                expected,
                "{name}"
            );
        }
    }

    #[test]
    fn a_jump_is_a_switch_only_after_an_offset_is_added() {
        let code = [0x48, 0x01, 0xd0, 0xff, 0xe0, 0xff, 0xe0, 0x75, 0xf7, 0xc3];
        let transfers: Vec<_> = decode(&code, 0x100)
            .map(|one| one.unwrap().transfer)
            .collect();
        assert_eq!(transfers, [Next, Switch, Indirect, Branch(0x100), Return]);
        assert!(decode(&code[..2], 0x100).next().unwrap().is_none());
    }

    #[test]
    fn a_listing_has_branch_targets() {
        let code = list(64, &[0x48, 0xff, 0xc8, 0x75, 0xfb, 0xc3], 0x100..0x105);
        assert_eq!(
            (code.len(), &*code[0].text, code[1].target),
            (2, "dec    %rax", Some(ElfAddr(0x100)))
        );
    }
}
