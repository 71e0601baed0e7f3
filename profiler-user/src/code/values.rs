//! Following a value backward through x86-64 code. This lets a probe before a function's return
//! compute the value that the function will return.

use iced_x86::{
    Decoder, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use lineheat_records::heap::Value;

/// Expresses `after`, a value after the first instruction of `bytes`, in terms of the registers
/// before that instruction. Returns `None` if the instruction changes the value in a way that
/// cannot be followed.
pub fn before(bytes: &[u8], after: Value) -> Option<Value> {
    let Value::Register(number, offset) = after else {
        return Some(after);
    };
    let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    if !may_write(&instruction, number) {
        return Some(after);
    }
    let to = instruction.op0_register();
    let from = instruction.op1_register();
    let plus = |addend: u64| offset.checked_add(i32::try_from(addend as i64).ok()?);
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Xor, OpKind::Register) if to == from && to.size() >= 4 => {
            Some(Value::Constant(offset))
        }
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
            plus(instruction.immediate(1)).map(Value::Constant)
        }
        // A 32-bit move clears the upper half, which is ignored here. Only error codes are moved in
        // 32 bits, and their upper half is never read.
        (Mnemonic::Mov, OpKind::Register) if to.size() >= 4 => {
            Some(Value::Register(number_of(from)?, offset))
        }
        _ if !to.is_gpr64() => None,
        (Mnemonic::Add, OpKind::Immediate8to64 | OpKind::Immediate32to64) => {
            Some(Value::Register(number, plus(instruction.immediate(1))?))
        }
        (Mnemonic::Lea, _)
            if instruction.memory_index() == Register::None
                && instruction.memory_base().is_gpr64() =>
        {
            let base = number_of(instruction.memory_base())?;
            let offset = plus(instruction.memory_displacement64())?;
            Some(Value::Register(base, offset))
        }
        _ => None,
    }
}

/// Returns the number of the 64-bit general register that `register` is a part of.
fn number_of(register: Register) -> Option<u8> {
    register
        .is_gpr()
        .then(|| register.full_register().number() as u8)
}

fn may_write(instruction: &Instruction, register_number: u8) -> bool {
    let mut factory = InstructionInfoFactory::new();
    factory
        .info(instruction)
        .used_registers()
        .iter()
        .any(|used| {
            number_of(used.register()) == Some(register_number) && used.access() != OpAccess::Read
        })
}

/// Returns the condition code of the conditional jump that `bytes` start with. Flipping the lowest
/// bit of a code negates the condition.
pub fn condition(bytes: &[u8]) -> Option<u8> {
    match bytes {
        [opcode @ 0x70..=0x7f, ..] | [0x0f, opcode @ 0x80..=0x8f, ..] => Some(opcode & 0xf),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::{
        Value::{Constant, Register},
        before,
    };

    #[test]
    fn a_result_is_followed_only_through_what_is_certain() {
        let cases: [(&str, &[u8], _); 9] = [
            ("pop %rbx", &[0x5b], Some(Register(0, 0))),
            ("mov %r12,%rax", &[0x4c, 0x89, 0xe0], Some(Register(12, 0))),
            (
                "lea 16(%rdx),%rax",
                &[0x48, 0x8d, 0x42, 0x10],
                Some(Register(2, 16)),
            ),
            (
                "add $-8,%rax",
                &[0x48, 0x83, 0xc0, 0xf8],
                Some(Register(0, -8)),
            ),
            ("xor %eax,%eax", &[0x31, 0xc0], Some(Constant(0))),
            ("mov (%rsp),%rax", &[0x48, 0x8b, 0x04, 0x24], None),
            ("cmove %rdx,%rax", &[0x48, 0x0f, 0x44, 0xc2], None),
            ("mov %dl,%al", &[0x88, 0xd0], None),
            ("pop %rax", &[0x58], None),
        ];
        for (name, bytes, expected) in cases {
            assert_eq!(before(bytes, Register(0, 0)), expected, "{name}");
        }
    }
}
