//! How lineheat responds to signals.
//!
//! The first SIGINT or SIGTERM ends the recording, the next abandons downloads, and the one after that ends
//! lineheat. With no recording under way, the first ends lineheat. A terminal's first Ctrl-C is the command's
//! alone, and a hangup ends no more than the recording. Once a recording has started, signals such as SIGUSR1 are
//! taken to be the target's, and do nothing to lineheat.

use crate::kernel::{application_signals, clock, inheritance};
use rustix::{
    event::{EventfdFlags, eventfd},
    process::{Pid, getpgid, getpgrp},
};
use std::{
    ffi::c_int,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc, Once,
        atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst},
    },
};

/// A handle to the state that the signal handlers keep. All clones share it.
#[derive(Clone)]
pub struct Signals(Arc<State>);

struct State {
    /// One of the four stages below. Each stop signal moves it one step on.
    stage: AtomicU32,
    /// The monotonic time of the last stop signal, in nanoseconds.
    last_signal_time: AtomicU64,
    /// An eventfd that the handlers write to, in order to wake the recording loop.
    received: OwnedFd,
    /// The id of the command that is being recorded, or 0.
    command: AtomicI32,
    /// Whether a Ctrl-C has been left to the command already.
    is_command_interrupted: AtomicBool,
    was_signalled: AtomicBool,
}

/// The next stop signal ends the recording.
const RECORDING: u32 = 0;
/// The recording has ended, and the next stop signal abandons downloads.
const STOPPED: u32 = 1;
/// Downloads are abandoned, and the next stop signal ends lineheat.
const ABANDONED: u32 = 2;
/// No recording has started, and the next stop signal ends lineheat.
const IDLE: u32 = 3;

/// `timeout` and sudo can deliver one signal twice: directly, and through the process group. A signal that comes
/// within this time of the last one is taken for such a duplicate.
const DUPLICATE_WINDOW_NS: u64 = 20_000_000;

impl State {
    /// The signal handler. It and all that it calls make only atomic operations and async-signal-safe calls.
    fn handle(&self, signal: c_int, is_from_terminal: bool) {
        // A shell starts background jobs with SIGINT ignored, to keep them from a Ctrl-C that is meant for others.
        let is_meant_for_others = is_from_terminal && inheritance::was_ignored(signal);
        if !is_meant_for_others {
            self.was_signalled.store(true, SeqCst);
        }
        let has_reached_command = is_from_terminal && self.is_command_in_own_group();
        let is_fatal = match signal {
            libc::SIGQUIT => !has_reached_command,
            libc::SIGHUP => self.stage.fetch_max(STOPPED, SeqCst) == IDLE,
            _ if is_meant_for_others => false,
            _ => self.take_stop_signal(has_reached_command),
        };
        if is_fatal {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        self.wake();
    }

    /// Whether the command is in lineheat's process group, so that the terminal's signals reach both.
    fn is_command_in_own_group(&self) -> bool {
        let command = Pid::from_raw(self.command.load(SeqCst));
        command.is_some_and(|pid| getpgid(Some(pid)) == Ok(getpgrp()))
    }

    /// Acts on SIGINT or SIGTERM, and returns whether lineheat must end.
    fn take_stop_signal(&self, has_reached_command: bool) -> bool {
        if self.is_duplicate() {
            return false;
        }
        if has_reached_command {
            let was_interrupted_before = self.is_command_interrupted.swap(true, SeqCst);
            if !was_interrupted_before {
                return false;
            }
        }
        let previous_stage = self.stage.fetch_add(1, SeqCst);
        previous_stage >= ABANDONED
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.received, &1u64.to_ne_bytes());
    }

    fn is_duplicate(&self) -> bool {
        let now = clock::monotonic();
        now.saturating_sub(self.last_signal_time.swap(now, SeqCst)) < DUPLICATE_WINDOW_NS
    }
}

