//! Decoding x86 instructions.

use super::{Handling, Instruction, Listed, Transfer};
use crate::elf::ElfAddr;
use iced_x86::{
    Decoder, DecoderOptions, EncodingKind, FlowControl, Formatter, GasFormatter, InstructionInfo,
    InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use std::ops::Range;

/// Decodes `bytes`, whose address is `start`. An invalid instruction gives `None`.
pub fn decode(bytes: &[u8], start: u64) -> impl Iterator<Item = Option<Instruction>> {
    let mut factory = InstructionInfoFactory::new();
    // Compilers implement a switch as `add %table,%offset; jmp *%offset`. This is the register that
    // holds the latest such sum.
    let mut sum_register = Register::None;
    let decoder = Decoder::with_ip(64, bytes, start, DecoderOptions::NONE);
    decoder.into_iter().map(move |instruction| {
        if instruction.is_invalid() {
            return None;
        }
        let transfer = transfer(&instruction, sum_register);
        let destination = instruction.op0_register();
        if instruction.mnemonic() == Mnemonic::Add && instruction.op1_kind() == OpKind::Register {
            sum_register = destination;
        } else if destination.full_register() == sum_register || transfer != Transfer::Next {
            sum_register = Register::None;
        }
        let code = bytes.get(instruction.ip().checked_sub(start)? as usize..)?;
        Some(describe(
            &instruction,
            factory.info(&instruction),
            transfer,
            code,
        ))
    })
}

fn transfer(instruction: &iced_x86::Instruction, sum_register: Register) -> Transfer {
    // The target is 0 unless the instruction is a direct call or jump.
    let target = instruction.near_branch_target();
    let uses_sum = sum_register != Register::None && instruction.op0_register() == sum_register;
    let is_repeated = instruction.is_string_instruction()
        && (instruction.has_rep_prefix() || instruction.has_repne_prefix());
    match instruction.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall => {
            Transfer::Call((target != 0).then_some(target))
        }
        FlowControl::UnconditionalBranch => Transfer::Jump(target),
        FlowControl::ConditionalBranch => Transfer::Branch(target),
        FlowControl::IndirectBranch if uses_sum => Transfer::Switch,
        FlowControl::IndirectBranch => Transfer::Indirect,
        FlowControl::Return => Transfer::Return,
        FlowControl::Exception => Transfer::Trap,
        _ if is_repeated => Transfer::Call(None),
        _ => Transfer::Next,
    }
}

/// `code` starts with the instruction's bytes.
fn describe(
    instruction: &iced_x86::Instruction,
    effects: &InstructionInfo,
    transfer: Transfer,
    code: &[u8],
) -> Instruction {
    let mnemonic = instruction.mnemonic();
    let destination = instruction.op0_register();
    let writes = |register: Register| {
        effects
            .used_registers()
            .iter()
            .any(|used| used.register().full_register() == register && is_write(used.access()))
    };
    Instruction {
        addresses: instruction.ip()..instruction.next_ip(),
        transfer,
        handling: handling(instruction, code),
        moves_stack: instruction.is_stack_instruction() || destination == Register::RSP,
        stack_change: if writes(Register::RSP) {
            stack_change(instruction)
        } else {
            Some(0)
        },
        pops_frame_pointer: mnemonic == Mnemonic::Pop && destination == Register::RBP,
        stores: effects
            .used_memory()
            .iter()
            .any(|used| is_write(used.access())),
        overwrites_argument: [Register::RDI, Register::RSI, Register::RDX].map(writes),
        is_system_call: mnemonic == Mnemonic::Syscall,
        is_move: is_move(instruction),
        is_dead_end: matches!(mnemonic, Mnemonic::Int3 | Mnemonic::Hlt),
        is_filler: matches!(mnemonic, Mnemonic::Nop | Mnemonic::Int3),
        is_landing_mark: mnemonic == Mnemonic::Endbr64,
        reference: reference(instruction),
    }
}

