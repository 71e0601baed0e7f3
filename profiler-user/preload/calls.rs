//! The system calls that the library makes, and which of them the target's seccomp filters forbid.
//!
//! A filter can kill the process for a call that the program itself never makes. So every call goes
//! through [`make`], and a forbidden call fails without reaching the kernel. lineheat compiles this
//! file too.

use core::{
    arch::asm,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::SeqCst},
};

/// The result of a forbidden call, which is `EPERM`.
const REFUSED: isize = -1;
pub const MAX_ARGUMENTS: usize = 6;

/// Everything that can be known in advance about one of the library's system calls.
pub struct Signature {
    pub number: usize,
    /// `None` stands for an argument that differs from call to call. Arguments beyond the end of
    /// the list are 0.
    arguments: &'static [Option<usize>],
}

impl Signature {
    pub fn argument(&self, index: usize) -> Option<usize> {
        self.arguments.get(index).copied().unwrap_or(Some(0))
    }
}

/// Picks the system call number for this architecture.
pub const fn number(x86_64: usize, aarch64: usize) -> usize {
    if cfg!(target_arch = "x86_64") {
        x86_64
    } else {
        aarch64
    }
}

/// Defines [`Call`], with a variant and a [`Signature`] for each row of the table below.
macro_rules! calls {
    (@argument _) => { None };
    (@argument $value:expr) => { Some($value) };
    ($($name:ident = $x86_64:literal, $aarch64:literal ($($argument:tt),*);)*) => {
        #[derive(Clone, Copy)]
        pub enum Call { $($name),* }

        impl Call {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            pub fn signature(self) -> Signature {
                match self {$(
                    Self::$name => Signature {
                        number: number($x86_64, $aarch64),
                        arguments: &[$(calls!(@argument $argument)),*],
                    },
                )*}
            }
        }
    };
}

const AT_FDCWD: usize = -100_isize as usize;
const AT_EMPTY_PATH: usize = 0x1000;
const STATX_TYPE_MODE_AND_OWNERS: usize = 0x1b;
const O_CLOEXEC: usize = 0o2000000;
const F_DUPFD_CLOEXEC: usize = 1030;
const PR_GET_NAME: usize = 16;
const PROT_READ_WRITE: usize = 3;
const MAP_PRIVATE_ANONYMOUS_NORESERVE: usize = 0x4022;
const MREMAP_MAYMOVE: usize = 1;
const MADV_DONTDUMP: usize = 16;
const MADV_WIPEONFORK: usize = 18;
const MLOCK_ONFAULT: usize = 1;
const RLIMIT_MEMLOCK: usize = 8;
const RLIMIT_AS: usize = 9;
const IPC_STAT: usize = 2;
const FUTEX_WAIT: usize = 0;
const FUTEX_WAIT_PRIVATE: usize = 128;
const INVALID: usize = usize::MAX;

