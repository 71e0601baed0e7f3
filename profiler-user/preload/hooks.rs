//! Hooks for the allocator's functions and for `mmap`.
//!
//! A free is reported before it happens and an allocation afterwards, so the records of one address
//! are in order even when two threads use it in turn. When one allocator function calls another,
//! only the outer call counts. `mmap` counts only when the program calls it, and not the allocator.

use crate::{
    NextDefinition,
    allocators::{self, role},
    image,
    machine::{self, Caller, with_caller, with_slot},
    maps,
    objects::Object,
    protocol::{Shared, kind},
    sampled,
};
use core::{
    arch::naked_asm,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
};

/// Any allocator function. `operator new` may throw, which is safe because the hooks have nothing
/// to drop and have unwind tables.
type Function = unsafe extern "C" fn(usize, usize, usize) -> usize;

/// A hooked allocator function: its real definition, and its [`role`].
struct Slot {
    next: NextDefinition,
    role: AtomicU64,
}

impl Slot {
    const fn new(name: &'static str, role: u64) -> Self {
        Self {
            next: NextDefinition::named(name),
            role: AtomicU64::new(role),
        }
    }
}

/// Exports an entry point and defines a [`Slot`] for each standard allocator function.
macro_rules! exported {
    ($($index:literal $name:ident $role:ident),*) => {
        static EXPORTED: [Slot; [$($index),*].len()] = [$(Slot::new(stringify!($name), role::$role)),*];
        $(
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            extern "C" fn $name() {
                naked_asm!(with_slot!(), const $index, sym call_exported)
            }
        )*
    };
}

exported!(0 malloc MALLOC, 1 calloc CALLOC, 2 realloc REALLOC, 3 posix_memalign POSIX_MEMALIGN,
    4 aligned_alloc MEMALIGN, 5 memalign MEMALIGN, 6 valloc MALLOC, 7 pvalloc MALLOC);

static FREE: NextDefinition = NextDefinition::named("free");
pub static MMAP: NextDefinition = NextDefinition::named("mmap");

/// Returns the next definition of each standard allocator function.
pub fn hidden() -> impl Iterator<Item = &'static NextDefinition> {
    EXPORTED.iter().map(|slot| &slot.next).chain([&FREE])
}

/// The role and name of each of the allocator's functions that this library defines.
pub fn standard_functions() -> impl Iterator<Item = (u64, &'static str)> {
    EXPORTED
        .iter()
        .map(|slot| (slot.role.load(Relaxed), slot.next.name))
        .chain([(role::FREE, FREE.name)])
}

/// The number of entry points that `redirect` can assign to further functions at run time.
pub const SPARE_SLOTS: usize = 128;
static SPARE: [Slot; SPARE_SLOTS] = [const { Slot::new("", 0) }; SPARE_SLOTS];

#[unsafe(naked)]
extern "C" fn spare<const ROW: usize, const COLUMN: usize>() {
    naked_asm!(with_slot!(), const 8 * ROW + COLUMN, sym call_spare)
}

/// Assigns a spare slot to the function at `address`, and returns the slot's entry point.
pub fn fill_spare_slot(index: usize, role: u64, address: usize) -> usize {
    macro_rules! entries {
        ($($row:literal)*) => { [$(entries!($row: 0 1 2 3 4 5 6 7)),*] };
        ($row:literal: $($column:literal)*) => { [$(spare::<$row, $column> as extern "C" fn()),*] };
    }
    let slot = &SPARE[index % SPARE_SLOTS];
    slot.next.address.store(address, Relaxed);
    slot.role.store(role, Relaxed);
    entries!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[index % SPARE_SLOTS / 8][index % 8] as usize
}

/// The start and end of the code of this library and of the allocators.
static ALLOCATORS: [[AtomicUsize; 2]; 8] = [const { [const { AtomicUsize::new(0) }; 2] }; 8];

/// Adds the object's code to [`ALLOCATORS`].
pub fn add_allocator(object: &Object) {
    let unused = ALLOCATORS.iter().filter(|[_, end]| end.load(Relaxed) == 0);
    for (code, [start, end]) in object.code().zip(unused) {
        start.store(code.start, Relaxed);
        end.store(code.end, Relaxed);
    }
}

/// Returns an address in each allocator's code, padded with zeroes.
pub fn allocators() -> [u64; 8] {
    ALLOCATORS
        .each_ref()
        .map(|[start, _]| start.load(Relaxed) as u64)
}

#[cold]
fn is_in_allocator(caller: &Caller) -> bool {
    ALLOCATORS
        .iter()
        .any(|[start, end]| (start.load(Relaxed)..end.load(Relaxed)).contains(&caller.pc))
}

extern "C" fn call_exported(a: usize, b: usize, c: usize, index: usize, caller: &Caller) -> usize {
    // `malloc` is by far the most frequent, so it gets its own inlined copy of `call`.
    match index {
        0 => call(&EXPORTED[0].next, role::MALLOC, [a, b, c], caller),
        _ => call_slot(a, b, c, &EXPORTED[index % EXPORTED.len()], caller),
    }
}

extern "C" fn call_spare(a: usize, b: usize, c: usize, index: usize, caller: &Caller) -> usize {
    call_slot(a, b, c, &SPARE[index % SPARE_SLOTS], caller)
}

