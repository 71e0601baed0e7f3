//! Helpers that all of lineheat's BPF programs share.

#![no_std]
// `core` offers no atomic additions on the BPF target, though the target has them.
#![feature(core_intrinsics)]
#![allow(internal_features)]

use aya_ebpf::EbpfContext;

/// The index of the program counter among the words of `struct pt_regs`.
const PC_WORD: usize = if AARCH64 { 32 } else { 16 };

/// The number of words in `bpf_user_pt_regs_t`. In a perf event's context, the sample's period
/// follows them.
const REGISTER_WORDS: usize = if AARCH64 { 34 } else { 21 };

/// Whether the programs are built for an aarch64 kernel, and not for x86-64.
#[allow(unexpected_cfgs, reason = "set by `cargo xtask build-ebpf`")]
pub const AARCH64: bool = cfg!(bpf_target_arch = "aarch64");

/// Returns one word of the context. A perf event's or a uprobe's context starts with the registers,
/// and a raw tracepoint's with its arguments.
#[inline(always)]
pub fn register(context: &impl EbpfContext, word: usize) -> u64 {
    // SAFETY: the verifier rejects a program that reads outside its context.
    unsafe { context.as_ptr().cast::<u64>().add(word).read_volatile() }
}

/// Returns the address at which the event or the probe interrupted the thread.
#[inline(always)]
pub fn program_counter(context: &impl EbpfContext) -> u64 {
    register(context, PC_WORD)
}

/// Returns the number of events that the sample stands for.
#[inline(always)]
pub fn sample_period(context: &impl EbpfContext) -> u64 {
    register(context, REGISTER_WORDS)
}

/// Adds to a counter that other CPUs may be adding to.
///
/// # Safety
/// `counter` must point into a map value.
#[inline(always)]
pub unsafe fn add(counter: *mut u64, amount: u64) {
    // SAFETY: map values are aligned to 8 and outlive the program's run.
    unsafe {
        core::intrinsics::atomic_xadd::<u64, u64, { core::intrinsics::AtomicOrdering::Relaxed }>(
            counter, amount,
        )
    };
}

/// Defines the items that every BPF object needs once: its licence and its panic handler.
#[macro_export]
macro_rules! object_boilerplate {
    () => {
        // The kernel lends its tracing helpers only to GPL-compatible programs.
        #[unsafe(link_section = "license")]
        #[unsafe(no_mangle)]
        static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

        #[panic_handler]
        fn panic(_: &core::panic::PanicInfo) -> ! {
            // The verifier rejects any program that could get here.
            loop {}
        }
    };
}
