//! Timing a command, and the part of it that comes after its target.

use anyhow::{Context, Result, ensure};
use std::{
    fs,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

pub struct Measure {
    pub seconds: f64,
    /// Of the process or of a child that it waited for, whichever is larger.
    pub peak_mebibytes: f64,
}

/// The whole run, with its output discarded.
pub fn whole(command: &mut Command) -> Result<Measure> {
    let start = Instant::now();
    finish(spawn(command)?, start).with_context(|| format!("{command:?}"))
}

/// From the exit of the command's first child to its own.
pub fn after_target(command: &mut Command) -> Result<Measure> {
    let child = spawn(command)?;
    let target = first_child(child.id()).with_context(|| format!("{command:?} started no target"))?;
    let mut polled = libc::pollfd { fd: target.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: it is given one valid entry.
    unsafe { libc::poll(&mut polled, 1, -1) };
    finish(child, Instant::now()).with_context(|| format!("{command:?}"))
}

fn spawn(command: &mut Command) -> Result<Child> {
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().with_context(|| format!("cannot start {command:?}"))
}

/// A pidfd.
fn first_child(parent: u32) -> Option<OwnedFd> {
    let children = || {
        let mut threads = fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten();
        threads.find_map(|thread| {
            fs::read_to_string(thread.path().join("children")).ok()?.split(' ').next()?.parse::<i32>().ok()
        })
    };
    let pid = (0..1000).find_map(|_| {
        thread::sleep(Duration::from_millis(5));
        children()
    })?;
    // SAFETY: the call takes plain numbers.
    let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } as i32;
    // SAFETY: the descriptor is new.
    (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd) })
}

fn finish(child: Child, start: Instant) -> Result<Measure> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live values.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "it failed, with wait status {status}");
    Ok(Measure { seconds: start.elapsed().as_secs_f64(), peak_mebibytes: usage.ru_maxrss as f64 / 1024.0 })
}