impl Signals {
    /// Installs the handlers.
    pub fn catch() -> io::Result<Self> {
        // SAFETY: neither `SIG_DFL` nor `SIG_IGN` installs a handler, so no code runs in signal context.
        unsafe {
            // SIGCHLD may have been inherited as ignored, and the kernel would then discard the command's status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            // With SIGXFSZ ignored, a write beyond `ulimit -f` fails as it does on a full disk.
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
        let received = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let state = Arc::new(State {
            stage: AtomicU32::new(IDLE),
            last_signal_time: AtomicU64::new(0),
            received,
            command: AtomicI32::new(0),
            is_command_interrupted: AtomicBool::new(false),
            was_signalled: AtomicBool::new(false),
        });
        let mut signals = vec![libc::SIGINT, libc::SIGTERM];
        for signal in [libc::SIGHUP, libc::SIGQUIT] {
            // A signal that the parent ignored, as `nohup` does, stays ignored.
            if !inheritance::was_ignored(signal) {
                signals.push(signal);
            }
        }
        for signal in signals {
            let state = Arc::clone(&state);
            let handler =
                move |info: &libc::siginfo_t| state.handle(signal, info.si_code == libc::SI_KERNEL);
            // SAFETY: the handler makes only atomic operations and async-signal-safe calls.
            unsafe { signal_hook_registry::register_sigaction(signal, handler) }?;
        }
        Ok(Self(state))
    }

    /// A descriptor that is readable if a signal has come since the last [`ends_recording`](Self::ends_recording).
    pub fn received(&self) -> BorrowedFd<'_> {
        self.0.received.as_fd()
    }

    /// From now on a signal ends the recording, and not lineheat.
    pub fn recording_starts(&self) {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SIGCHLD wakes the loop, which reaps the child. The others get a handler and not `SIG_IGN`, which a pager
            // or a compiler would inherit.
            for signal in application_signals().chain([libc::SIGCHLD]) {
                let state = Arc::clone(&self.0);
                // SAFETY: the handler makes one async-signal-safe call.
                let _ = unsafe { signal_hook_registry::register(signal, move || state.wake()) };
            }
        });
        self.0.stage.store(RECORDING, SeqCst);
    }

    /// From now on Ctrl-C ends the recording, since there is no command to leave it to.
    pub fn command_ended(&self) {
        self.0.command.store(0, SeqCst);
    }

    /// From now on the terminal's first Ctrl-C is left to this process.
    pub fn command_starts(&self, pid: Pid) {
        self.0.command.store(pid.as_raw_pid(), SeqCst);
    }

    /// Whether the terminal's first Ctrl-C has gone to the command.
    pub fn is_command_interrupted(&self) -> bool {
        self.0.is_command_interrupted.load(SeqCst)
    }

    /// Whether the user has asked to stop, at any time and by any signal.
    pub fn was_signalled(&self) -> bool {
        self.0.was_signalled.load(SeqCst)
    }

    /// Ignores Ctrl-C and Ctrl-\, for when another program has the terminal and lineheat only waits for it.
    pub fn ignore_keys(&self) {
        for signal in [libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: `SIG_IGN` installs no handler, so no code runs in signal context.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
    }

    /// Whether a signal has ended the recording. It also resets [`received`](Self::received).
    pub fn ends_recording(&self) -> bool {
        let _ = rustix::io::read(&self.0.received, &mut [0; 8]);
        self.0.stage.load(SeqCst) != RECORDING
    }

    /// From now on a signal abandons downloads, whatever ended the recording.
    pub fn recording_ended(&self) {
        self.0.command.store(0, SeqCst);
        self.0.stage.fetch_max(STOPPED, SeqCst);
    }

    pub fn is_recording(&self) -> bool {
        self.0.stage.load(SeqCst) == RECORDING
    }

    /// Whether the next signal abandons downloads.
    pub fn can_abandon(&self) -> bool {
        self.0.stage.load(SeqCst) == STOPPED
    }

    /// Whether the user has asked to abandon downloads.
    pub fn abandoned(&self) -> bool {
        self.0.stage.load(SeqCst) == ABANDONED
    }
}
