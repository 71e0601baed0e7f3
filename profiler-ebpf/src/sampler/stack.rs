//! Copies the current thread's user stack, from the stack pointer to its top.
//!
//! perf's own copy has a fixed size, and stops at the first page that was never touched.

use crate::{family, ring};
use aya_ebpf::{
    helpers::generated::{
        bpf_get_current_task_btf, bpf_loop, bpf_probe_read_kernel, bpf_probe_read_user,
        bpf_task_pt_regs,
    },
    macros::map,
    maps::Array,
};
use core::{ffi::c_void, hint::black_box};
use lineheat_ebpf::AARCH64;
use lineheat_records::{
    stacks::{MAX_BYTES, RingEvent, Settings, StackHeader, flag},
    waits::SLOT_BYTES,
};

/// No mapping is aligned more finely than this, whatever the page size.
const PAGE: u64 = 4096;
/// This much is copied of a stack whose top is not known, such as a coroutine's.
const GUESSED_BYTES: u64 = SLOT_BYTES as u64;

// These are the number of 64-bit words that are copied of `struct pt_regs`, and two indices into them.
const WORDS: u32 = if AARCH64 { 36 } else { 21 };
const STACK_POINTER: u64 = if AARCH64 { 31 } else { 19 };
const SYSTEM_CALL: u64 = if AARCH64 { 35 } else { 15 };

#[map]
pub static SETTINGS: Array<Settings> = Array::with_max_entries(1, 0);

/// Reads a word of the kernel's memory, or returns 0 if that fails.
#[inline(always)]
pub fn kernel_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper writes no more than the size it is given.
    unsafe { bpf_probe_read_kernel((&raw mut word).cast(), 8, address as _) };
    word
}

/// The address of the registers that the thread had in user code. They lie at the top of its kernel stack.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the helpers have no preconditions.
    unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 }
}

#[inline(always)]
fn user_register(word: u64) -> u64 {
    // SAFETY: the verifier checks the load against the kernel's type, and makes it safe.
    unsafe { ((user_registers() + 8 * word) as *const u64).read_volatile() }
}

/// Returns the number of the system call that the thread is in, or `NO_SYSTEM_CALL`.
#[inline(always)]
pub fn system_call() -> u32 {
    // Only 32 bits are read, because the field has no more on aarch64.
    // SAFETY: the verifier checks the load against the kernel's type, and makes it safe.
    unsafe { ((user_registers() + 8 * SYSTEM_CALL) as *const u32).read_volatile() }
}

/// Returns whether the thread has user memory. A kernel thread has none, nor has one late in its exit.
#[inline(always)]
pub fn has_memory(settings: &Settings) -> bool {
    kernel_word(family::current_task() + u64::from(settings.mm)) != 0
}

/// The part of a user stack that is to be copied.
#[derive(Clone, Copy)]
pub struct Extent {
    start: u64,
    pub bytes: u64,
    /// Whether the stack's top lies beyond this part, or is not known.
    is_partial: bool,
}

impl Extent {
    /// Finds the top of the current thread's stack.
    ///
    /// The main thread's stack ends at its first stack pointer. C libraries put any other thread's
    /// control block, at which its thread pointer points, just above its stack.
    #[inline(always)]
    pub fn of_current(settings: &Settings) -> Self {
        let task = family::current_task();
        let start = user_register(STACK_POINTER);
        let mm = kernel_word(task + u64::from(settings.mm));
        if mm == 0 {
            return Self {
                start,
                bytes: 0,
                is_partial: true,
            };
        }
        let mut bytes = kernel_word(mm + u64::from(settings.start_stack))
            .wrapping_add(8)
            .wrapping_sub(start);
        if bytes > MAX_BYTES.into() {
            let thread_pointer = kernel_word(task + u64::from(settings.thread_pointer));
            bytes = thread_pointer.wrapping_sub(start);
            if bytes > MAX_BYTES.into()
                || (bytes > GUESSED_BYTES && !is_control_block(thread_pointer))
            {
                return Self {
                    start,
                    bytes: GUESSED_BYTES.min(settings.max_bytes),
                    is_partial: true,
                };
            }
        }
        Self {
            start,
            bytes,
            is_partial: false,
        }
        .at_most(settings.max_bytes)
    }

    #[inline(always)]
    pub fn at_most(self, bytes: u64) -> Self {
        Self {
            bytes: self.bytes.min(bytes),
            is_partial: self.is_partial || self.bytes > bytes,
            ..self
        }
    }

