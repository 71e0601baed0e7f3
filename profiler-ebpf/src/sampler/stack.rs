//! Copies the current thread's user stack, from the stack pointer to its top.
//!
//! perf's own copy has a fixed size, and stops at the first page that was never touched.
//!
//! The two functions with `no_mangle` are *global functions* to the verifier. It checks a global function once. It
//! checks any other function again for every state of its caller, which would take seconds here. A global function
//! can only be passed memory that holds plain numbers, and must test each pointer for null.

use crate::{family, go_threads::GoStacks, ring};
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
    go_threads::StackPart,
    stacks::{MAX_BYTES, RingEvent, Settings, StackHeader, flag},
    waits::SLOT_BYTES,
};

/// No mapping is aligned more finely than this, whatever the page size.
const PAGE: u64 = 4096;
/// This much is copied of a stack whose top is not known, such as a coroutine's.
const GUESSED_BYTES: u64 = SLOT_BYTES as u64;

// `WORDS` is how many 64-bit words of `struct pt_regs` are copied. The other two constants are indices among those words.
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

/// Reads a word of the current process's memory, or returns 0 if that fails.
#[inline(always)]
pub fn user_word(address: u64) -> u64 {
    let mut word = 0u64;
    // SAFETY: the helper writes no more than the size it is given.
    unsafe { bpf_probe_read_user((&raw mut word).cast(), 8, address as _) };
    word
}

/// The address of the registers that the thread had in user code. They lie at the top of its kernel stack.
#[inline(always)]
pub fn user_registers() -> u64 {
    // SAFETY: the helpers have no preconditions.
    unsafe { bpf_task_pt_regs(bpf_get_current_task_btf()) as u64 }
}

#[inline(always)]
pub fn user_register(word: u64) -> u64 {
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

/// The parts of a thread's stacks that are to be copied. Only a thread of Go's has more than one.
#[repr(C)]
pub struct Extent {
    /// The part from the stack pointer up.
    first: StackPart,
    go: GoStacks,
    /// The size of all parts together.
    pub bytes: u64,
}

/// These addresses from the kernel's record of a thread help to find the top of its stack.
pub struct Landmarks {
    /// The address of the process's `mm_struct`.
    pub mm: u64,
    /// The main thread's first stack pointer.
    start_stack: u64,
    pub thread_pointer: u64,
}

impl Landmarks {
    /// Returns the part from `start` to the top of the stack that the thread was created with.
    ///
    /// The main thread's stack ends at its first stack pointer. C libraries put any other thread's
    /// control block, at which its thread pointer points, just above its stack.
    #[inline(always)]
    pub fn part_from(&self, start: u64) -> StackPart {
        let main_top = self.start_stack.wrapping_add(8);
        if main_top.wrapping_sub(start) <= MAX_BYTES.into() {
            return StackPart::between(start, main_top);
        }
        let bytes = self.thread_pointer.wrapping_sub(start);
        if bytes <= GUESSED_BYTES
            || (bytes <= MAX_BYTES.into() && is_control_block(self.thread_pointer))
        {
            return StackPart::between(start, self.thread_pointer);
        }
        StackPart::partial(start, GUESSED_BYTES as u32)
    }
}

impl Extent {
    /// Finds the top of the current thread's stack, and any other stacks that hold its callers.
    #[inline(always)]
    pub fn of_current(settings: &Settings) -> Self {
        let mut extent = Self {
            first: StackPart::partial(user_register(STACK_POINTER), 0),
            go: GoStacks::NONE,
            bytes: 0,
        };
        // SAFETY: both pointers come from references.
        unsafe { find_extent(&raw mut extent, settings) };
        extent
    }

    #[inline(always)]
    fn find_parts(&mut self, settings: &Settings) {
        let task = family::current_task();
        let mm = kernel_word(task + u64::from(settings.mm));
        if mm == 0 {
            return;
        }
        let landmarks = Landmarks {
            mm,
            start_stack: kernel_word(mm + u64::from(settings.start_stack)),
            thread_pointer: kernel_word(task + u64::from(settings.thread_pointer)),
        };
        let stack_pointer = self.first.start;
        self.first = match self.go.find(stack_pointer, &landmarks) {
            Some(part) => part,
            None => landmarks.part_from(stack_pointer),
        };
    }

    /// Shortens the parts to at most `bytes` in total. The inner frames are kept.
    #[inline(always)]
    pub fn limit_to(&mut self, bytes: u32) {
        let mut remaining = bytes;
        for part in [
            &mut self.first,
            &mut self.go.system_part,
            &mut self.go.goroutine_part,
        ] {
            part.limit_to(remaining);
            remaining -= part.bytes;
        }
        self.bytes = (bytes - remaining).into();
    }

    /// Fills `stack` and the `ROOM` bytes after it, and returns the event's flags.
    ///
    /// # Safety
    /// `stack` must be valid for writing, with `ROOM` bytes and a page after it.
    #[inline(never)]
    pub unsafe fn copy<const ROOM: usize>(&self, stack: *mut StackHeader) -> u32 {
        // The size is hidden from the optimizer, so that the verifier sees the bounds check on the very
        // value that is passed to the helper.
        let bytes = black_box(u64::from(self.first.bytes));
        let bytes = if bytes > ROOM as u64 {
            ROOM as u64
        } else {
            bytes
        };
        let mut flags = if self.first.is_partial != 0 {
            flag::PARTIAL
        } else {
            0
        };
        // SAFETY: the caller vouches for the room.
        unsafe {
            bpf_probe_read_kernel(
                (&raw mut (*stack).registers).cast(),
                8 * WORDS,
                user_registers() as _,
            );
            (*stack).bytes = self.bytes;
            let room = stack.add(1).cast::<u8>();
            if bpf_probe_read_user(room.cast(), bytes as u32, self.first.start as _) != 0 {
                // One unreadable page fails the whole copy, so the stack is copied again page by page.
                copy_pages::<ROOM>(&self.first, room, 0);
                flags |= flag::HOLES;
            }
            if self.go.describe(&mut (*stack).go) {
                // These parts always go page by page. The verifier cannot tell that an offset and a
                // size fit together, unless the size is at most the spare page.
                let after_system_part = bytes + u64::from(self.go.system_part.bytes);
                copy_pages::<ROOM>(&self.go.system_part, room, bytes);
                copy_pages::<ROOM>(&self.go.goroutine_part, room, after_system_part);
                flags |= flag::GO_THREAD;
            }
        }
        flags
    }
}

/// Fills in an extent that has only its stack pointer so far.
///
/// # Safety
/// Each pointer must be null or valid.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn find_extent(extent: *mut Extent, settings: *const Settings) -> u32 {
    // SAFETY: the caller vouches for the pointer.
    let Some(extent) = (unsafe { extent.as_mut() }) else {
        return 0;
    };
    // SAFETY: the caller vouches for the pointer.
    let Some(settings) = (unsafe { settings.as_ref() }) else {
        return 0;
    };
    extent.find_parts(settings);
    extent.limit_to(settings.max_bytes as u32);
    1
}

