//! Timing a command, and the part of it that comes after its target.

use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

pub struct Measure {
    pub seconds: f64,
    /// Of the process and all that it waited for, over their whole lives.
    pub cpu_seconds: f64,
    /// Without its children, and so without a profiler's target.
    pub own_cpu_seconds: f64,
    /// Of the process or of a child that it waited for, whichever is larger.
    pub peak_mebibytes: f64,
}

/// Takes the last command's standard error, in its working directory.
pub const MESSAGES: &str = "stderr.txt";

/// The whole run, with its output discarded.
pub fn whole(command: &mut Command) -> Result<Measure> {
    let start = Instant::now();
    finish(spawn(command)?, start).with_context(|| format!("{command:?}"))
}

/// From the exit of the command's first child to its own.
pub fn after_target(command: &mut Command) -> Result<Measure> {
    let child = spawn(command)?;
    let target =
        first_child(child.id()).with_context(|| format!("{command:?} started no target"))?;
    let mut polled = libc::pollfd {
        fd: target.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: it is given one valid entry.
    unsafe { libc::poll(&mut polled, 1, -1) };
    finish(child, Instant::now()).with_context(|| format!("{command:?}"))
}

fn spawn(command: &mut Command) -> Result<Child> {
    let messages = File::create(
        command
            .get_current_dir()
            .context("it has no directory")?
            .join(MESSAGES),
    )?;
    command
        .stdout(Stdio::null())
        .stderr(messages)
        .spawn()
        .with_context(|| format!("cannot start {command:?}"))
}

/// A pidfd.
fn first_child(parent: u32) -> Option<OwnedFd> {
    let children = || {
        let mut threads = fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten();
        threads.find_map(|thread| {
            fs::read_to_string(thread.path().join("children"))
                .ok()?
                .split(' ')
                .next()?
                .parse::<i32>()
                .ok()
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
    let own_cpu_seconds = own_cpu_at_exit(child.id());
    let seconds = start.elapsed().as_secs_f64();
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live values.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    ensure!(status == 0, "it failed, with wait status {status}");
    let cpu_seconds =
        [usage.ru_utime, usage.ru_stime].map(|time| time.tv_sec as f64 + time.tv_usec as f64 / 1e6);
    Ok(Measure {
        seconds,
        cpu_seconds: cpu_seconds.iter().sum(),
        own_cpu_seconds,
        peak_mebibytes: usage.ru_maxrss as f64 / 1024.0,
    })
}

/// Waits for the process's end, and leaves it unreaped, so that its clock can still be read.
fn own_cpu_at_exit(pid: u32) -> f64 {
    // SAFETY: all zeros is a valid `siginfo_t`, and the pointer is to a live value.
    unsafe {
        libc::waitid(
            libc::P_PID,
            pid,
            &mut std::mem::zeroed(),
            libc::WEXITED | libc::WNOWAIT,
        )
    };
    cpu_seconds(pid)
}

/// Of all its threads, so far.
pub fn cpu_seconds(pid: u32) -> f64 {
    // SAFETY: all zeros is valid for each of these, and every pointer is to a live value.
    let time = unsafe {
        let (mut clock, mut time): (libc::clockid_t, libc::timespec) = std::mem::zeroed();
        libc::clock_getcpuclockid(pid as i32, &mut clock);
        libc::clock_gettime(clock, &mut time);
        time
    };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
