//! The state of this image, which is one address space from a fork or an exec on.
//!
//! This module attaches the shared memory, announces the image's start and exit to lineheat, and
//! hands out its lanes to threads. `protocol` explains these terms.

use crate::{
    environment::{Connection, Strings},
    hooks,
    lane::{Lane, LaneState},
    machine, maps,
    protocol::{CacheLine, LANES, OWNER_DIED, Obstacle, Shared, kind},
    stack,
    system::{self, Id},
};
use core::{
    cell::UnsafeCell,
    ops::Range,
    ptr,
    sync::atomic::{
        AtomicBool, AtomicPtr, AtomicU32, AtomicU64,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
        compiler_fence,
    },
};

/// The value of an image's id while one thread announces the image.
const STARTING: u32 = u32::MAX;
/// The lane of the thread that announced the image. Only that thread and its signal handlers use
/// it, so taking it needs no atomic exchange.
const PRIVATE_LANE: u8 = 0;

/// The state that must not survive a fork. The kernel zeroes it in the child (`MADV_WIPEONFORK`),
/// however the fork was made, so the child holds no lock and no chunk.
#[repr(C)]
pub struct Image {
    id: AtomicU32,
    pid: AtomicU32,
    /// Set once a wait for another thread has timed out. That thread may have left by `longjmp`, so
    /// later waits are skipped.
    has_timed_out: AtomicBool,
    /// The lock on the table in `maps`.
    pub is_reading_maps: AtomicBool,
    /// Set once lineheat has answered that it cannot list the image's mappings.
    pub is_unlisted: AtomicBool,
    lanes: [CacheLine<LaneSlot>; LANES],
}

struct LaneSlot {
    /// The lock on `state`.
    is_held: AtomicBool,
    state: UnsafeCell<LaneState>,
}

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());
static IMAGE: AtomicPtr<Image> = AtomicPtr::new(ptr::null_mut());

/// Attaches the shared memory that `variables` names. Only the first call with an environment does
/// anything.
pub fn attach(variables: Strings) {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if variables.is_null() || HAS_TRIED.swap(true, Relaxed) {
        return;
    }
    let Some(connection) = Connection::find(variables) else {
        return;
    };
    connection.adopt();
    let Some((start, image)) =
        system::attach_segment(connection.segment).zip(system::map(size_of::<Image>()))
    else {
        return;
    };
    // SAFETY: every segment has at least a page, so the cookie can be read. A segment with the
    // right cookie is a `Shared`, and stays attached. An `Image` is valid as zeroes.
    unsafe {
        if *start.cast::<u64>() != connection.cookie
            || !system::wipe_on_fork(image, size_of::<Image>())
        {
            return system::detach_segment(start);
        }
    }
    system::exclude_from_dump(start, size_of::<Shared>());
    stack::set_main_top(variables.addr());
    IMAGE.store(image.cast(), Relaxed);
    SHARED.store(start.cast(), Release);
    // The mappings are read now, since the program may soon be unable to open files. If it has an
    // allocator of its own, no call may ever come, and lineheat needs the mappings to say why.
    if let Some(shared) = recording() {
        with_lane(shared, maps::refresh);
    }
}

/// Returns the address ranges of the shared memory and of the [`Image`], once they are mapped.
pub fn memory() -> impl Iterator<Item = Range<usize>> {
    let shared = SHARED.load(Acquire).addr();
    let image = IMAGE.load(Relaxed).addr();
    [
        shared..shared + size_of::<Shared>(),
        image..image + size_of::<Image>(),
    ]
    .into_iter()
    .filter(|range| range.start != 0)
}

/// Tells lineheat that the allocations of a program or a library will be missing.
pub fn report_unseen(obstacle: Obstacle, path: &[u8]) {
    if let Some(shared) = recording() {
        with_lane(shared, |lane| {
            lane.send_text(kind::UNSEEN, [obstacle as u64], path)
        });
    }
}

