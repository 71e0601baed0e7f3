//! The boundary of privilege.
//!
//! Under sudo, or with capabilities, lineheat forks before it reads anything. The child, called the
//! helper, keeps the privilege and does only what a [`Request`] can ask, within its [`Scope`]: it
//! makes system calls and hands over the descriptors. The parent gives the privilege up and does
//! everything else.
//!
//! Where there is nothing to give up, as for an ordinary user or a root login, no process is forked
//! and each request is served in place.

mod request;
mod scope;
mod transport;

pub use request::{ProcEntry, Request};
pub use scope::Scope;

use anyhow::{Context, Result};
use request::Reply;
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

/// The connection to the helper, if there is a helper.
static SOCKET: OnceLock<Mutex<UnixStream>> = OnceLock::new();

/// The message with which the helper answers a request. A success holds [`Reply::value`].
type Answer = Result<Vec<u8>, Refusal>;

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

/// The privileged process. It ends when this is dropped, and also when lineheat ends in any way,
/// because its socket then closes.
pub struct Helper(Pid);

impl Helper {
    /// Forks the helper, which from now on serves all requests within `scope`.
    ///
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
            // SAFETY: `_exit` has no preconditions. Unlike `exit`, it does not run the parent's
            // exit handlers.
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
            let socket = socket.lock().unwrap_or_else(PoisonError::into_inner);
            let _ = socket.shutdown(std::net::Shutdown::Both);
        }
        let _ = waitpid(Some(self.0), WaitOptions::empty());
    }
}

fn serve_until_closed(socket: &UnixStream, mut guard: Guard) {
    let _ = rustix::thread::set_name(c"lineheat-helper");
    // A signal for the whole job, such as Ctrl-C, reaches the helper too, and lineheat has requests
    // to make after it.
    let ending_signals = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
    for signal in ending_signals
        .into_iter()
        .chain(super::application_signals())
    {
        // SAFETY: an ignored signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    while let Ok((request, given)) = transport::receive::<Request>(socket) {
        let given: Vec<BorrowedFd> = given.iter().map(AsFd::as_fd).collect();
        let sent = match serve_if_allowed(&mut guard, &request, &given) {
            Ok(reply) => {
                let opened: Vec<BorrowedFd> = reply.opened.iter().map(AsFd::as_fd).collect();
                transport::send(socket, &Answer::Ok(reply.value), &opened)
            }
            Err(refusal) => transport::send(socket, &Answer::Err(refusal), &[]),
        };
        if sent.is_err() {
            return;
        }
    }
}

fn serve_if_allowed(
    guard: &mut Guard,
    request: &Request,
    given: &[BorrowedFd],
) -> Result<Reply, Refusal> {
    if !guard.allows(request) {
        return Err(Refusal::OutOfScope);
    }
    request.serve(given).map_err(|error| Refusal::Failed {
        errno: error.raw_os_error(),
        text: error.to_string(),
    })
}

/// Whether requests go to another process.
pub fn has_helper() -> bool {
    SOCKET.get().is_some()
}

impl Request {
    /// Has the request served, with the `given` descriptors. Returns its answer, and the
    /// descriptors that it opened.
    pub fn call<T: DeserializeOwned>(&self, given: &[BorrowedFd]) -> io::Result<(T, Vec<OwnedFd>)> {
        let reply = match SOCKET.get() {
            Some(socket) => self.ask_helper(socket, given)?,
            None => self.serve(given)?,
        };
        let value = rmp_serde::from_slice(&reply.value).map_err(io::Error::other)?;
        Ok((value, reply.opened))
    }

    /// Like [`Self::call`], for a request that only opens one descriptor.
    pub fn open(&self, given: &[BorrowedFd]) -> io::Result<OwnedFd> {
        let ((), mut opened) = self.call(given)?;
        opened
            .pop()
            .ok_or_else(|| io::Error::other("no descriptor came back"))
    }

    fn ask_helper(&self, socket: &Mutex<UnixStream>, given: &[BorrowedFd]) -> io::Result<Reply> {
        let socket = socket.lock().unwrap_or_else(PoisonError::into_inner);
        transport::send(&socket, self, given).map_err(explain_closed_socket)?;
        let (answer, opened) =
            transport::receive::<Answer>(&socket).map_err(explain_closed_socket)?;
        match answer {
            Ok(value) => Ok(Reply { value, opened }),
            // The user's own rights may be enough, and they give the right error if the process has
            // ended.
            Err(Refusal::OutOfScope) => self.serve(given),
            Err(Refusal::Failed {
                errno: Some(errno), ..
            }) => Err(io::Error::from_raw_os_error(errno)),
            Err(Refusal::Failed { errno: None, text }) => Err(io::Error::other(text)),
        }
    }
}

fn explain_closed_socket(error: io::Error) -> io::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::UnexpectedEof => {
            io::Error::other("lineheat-helper was killed")
        }
        _ => error,
    }
}
