//! The calls of Go functions, which belong to a goroutine and move with it from thread to thread.
//!
//! Compiled Go code keeps the address of the goroutine's `g` in a register, and a `g` starts with
//! the bounds of its stack. The runtime moves a stack to grow or shrink it, so a frame is known by
//! its distance from the stack's top.
//!
//! A program can have very many goroutines, so one has state only while it is in a timed function.

use crate::hit::Hit;
use aya_ebpf::{
    bindings::BPF_F_NO_PREALLOC,
    macros::map,
    maps::{Array, HashMap},
    programs::ProbeContext,
};
use lineheat_records::times::{Call, CallKey, TimedGoroutine};

/// The index of x28 or r14 among the words of `struct pt_regs`.
const G_WORD: usize = if lineheat_ebpf::AARCH64 { 28 } else { 1 };
/// The offset of `stack.hi` in a `g`. The compiler and cgo both depend on it.
const STACK_TOP_OFFSET: u64 = 8;
/// The address at which the top of every goroutine's stack is taken to be.
const NOMINAL_STACK_TOP: u64 = 1 << 62;

/// The goroutines by their `g` and their process. User space sets the size of this map.
#[map]
static GOROUTINES: HashMap<[u64; 2], TimedGoroutine> =
    HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// Each goroutine's innermost call of each function. User space sets the size of this map.
#[map]
static GOROUTINE_CALLS: HashMap<CallKey, Call> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

/// The zeros for new entries, which are too large for the BPF stack.
#[map]
static BLANK_GOROUTINE: Array<TimedGoroutine> = Array::with_max_entries(1, 0);
#[map]
static BLANK_CALL: Array<Call> = Array::with_max_entries(1, 0);

/// Makes the current goroutine the owner of a thread's hit, and returns the goroutine's innermost
/// call of the hit's function. If no call is in progress after the hit, [`leave`] must follow.
#[inline(always)]
pub fn enter(
    context: &ProbeContext,
    hit: &mut Hit,
    thread_runqueue_time: u64,
) -> Option<&'static mut Call> {
    let thread = hit.owner;
    hit.owner = lineheat_ebpf::register(context, G_WORD);
    hit.process = crate::current_process();
    let stack_top: u64 = crate::read_target(hit.owner.wrapping_add(STACK_TOP_OFFSET))?;
    let stack_depth = stack_top.wrapping_sub(hit.stack_pointer);
    hit.stack_pointer = NOMINAL_STACK_TOP.wrapping_sub(stack_depth);

    let goroutine = find_or_add(&GOROUTINES, &key_of(hit), BLANK_GOROUTINE.get(0)?)?;
    if goroutine.thread == thread {
        goroutine.sums.runqueue_time +=
            thread_runqueue_time.saturating_sub(goroutine.thread_runqueue_time);
    }
    goroutine.thread = thread;
    goroutine.thread_runqueue_time = thread_runqueue_time;
    hit.sums = &raw mut goroutine.sums;

    let call = find_or_add(&GOROUTINE_CALLS, &hit.key(0), BLANK_CALL.get(0)?)?;
    if call.depth == 0 {
        goroutine.open_functions += 1;
    }
    Some(call)
}

/// Frees the entry for the hit's function, and the goroutine's own if that function was its last.
#[inline(always)]
pub fn leave(hit: &Hit) {
    let _ = GOROUTINE_CALLS.remove(hit.key(0));
    let key = key_of(hit);
    let Some(goroutine) = GOROUTINES.get_ptr_mut(key) else {
        return;
    };
    // SAFETY: the pointer came from the map, and only the goroutine itself uses its entry.
    let goroutine = unsafe { &mut *goroutine };
    goroutine.open_functions -= 1;
    if goroutine.open_functions == 0 {
        let _ = GOROUTINES.remove(key);
    }
}

#[inline(always)]
fn key_of(hit: &Hit) -> [u64; 2] {
    [hit.owner, hit.process.into()]
}

#[inline(always)]
fn find_or_add<K, V>(map: &HashMap<K, V>, key: &K, blank: &V) -> Option<&'static mut V> {
    let mut found = map.get_ptr_mut(key);
    if found.is_none() {
        if map.insert(key, blank, 0).is_err() {
            crate::count_loss();
        }
        found = map.get_ptr_mut(key);
    }
    // SAFETY: the pointer came from the map, and only the goroutine itself uses its entries.
    found.map(|value| unsafe { &mut *value })
}
