//! System calls that pass by the C library, and so leave `errno` alone.

use core::{arch::asm, ffi::c_char, ptr, sync::atomic::AtomicU32};

const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") { x86_64 } else { aarch64 }
}

pub const CURRENT_DIRECTORY: i32 = -100;
pub const READ_WRITE: usize = 3;
/// No mapping is aligned more finely than this, whatever the page size.
pub const PAGE: usize = 4096;

/// # Safety
/// The call must be sound with these arguments.
unsafe fn call<const N: usize>(number: usize, given: [usize; N]) -> isize {
    let [a, b, c, d, e, f] = core::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    let result;
    // SAFETY: these are the kernel's conventions, and the caller vouches for the rest.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d,
            in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d,
            in("x4") e, in("x5") f, options(nostack));
    }
    result
}

#[derive(Clone, Copy)]
pub enum Id {
    Process = number(39, 172) as isize,
    Thread = number(186, 178) as isize,
    User = number(102, 174) as isize,
    Group = number(104, 176) as isize,
    EffectiveUser = number(107, 175) as isize,
    EffectiveGroup = number(108, 177) as isize,
}

pub fn id(id: Id) -> u32 {
    // SAFETY: these calls take nothing.
    unsafe { call(id as usize, []) as u32 }
}

pub fn thread_name() -> [u8; 16] {
    const GET_NAME: usize = 16;
    let mut name = [0; 16];
    // SAFETY: the kernel writes 16 bytes.
    unsafe { call(number(157, 167), [GET_NAME, name.as_mut_ptr() as usize]) };
    name
}

/// Zeroed, private memory.
pub fn map(bytes: usize) -> Option<*mut u8> {
    const PRIVATE_ANONYMOUS_UNRESERVED: usize = 0x4022;
    // SAFETY: the kernel chooses an unused address.
    let address = unsafe { call(number(9, 222), [0, bytes, READ_WRITE, PRIVATE_ANONYMOUS_UNRESERVED, usize::MAX]) };
    (address > 0).then_some(address as *mut u8)
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn unmap(start: *mut u8, bytes: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { call(number(11, 215), [start as usize, bytes]) };
}

/// # Safety
/// The protection must allow all that is done with the memory.
pub unsafe fn protect(start: usize, bytes: usize, protection: usize) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe { call(number(10, 226), [start, bytes, protection]) == 0 }
}

#[derive(Clone, Copy)]
pub enum Advice {
    DoNotDump = 16,
    WipeOnFork = 18,
}

/// # Safety
/// Memory that is wiped must be valid as zeroes.
pub unsafe fn advise(start: *const u8, bytes: usize, advice: Advice) -> bool {
    // SAFETY: the caller vouches for it.
    unsafe { call(number(28, 233), [start as usize, bytes, advice as usize]) == 0 }
}

pub fn attach_segment(id: usize) -> Option<*mut u8> {
    // SAFETY: the kernel chooses an unused address.
    let address = unsafe { call(number(30, 196), [id]) };
    (address > 0).then_some(address as *mut u8)
}

/// # Safety
/// Nothing may use the memory afterwards.
pub unsafe fn detach_segment(start: *mut u8) {
    // SAFETY: the caller vouches for it.
    unsafe { call(number(67, 197), [start as usize]) };
}

/// Whether a program that is started now could attach it. That keeps no capability but root's.
pub fn can_reach_segment(segment: usize) -> bool {
    const STATUS: usize = 2;
    let mut status = [0u32; 32];
    // SAFETY: the buffer is larger than a `shmid64_ds`, whose second field is the owner.
    let is_there = unsafe { call(number(31, 195), [segment, STATUS, status.as_mut_ptr() as usize]) == 0 };
    is_there && [0, status[1]].contains(&id(Id::EffectiveUser))
}

/// Whether the word can be read. The kernel reads the set before it refuses the action.
pub fn is_readable(address: usize) -> bool {
    const INVALID: isize = -22;
    // SAFETY: the action is invalid, so no mask changes.
    address != 0 && unsafe { call(number(14, 135), [usize::MAX, address, 0, 8]) } == INVALID
}

