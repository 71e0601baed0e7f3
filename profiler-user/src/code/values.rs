//! Following a value backward through x86-64 code.

use iced_x86::{
    Decoder, DecoderOptions, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use lineheat_records::heap::Value;

/// What `after` is in terms of the registers before the first instruction of `bytes`, if that is simple.
pub fn before(bytes: &[u8], after: Value) -> Option<Value> {
    let Value::Register(number, offset) = after else {
        return Some(after);
    };
    let instruction = Decoder::new(64, bytes, DecoderOptions::NONE).decode();
    let number_of = |register: Register| {
        register
            .is_gpr()
            .then(|| register.full_register().number() as u8)
    };
    let mut factory = InstructionInfoFactory::new();
    let mut used = factory.info(&instruction).used_registers().iter();
    if !used
        .any(|used| number_of(used.register()) == Some(number) && used.access() != OpAccess::Read)
    {
        return Some(after);
    }
    let to = instruction.op0_register();
    let from = instruction.op1_register();
    let plus = |more: u64| offset.checked_add(i32::try_from(more as i64).ok()?);
    match (instruction.mnemonic(), instruction.op1_kind()) {
        (Mnemonic::Xor, OpKind::Register) if to == from && to.size() >= 4 => {
            Some(Value::Constant(offset))
        }
        (Mnemonic::Mov, OpKind::Immediate32 | OpKind::Immediate32to64) => {
            plus(instruction.immediate(1)).map(Value::Constant)
        }
        // Only an error code is moved in 32 bits, and no more of that is looked at.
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
            Some(Value::Register(
                number_of(instruction.memory_base())?,
                plus(instruction.memory_displacement64())?,
            ))
        }
        _ => None,
    }
}

/// The condition of the branch that `bytes` start with. Its lowest bit negates it.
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
