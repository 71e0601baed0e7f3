//! A hook for `mlockall` that leaves the library's memory unlocked.
//!
//! The library's memory alone is several times the usual `RLIMIT_MEMLOCK`, so locking it would make
//! the target's call fail.

use crate::{
    NextDefinition,
    calls::{self, Call},
    errno, image,
    maps_file::MapsFile,
    objects, stack,
    system::{self, LOCKS_NEW_MAPPINGS, Resource},
};
use core::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

pub static MLOCKALL: NextDefinition = NextDefinition::named("mlockall");

const MCL_CURRENT: i32 = 1;
const MCL_FUTURE: i32 = 2;
const MCL_ONFAULT: i32 = 4;
const ENOMEM: i32 = 12;

static LIBRARY_START: AtomicUsize = AtomicUsize::new(0);
static LIBRARY_END: AtomicUsize = AtomicUsize::new(0);

/// Notes where the loader has put the library.
pub fn set_library(addresses: Range<usize>) {
    LIBRARY_START.store(addresses.start, Relaxed);
    LIBRARY_END.store(addresses.end, Relaxed);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlockall(flags: i32) -> i32 {
    // SAFETY: the type is that of `mlockall`, which gets its caller's argument.
    unsafe {
        match MLOCKALL.get::<unsafe extern "C" fn(i32) -> i32>() {
            Some(next) => lock_all(flags, || next(flags) as isize) as i32,
            None => crate::not_implemented() as i32,
        }
    }
}

/// Runs `lock`, which is the target's own call, and gives the result that it would have without the
/// library.
pub fn lock_all(flags: i32, lock: impl FnOnce() -> isize) -> isize {
    let earlier_error = errno().get();
    let result = lock();
    if result != 0 {
        if errno().get() != ENOMEM || lock_program(flags).is_none() {
            return result;
        }
        errno().set(earlier_error);
    } else if flags & MCL_CURRENT != 0 {
        for addresses in own_memory() {
            system::unlock(addresses);
        }
    }
    LOCKS_NEW_MAPPINGS.store(flags & MCL_FUTURE != 0, Relaxed);
    0
}

/// Does what the kernel does for `MCL_CURRENT`, one mapping at a time. Returns `None` if the
/// program alone is over the limit.
fn lock_program(flags: i32) -> Option<()> {
    let call = if flags & MCL_ONFAULT != 0 {
        Call::LockOnFault
    } else {
        Call::Lock
    };
    let mut bytes = 0;
    each_program_range(&mut |addresses| bytes += addresses.len())?;
    if bytes > system::limit(Resource::LockedMemory)? || !calls::are_allowed(&[call]) {
        return None;
    }
    let is_future_settled = if flags & MCL_FUTURE != 0 {
        system::lock_all((flags & !MCL_CURRENT) as usize)
    } else {
        // A call without the flag ends an earlier `MCL_FUTURE`.
        !LOCKS_NEW_MAPPINGS.load(Relaxed) || system::unlock_all()
    };
    if !is_future_settled {
        return None;
    }
    // `mlockall` also ignores the mappings that cannot be faulted in, such as guard pages.
    each_program_range(&mut |addresses| system::lock(call, addresses))
}

/// The library's mappings, in whole pages.
fn own_memory() -> impl Iterator<Item = Range<usize>> {
    let page = objects::page_bytes();
    let library = LIBRARY_START.load(Relaxed)..LIBRARY_END.load(Relaxed);
    let all = [library]
        .into_iter()
        .chain(image::memory())
        .chain(stack::unwind_buffers());
    all.map(move |addresses| {
        addresses.start & !(page - 1)..(addresses.end + page - 1) & !(page - 1)
    })
}

/// Visits all mapped memory except the library's. Returns `None` if the mappings cannot be listed.
fn each_program_range(visit: &mut dyn FnMut(Range<usize>)) -> Option<()> {
    let mut scan = |maps_file: MapsFile| {
        each_mapping(maps_file, |mapping| each_part_outside_own(mapping, visit));
    };
    match MapsFile::from_proc() {
        Some(maps_file) => {
            scan(maps_file);
            Some(())
        }
        None => image::with_lane(image::recording()?, |lane| {
            scan(MapsFile::from_lineheat(lane)?);
            Some(())
        }),
    }
}

/// Visits the parts of a mapping that are not the library's. The kernel merges neighbouring
/// anonymous mappings, so one mapping can hold memory of both the program and the library.
fn each_part_outside_own(mut rest: Range<usize>, visit: &mut dyn FnMut(Range<usize>)) {
    while !rest.is_empty() {
        let overlapping = own_memory().filter(|own| own.start < rest.end && rest.start < own.end);
        let own = overlapping
            .min_by_key(|own| own.start)
            .unwrap_or(rest.end..rest.end);
        if rest.start < own.start {
            visit(rest.start..own.start);
        }
        rest.start = own.end;
    }
}

/// Reads only the `start-end ` of each line, so that no line has to fit a buffer.
fn each_mapping(mut maps_file: MapsFile, mut visit: impl FnMut(Range<usize>)) {
    let mut buffer = [0; 512];
    let mut position = 0;
    let mut bounds = [0usize; 2];
    let mut field = 0;
    while let text @ [_, ..] = maps_file.read_at(position, &mut buffer) {
        position += text.len();
        for &byte in text {
            if byte == b'\n' {
                // The vsyscall page lies in the kernel's half, and is no mapping of the process.
                if bounds[0] <= isize::MAX as usize {
                    visit(bounds[0]..bounds[1]);
                }
                bounds = [0; 2];
                field = 0;
            } else if let Some(bound) = bounds.get_mut(field) {
                match char::from(byte).to_digit(16) {
                    Some(digit) => *bound = *bound << 4 | digit as usize,
                    None => field += 1,
                }
            }
        }
    }
}
