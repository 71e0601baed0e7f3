//! The target's registers and memory, on each architecture.

use aya_ebpf::{EbpfContext, helpers::generated::bpf_copy_from_user};
use lineheat_ebpf::{AARCH64, program_counter, register};

/// What a call instruction pushes.
pub const RETURN_ADDRESS_BYTES: u64 = if AARCH64 { 0 } else { 8 };

// Indices among the words of `struct pt_regs`.
const ARGUMENTS: [usize; 3] = if AARCH64 { [0, 1, 2] } else { [14, 13, 12] };
const RESULT: usize = if AARCH64 { 0 } else { 10 };
const FRAME_POINTER: usize = if AARCH64 { 29 } else { 4 };
const STACK_POINTER: usize = if AARCH64 { 31 } else { 19 };
const LINK_REGISTER: usize = 30;

/// What a caller finds when its call has returned.
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    pub result: u64,
}

impl Registers {
    #[inline(always)]
    pub fn after_return(context: &impl EbpfContext) -> Self {
        let (fp, result) = (register(context, FRAME_POINTER), register(context, RESULT));
        Self { pc: program_counter(context), sp: stack_pointer(context), fp, result }
    }

    #[inline(always)]
    pub fn at_return_instruction(context: &impl EbpfContext) -> Self {
        let now = Self::after_return(context);
        let pc = if AARCH64 { register(context, LINK_REGISTER) } else { read_word(now.sp) };
        Self { pc, sp: now.sp + RETURN_ADDRESS_BYTES, ..now }
    }
}

#[inline(always)]
pub fn arguments(context: &impl EbpfContext) -> [u64; 3] {
    [register(context, ARGUMENTS[0]), register(context, ARGUMENTS[1]), register(context, ARGUMENTS[2])]
}

#[inline(always)]
pub fn stack_pointer(context: &impl EbpfContext) -> u64 {
    register(context, STACK_POINTER)
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn read_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper writes no more than the size it is given.
    unsafe { bpf_copy_from_user((&raw mut word).cast(), size_of::<u64>() as u32, address as _) };
    word
}