/// Copies the thread's own memory as far as it can be read, with no risk of a fault. Returns how many words that is.
pub fn read_safely(tid: u32, start: usize, into: &mut [usize]) -> usize {
    let [local, remote] = [into.as_mut_ptr() as usize, start].map(|address| [address, size_of_val(into)]);
    // SAFETY: the kernel writes no more than the length.
    let bytes =
        unsafe { call(number(310, 270), [tid as usize, local.as_ptr() as usize, 1, remote.as_ptr() as usize, 1]) };
    usize::try_from(bytes).unwrap_or(0) / size_of::<usize>()
}

/// Sleeps while the futex has this value, for less than a second. Returns whether the time ran out.
pub fn wait(futex: &AtomicU32, value: u32, microseconds: usize) -> bool {
    const TIMED_OUT: isize = -110;
    let timeout = [0, microseconds * 1000];
    // SAFETY: the kernel only reads both.
    unsafe {
        call(number(202, 98), [futex.as_ptr() as usize, 0, value as usize, timeout.as_ptr() as usize]) == TIMED_OUT
    }
}

pub fn sleep(microseconds: usize) {
    wait(&AtomicU32::new(0), 0, microseconds);
}

pub fn read_link(path: *const c_char, into: &mut [u8]) -> &[u8] {
    let arguments = [CURRENT_DIRECTORY as usize, path as usize, into.as_mut_ptr() as usize, into.len()];
    // SAFETY: the kernel checks the path, and writes no more than the length.
    let length = unsafe { call(number(267, 78), arguments) };
    into.get(..length as usize).unwrap_or_default()
}

#[derive(Clone, Copy)]
pub enum Access {
    Execute = 1,
    Read = 4,
}

pub fn allows(path: *const c_char, access: Access) -> bool {
    // SAFETY: the kernel checks the path.
    unsafe { call(number(269, 48), [CURRENT_DIRECTORY as usize, path as usize, access as usize]) == 0 }
}

/// The start of a `struct statx`.
#[repr(C)]
#[derive(Default)]
pub struct Status {
    _before: [u32; 5],
    pub user: u32,
    pub group: u32,
    pub mode: u16,
    _after: [u64; 28],
}

impl Status {
    /// An empty path stands for `directory` itself.
    pub fn of(directory: i32, path: *const c_char) -> Option<Self> {
        const EMPTY_PATH: usize = 0x1000;
        const TYPE_MODE_AND_OWNERS: usize = 0x1b;
        let mut status = Self::default();
        let arguments =
            [directory as usize, path as usize, EMPTY_PATH, TYPE_MODE_AND_OWNERS, (&raw mut status) as usize];
        // SAFETY: the kernel checks the path, and the buffer has the whole size.
        (unsafe { call(number(332, 291), arguments) } == 0).then_some(status)
    }

    pub fn is_file(&self) -> bool {
        self.mode & 0o170000 == 0o100000
    }
}

pub struct File(usize);

impl File {
    pub fn open(directory: i32, path: *const c_char) -> Option<Self> {
        const CLOSE_ON_EXEC: usize = 0o2000000;
        // SAFETY: the kernel checks the path.
        let descriptor = unsafe { call(number(257, 56), [directory as usize, path as usize, CLOSE_ON_EXEC]) };
        usize::try_from(descriptor).ok().map(Self)
    }

    pub fn duplicate(descriptor: i32) -> Option<Self> {
        const DUPLICATE_CLOSING_ON_EXEC: usize = 1030;
        // SAFETY: it takes no memory.
        let descriptor = unsafe { call(number(72, 25), [descriptor as usize, DUPLICATE_CLOSING_ON_EXEC]) };
        usize::try_from(descriptor).ok().map(Self)
    }

    /// Empty at the end, and after an error.
    pub fn read_at<'a>(&self, offset: usize, into: &'a mut [u8]) -> &'a [u8] {
        // SAFETY: the kernel writes no more than the length.
        let length = unsafe { call(number(17, 67), [self.0, into.as_mut_ptr() as usize, into.len(), offset]) };
        into.get(..length as usize).unwrap_or_default()
    }

    pub fn has_capabilities(&self) -> bool {
        let name = c"security.capability".as_ptr();
        // SAFETY: with no buffer, the kernel only gives the size.
        unsafe { call(number(193, 10), [self.0, name as usize, ptr::null::<u8>() as usize, 0]) > 0 }
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this one's own.
        unsafe { call(number(3, 57), [self.0]) };
    }
}
