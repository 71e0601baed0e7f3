//! This address space as lineheat knows it: its link to the shared memory, its start and end, and its lanes.

use crate::{
    environment::{Link, Strings},
    hooks,
    lane::{Lane, LaneState},
    machine, maps,
    protocol::{LANES, Line, OWNER_DIED, Obstacle, Shared, kind},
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

/// An image's id while one thread announces it.
const STARTING: u32 = u32::MAX;
/// Only the thread that announced the image uses it, and its signal handlers. That needs no atomic exchange.
const PRIVATE_LANE: u8 = 0;

/// The kernel zeroes it in the child of a fork, however that was made. So the child holds no lock and no chunk.
#[repr(C)]
pub struct Image {
    id: AtomicU32,
    pid: AtomicU32,
    /// Set after a vain wait for another thread, which a `longjmp` may have taken away.
    is_impatient: AtomicBool,
    pub is_reading_maps: AtomicBool,
    /// Set once lineheat has answered that it cannot list the image's mappings.
    pub is_unlisted: AtomicBool,
    lanes: [Line<(AtomicBool, UnsafeCell<LaneState>)>; LANES],
}

static SHARED: AtomicPtr<Shared> = AtomicPtr::new(ptr::null_mut());
static IMAGE: AtomicPtr<Image> = AtomicPtr::new(ptr::null_mut());

pub fn attach(variables: Strings) {
    static HAS_TRIED: AtomicBool = AtomicBool::new(false);
    if variables.is_null() || HAS_TRIED.swap(true, Relaxed) {
        return;
    }
    let Some(link) = Link::find(variables) else {
        return;
    };
    link.adopt();
    let Some((start, image)) =
        system::attach_segment(link.segment).zip(system::map(size_of::<Image>()))
    else {
        return;
    };
    // SAFETY: any segment has a page, which holds the cookie. With the right one, it is a `Shared` that stays
    // attached. An `Image` is valid as zeroes.
    unsafe {
        if *start.cast::<u64>() != link.cookie || !system::wipe_on_fork(image, size_of::<Image>()) {
            return system::detach_segment(start);
        }
    }
    system::exclude_from_dump(start, size_of::<Shared>());
    stack::set_main_top(variables.addr());
    IMAGE.store(image.cast(), Relaxed);
    SHARED.store(start.cast(), Release);
    // The mappings are read now, since the program may soon be unable to open files. If it has an allocator of its
    // own, no call may ever come, and lineheat needs the mappings to say why.
    recording().and_then(|shared| with_lane(shared, maps::refresh));
}

/// The shared memory and the image's own, once they are mapped.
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

/// `None` once lineheat has finished or died.
#[inline(always)]
pub fn recording() -> Option<&'static Shared> {
    // SAFETY: it is null, or attached for good.
    unsafe { SHARED.load(Acquire).as_ref() }
        .filter(|shared| shared.control.reader.load(Relaxed) & OWNER_DIED == 0)
}

#[inline(always)]
pub fn counting() -> Option<&'static Shared> {
    recording().filter(|shared| shared.control.is_counting.load(Relaxed) != 0)
}

/// Call it only where there is a `Shared`.
#[inline(always)]
pub fn current() -> &'static Image {
    // SAFETY: it is set before `SHARED` is, and stays mapped.
    unsafe { &*IMAGE.load(Relaxed) }
}

/// 0 until it is announced.
#[inline(always)]
pub fn id() -> u32 {
    current().id.load(Acquire)
}

