//! SIGINT and SIGTERM. The first ends the recording, the next abandons
//! downloads, and the one after that ends lineheat. With no recording under
//! way, the first ends lineheat.

use rustix::event::{EventfdFlags, eventfd};
use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering},
    },
};

#[derive(Clone)]
pub struct Signals(Arc<State>);

struct State {
    stage: AtomicU32,
    last_at: AtomicU64,
    received: OwnedFd,
}

const STOPPED: u32 = 1;
const ABANDONED: u32 = 2;
const IDLE: u32 = 3;

/// `timeout` and sudo can deliver one signal twice: directly, and through the process group.
const ECHO_NS: u64 = 20_000_000;

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let received = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let state = Arc::new(State { stage: AtomicU32::new(IDLE), last_at: AtomicU64::new(0), received });
        for signal in [libc::SIGINT, libc::SIGTERM] {
            let state = Arc::clone(&state);
            let handler = move || {
                let now = crate::kernel::clock::monotonic();
                if now.saturating_sub(state.last_at.swap(now, Ordering::SeqCst)) < ECHO_NS {
                    return;
                }
                if state.stage.fetch_add(1, Ordering::SeqCst) >= ABANDONED {
                    let _ = signal_hook::low_level::emulate_default_handler(signal);
                }
                let _ = rustix::io::write(&state.received, &1u64.to_ne_bytes());
            };
            // SAFETY: the handler makes only atomic operations and async-signal-safe calls.
            unsafe { signal_hook::low_level::register(signal, handler) }?;
        }
        Ok(Self(state))
    }

    /// Readable once any signal has come.
    pub fn received(&self) -> BorrowedFd<'_> {
        self.0.received.as_fd()
    }

    /// From now on a signal ends the recording, and not lineheat.
    pub fn recording_starts(&self) {
        self.0.stage.store(0, Ordering::SeqCst);
    }

    /// From now on a signal abandons downloads, whatever ended the recording.
    pub fn recording_ended(&self) {
        self.0.stage.fetch_max(STOPPED, Ordering::SeqCst);
    }

    pub fn abandoned(&self) -> bool {
        self.0.stage.load(Ordering::SeqCst) == ABANDONED
    }
}
