//! The state that lineheat inherited and must pass on to a command: ignored signals, the limit on
//! open files, closed standard descriptors and the environment.
//!
//! Rust's runtime and the dynamic loader change some of that state before `main`, so it is saved
//! earlier.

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

/// The signals that were ignored at the start. Signal 1 is the lowest bit.
static IGNORED: AtomicU64 = AtomicU64::new(0);

/// The limit on open files at the start.
static OPEN_FILES: OnceLock<Rlimit> = OnceLock::new();

// SAFETY: the loader calls what this section lists, and the function needs nothing of Rust's
// runtime.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = remember;

extern "C" fn remember() {
    let _ = OPEN_FILES.set(getrlimit(Resource::Nofile));
    for signal in SIGNALS {
        if is_ignored(signal) {
            IGNORED.fetch_or(signal_bit(signal), Ordering::Relaxed);
        }
    }
    // Rust's runtime would open `/dev/null` in place of a closed standard descriptor, and a command
    // would inherit that file. A placeholder with `O_CLOEXEC` leaves the descriptor closed for the
    // command.
    for descriptor in libc::STDIN_FILENO..=libc::STDERR_FILENO {
        if was_closed(descriptor) {
            // SAFETY: nothing uses the descriptor before `main`. `open` takes the lowest free
            // number, which is the one just closed.
            unsafe {
                libc::close(descriptor);
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR | libc::O_CLOEXEC);
            }
        }
    }
}

fn signal_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only fills in
    // `action`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Whether a standard descriptor was closed when lineheat was started.
fn was_closed(descriptor: c_int) -> bool {
    // SAFETY: the call only reads flags, and fails if the descriptor is not open.
    let flags = unsafe { libc::fcntl(descriptor, libc::F_GETFL) };
    if flags == -1 {
        return true;
    }
    // In secure mode, glibc's loader has filled a closed descriptor already. It opens a device with
    // `O_NOFOLLOW` and in the wrong direction, so that any use fails.
    let wrong_direction = if descriptor == libc::STDIN_FILENO {
        libc::O_WRONLY
    } else {
        libc::O_RDONLY
    };
    let mode = flags & (libc::O_NOFOLLOW | libc::O_ACCMODE);
    is_secure() && mode == libc::O_NOFOLLOW | wrong_direction
}

/// Whether the loader ran in secure mode, as it does for a program with file capabilities.
fn is_secure() -> bool {
    // SAFETY: the call has no preconditions.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// Whether `signal` was ignored when lineheat started, as `SIGHUP` is under `nohup`.
pub fn was_ignored(signal: c_int) -> bool {
    IGNORED.load(Ordering::Relaxed) & signal_bit(signal) != 0
}

/// Restores the dispositions of signals and the limit on open files. This is safe to call between
/// fork and exec.
pub fn restore() {
    if let Some(&limit) = OPEN_FILES.get() {
        let _ = setrlimit(Resource::Nofile, limit);
    }
    for signal in SIGNALS {
        let disposition = if was_ignored(signal) {
            libc::SIG_IGN
        } else {
            libc::SIG_DFL
        };
        // SAFETY: neither disposition runs any code.
        unsafe { libc::signal(signal, disposition) };
    }
}

/// Returns the environment for a command. It includes the variables that the loader removes in
/// secure mode, such as `LD_PRELOAD`.
pub fn environment() -> Vec<(OsString, OsString)> {
    if is_secure()
        && let Some(block) = original_environment()
    {
        return variables_in(block);
    }
    env::vars_os().collect()
}

/// Returns the environment that the kernel put on the stack at exec. A program with file
/// capabilities may not read its own `/proc/self/environ`.
fn original_environment() -> Option<&'static [u8]> {
    /// The index of `env_start` among the fields that follow the name. `env_end` comes next.
    const ENV_START: usize = 47;
    let stat = fs::read("/proc/self/stat").ok()?;
    let (_, after_name) = stat.rsplit_once_str(")")?;
    let mut fields = after_name.to_str().ok()?.split_whitespace().skip(ENV_START);
    let start: usize = fields.next()?.parse().ok()?;
    let end: usize = fields.next()?.parse().ok()?;
    if start == 0 || end < start {
        return None;
    }
    // SAFETY: the range is part of the main thread's stack, which stays mapped, and nothing writes
    // there.
    Some(unsafe { std::slice::from_raw_parts(start as *const u8, end - start) })
}

/// Splits a block of `NAME=VALUE` strings, each ended by a NUL.
pub(super) fn variables_in(block: &[u8]) -> Vec<(OsString, OsString)> {
    let mut variables: Vec<(OsString, OsString)> = Vec::new();
    for entry in block.split_str("\0") {
        if let Some((name, value)) = variables.last_mut()
            && name == "GLIBC_TUNABLES"
            && entry.starts_with(b"glibc.")
        {
            // Older loaders split this variable in place, by turning each colon into a NUL.
            value.push(":");
            value.push(OsStr::from_bytes(entry));
        } else if let Some((name, value)) = entry.split_once_str("=") {
            variables.push((
                OsStr::from_bytes(name).into(),
                OsStr::from_bytes(value).into(),
            ));
        }
    }
    variables
}