fn is_write(access: OpAccess) -> bool {
    !matches!(
        access,
        OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess
    )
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

/// Returns what an instruction that writes the stack pointer adds to it, if that is a constant.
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

/// Returns the last operand that may be a fixed address.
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

/// Tells how the kernel runs the instruction under a uprobe. The answer holds for every kernel
/// since 6.1. `code` starts with the instruction's bytes.
fn handling(instruction: &iced_x86::Instruction, code: &[u8]) -> Handling {
    /// The segment overrides `es`, `cs`, `ss` and `ds`, and `lock`.
    const REFUSED_PREFIXES: [u8; 5] = [0x26, 0x2e, 0x36, 0x3e, 0xf0];
    const OPERAND_SIZE_PREFIX: u8 = 0x66;
    /// The overrides `fs` and `gs`, those of the operand and address sizes, `repne` and `rep`.
    const OTHER_PREFIXES: [u8; 6] = [0x64, 0x65, OPERAND_SIZE_PREFIX, 0x67, 0xf2, 0xf3];
    let is_prefix = |byte: &&u8| REFUSED_PREFIXES.contains(byte) || OTHER_PREFIXES.contains(byte);
    let prefix_count = code.iter().take_while(is_prefix).count();
    let (prefixes, opcode) = code.split_at(prefix_count);

    let has_refused_prefix = prefixes
        .iter()
        .any(|prefix| REFUSED_PREFIXES.contains(prefix));
    let is_misread_vector =
        instruction.encoding() != EncodingKind::Legacy && !is_harmless_vector_opcode(opcode);
    // A single step of a `rep` instruction ends after one iteration, and the probe then fires
    // again.
    let may_repeat = instruction.is_string_instruction() && !prefixes.is_empty();
    if has_refused_prefix || is_misread_vector || may_repeat || breaks_single_step(instruction) {
        return Handling::Unsafe;
    }
    match opcode {
        // The kernel emulates direct jumps, direct calls and `nop`, but refuses their 16-bit forms.
        [0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => {
            if prefixes.contains(&OPERAND_SIZE_PREFIX) {
                Handling::Unsafe
            } else {
                Handling::Emulated
            }
        }
        // The kernel mistakes an exchange with r8 for a `nop`.
        [0x40..=0x4f, 0x90, ..] => Handling::Unsafe,
        // The kernel emulates the push of a register.
        [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] if prefixes.is_empty() => Handling::Emulated,
        _ => Handling::Stepped,
    }
}

/// Whether the instruction traps by itself, shows the trap flag to the program, or delays the trap
/// of a single step.
fn breaks_single_step(instruction: &iced_x86::Instruction) -> bool {
    instruction.is_privileged()
        || matches!(
            instruction.flow_control(),
            FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend
        )
        || matches!(
            instruction.mnemonic(),
            Mnemonic::Pushfq | Mnemonic::Popfq | Mnemonic::Syscall
        )
        || instruction.op0_register().is_segment_register()
}

/// The kernel reads a VEX opcode as the one-byte opcode of the same value, so it refuses some and
/// takes others for jumps. The floating-point moves and arithmetic are not affected.
fn is_harmless_vector_opcode(bytes: &[u8]) -> bool {
    match bytes {
        [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] => {
            matches!(opcode, 0x10..=0x15 | 0x28..=0x2d | 0x51..=0x5f)
        }
        _ => false,
    }
}

/// Disassembles the instructions in `addresses`, whose code `bytes` start with. The syntax is
/// AT&T's, as in perf and objdump.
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
        let target = instruction.near_branch_target();
        Listed {
            addresses: instruction.ip()..instruction.next_ip(),
            text,
            target: (target != 0).then_some(ElfAddr(target)),
            data: data_address(&instruction),
        }
    };
    decoded
        .take_while(|instruction| addresses.contains(&instruction.ip()))
        .map(describe)
        .collect()
}

/// Returns the address of a memory operand that is relative to `rip`, or absolute.
fn data_address(instruction: &iced_x86::Instruction) -> Option<ElfAddr> {
    let is_absolute = instruction.op_kinds().any(|kind| kind == OpKind::Memory)
        && instruction.memory_base() == Register::None
        && !instruction.has_segment_prefix();
    let is_fixed = is_absolute || instruction.is_ip_rel_memory_operand();
    is_fixed.then(|| ElfAddr(instruction.memory_displacement64()))
}

/// Lists the address and the target of every byte sequence that looks like a direct call. The bytes
/// are only searched and not decoded, so some results lie inside other instructions.
pub fn apparent_calls(bytes: &[u8], start: u64) -> impl Iterator<Item = (u64, u64)> {
    const CALL: u8 = 0xe8;
    const CALL_BYTES: u64 = 5;
    memchr::memchr_iter(CALL, bytes).filter_map(move |at| {
        let address = start.wrapping_add(at as u64);
        let distance = i32::from_le_bytes(*bytes[at + 1..].first_chunk()?);
        let next = address.wrapping_add(CALL_BYTES);
        Some((address, next.wrapping_add_signed(distance.into())))
    })
}

/// The slot that the first `jmp *slot(%rip)` in a stub at `start` reads.
pub fn slot_of_stub(stub: &[u8], start: u64) -> Option<u64> {
    const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];
    let jump = memchr::memmem::find(stub, &JUMP_THROUGH_SLOT)?;
    let address = start.checked_add(jump as u64)?;
    let instruction = decode(&stub[jump..], address).next().flatten()?;
    instruction.reference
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