/// Returns the shared memory, or `None` once lineheat has finished or died.
#[inline(always)]
pub fn recording() -> Option<&'static Shared> {
    // SAFETY: the pointer is null, or points to a segment that is never detached.
    unsafe { SHARED.load(Acquire).as_ref() }
        .filter(|shared| shared.control.reader.load(Relaxed) & OWNER_DIED == 0)
}

/// Returns the shared memory while lineheat wants allocations, which is not before the end of
/// `--delay`.
#[inline(always)]
pub fn counting() -> Option<&'static Shared> {
    recording().filter(|shared| shared.control.is_counting.load(Relaxed) != 0)
}

/// Returns this image. It may be called only after [`recording`] has returned `Some`.
#[inline(always)]
pub fn current() -> &'static Image {
    // SAFETY: `IMAGE` is set before `SHARED` is, and stays mapped.
    unsafe { &*IMAGE.load(Relaxed) }
}

/// Returns the image's id, which is 0 until the image is announced.
#[inline(always)]
pub fn id() -> u32 {
    current().id.load(Acquire)
}

impl Image {
    /// Repeats `attempt` until it succeeds, with growing pauses that add up to about five seconds.
    #[cold]
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        for round in (0..1000).take_while(|_| !self.has_timed_out.load(Relaxed)) {
            if let Some(result) = attempt() {
                return Some(result);
            }
            system::sleep(10 + 10 * round);
        }
        self.has_timed_out.store(true, Relaxed);
        attempt()
    }

    #[inline(always)]
    fn try_lane(&'static self, shared: &'static Shared, id: u32, index: u8) -> Option<Lane> {
        let LaneSlot { is_held, state } = &self.lanes[usize::from(index)].0;
        let was_held = if index == PRIVATE_LANE {
            is_held.load(Relaxed)
        } else {
            is_held.swap(true, Acquire)
        };
        if was_held {
            return None;
        }
        is_held.store(true, Relaxed);
        compiler_fence(SeqCst);
        // SAFETY: the flag makes this the only reference, until the lane clears the flag.
        let state = unsafe { &mut *state.get() };
        Some(Lane::new(shared, id, index, is_held, state))
    }

    /// Takes any free lane, when the thread's usual one is held.
    #[cold]
    fn other_lane(&'static self, shared: &'static Shared, id: u32) -> Option<Lane> {
        let thread = machine::thread();
        let attempt = |index| {
            let lane = self.try_lane(shared, id, index)?;
            thread.lane.set(index);
            Some(lane)
        };
        let is_free = |&index: &u8| {
            index != PRIVATE_LANE && !self.lanes[usize::from(index)].0.is_held.load(Relaxed)
        };
        // The search starts after the thread's last lane, so concurrent threads end up in different
        // lanes.
        let last = thread.lane.get();
        let later = || {
            (0..=u8::MAX)
                .map(|step| last.wrapping_add(step).wrapping_add(1))
                .filter(is_free)
                .find_map(attempt)
        };
        self.retry(later)
    }

    /// Gives the image an id, and sends lineheat its pid, its allocators and its inherited
    /// mappings.
    fn announce(&'static self, shared: &'static Shared) -> Option<()> {
        let id = shared.counters.0.images.fetch_add(1, Relaxed) + 1;
        let pid = system::id(Id::Process).unwrap_or(0);
        let namespace = if pid == 0 { 0 } else { pid_namespace(pid) };
        self.pid.store(pid, Relaxed);
        let mut lane = self.try_lane(shared, id, PRIVATE_LANE)?;
        lane.send_text(
            kind::STARTED,
            [pid.into(), namespace],
            &system::thread_name(),
        )?;
        lane.send(kind::COVERED, hooks::allocators())?;
        maps::send_inherited(&mut lane);
        drop(lane);
        self.id.store(id, Release);
        Some(())
    }
}

