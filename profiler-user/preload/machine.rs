//! The parts that need assembly: entry points that capture their caller's registers, and
//! thread-local storage.

use core::{
    arch::{asm, global_asm},
    cell::Cell,
};

/// The frame record that an entry point pushes. The caller's stack starts right after it.
#[repr(C)]
pub struct Caller {
    pub fp: usize,
    pub pc: usize,
}

impl Caller {
    /// Returns the caller's stack pointer as it will be after the call returns.
    pub fn sp(&self) -> usize {
        (&raw const *self).addr() + size_of::<Self>()
    }
}

/// Removes the pointer authentication code that aarch64 may put in a return address.
pub const ADDRESS_MASK: usize = if cfg!(target_arch = "aarch64") {
    (1 << 48) - 1
} else {
    usize::MAX
};

/// Picks the assembly for this architecture.
#[cfg(target_arch = "x86_64")]
macro_rules! either {
    ($x86_64:expr, $aarch64:expr) => {
        $x86_64
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! either {
    ($x86_64:expr, $aarch64:expr) => {
        $aarch64
    };
}

macro_rules! jump {
    () => {
        crate::machine::either!("jmp {}", "b {}")
    };
}

macro_rules! trap {
    () => {
        crate::machine::either!("ud2", "brk 1")
    };
}

/// Pushes a [`Caller`], runs the body and returns. The CFI directives let a C++ exception pass
/// through.
macro_rules! framed {
    ($x86_64:literal, $aarch64:literal) => {
        crate::machine::either!(
            concat!(
                ".cfi_startproc; push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp;",
                ".cfi_def_cfa_register rbp;",
                $x86_64,
                "; leave; .cfi_def_cfa rsp, 8; ret; .cfi_endproc"
            ),
            concat!(
                ".cfi_startproc; stp x29, x30, [sp, -16]!; mov x29, sp; .cfi_def_cfa x29, 16;",
                ".cfi_offset x29, -16; .cfi_offset x30, -8;",
                $aarch64,
                "; mov sp, x29; ldp x29, x30, [sp], 16; .cfi_def_cfa sp, 0; ret; .cfi_endproc"
            )
        )
    };
}

/// Calls `{1}` with three arguments, the number `{0}` and the [`Caller`].
macro_rules! with_slot {
    () => {
        crate::machine::framed!(
            "mov ecx, {0}; mov r8, rbp; call {1}",
            "mov x3, {0}; mov x4, x29; bl {1}"
        )
    };
}

/// Calls `{}` with six arguments and the [`Caller`].
macro_rules! with_caller {
    () => {
        crate::machine::framed!("push rbp; push rbp; call {}", "mov x6, x29; bl {}")
    };
}

/// Calls `{}` with the first argument and an array of all the others, for `execl` and its
/// relatives. The arguments in registers are pushed right below the arguments on the stack.
macro_rules! with_list {
    () => {
        crate::machine::either!(
            "pop rax; push r9; push r8; push rcx; push rdx; push rsi; mov rsi, rsp; push rax; call {};
             pop rcx; add rsp, 40; push rcx; ret",
            "stp x6, x7, [sp, -16]!; stp x4, x5, [sp, -16]!; stp x2, x3, [sp, -16]!; stp x30, x1, [sp, -16]!;
             add x1, sp, 8; bl {}; ldr x30, [sp], 64; ret"
        )
    };
}

/// Calls `{}` with the caller's arguments, and jumps with the same arguments to the function that
/// it returns. The returned function finds the stack and the return address as the caller left
/// them.
macro_rules! then_jump {
    () => {
        crate::machine::either!(
            ".cfi_startproc; push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16; mov rbp, rsp;
             .cfi_def_cfa_register rbp; push rdi; push rsi; push rdx; push rcx; push r8; push r9; call {};
             pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi; pop rbp; .cfi_def_cfa rsp, 8; .cfi_restore rbp;
             jmp rax; .cfi_endproc",
            ".cfi_startproc; stp x29, x30, [sp, -80]!; .cfi_def_cfa_offset 80; .cfi_offset x29, -80;
             .cfi_offset x30, -72; mov x29, sp; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48];
             stp x6, x7, [sp, 64]; bl {}; mov x16, x0; ldp x0, x1, [sp, 16]; ldp x2, x3, [sp, 32];
             ldp x4, x5, [sp, 48]; ldp x6, x7, [sp, 64]; ldp x29, x30, [sp], 80; .cfi_def_cfa_offset 0;
             .cfi_restore x29; .cfi_restore x30; br x16; .cfi_endproc"
        )
    };
}

pub(crate) use {either, framed, jump, then_jump, trap, with_caller, with_list, with_slot};

/// The state of one thread. It starts as zeroes, and is small because static TLS is taken from
/// every thread's stack.
#[repr(C)]
pub struct ThreadLocals {
    /// The image in which `tid` is valid. It differs from the current image after a fork.
    pub image: Cell<u32>,
    pub tid: Cell<u32>,
    /// The lane that the thread used last.
    pub lane: Cell<u8>,
    /// Whether the thread is in a call to the allocator.
    pub is_in_allocator: Cell<bool>,
    /// Whether the thread's latest allocation is in the sample.
    pub was_sampled: Cell<bool>,
    /// The state of the random number generator for sampling, or 0 before it is seeded.
    pub random: Cell<u64>,
    /// The address and size of the memory for an exec. A child of `vfork` leaves it for its parent
    /// to unmap.
    pub scratch: Cell<(usize, usize)>,
}

global_asm!(
    ".section .tbss, \"awT\", %nobits; .balign 8; .globl lineheat_thread; .hidden lineheat_thread",
    ".type lineheat_thread, %tls_object; lineheat_thread: .zero {}; .text",
    const size_of::<ThreadLocals>()
);

/// Returns the calling thread's state, without a call to `__tls_get_addr`, which may allocate.
#[inline(always)]
pub fn thread() -> &'static ThreadLocals {
    let address: *const ThreadLocals;
    // SAFETY: a preloaded library has static TLS in every thread. The type is not `Sync`, so the
    // reference cannot leave the thread.
    unsafe {
        asm!(
            either!(
                "mov {0}, fs:0; add {0}, [rip + lineheat_thread@gottpoff] /* {1} */",
                "adrp {0}, :gottprel:lineheat_thread; ldr {0}, [{0}, :gottprel_lo12:lineheat_thread];
                 mrs {1}, tpidr_el0; add {0}, {0}, {1}"
            ),
            out(reg) address, out(reg) _, options(pure, nomem, nostack)
        );
        &*address
    }
}

/// Prefetches a cache line for writing.
#[inline(always)]
pub fn prepare_to_write(address: *mut u64) {
    // SAFETY: a prefetch never faults.
    unsafe {
        asm!(either!("prefetchw [{}]", "prfm pstl1keep, [{}]"), in(reg) address, options(nostack, preserves_flags))
    };
}
