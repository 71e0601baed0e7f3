//! Reads the target's registers and memory, on each architecture.

use aya_ebpf::{EbpfContext, helpers::generated::bpf_copy_from_user};
use lineheat_ebpf::{AARCH64, register};
use lineheat_records::heap::Value;

/// The number of bytes that a call instruction pushes.
pub const RETURN_ADDRESS_BYTES: u64 = if AARCH64 { 0 } else { 8 };

// Indices among the words of `struct pt_regs`.
const ARGUMENTS: [usize; 4] = if AARCH64 {
    [0, 1, 2, 3]
} else {
    [14, 13, 12, 11]
};
const FRAME_POINTER: usize = if AARCH64 { 29 } else { 4 };
const STACK_POINTER: usize = if AARCH64 { 31 } else { 19 };
const LINK_REGISTER: usize = 30;
const FLAGS: usize = 18;

#[inline(always)]
pub fn argument(context: &impl EbpfContext, index: usize) -> u64 {
    register(context, ARGUMENTS[index])
}

#[inline(always)]
pub fn frame_pointer(context: &impl EbpfContext) -> u64 {
    register(context, FRAME_POINTER)
}

/// Returns the return address. It is valid only at a function's entry.
#[inline(always)]
pub fn return_address(context: &impl EbpfContext) -> u64 {
    if AARCH64 {
        register(context, LINK_REGISTER)
    } else {
        read_word(stack_pointer(context))
    }
}

/// Whether a call that returns to `pc` with `sp` may still be under way, judging by its return
/// address on the stack.
#[inline(always)]
pub fn still_returns_to(sp: u64, pc: u64) -> bool {
    AARCH64 || read_word(sp - RETURN_ADDRESS_BYTES) == pc
}

/// Computes a function's result from the current registers.
#[inline(always)]
pub fn value(context: &impl EbpfContext, value: Value) -> u64 {
    /// Selects a register by its number in machine code. Every register is read and all but one are
    /// masked out, because the verifier needs each read of the context at a fixed offset.
    macro_rules! x86 {
        ($number:ident: $($encoded:literal => $word:literal),*) => {
            0 $(| register(context, $word) & u64::from($number == $encoded).wrapping_neg())*
        };
    }
    match value {
        Value::Constant(constant) => constant as u64,
        Value::Register(..) if AARCH64 => register(context, 0),
        Value::Register(number, offset) => {
            let base = x86!(number: 0 => 10, 1 => 11, 2 => 12, 3 => 5, 4 => 19, 5 => 4, 6 => 13, 7 => 14,
                8 => 9, 9 => 8, 10 => 7, 11 => 6, 12 => 3, 13 => 2, 14 => 1, 15 => 0);
            base.wrapping_add(offset as u64)
        }
    }
}

/// Whether the x86 condition code of a branch holds for the current flags.
#[inline(always)]
pub fn holds(context: &impl EbpfContext, condition: u8) -> bool {
    let flags = register(context, FLAGS);
    let carry = flags & 1;
    let parity = flags >> 2 & 1;
    let zero = flags >> 6 & 1;
    let sign = flags >> 7 & 1;
    let overflow = flags >> 11 & 1;
    let less = sign ^ overflow;
    // Bit `n` is the outcome of condition code `2 * n`. The next odd code is its negation.
    let all = overflow
        | carry << 1
        | zero << 2
        | (carry | zero) << 3
        | sign << 4
        | parity << 5
        | less << 6
        | (less | zero) << 7;
    (all >> (condition >> 1 & 7) ^ u64::from(condition)) & 1 != 0
}

#[inline(always)]
pub fn stack_pointer(context: &impl EbpfContext) -> u64 {
    register(context, STACK_POINTER)
}

/// Reads a word of the target's memory, or returns 0 if that fails.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper writes no more than the size it is given.
    unsafe {
        bpf_copy_from_user(
            (&raw mut word).cast(),
            size_of::<u64>() as u32,
            address as _,
        )
    };
    word
}