/// Returns the inode of this process's PID namespace, or 0 if that is unknown.
fn pid_namespace(pid: u32) -> u64 {
    // The child of a fork inherits these values, and uses them if it cannot read `/proc`.
    static LAST_PID: AtomicU32 = AtomicU32::new(0);
    static LAST_NAMESPACE: AtomicU64 = AtomicU64::new(0);
    let mut buffer = [0; 32];
    let link = system::read_link(c"/proc/self/ns/pid".as_ptr(), &mut buffer);
    let digits = link.iter().filter(|byte| byte.is_ascii_digit());
    let mut namespace = digits.fold(0u64, |number, digit| {
        number.wrapping_mul(10).wrapping_add((digit - b'0').into())
    });
    let last_pid = LAST_PID.swap(pid, Relaxed);
    // A parent in another namespace would have the id 0.
    if namespace == 0 && last_pid != 0 && system::id(Id::Parent) == Some(last_pid) {
        namespace = LAST_NAMESPACE.load(Relaxed);
    }
    LAST_NAMESPACE.store(namespace, Relaxed);
    namespace
}

/// Returns a unique thread id for use where `gettid` is forbidden. The kernel's own ids are all
/// lower.
fn synthetic_thread_id() -> u32 {
    const PID_MAX_LIMIT: u32 = 1 << 22;
    static NEXT: AtomicU32 = AtomicU32::new(PID_MAX_LIMIT);
    NEXT.fetch_add(1, Relaxed)
}

/// Announces the image if no thread has yet, initialises the calling thread's state, and returns
/// its thread id.
#[cold]
pub fn register_thread(shared: &'static Shared) -> Option<u32> {
    let image = current();
    let thread = machine::thread();
    let is_first = image
        .id
        .compare_exchange(0, STARTING, Acquire, Acquire)
        .is_ok();
    if is_first && image.announce(shared).is_none() {
        image.id.store(0, Release);
    }
    let id = image
        .retry(|| Some(id()).filter(|&id| id != STARTING))
        .filter(|&id| id != 0)?;
    if thread.image.get() != id {
        thread
            .tid
            .set(system::id(Id::Thread).unwrap_or_else(synthetic_thread_id));
        thread.random.set(0);
        thread.lane.set(PRIVATE_LANE + u8::from(!is_first));
        thread.image.set(id);
    }
    Some(thread.tid.get())
}

/// Calls `write` with a lane that the calling thread holds. Returns `None` if something could not
/// be sent.
#[inline(always)]
pub fn with_lane(
    shared: &'static Shared,
    write: impl FnOnce(&mut Lane) -> Option<()>,
) -> Option<()> {
    let image = current();
    let thread = machine::thread();
    if thread.image.get() != id() || thread.image.get() == 0 {
        register_thread(shared)?;
    }
    let id = thread.image.get();
    let mut lane = image
        .try_lane(shared, id, thread.lane.get())
        .or_else(|| image.other_lane(shared, id))?;
    lane.switch_to(thread.tid.get())?;
    write(&mut lane)
}

/// Reports the exit, and closes the chunks, since lineheat cannot watch a process in another PID
/// namespace die. A child of `vfork` also calls this function, and does nothing because the image
/// is its parent's.
pub extern "C" fn exit() {
    let is_own_image =
        || id() != 0 && current().pid.load(Relaxed) == system::id(Id::Process).unwrap_or(0);
    let Some(shared) = recording().filter(|_| is_own_image()) else {
        return;
    };
    with_lane(shared, maps::refresh_after_load);
    with_lane(shared, |lane| {
        lane.send(kind::EXITING, [])?;
        lane.close();
        Some(())
    });
    // Lanes are taken in order, so the lanes after the first one without a chunk have never been
    // used.
    let own = machine::thread().lane.get();
    let others = (PRIVATE_LANE + 1..=u8::MAX).filter(|&index| index != own);
    for mut lane in others.filter_map(|index| current().try_lane(shared, id(), index)) {
        if !lane.close() {
            break;
        }
    }
}
