//! Finds the stacks of a thread of Go's runtime. `records/src/go_threads.rs` defines the terms.
//!
//! This file only chooses what to copy. The unwinder decides which of the saved registers apply, from
//! the functions that it finds on the stacks.

use crate::stack::{Landmarks, kernel_word, user_register, user_word};
use aya_ebpf::{
    helpers::generated::{bpf_loop, bpf_probe_read_user},
    macros::map,
    maps::{Array, HashMap},
};
use core::{ffi::c_void, hint::black_box, mem::replace};
use lineheat_ebpf::AARCH64;
use lineheat_records::go_threads::{
    GoLayout, GoThread, KeyOffsets, MAX_PROGRAMS, ProgramKey, StackBounds, StackPart,
};

/// On aarch64, Go code keeps the current `g` in this register.
const G_REGISTER: u64 = 28;
/// The kernel aligns the `uc_stack` of a signal frame to this many bytes.
const SIGNAL_FRAME_ALIGNMENT: u64 = 16;
/// The frames of Go's signal handlers take less than this many bytes.
const HANDLER_BYTES: u64 = 8 << 10;
/// The distance in a signal frame from `uc_stack.ss_sp` to `uc_stack.ss_size`.
const TO_STACK_SIZE: u64 = 16;
/// The distance in a signal frame from `uc_stack.ss_sp` to the interrupted stack pointer.
const TO_INTERRUPTED_SP: u64 = if AARCH64 { 416 } else { 144 };

#[map]
static GO_KEY_OFFSETS: Array<KeyOffsets> = Array::with_max_entries(1, 0);

#[map]
static GO_LAYOUTS: HashMap<ProgramKey, GoLayout> = HashMap::with_max_entries(MAX_PROGRAMS, 0);

/// The stacks of the current thread other than the one that its stack pointer is in.
#[repr(C)]
pub struct GoStacks {
    /// The address of the thread's `runtime.m`, or 0 if the thread is not one of Go's.
    m: u64,
    /// The address of the process's `mm_struct`.
    mm: u64,
    pub system_part: StackPart,
    pub goroutine_part: StackPart,
}

impl GoStacks {
    pub const NONE: Self = Self {
        m: 0,
        mm: 0,
        system_part: StackPart::EMPTY,
        goroutine_part: StackPart::EMPTY,
    };

    /// Finds the other stacks, and returns the part from `stack_pointer` up. Returns `None` if the
    /// current thread is not one of Go's.
    #[inline(always)]
    pub fn find(&mut self, stack_pointer: u64, landmarks: &Landmarks) -> Option<StackPart> {
        let thread = Thread::current(landmarks)?;
        self.m = thread.m;
        self.mm = landmarks.mm;
        // The stack pointer tells which stack is in use. `g` does not, because it changes a little
        // earlier or later, and not at all for the vDSO.
        let signal_stack = thread.signal_stack();
        let is_in_handler = signal_stack.holds(stack_pointer);
        let start = if is_in_handler {
            interrupted_stack_pointer(stack_pointer, signal_stack)
        } else {
            stack_pointer
        };
        let is_on_goroutine = start != 0 && self.find_from(start, thread, landmarks);
        Some(if is_in_handler {
            StackPart::between(stack_pointer, signal_stack.high)
        } else if is_on_goroutine {
            replace(&mut self.goroutine_part, StackPart::EMPTY)
        } else {
            replace(&mut self.system_part, StackPart::EMPTY)
        })
    }

    /// Finds the parts that hold the frame at `start` and its callers. Returns whether that frame is
    /// on the goroutine stack.
    #[inline(always)]
    fn find_from(&mut self, start: u64, thread: Thread, landmarks: &Landmarks) -> bool {
        let goroutine = thread.goroutine();
        let stack = thread.stack_of(goroutine);
        if stack.holds(start) {
            self.goroutine_part = StackPart::between(start, stack.high);
            if thread.may_be_in_callback(goroutine) {
                self.system_part = thread.system_part(thread.system_base(), landmarks);
            }
            return true;
        }
        self.system_part = thread.system_part(start, landmarks);
        if goroutine != 0 {
            let mut left_at = field(thread.m, thread.layout.m_vdso_sp);
            if !stack.holds(left_at) {
                left_at = field(goroutine, thread.layout.g_sched_sp);
            }
            if stack.holds(left_at) {
                self.goroutine_part = StackPart::between(left_at, stack.high);
            }
        }
        false
    }

    /// Returns whether the thread is one of Go's, and if so fills in `record`.
    #[inline(always)]
    pub fn describe(&self, record: &mut GoThread) -> bool {
        if self.m == 0 {
            return false;
        }
        let Some(layout) = layout_of(self.mm) else {
            return false;
        };
        let thread = Thread { layout, m: self.m };
        let goroutine = thread.goroutine();
        record.system_part = self.system_part;
        record.goroutine_part = self.goroutine_part;
        record.goroutine_stack = thread.stack_of(goroutine);
        record.signal_stack = thread.signal_stack();
        record.saved_sp = field(goroutine, layout.g_sched_sp);
        record.saved_pc = field(goroutine, layout.g_sched_pc);
        record.saved_link_register = field(goroutine, layout.g_sched_lr);
        record.system_base = thread.system_base();
        record.vdso_sp = field(thread.m, layout.m_vdso_sp);
        record.vdso_pc = field(thread.m, layout.m_vdso_pc);
        true
    }
}

/// The runtime's record of a thread.
#[derive(Clone, Copy)]
struct Thread {
    layout: &'static GoLayout,
    /// The address of the `runtime.m`.
    m: u64,
}

