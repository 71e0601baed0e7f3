//! What lineheat was started with, which a command must get in its turn.
//!
//! Rust's runtime and the dynamic loader each change some of it before `main`.

use bstr::ByteSlice;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{
    env,
    ffi::{OsStr, OsString, c_int},
    fs,
    os::unix::ffi::OsStrExt,
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

const SIGNALS: std::ops::RangeInclusive<c_int> = 1..=64;

/// A bit for each signal, from the lowest.
static IGNORED: AtomicU64 = AtomicU64::new(0);

static OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

// SAFETY: the loader calls what this section lists, and the function needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    let _ = OPEN_FILES.set(getrlimit(Resource::Nofile));
    for signal in SIGNALS {
        // SAFETY: zeroes are a valid `sigaction`, and the call only fills it in.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action) == 0
                && action.sa_sigaction == libc::SIG_IGN
        };
        IGNORED.fetch_or(u64::from(is_ignored) << (signal - 1), Ordering::Relaxed);
    }
    // Rust would fill a closed standard descriptor for good. This way it is closed again at exec.
    for descriptor in 0..3 {
        // SAFETY: nothing uses these descriptors yet, and `open` takes the lowest free number, which is this one.
        unsafe {
            let flags = libc::fcntl(descriptor, libc::F_GETFL);
            // With file capabilities the loader has filled it already, with a device opened the wrong way round.
            let useless = libc::O_NOFOLLOW
                | if descriptor == 0 {
                    libc::O_WRONLY
                } else {
                    libc::O_RDONLY
                };
            if flags == -1
                || (is_secure() && flags & (libc::O_NOFOLLOW | libc::O_ACCMODE) == useless)
            {
                libc::close(descriptor);
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

/// Whether the loader took precautions, as it does for a program with file capabilities.
fn is_secure() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

pub fn was_ignored(signal: c_int) -> bool {
    IGNORED.load(Ordering::Relaxed) >> (signal - 1) & 1 != 0
}

/// Puts back the signals' dispositions and the limit on open files. It is safe between fork and exec.
pub fn restore() {
    let _ = OPEN_FILES
        .get()
        .map(|&limit| setrlimit(Resource::Nofile, limit));
    for signal in SIGNALS {
        // SAFETY: neither disposition runs any code.
        unsafe {
            libc::signal(
                signal,
                if was_ignored(signal) {
                    libc::SIG_IGN
                } else {
                    libc::SIG_DFL
                },
            )
        };
    }
}

/// With the variables that the loader hides from a program that has file capabilities, such as `LD_PRELOAD`.
pub fn environment() -> Vec<(OsString, OsString)> {
    is_secure()
        .then(first_environment)
        .flatten()
        .map_or_else(|| env::vars_os().collect(), variables_in)
}

/// The strings that the kernel put on the stack. `/proc/self/environ` is closed to such a program.
fn first_environment() -> Option<&'static [u8]> {
    /// Counted from the field after the name.
    const ENV_START: usize = 47;
    let stat = fs::read("/proc/self/stat").ok()?;
    let mut fields = stat
        .rsplit_once_str(")")?
        .1
        .to_str()
        .ok()?
        .split_whitespace()
        .skip(ENV_START);
    let (start, end): (usize, usize) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
    // SAFETY: the range is part of the first thread's stack, which stays mapped, and nothing writes there.
    (0 < start && start <= end)
        .then(|| unsafe { std::slice::from_raw_parts(start as *const u8, end - start) })
}

/// Splits a block of `NAME=VALUE` strings, each ended by a NUL.
pub(super) fn variables_in(block: &[u8]) -> Vec<(OsString, OsString)> {
    let mut variables: Vec<(OsString, OsString)> = Vec::new();
    for entry in block.split_str("\0") {
        match (variables.last_mut(), entry.split_once_str("=")) {
            // Older loaders cut this value up in place.
            (Some((name, value)), _)
                if name == "GLIBC_TUNABLES" && entry.starts_with(b"glibc.") =>
            {
                value.extend([OsStr::new(":"), OsStr::from_bytes(entry)]);
            }
            (_, Some((name, value))) => variables.push((
                OsStr::from_bytes(name).into(),
                OsStr::from_bytes(value).into(),
            )),
            (_, None) => {}
        }
    }
    variables
}