/// Returns whether the thread pointer points to a C library's thread control block. On x86-64 such a
/// block starts with its own address. Go points it at something else, which is not above its stacks.
#[inline(always)]
fn is_control_block(thread_pointer: u64) -> bool {
    AARCH64 || user_word(thread_pointer) == thread_pointer
}

/// The argument of [`copy_page`].
struct PageCopy {
    room: *mut u8,
    /// Where in the room the first byte goes.
    offset: u64,
    start: u64,
    bytes: u64,
}

/// Copies `part` to `offset` in the room, one page at a time.
///
/// # Safety
/// `room` must be valid for writing `ROOM` bytes and a page.
#[inline(always)]
unsafe fn copy_pages<const ROOM: usize>(part: &StackPart, room: *mut u8, offset: u64) {
    let mut copy = PageCopy {
        room,
        offset,
        start: part.start,
        bytes: part.bytes.into(),
    };
    let pages = (part.start % PAGE + copy.bytes).div_ceil(PAGE);
    let callback = copy_page::<ROOM> as *mut c_void;
    // SAFETY: the callback has the helper's signature, and the caller vouches for the room.
    unsafe { bpf_loop(pages as u32, callback, (&raw mut copy).cast(), 0) };
}

/// Copies one page of a stack, or writes zeros if the page cannot be read. As a callback of `bpf_loop`,
/// it returns 1 to end the loop.
extern "C" fn copy_page<const ROOM: usize>(index: u64, copy: &PageCopy) -> u64 {
    let page = (copy.start & !(PAGE - 1)) + (index & 0xffff) * PAGE;
    let from = page.max(copy.start);
    let until = (page + PAGE).min(copy.start + copy.bytes);
    let offset = black_box(copy.offset + (from - copy.start));
    let count = black_box(until.wrapping_sub(from));
    if offset > ROOM as u64 || count > PAGE {
        return 1;
    }
    // SAFETY: there is a page to spare after the room.
    unsafe {
        bpf_probe_read_user(
            copy.room.add(offset as usize).cast(),
            count as u32,
            from as _,
        )
    };
    0
}

/// Sends the event with the current thread's stack. Returns whether there was room.
#[inline(always)]
pub fn send(event: &RingEvent, settings: &Settings) -> bool {
    send_extent(event, &Extent::of_current(settings))
}

/// Sends the event with that part of the stack. Returns whether there was room.
#[inline(always)]
pub fn send_extent(event: &RingEvent, extent: &Extent) -> bool {
    // SAFETY: both pointers come from references.
    unsafe { write_smallest_record(event, extent) != 0 }
}

/// The verifier has to know a record's size in advance, so this chooses the smallest of several fixed sizes that fits.
/// Returns 0 if there was no room.
///
/// # Safety
/// Each pointer must be null or valid.
#[unsafe(no_mangle)]
#[inline(never)]
unsafe extern "C" fn write_smallest_record(event: *const RingEvent, extent: *const Extent) -> u32 {
    // SAFETY: the caller vouches for the pointer.
    let Some(event) = (unsafe { event.as_ref() }) else {
        return 0;
    };
    // SAFETY: the caller vouches for the pointer.
    let Some(extent) = (unsafe { extent.as_ref() }) else {
        return 0;
    };
    let is_sent = match extent.bytes {
        ..=0x2000 => write::<0x2000>(event, extent),
        0x2001..=0x8000 => write::<0x8000>(event, extent),
        0x8001..=0x2_0000 => write::<0x2_0000>(event, extent),
        0x2_0001..=0xc_0000 => write::<0xc_0000>(event, extent),
        _ => write::<{ MAX_BYTES as usize }>(event, extent),
    };
    is_sent.into()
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