// Each row has the call's number on x86-64 and on aarch64, and its arguments. The caller of `make`
// supplies the arguments shown as `_`.
calls! {
    ProcessId = 39, 172 ();
    ParentId = 110, 173 ();
    ThreadId = 186, 178 ();
    UserId = 102, 174 ();
    GroupId = 104, 176 ();
    EffectiveUserId = 107, 175 ();
    EffectiveGroupId = 108, 177 ();
    ThreadName = 157, 167 (PR_GET_NAME, _);
    Map = 9, 222 (0, _, PROT_READ_WRITE, MAP_PRIVATE_ANONYMOUS_NORESERVE, INVALID);
    Remap = 25, 216 (_, _, _, MREMAP_MAYMOVE);
    Unmap = 11, 215 (_, _);
    Protect = 10, 226 (_, _, _);
    ExcludeFromDump = 28, 233 (_, _, MADV_DONTDUMP);
    WipeOnFork = 28, 233 (_, _, MADV_WIPEONFORK);
    Lock = 149, 228 (_, _);
    LockOnFault = 325, 284 (_, _, MLOCK_ONFAULT);
    Unlock = 150, 229 (_, _);
    LockAll = 151, 230 (_);
    UnlockAll = 152, 231 ();
    LockLimit = 302, 261 (0, RLIMIT_MEMLOCK, 0, _);
    AddressSpaceLimit = 302, 261 (0, RLIMIT_AS, 0, _);
    AttachSegment = 30, 196 (_);
    DetachSegment = 67, 197 (_);
    SegmentStatus = 31, 195 (_, IPC_STAT, _);
    ProbeBySignalMask = 14, 135 (INVALID, _, 0, 8);
    ProbeByFutex = 202, 98 (_, FUTEX_WAIT_PRIVATE, 1, _);
    ReadMemory = 310, 270 (_, _, 1, _, 1);
    Wait = 202, 98 (_, FUTEX_WAIT, _, _);
    ReadLink = 267, 78 (AT_FDCWD, _, _, _);
    Access = 269, 48 (AT_FDCWD, _, _);
    Status = 332, 291 (_, _, AT_EMPTY_PATH, STATX_TYPE_MODE_AND_OWNERS, _);
    Open = 257, 56 (_, _, O_CLOEXEC);
    Duplicate = 72, 25 (_, F_DUPFD_CLOEXEC);
    Read = 17, 67 (_, _, _, _);
    AttributeSize = 193, 10 (_, _);
    Close = 3, 57 (_);
}

/// A set of calls, with one bit for each variant of [`Call`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct CallSet(pub u64);

const _: () = assert!(Call::ALL.len() <= u64::BITS as usize);

impl CallSet {
    pub const fn of(calls: &[Call]) -> Self {
        match calls {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u32 | Self::of(rest).0),
        }
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

/// The forbidden calls. One set serves all threads, although a filter may bind only some of them.
static FORBIDDEN: AtomicU64 = AtomicU64::new(0);
/// The number of calls that have passed the check and have not returned yet.
static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);

pub fn forbidden() -> CallSet {
    CallSet(FORBIDDEN.load(SeqCst))
}

pub fn are_allowed(calls: &[Call]) -> bool {
    forbidden().0 & CallSet::of(calls).0 == 0
}

/// Forbids the calls, and returns the subset that was allowed until now.
pub fn forbid(calls: CallSet) -> CallSet {
    CallSet(calls.0 & !FORBIDDEN.fetch_or(calls.0, SeqCst))
}

pub fn allow(calls: CallSet) {
    FORBIDDEN.fetch_and(!calls.0, SeqCst);
}

pub fn is_any_in_flight() -> bool {
    IN_FLIGHT.load(SeqCst) != 0
}

/// Makes the call, with `given` in the places that its signature leaves open. An error is a
/// negative `errno`.
///
/// # Safety
/// The call must be sound with these arguments.
#[inline(never)]
pub unsafe fn make(call: Call, given: &[usize]) -> isize {
    let signature = call.signature();
    let mut given = given.iter().copied();
    let arguments = core::array::from_fn(|index| {
        signature
            .argument(index)
            .or_else(|| given.next())
            .unwrap_or(0)
    });
    IN_FLIGHT.fetch_add(1, SeqCst);
    let result = if are_allowed(&[call]) {
        // SAFETY: the caller guarantees that the call is sound with these arguments.
        unsafe { enter_kernel(signature.number, arguments) }
    } else {
        REFUSED
    };
    IN_FLIGHT.fetch_sub(1, SeqCst);
    result
}

/// # Safety
/// The call must be sound with these arguments.
unsafe fn enter_kernel(number: usize, [a, b, c, d, e, f]: [usize; MAX_ARGUMENTS]) -> isize {
    let result;
    // SAFETY: the registers follow the kernel's calling convention, and the caller guarantees that
    // the arguments are sound.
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
