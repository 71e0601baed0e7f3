//! Wrappers for system calls that bypass the C library, and so leave `errno` alone.
//!
//! A seccomp filter may forbid any call, which then fails. lineheat compiles this file too.

use super::calls::{self, Call};
use core::{
    ffi::c_char,
    ops::Range,
    sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

pub const CURRENT_DIRECTORY: i32 = -100;
/// No mapping is aligned more finely than this, whatever the page size.
pub const PAGE: usize = 4096;

#[derive(Clone, Copy)]
pub enum Id {
    Process,
    Parent,
    Thread,
    User,
    Group,
    EffectiveUser,
    EffectiveGroup,
}

/// Returns one of the caller's ids, or `None` if the call is forbidden.
pub fn id(id: Id) -> Option<u32> {
    let call = match id {
        Id::Process => Call::ProcessId,
        Id::Parent => Call::ParentId,
        Id::Thread => Call::ThreadId,
        Id::User => Call::UserId,
        Id::Group => Call::GroupId,
        Id::EffectiveUser => Call::EffectiveUserId,
        Id::EffectiveGroup => Call::EffectiveGroupId,
    };
    // SAFETY: these calls take nothing.
    u32::try_from(unsafe { calls::make(call, &[]) }).ok()
}

/// Returns the thread's name, or all zeroes if the call is forbidden.
pub fn thread_name() -> [u8; 16] {
    let mut name = [0; 16];
    // SAFETY: the kernel writes 16 bytes.
    unsafe { calls::make(Call::ThreadName, &[name.as_mut_ptr() as usize]) };
    name
}

/// Whether the target has asked `mlockall` to lock the mappings that are made from now on.
pub static LOCKS_NEW_MAPPINGS: AtomicBool = AtomicBool::new(false);

/// Maps zeroed, private memory, which does not count toward the target's limit on locked memory.
pub fn map(bytes: usize) -> Option<*mut u8> {
    let address = |result: isize| (result > 0).then_some(result as *mut u8);
    // SAFETY: the kernel chooses unused addresses, and nothing else knows the page that is moved or
    // unmapped.
    unsafe {
        if !LOCKS_NEW_MAPPINGS.load(Relaxed) || !calls::are_allowed(&[Call::Unlock, Call::Remap]) {
            return address(calls::make(Call::Map, &[bytes]));
        }
        // One page is mapped and unlocked first, because an unlocked mapping stays unlocked as it
        // grows.
        let page = address(calls::make(Call::Map, &[PAGE]))?;
        unlock(page.addr()..page.addr() + PAGE);
        let grown = address(calls::make(Call::Remap, &[page as usize, PAGE, bytes]));
        if grown.is_none() {
            unmap(page, PAGE);
        }
        grown
    }
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn unmap(start: *mut u8, bytes: usize) {
    // SAFETY: the caller guarantees that the memory is no longer used.
    unsafe { calls::make(Call::Unmap, &[start as usize, bytes]) };
}

/// # Safety
/// The protection must allow every later access to the memory.
pub unsafe fn protect(start: usize, bytes: usize, protection: usize) -> bool {
    // SAFETY: the caller guarantees that the protection is sufficient.
    unsafe { calls::make(Call::Protect, &[start, bytes, protection]) == 0 }
}

pub fn exclude_from_dump(start: *const u8, bytes: usize) {
    // SAFETY: the advice changes no memory.
    unsafe { calls::make(Call::ExcludeFromDump, &[start as usize, bytes]) };
}

/// # Safety
/// The memory must be valid as zeroes.
pub unsafe fn wipe_on_fork(start: *const u8, bytes: usize) -> bool {
    // SAFETY: the caller guarantees that the memory is valid as zeroes.
    unsafe { calls::make(Call::WipeOnFork, &[start as usize, bytes]) == 0 }
}

/// Locks memory with `call`, which is [`Call::Lock`] or [`Call::LockOnFault`].
pub fn lock(call: Call, addresses: Range<usize>) {
    // SAFETY: locking changes no memory.
    unsafe { calls::make(call, &[addresses.start, addresses.len()]) };
}

pub fn unlock(addresses: Range<usize>) {
    // SAFETY: unlocking changes no memory.
    unsafe { calls::make(Call::Unlock, &[addresses.start, addresses.len()]) };
}

pub fn lock_all(flags: usize) -> bool {
    // SAFETY: locking changes no memory.
    unsafe { calls::make(Call::LockAll, &[flags]) == 0 }
}

pub fn unlock_all() -> bool {
    // SAFETY: unlocking changes no memory.
    unsafe { calls::make(Call::UnlockAll, &[]) == 0 }
}

#[derive(Clone, Copy)]
pub enum Resource {
    LockedMemory,
    AddressSpace,
}

/// Returns the soft limit, in bytes.
pub fn limit(resource: Resource) -> Option<usize> {
    let call = match resource {
        Resource::LockedMemory => Call::LockLimit,
        Resource::AddressSpace => Call::AddressSpaceLimit,
    };
    let mut limits = [0usize; 2];
    // SAFETY: the kernel writes the soft and the hard limit.
    let result = unsafe { calls::make(call, &[limits.as_mut_ptr() as usize]) };
    (result == 0).then_some(limits[0])
}

pub fn attach_segment(id: usize) -> Option<*mut u8> {
    // SAFETY: the kernel chooses an unused address.
    let address = unsafe { calls::make(Call::AttachSegment, &[id]) };
    (address > 0).then_some(address as *mut u8)
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn detach_segment(start: *mut u8) {
    // SAFETY: the caller guarantees that the memory is no longer used.
    unsafe { calls::make(Call::DetachSegment, &[start as usize]) };
}

/// Whether a program that is started now could attach the segment. Only root keeps its capabilities
/// across an exec, so any other user must own the segment.
pub fn can_reach_segment(segment: usize) -> bool {
    let mut status = [0u32; 32];
    // SAFETY: the buffer is larger than a `shmid64_ds`, whose second field is the owner.
    let is_there = unsafe {
        calls::make(
            Call::SegmentStatus,
            &[segment, status.as_mut_ptr() as usize],
        ) == 0
    };
    is_there && id(Id::EffectiveUser).is_some_and(|user| user == 0 || user == status[1])
}

const TIMED_OUT: isize = -110;

/// Returns whether the word at `address` is readable, or `None` if every way of asking the kernel
/// is forbidden.
pub fn probe(address: usize) -> Option<bool> {
    const INVALID: isize = -22;
    const OTHER_VALUE: isize = -11;
    if address == 0 {
        Some(false)
    } else if calls::are_allowed(&[Call::ProbeBySignalMask]) {
        // SAFETY: the kernel reads the set before it refuses the invalid action, so no mask
        // changes.
        Some(unsafe { calls::make(Call::ProbeBySignalMask, &[address]) } == INVALID)
    } else if calls::are_allowed(&[Call::ProbeByFutex]) {
        let no_time = [0usize; 2];
        // SAFETY: the kernel only reads the futex and the timeout.
        let result = unsafe {
            calls::make(
                Call::ProbeByFutex,
                &[address & !3, no_time.as_ptr() as usize],
            )
        };
        Some(matches!(result, OTHER_VALUE | TIMED_OUT))
    } else {
        None
    }
}

/// Whether the word is known to be readable.
pub fn is_readable(address: usize) -> bool {
    probe(address) == Some(true)
}

/// Copies the thread's own memory as far as it is readable, with no risk of a fault. Returns the
/// number of words copied.
pub fn read_safely(tid: u32, start: usize, into: &mut [usize]) -> usize {
    let local = [into.as_mut_ptr() as usize, size_of_val(into)];
    let remote = [start, size_of_val(into)];
    let arguments = [
        tid as usize,
        local.as_ptr() as usize,
        remote.as_ptr() as usize,
    ];
    // SAFETY: the kernel writes no more than the length.
    let bytes = unsafe { calls::make(Call::ReadMemory, &arguments) };
    usize::try_from(bytes).unwrap_or(0) / size_of::<usize>()
}

/// Sleeps while the futex has this value, for less than a second. Returns whether the time ran out.
/// Where sleeping is forbidden, it spins for roughly as long.
pub fn wait(futex: &AtomicU32, value: u32, microseconds: usize) -> bool {
    const SPINS_PER_MICROSECOND: usize = 100;
    if !calls::are_allowed(&[Call::Wait]) {
        return (0..microseconds * SPINS_PER_MICROSECOND).all(|_| {
            core::hint::spin_loop();
            futex.load(Relaxed) == value
        });
    }
    let timeout = [0, microseconds * 1000];
    let arguments = [
        futex.as_ptr() as usize,
        value as usize,
        timeout.as_ptr() as usize,
    ];
    // SAFETY: the kernel only reads the futex and the timeout.
    unsafe { calls::make(Call::Wait, &arguments) == TIMED_OUT }
}

pub fn sleep(microseconds: usize) {
    wait(&AtomicU32::new(0), 0, microseconds);
}

/// Returns the target of a symbolic link, which is empty after an error.
pub fn read_link(path: *const c_char, into: &mut [u8]) -> &[u8] {
    // SAFETY: the kernel checks the path, and writes no more than the length.
    let length = unsafe {
        calls::make(
            Call::ReadLink,
            &[path as usize, into.as_mut_ptr() as usize, into.len()],
        )
    };
    into.get(..length as usize).unwrap_or_default()
}

#[derive(Clone, Copy)]
enum Access {
    Execute = 1,
    Read = 4,
}

fn allows(path: *const c_char, access: Access) -> bool {
    // SAFETY: the kernel checks the path.
    unsafe { calls::make(Call::Access, &[path as usize, access as usize]) == 0 }
}

pub fn is_executable(path: *const c_char) -> bool {
    allows(path, Access::Execute)
}

/// Whether a program that is started now could open the file. Landlock restricts `open`, but not
/// `access`.
pub fn can_open_after_exec(path: *const c_char) -> bool {
    const TOO_MANY_OPEN_FILES: isize = -24;
    match File::try_open(CURRENT_DIRECTORY, path) {
        // The exec may close some descriptors, and may drop the capabilities that let this process
        // open the file.
        Ok(_) | Err(TOO_MANY_OPEN_FILES) => allows(path, Access::Read),
        Err(_) => false,
    }
}

/// The start of a `struct statx`.
#[repr(C)]
#[derive(Default)]
pub struct FileStatus {
    _before: [u32; 5],
    pub user: u32,
    pub group: u32,
    pub mode: u16,
    _after: [u64; 28],
}

impl FileStatus {
    /// Returns the status of a file. An empty path stands for `directory` itself.
    pub fn of(directory: i32, path: *const c_char) -> Option<Self> {
        let mut status = Self::default();
        let arguments = [
            directory as usize,
            path as usize,
            (&raw mut status) as usize,
        ];
        // SAFETY: the kernel checks the path, and the buffer has the whole size.
        (unsafe { calls::make(Call::Status, &arguments) } == 0).then_some(status)
    }

    pub fn is_file(&self) -> bool {
        self.mode & 0o170000 == 0o100000
    }
}

/// An open file descriptor, which is closed on drop.
pub struct File(usize);

impl File {
    pub fn open(directory: i32, path: *const c_char) -> Option<Self> {
        Self::try_open(directory, path).ok()
    }

    /// The error is a negative `errno`.
    fn try_open(directory: i32, path: *const c_char) -> Result<Self, isize> {
        const NOT_PERMITTED: isize = -1;
        if !calls::are_allowed(&[Call::Read, Call::Close]) {
            return Err(NOT_PERMITTED);
        }
        // SAFETY: the kernel checks the path.
        let result = unsafe { calls::make(Call::Open, &[directory as usize, path as usize]) };
        usize::try_from(result).map(Self).map_err(|_| result)
    }

    pub fn duplicate(descriptor: i32) -> Option<Self> {
        // SAFETY: the call takes no memory.
        let descriptor = unsafe { calls::make(Call::Duplicate, &[descriptor as usize]) };
        usize::try_from(descriptor).ok().map(Self)
    }

    /// Reads at `offset`. The result is empty at the end, and after an error.
    pub fn read_at<'a>(&self, offset: usize, into: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the kernel writes no more than the length.
        let length = unsafe {
            calls::make(
                Call::Read,
                &[self.0, into.as_mut_ptr() as usize, into.len(), offset],
            )
        };
        into.get(..length as usize).unwrap_or_default()
    }

    pub fn has_capabilities(&self) -> bool {
        let name = c"security.capability".as_ptr();
        // SAFETY: with no buffer, the kernel only gives the size.
        unsafe { calls::make(Call::AttributeSize, &[self.0, name as usize]) > 0 }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: this value owns the descriptor.
        unsafe { calls::make(Call::Close, &[self.0]) };
    }
}
