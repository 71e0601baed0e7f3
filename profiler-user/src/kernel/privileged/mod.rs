//! The boundary of privilege.
//!
//! Under sudo, or with capabilities, lineheat forks before it reads anything. The child, called the helper,
//! keeps the privilege and does only what a [`Request`] can ask, within its [`Scope`]: it makes system calls and hands
//! over the descriptors. The parent gives the privilege up and does everything else.
//!
//! Where there is nothing to give up, as for an ordinary user or a root login, no process is forked
//! and each request is served in place.

mod request;
mod scope;
mod transport;

pub use request::{ProcEntry, Request};
pub use scope::Scope;

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, waitpid};
use scope::Guard;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    sync::{Mutex, OnceLock, PoisonError},
};

static SOCKET: OnceLock<Mutex<UnixStream>> = OnceLock::new();

/// Why the helper has no answer.
#[derive(Serialize, Deserialize)]
enum Refusal {
    /// The request is about something that the helper was not started for.
    OutOfScope,
    Failed {
        errno: Option<i32>,
        text: String,
    },
}

/// The privileged process. It ends when this is dropped or lineheat ends, however it ends.
pub struct Helper(Pid);

impl Helper {
    /// # Safety
    /// No other thread may exist.
    pub unsafe fn fork(scope: &Scope) -> Result<Self> {
        let guard = Guard::new(scope);
        let (ours, theirs) = UnixStream::pair().context("cannot make a socket")?;
        // SAFETY: the caller rules out other threads, so the child may do anything.
        let forked = unsafe { libc::fork() };
        if forked == 0 {
            drop(ours);
            serve_until_closed(&theirs, guard);
            // SAFETY: it ends the process without running the parent's exit handlers.
            unsafe { libc::_exit(0) };
        }
        let pid = Pid::from_raw(forked.max(0))
            .ok_or_else(io::Error::last_os_error)
            .context("cannot start a process")?;
        SOCKET.get_or_init(|| Mutex::new(ours));
        Ok(Self(pid))
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        if let Some(socket) = SOCKET.get() {
            let _ = socket
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .shutdown(std::net::Shutdown::Both);
        }
        let _ = waitpid(Some(self.0), WaitOptions::empty());
    }
}

fn serve_until_closed(socket: &UnixStream, mut guard: Guard) {
    let _ = rustix::thread::set_name(c"lineheat-helper");
    // A signal for the whole job, such as Ctrl-C, reaches the helper too, and lineheat has requests to make after it.
    let ending_signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
    for signal in ending_signals
        .into_iter()
        .chain(super::application_signals())
    {
        // SAFETY: setting a disposition has no preconditions.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    while let Ok((request, given)) = transport::receive::<Request>(socket) {
        let given: Vec<BorrowedFd> = given.iter().map(AsFd::as_fd).collect();
        let served = match guard.allows(&request) {
            true => request.serve(&given).map_err(|error| Refusal::Failed {
                errno: error.raw_os_error(),
                text: error.to_string(),
            }),
            false => Err(Refusal::OutOfScope),
        };
        let (answer, opened) = match served {
            Ok((answer, opened)) => (Ok(answer), opened),
            Err(refusal) => (Err(refusal), Vec::new()),
        };
        if transport::send(
            socket,
            &answer,
            &opened.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
        )
        .is_err()
        {
            return;
        }
    }
}

/// Whether requests go to another process.
pub fn has_helper() -> bool {
    SOCKET.get().is_some()
}

impl Request {
    /// Returns the answer that the request describes, and the descriptors that were opened.
    pub fn call<T: DeserializeOwned>(&self, given: &[BorrowedFd]) -> io::Result<(T, Vec<OwnedFd>)> {
        let (answer, opened) = match SOCKET.get() {
            None => self.serve(given)?,
            Some(socket) => {
                let socket = socket.lock().unwrap_or_else(PoisonError::into_inner);
                let exchanged = transport::send(&socket, self, given)
                    .and_then(|()| transport::receive(&socket));
                let (answer, opened): (Result<Vec<u8>, Refusal>, _) =
                    exchanged.map_err(|error| match error.kind() {
                        io::ErrorKind::BrokenPipe | io::ErrorKind::UnexpectedEof => {
                            io::Error::other("lineheat-helper was killed")
                        }
                        _ => error,
                    })?;
                match answer {
                    Ok(answer) => (answer, opened),
                    // The user's own rights may be enough, and they give the right error if the process has ended.
                    Err(Refusal::OutOfScope) => self.serve(given)?,
                    Err(Refusal::Failed { errno, text }) => {
                        return Err(
                            errno.map_or(io::Error::other(text), io::Error::from_raw_os_error)
                        );
                    }
                }
            }
        };
        Ok((
            rmp_serde::from_slice(&answer).map_err(io::Error::other)?,
            opened,
        ))
    }

    /// For a request that opens one descriptor.
    pub fn open(&self, given: &[BorrowedFd]) -> io::Result<OwnedFd> {
        self.call::<()>(given)?
            .1
            .pop()
            .ok_or_else(|| io::Error::other("no descriptor came back"))
    }
}