impl Image {
    /// Tries again and again, for some seconds at most.
    #[cold]
    pub fn persist<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
        for round in (0..1000).take_while(|_| !self.is_impatient.load(Relaxed)) {
            if let Some(result) = attempt() {
                return Some(result);
            }
            system::sleep(10 + 10 * round);
        }
        self.is_impatient.store(true, Relaxed);
        attempt()
    }

    #[inline(always)]
    fn try_lane(&'static self, shared: &'static Shared, id: u32, index: u8) -> Option<Lane> {
        let (is_held, state) = &self.lanes[usize::from(index)].0;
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
        // SAFETY: the flag makes this the only reference, until the lane clears it.
        Some(Lane::new(shared, id, index, is_held, unsafe {
            &mut *state.get()
        }))
    }

    #[cold]
    fn other_lane(&'static self, shared: &'static Shared, id: u32) -> Option<Lane> {
        let thread = machine::thread();
        let attempt = |index| {
            self.try_lane(shared, id, index)
                .inspect(|_| thread.lane.set(index))
        };
        let is_free = |&index: &u8| {
            index != PRIVATE_LANE && !self.lanes[usize::from(index)].0.0.load(Relaxed)
        };
        // Threads that run side by side end up in lanes of their own.
        let last = thread.lane.get();
        let later = || {
            (0..=u8::MAX)
                .map(|step| last.wrapping_add(step).wrapping_add(1))
                .filter(is_free)
                .find_map(attempt)
        };
        self.persist(later)
    }

    fn announce(&'static self, shared: &'static Shared) -> Option<()> {
        let id = shared.traffic.0.images.fetch_add(1, Relaxed) + 1;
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

/// The inode of this process's PID namespace, or 0 if that cannot be told.
fn pid_namespace(pid: u32) -> u64 {
    // The child of a fork finds its parent's values in these.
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

/// Tells a thread from the others where `gettid` is forbidden. The kernel's own ids are all below these.
fn made_up_thread_id() -> u32 {
    const PID_MAX_LIMIT: u32 = 1 << 22;
    static NEXT: AtomicU32 = AtomicU32::new(PID_MAX_LIMIT);
    NEXT.fetch_add(1, Relaxed)
}

/// Announces the image unless that is done, and returns the thread's id in it.
#[cold]
pub fn introduce(shared: &'static Shared) -> Option<u32> {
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
        .persist(|| Some(id()).filter(|&id| id != STARTING))
        .filter(|&id| id != 0)?;
    if thread.image.get() != id {
        thread
            .tid
            .set(system::id(Id::Thread).unwrap_or_else(made_up_thread_id));
        thread.random.set(0);
        thread.lane.set(PRIVATE_LANE + u8::from(!is_first));
        thread.image.set(id);
    }
    Some(thread.tid.get())
}

/// `None` if something could not be sent.
#[inline(always)]
pub fn with_lane(
    shared: &'static Shared,
    write: impl FnOnce(&mut Lane) -> Option<()>,
) -> Option<()> {
    let image = current();
    let thread = machine::thread();
    if thread.image.get() != id() || thread.image.get() == 0 {
        introduce(shared)?;
    }
    let id = thread.image.get();
    let mut lane = image
        .try_lane(shared, id, thread.lane.get())
        .or_else(|| image.other_lane(shared, id))?;
    lane.switch_to(thread.tid.get())?;
    write(&mut lane)
}

/// Marks the moment of the exit. It also closes the chunks, since lineheat cannot watch a process in another
/// PID namespace die. A child of `vfork` comes here too, but the image is its parent's.
pub extern "C" fn exit() {
    let is_own_image =
        || id() != 0 && current().pid.load(Relaxed) == system::id(Id::Process).unwrap_or(0);
    let Some(shared) = recording().filter(|_| is_own_image()) else {
        return;
    };
    with_lane(shared, maps::refresh_after_load);
    with_lane(shared, |lane| {
        lane.send(kind::EXITING, []).inspect(|()| _ = lane.close())
    });
    // Lanes are taken in order, so the rest have never been used.
    let own = machine::thread().lane.get();
    let others = (PRIVATE_LANE + 1..=u8::MAX).filter(|&index| index != own);
    for mut lane in others.filter_map(|index| current().try_lane(shared, id(), index)) {
        if !lane.close() {
            break;
        }
    }
}