impl Thread {
    #[inline(always)]
    fn current(landmarks: &Landmarks) -> Option<Self> {
        let layout = layout_of(landmarks.mm)?;
        let m = field(current_g(layout, landmarks.thread_pointer), layout.g_m);
        let g0 = field(m, layout.m_g0);
        // This check fails for a register that holds no `g`, and for another program with the same key.
        (m != 0 && field(g0, layout.g_m) == m).then_some(Self { layout, m })
    }

    /// Returns the address of the goroutine that the thread runs, or 0.
    #[inline(always)]
    fn goroutine(self) -> u64 {
        field(self.m, self.layout.m_curg)
    }

    #[inline(always)]
    fn stack_of(self, g: u64) -> StackBounds {
        StackBounds {
            low: field(g, self.layout.g_stack_lo),
            high: field(g, self.layout.g_stack_hi),
        }
    }

    #[inline(always)]
    fn signal_stack(self) -> StackBounds {
        self.stack_of(field(self.m, self.layout.m_gsignal))
    }

    #[inline(always)]
    fn system_base(self) -> u64 {
        field(field(self.m, self.layout.m_g0), self.layout.g_sched_sp)
    }

    /// Returns whether C code may have called the goroutine's present function. The thread is then in
    /// a call to C, or C created it and the runtime has locked the goroutine to it.
    #[inline(always)]
    fn may_be_in_callback(self, goroutine: u64) -> bool {
        field(self.m, self.layout.m_ncgo) as u32 != 0
            || field(goroutine, self.layout.g_lockedm) != 0
    }

    /// Returns the part of the system stack from `start` up. The runtime only estimates the top of a
    /// stack that the C library made, so its value is the second choice.
    #[inline(always)]
    fn system_part(self, start: u64, landmarks: &Landmarks) -> StackPart {
        let part = landmarks.part_from(start);
        if part.is_partial != 0 {
            let stack = self.stack_of(field(self.m, self.layout.m_g0));
            if stack.holds(start) {
                return StackPart::between(start, stack.high);
            }
        }
        part
    }
}

#[inline(always)]
fn layout_of(mm: u64) -> Option<&'static GoLayout> {
    let offsets = GO_KEY_OFFSETS.get(0).filter(|at| at.end_code != 0)?;
    let start_code = kernel_word(mm + u64::from(offsets.start_code));
    let key = ProgramKey {
        code_bytes: kernel_word(mm + u64::from(offsets.end_code)).wrapping_sub(start_code),
        image_bytes: kernel_word(mm + u64::from(offsets.end_data)).wrapping_sub(start_code),
    };
    // SAFETY: the pointer came from the map, whose entries are preallocated.
    GO_LAYOUTS.get_ptr(key).map(|layout| unsafe { &*layout })
}

/// Reads a field of one of the runtime's records, or returns 0 if the pointer to the record is null.
#[inline(never)]
fn field(record: u64, offset: u32) -> u64 {
    // Reading through a null pointer would give 0 too, but only after a slow page fault, so no bytes are read then. The
    // size is computed without a branch, because each branch would double the paths that the verifier checks.
    let is_not_null = black_box(record | record.wrapping_neg()) >> 63;
    let address = record.wrapping_add(offset.into());
    let mut word = 0u64;
    // SAFETY: the helper writes no more than the size it is given, which is at most 8.
    unsafe { bpf_probe_read_user((&raw mut word).cast(), 8 * is_not_null as u32, address as _) };
    word
}

/// Returns the address of the current `g`, or 0 in a thread that only C code has run on.
#[inline(always)]
fn current_g(layout: &GoLayout, thread_pointer: u64) -> u64 {
    let mut g = 0;
    if thread_pointer != 0 {
        g = user_word(thread_pointer.wrapping_add_signed(layout.tls_offset.into()));
    }
    // On aarch64, only a program with C code keeps `g` in thread-local storage.
    if AARCH64 && g == 0 {
        g = user_register(G_REGISTER);
    }
    g
}

/// The argument of [`check_for_signal_frame`].
struct SignalFrameSearch {
    start: u64,
    signal_stack: StackBounds,
}

/// Returns the stack pointer that a signal interrupted, or 0 if it is not found.
///
/// The place of the kernel's signal frame depends on the processor's state. But the frame describes
/// the signal stack, and can be recognised by that.
#[inline(always)]
fn interrupted_stack_pointer(handler_sp: u64, signal_stack: StackBounds) -> u64 {
    const MAX_TRIES: u64 = HANDLER_BYTES / SIGNAL_FRAME_ALIGNMENT;
    let mut search = SignalFrameSearch {
        start: handler_sp & !(SIGNAL_FRAME_ALIGNMENT - 1),
        signal_stack,
    };
    let callback = check_for_signal_frame as *mut c_void;
    // SAFETY: the callback has the helper's signature.
    let tries = unsafe { bpf_loop(MAX_TRIES as u32, callback, (&raw mut search).cast(), 0) } as u64;
    if tries >= MAX_TRIES {
        return 0;
    }
    let found = search.start + tries.wrapping_sub(1) * SIGNAL_FRAME_ALIGNMENT;
    user_word(found + TO_INTERRUPTED_SP)
}

/// As a callback of `bpf_loop`, this returns 1 to end the loop at the signal frame's `uc_stack`.
extern "C" fn check_for_signal_frame(index: u64, search: &SignalFrameSearch) -> u64 {
    let address = search.start + (index & 0xffff) * SIGNAL_FRAME_ALIGNMENT;
    let StackBounds { low, high } = search.signal_stack;
    if user_word(address) == low && user_word(address + TO_STACK_SIZE) == high - low {
        return 1;
    }
    0
}