#[inline(never)]
fn call_slot(a: usize, b: usize, c: usize, slot: &Slot, caller: &Caller) -> usize {
    call(&slot.next, slot.role.load(Relaxed), [a, b, c], caller)
}

/// Calls the real allocator function, and reports the call.
#[inline(always)]
fn call(next: &NextDefinition, role: u64, [a, b, c]: [usize; 3], caller: &Caller) -> usize {
    // SAFETY: no allocator function takes more than three words.
    let Some(function) = (unsafe { next.get::<Function>() }) else {
        return 0;
    };
    // SAFETY: the function gets its caller's own arguments.
    let next = move || unsafe { function(a, b, c) };
    let thread = machine::thread();
    if role == role::FREE {
        release(a);
        return next();
    }
    // The allocator's calls to itself do not count. The flag alone cannot identify them, because a
    // signal handler that interrupts the allocator makes calls that do count.
    let Some(shared) =
        image::counting().filter(|_| !(thread.is_in_allocator.get() && is_in_allocator(caller)))
    else {
        return next();
    };
    let sample_bytes = shared.control.sample_bytes.load(Relaxed);
    let resizes = allocators::resizes(role) && a != 0 && (sample_bytes == 0 || sampled::remove(a));
    if resizes {
        send_free(shared, kind::RESIZING, a);
    }
    thread.is_in_allocator.set(true);
    let result = next();
    thread.is_in_allocator.set(false);

    let size = allocators::size(role, [a, b, c].map(|argument| argument as u64));
    let address = match role {
        // SAFETY: the successful call has just stored the block's address at `a`.
        role::POSIX_MEMALIGN if result as u32 == 0 => unsafe { *(a as *const usize) },
        role::POSIX_MEMALIGN => 0,
        _ => result,
    };
    if address != 0 && (sample_bytes == 0 || sampled::should_sample(thread, size, sample_bytes)) {
        if sample_bytes != 0 {
            sampled::insert(address);
            thread.was_sampled.set(true);
        }
        send_block(shared, kind::ALLOCATED, address, size, caller);
    } else if resizes || (address != 0 && thread.was_sampled.get()) {
        // The reader must learn how a resize ended, and when a sampled block ceases to be the
        // thread's latest.
        send_skipped(
            shared,
            address,
            size,
            (resizes && sample_bytes != 0).then_some(a),
        );
    }
    result
}

/// Reports an allocation or an `mmap` with its stack. An allocation that cannot be sent is counted
/// as lost.
#[inline(never)]
fn send_block(shared: &'static Shared, kind: u8, address: usize, size: u64, caller: &Caller) {
    let sent = image::with_lane(shared, |lane| lane.send_call(kind, address, size, caller));
    if sent.is_none() && kind == kind::ALLOCATED {
        shared.counters.0.lost_allocations.fetch_add(1, Relaxed);
        shared.counters.0.lost_bytes.fetch_add(size, Relaxed);
    }
}

/// Reports a call that failed or is not in the sample. `resized` is the sampled block that the call
/// tried to resize.
#[cold]
fn send_skipped(shared: &'static Shared, address: usize, size: u64, resized: Option<usize>) {
    if address != 0 {
        machine::thread().was_sampled.set(false);
    } else if let Some(old) = resized
        && size != 0
    {
        // The resize failed, so the old block is still live and still in the sample.
        sampled::insert(old);
    }
    image::with_lane(shared, |lane| {
        lane.send(kind::SKIPPED, [address as u64, size])
    });
}

#[inline(never)]
fn send_free(shared: &'static Shared, kind: u8, address: usize) {
    if image::with_lane(shared, |lane| lane.send(kind, [address as u64])).is_none() {
        shared.counters.0.lost_frees.fetch_add(1, Relaxed);
    }
}

/// Reports a free. One freeing function may call another, and then the reader ignores the second
/// report.
#[inline(always)]
fn release(address: usize) {
    maps::note_free();
    if let Some(shared) = image::counting().filter(|_| address != 0)
        && (shared.control.sample_bytes.load(Relaxed) == 0 || sampled::remove(address))
    {
        send_free(shared, kind::FREEING, address);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free(address: usize) {
    // SAFETY: the type is that of `free`, which gets its caller's argument.
    unsafe {
        if let Some(next) = FREE.get::<unsafe extern "C" fn(usize)>() {
            release(address);
            next(address);
        }
    }
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn mmap() {
    naked_asm!(with_caller!(), sym map)
}

#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn mmap64() {
    naked_asm!(with_caller!(), sym map)
}

extern "C" fn map(
    at: usize,
    size: usize,
    protection: i32,
    flags: i32,
    file: i32,
    offset: i64,
    caller: &Caller,
) -> usize {
    const FAILED: usize = usize::MAX;
    // SAFETY: the type is that of `mmap`, which gets its caller's arguments.
    let address = unsafe {
        let next = MMAP.get::<unsafe extern "C" fn(usize, usize, i32, i32, i32, i64) -> usize>();
        next.map_or(FAILED, |next| {
            next(at, size, protection, flags, file, offset)
        })
    };
    if let Some(shared) = image::counting()
        && address != FAILED
        && allocators::maps_memory(protection as u64, flags as u64)
        && !machine::thread().is_in_allocator.get()
        && !is_in_allocator(caller)
    {
        send_block(shared, kind::MMAPPED, address, size as u64, caller);
    }
    address
}
