//! What signals do to lineheat.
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

#[derive(Clone)]
pub struct Signals(Arc<State>);

struct State {
    stage: AtomicU32,
    last_at: AtomicU64,
    received: OwnedFd,
    /// The id of the command that is being recorded, or 0.
    command: AtomicI32,
    is_command_interrupted: AtomicBool,
    was_signalled: AtomicBool,
}

const RECORDING: u32 = 0;
const STOPPED: u32 = 1;
const ABANDONED: u32 = 2;
const IDLE: u32 = 3;

/// `timeout` and sudo can deliver one signal twice: directly, and through the process group.
const ECHO_NS: u64 = 20_000_000;

impl State {
    /// It makes only atomic operations and async-signal-safe calls.
    fn handle(&self, signal: c_int, is_from_terminal: bool) {
        let command = Pid::from_raw(self.command.load(SeqCst));
        let has_reached_command =
            is_from_terminal && command.is_some_and(|pid| getpgid(Some(pid)) == Ok(getpgrp()));
        self.was_signalled.fetch_or(
            !(is_from_terminal && inheritance::was_ignored(signal)),
            SeqCst,
        );
        let is_fatal = match signal {
            libc::SIGQUIT => !has_reached_command,
            libc::SIGHUP => self.stage.fetch_max(STOPPED, SeqCst) == IDLE,
            // A shell runs its background jobs so, to keep them from the Ctrl-C that is meant for others.
            _ if is_from_terminal && inheritance::was_ignored(signal) => false,
            _ if self.is_echo() => false,
            _ if has_reached_command && !self.is_command_interrupted.swap(true, SeqCst) => false,
            _ => self.stage.fetch_add(1, SeqCst) >= ABANDONED,
        };
        if is_fatal {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
        self.wake();
    }

    fn wake(&self) {
        let _ = rustix::io::write(&self.received, &1u64.to_ne_bytes());
    }

    fn is_echo(&self) -> bool {
        let now = clock::monotonic();
        now.saturating_sub(self.last_at.swap(now, SeqCst)) < ECHO_NS
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        // SAFETY: neither disposition runs any code.
        unsafe {
            // Were it ignored, the kernel would discard the command's status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            // `ulimit -f` now fails writes as a full disk does.
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
        let received = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (last_at, command, is_command_interrupted, was_signalled) = Default::default();
        let stage = AtomicU32::new(IDLE);
        let state = Arc::new(State {
            stage,
            last_at,
            received,
            command,
            is_command_interrupted,
            was_signalled,
        });
        let unless_ignored = [libc::SIGHUP, libc::SIGQUIT]
            .into_iter()
            .filter(|&one| !inheritance::was_ignored(one));
        for signal in [libc::SIGINT, libc::SIGTERM]
            .into_iter()
            .chain(unless_ignored)
        {
            let state = Arc::clone(&state);
            let handler =
                move |info: &libc::siginfo_t| state.handle(signal, info.si_code == libc::SI_KERNEL);
            // SAFETY: the handler makes only atomic operations and async-signal-safe calls.
            unsafe { signal_hook_registry::register_sigaction(signal, handler) }?;
        }
        Ok(Self(state))
    }

    /// Readable when a signal has come since the last [`ends_recording`](Self::ends_recording).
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

    pub fn is_command_interrupted(&self) -> bool {
        self.0.is_command_interrupted.load(SeqCst)
    }

    /// Whether the user has asked to stop, at any time and by any signal.
    pub fn was_signalled(&self) -> bool {
        self.0.was_signalled.load(SeqCst)
    }

    /// For while another program has the terminal, and lineheat only waits for it.
    pub fn ignore_keys(&self) {
        for signal in [libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: the disposition runs no code.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
    }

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

    pub fn abandoned(&self) -> bool {
        self.0.stage.load(SeqCst) == ABANDONED
    }
}