    /// Fills `stack` and the `ROOM` bytes after it, and returns the event's flags.
    ///
    /// # Safety
    /// `stack` must be valid for writing, with `ROOM` bytes and a page after it.
    #[inline(always)]
    pub unsafe fn copy<const ROOM: usize>(self, stack: *mut StackHeader) -> u32 {
        // The size is hidden from the optimizer, so that the verifier sees the bounds check on the very
        // value that is passed to the helper.
        let bytes = black_box(self.bytes);
        let bytes = if bytes > ROOM as u64 {
            ROOM as u64
        } else {
            bytes
        };
        let mut flags = if self.is_partial { flag::PARTIAL } else { 0 };
        // SAFETY: the caller vouches for the room, and the callback has the helper's signature.
        unsafe {
            bpf_probe_read_kernel(
                (&raw mut (*stack).registers).cast(),
                8 * WORDS,
                user_registers() as _,
            );
            (*stack).bytes = bytes;
            let mut copy = PageCopy {
                to: stack.add(1).cast(),
                start: self.start,
                bytes,
            };
            if bpf_probe_read_user(copy.to.cast(), bytes as u32, self.start as _) != 0 {
                // One unreadable page fails the whole copy, so the stack is copied again page by page.
                let pages = (self.start % PAGE + bytes).div_ceil(PAGE);
                bpf_loop(
                    pages as u32,
                    copy_page::<ROOM> as *mut c_void,
                    (&raw mut copy).cast(),
                    0,
                );
                flags |= flag::HOLES;
            }
        }
        flags
    }
}

/// Returns whether the thread pointer points to a C library's thread control block. On x86-64 such a
/// block starts with its own address. Go points it at something else, which is not above its stacks.
#[inline(always)]
fn is_control_block(thread_pointer: u64) -> bool {
    if AARCH64 {
        return true;
    }
    let mut word = 0u64;
    // SAFETY: the helper writes no more than the size it is given.
    let status = unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, thread_pointer as _) };
    status == 0 && word == thread_pointer
}

/// The argument of [`copy_page`].
struct PageCopy {
    to: *mut u8,
    start: u64,
    bytes: u64,
}

/// Copies one page of a stack, or writes zeros if the page cannot be read. As a callback of `bpf_loop`,
/// it returns 1 to end the loop.
extern "C" fn copy_page<const ROOM: usize>(index: u64, copy: &PageCopy) -> u64 {
    let page = (copy.start & !(PAGE - 1)) + (index & 0xffff) * PAGE;
    let from = page.max(copy.start);
    let until = (page + PAGE).min(copy.start + copy.bytes);
    let offset = black_box(from - copy.start);
    let count = black_box(until.wrapping_sub(from));
    if offset > ROOM as u64 || count > PAGE {
        return 1;
    }
    // SAFETY: there is a page to spare after the room.
    unsafe { bpf_probe_read_user(copy.to.add(offset as usize).cast(), count as u32, from as _) };
    0
}

/// Sends the event with the current thread's stack. Returns whether there was room.
#[inline(always)]
pub fn send(event: &RingEvent, settings: &Settings) -> bool {
    send_extent(event, &Extent::of_current(settings))
}

/// Sends the event with that part of the stack. The verifier has to know a record's size in advance,
/// so this chooses the smallest of several fixed sizes that fits.
#[inline(never)]
pub fn send_extent(event: &RingEvent, extent: &Extent) -> bool {
    match extent.bytes {
        ..=0x2000 => write::<0x2000>(event, extent),
        0x2001..=0x8000 => write::<0x8000>(event, extent),
        0x8001..=0x2_0000 => write::<0x2_0000>(event, extent),
        0x2_0001..=0xc_0000 => write::<0xc_0000>(event, extent),
        _ => write::<{ MAX_BYTES as usize }>(event, extent),
    }
}

#[inline(always)]
fn write<const ROOM: usize>(event: &RingEvent, extent: &Extent) -> bool {
    #[repr(C)]
    struct Record<const ROOM: usize>(RingEvent, StackHeader, [u8; ROOM], [u8; PAGE as usize]);
    let flags = ring::wakeup(size_of::<Record<ROOM>>());
    let Some(mut entry) = ring::EVENTS.reserve::<Record<ROOM>>(0) else {
        return false;
    };
    let record = entry.as_mut_ptr();
    // SAFETY: the entry is this program's own until it is submitted, and has the room.
    unsafe {
        (*record).0 = *event;
        (*record).0.flags |= extent.copy::<ROOM>(&raw mut (*record).1);
    }
    entry.submit(flags);
    true
}
