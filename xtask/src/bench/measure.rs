//! Measures the time and memory of a command: its whole run, or the part after its target exits.

use anyhow::{Context, Result, ensure};
use std::{
    fs::{self, File},
    mem,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

/// The time and memory that one command used.
pub struct Measurement {
    /// The elapsed time.
    pub seconds: f64,
    /// The CPU time of the process and of the children that it waited for, over their whole lives.
    pub cpu_seconds: f64,
    /// The CPU time of the process alone. For a profiler, this leaves out the target.
    pub own_cpu_seconds: f64,
    /// The peak resident size of the process or of a child that it waited for, whichever is larger.
    pub peak_mebibytes: f64,
}

/// The file that receives a measured command's standard error, in the command's working directory.
pub const STDERR_FILE: &str = "stderr.txt";

/// Runs a command with its output discarded, and measures the whole run.
pub fn whole_run(command: &mut Command) -> Result<Measurement> {
    let start = Instant::now();
    finish(spawn(command)?, start).with_context(|| format!("{command:?}"))
}

/// Runs a profiler, and measures the elapsed time from its target's exit to its own. The target is
/// the profiler's first child. CPU time and memory are still those of the whole run.
pub fn after_target(command: &mut Command) -> Result<Measurement> {
    let profiler = spawn(command)?;
    let target = wait_for_first_child(profiler.id())
        .and_then(open_pidfd)
        .with_context(|| format!("{command:?} started no target"))?;
    // A pidfd becomes readable when its process exits.
    let mut target_exit = libc::pollfd {
        fd: target.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    // SAFETY: the pointer is to one live `pollfd`, and the count is 1.
    unsafe { libc::poll(&mut target_exit, 1, -1) };
    finish(profiler, Instant::now()).with_context(|| format!("{command:?}"))
}

fn spawn(command: &mut Command) -> Result<Child> {
    let directory = command
        .get_current_dir()
        .context("the command has no working directory")?;
    let stderr = File::create(directory.join(STDERR_FILE))?;
    command
        .stdout(Stdio::null())
        .stderr(stderr)
        .spawn()
        .with_context(|| format!("cannot start {command:?}"))
}

/// Polls for up to five seconds until `parent` has a child, and returns the child's pid.
fn wait_for_first_child(parent: u32) -> Option<i32> {
    for _ in 0..1000 {
        thread::sleep(Duration::from_millis(5));
        if let Some(child) = first_child(parent) {
            return Some(child);
        }
    }
    None
}

/// The kernel lists children by the thread that started them, so every thread is searched.
fn first_child(parent: u32) -> Option<i32> {
    let mut threads = fs::read_dir(format!("/proc/{parent}/task")).ok()?.flatten();
    threads.find_map(|thread| {
        let children = fs::read_to_string(thread.path().join("children")).ok()?;
        children.split(' ').next()?.parse().ok()
    })
}

fn open_pidfd(pid: i32) -> Option<OwnedFd> {
    // SAFETY: `pidfd_open` takes no pointers.
    let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) } as i32;
    if fd < 0 {
        return None;
    }
    // SAFETY: the descriptor was just opened, so nothing else owns it.
    Some(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Waits for `child`, and measures its elapsed time from `start`.
fn finish(child: Child, start: Instant) -> Result<Measurement> {
    // A process's CPU clock can be read only until the process is reaped.
    wait_without_reaping(child.id());
    let own_cpu_seconds = cpu_seconds(child.id());
    let seconds = start.elapsed().as_secs_f64();

    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`.
    let mut usage: libc::rusage = unsafe { mem::zeroed() };
    // SAFETY: both pointers are to live values of the right types.
    unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut usage) };
    ensure!(status == 0, "the command failed, with wait status {status}");
    Ok(Measurement {
        seconds,
        cpu_seconds: to_seconds(usage.ru_utime) + to_seconds(usage.ru_stime),
        own_cpu_seconds,
        peak_mebibytes: usage.ru_maxrss as f64 / 1024.0,
    })
}

fn to_seconds(time: libc::timeval) -> f64 {
    time.tv_sec as f64 + time.tv_usec as f64 / 1e6
}

fn wait_without_reaping(pid: u32) {
    // SAFETY: all zeros is a valid `siginfo_t`.
    let mut info: libc::siginfo_t = unsafe { mem::zeroed() };
    // SAFETY: the pointer is to a live `siginfo_t`.
    unsafe { libc::waitid(libc::P_PID, pid, &mut info, libc::WEXITED | libc::WNOWAIT) };
}

/// Returns the CPU time that all threads of a process have used so far.
pub fn cpu_seconds(pid: u32) -> f64 {
    let mut clock: libc::clockid_t = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both pointers are to live values of the right types.
    unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock);
        libc::clock_gettime(clock, &mut time);
    }
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
