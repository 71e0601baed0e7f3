//! What unwinding needs to know of each architecture. Both are always compiled,
//! so that neither can break unseen.

use super::{SectionBytes, StackCopy};
use framehop::{MayAllocateDuringUnwind, aarch64, x86_64};

#[cfg(target_arch = "x86_64")]
pub type Native = X86_64;
#[cfg(target_arch = "aarch64")]
pub type Native = Aarch64;

#[derive(Clone, Copy, Default)]
pub struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, where there is one.
    pub lr: u64,
}

impl Registers {
    /// From the registers of [`PERF_REGISTER_MASK`](super::PERF_REGISTER_MASK), in perf's order.
    pub fn from_perf(words: [u64; 4]) -> Self {
        Native::from_perf(words)
    }
}

pub trait Arch {
    type Unwinder: framehop::Unwinder<Module = framehop::Module<SectionBytes>, Cache: Default> + Default;

    const PERF_REGISTER_MASK: u64;
    /// The code that a signal handler returns to.
    const SIGRETURN: &[u8];
    /// Where the kernel saved the interrupted registers, from the stack pointer at `SIGRETURN`.
    const SAVED_BY_SIGNAL: Registers;

    fn from_perf(words: [u64; 4]) -> Registers;
    fn to_framehop(registers: Registers) -> <Self::Unwinder as framehop::Unwinder>::UnwindRegs;
    fn from_framehop(registers: &<Self::Unwinder as framehop::Unwinder>::UnwindRegs, pc: u64) -> Registers;
    /// The caller's registers, before a function has touched the stack.
    fn caller_at_entry(registers: Registers, stack: &StackCopy) -> Result<Registers, u64>;
}

#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub struct X86_64;

impl Arch for X86_64 {
    type Unwinder = x86_64::UnwinderX86_64<SectionBytes, MayAllocateDuringUnwind>;

    // bp, sp, ip and the flags, which only make the count the same everywhere.
    const PERF_REGISTER_MASK: u64 = 0b1111 << 6;
    const SIGRETURN: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
    const SAVED_BY_SIGNAL: Registers = Registers { pc: 168, sp: 160, fp: 120, lr: 0 };

    fn from_perf([fp, sp, pc, _]: [u64; 4]) -> Registers {
        Registers { pc, sp, fp, lr: 0 }
    }

    fn to_framehop(registers: Registers) -> x86_64::UnwindRegsX86_64 {
        x86_64::UnwindRegsX86_64::new(registers.pc, registers.sp, registers.fp)
    }

    fn from_framehop(registers: &x86_64::UnwindRegsX86_64, pc: u64) -> Registers {
        Registers { pc, sp: registers.sp(), fp: registers.bp(), lr: 0 }
    }

    fn caller_at_entry(registers: Registers, stack: &StackCopy) -> Result<Registers, u64> {
        Ok(Registers { pc: stack.word(registers.sp)?, sp: registers.sp.wrapping_add(8), ..registers })
    }
}

#[cfg_attr(not(target_arch = "aarch64"), expect(dead_code))]
pub struct Aarch64;

impl Arch for Aarch64 {
    type Unwinder = aarch64::UnwinderAarch64<SectionBytes, MayAllocateDuringUnwind>;

    const PERF_REGISTER_MASK: u64 = 0b1111 << 29;
    const SIGRETURN: &[u8] = &[0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
    const SAVED_BY_SIGNAL: Registers = Registers { pc: 568, sp: 560, fp: 544, lr: 552 };

    fn from_perf([fp, lr, sp, pc]: [u64; 4]) -> Registers {
        Registers { pc, sp, fp, lr }
    }

    fn to_framehop(Registers { sp, fp, lr, .. }: Registers) -> aarch64::UnwindRegsAarch64 {
        // Pointer authentication signs return addresses in the bits above the address space.
        aarch64::UnwindRegsAarch64::new_with_ptr_auth_mask(aarch64::PtrAuthMask(u64::MAX >> 16), lr, sp, fp)
    }

    fn from_framehop(registers: &aarch64::UnwindRegsAarch64, pc: u64) -> Registers {
        Registers { pc, sp: registers.sp(), fp: registers.fp(), lr: registers.lr() }
    }

    fn caller_at_entry(registers: Registers, _: &StackCopy) -> Result<Registers, u64> {
        Ok(Registers { pc: registers.lr, ..registers })
    }
}
