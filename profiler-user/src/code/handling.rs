//! What the kernel does to run an instruction that a probe has replaced.

use iced_x86::{Decoder, DecoderOptions, EncodingKind, FlowControl, Mnemonic};

/// Best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Handling {
    /// Within the probe's own trap.
    Emulated,
    /// Out of line, with a second trap, at up to ten times the cost.
    Stepped,
    /// The kernel refuses it, runs it wrongly, or reports it more than once.
    Unsafe,
}

impl Handling {
    /// For the x86-64 instruction that `bytes` start with, on every kernel since 6.1.
    pub fn of_x86_64(bytes: &[u8]) -> Self {
        const REFUSED_PREFIXES: [u8; 5] = [0x26, 0x2e, 0x36, 0x3e, 0xf0];
        const OTHER_PREFIXES: [u8; 6] = [0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3];
        let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
        let count = bytes.iter().take_while(|byte| REFUSED_PREFIXES.contains(byte) || OTHER_PREFIXES.contains(byte));
        let (prefixes, opcode) = bytes.split_at(count.count());
        let is_unsafe = instruction.is_invalid()
            || prefixes.iter().any(|prefix| REFUSED_PREFIXES.contains(prefix))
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
            _ if is_unsafe => Self::Unsafe,
            [0x70..=0x7f | 0x90 | 0xe8 | 0xe9 | 0xeb, ..] | [0x0f, 0x80..=0x8f, ..] => {
                if prefixes.contains(&0x66) {
                    Self::Unsafe
                } else {
                    Self::Emulated
                }
            }
            // An exchange with r8, which the kernel takes for a nop.
            [0x40..=0x4f, 0x90, ..] => Self::Unsafe,
            [0x50..=0x57, ..] | [0x41, 0x50..=0x57, ..] if prefixes.is_empty() => Self::Emulated,
            _ => Self::Stepped,
        }
    }

    /// For an aarch64 instruction.
    pub fn of_aarch64(word: u32) -> Self {
        let is = |mask: u32, value: u32| word & mask == value;
        let is_branch = is(0x7c00_0000, 0x1400_0000)
            || is(0x7c00_0000, 0x3400_0000)
            || is(0xff00_0010, 0x5400_0000)
            || is(0xff9f_fc1f, 0xd61f_0000);
        let is_address = is(0x1f00_0000, 0x1000_0000);
        let is_hint = is(0xffff_f01f, 0xd503_201f);
        let is_exclusive = is(0x3f80_0000, 0x0800_0000);
        let is_system = is(0x1c00_0000, 0x1400_0000);
        let is_literal_load = is(0x3b00_0000, 0x1800_0000);
        if is_branch || is_address {
            Self::Emulated
        } else if is_exclusive || is_literal_load || (is_system && !is_hint) || word >> 16 == 0 {
            Self::Unsafe
        } else {
            Self::Stepped
        }
    }
}

/// The kernel reads a vector opcode as the one-byte opcode of that value: it refuses
/// some, and takes others for jumps. These are the moves and arithmetic of floating point.
fn is_harmless_vector_opcode(bytes: &[u8]) -> bool {
    match bytes {
        [0xc5, _, opcode, ..] | [0xc4, _, _, opcode, ..] => matches!(opcode, 0x10..=0x15 | 0x28..=0x2d | 0x51..=0x5f),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::Handling::{self, Emulated, Stepped, Unsafe};

    #[test]
    fn x86_instructions_are_told_apart() {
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
            assert_eq!(Handling::of_x86_64(bytes), expected, "{name}");
        }
    }

    #[test]
    fn aarch64_instructions_are_told_apart() {
        let (ret, branch, subs, ldaxr, svc) = (0xd65f_03c0, 0x54ff_ffe1, 0xf100_0400, 0x885f_fc01, 0xd400_0001);
        assert_eq!(
            [ret, branch, subs, ldaxr, svc].map(Handling::of_aarch64),
            [Emulated, Emulated, Stepped, Unsafe, Unsafe]
        );
    }
}
