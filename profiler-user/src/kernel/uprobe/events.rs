//! The fallback for kernels without `uprobe_multi`, which opens one perf event for each probe.

use super::{Point, c_path_of};
use crate::{
    console,
    kernel::{
        bpf::Object,
        perf::{self, PerfEvent},
        privileged::Request,
    },
};
use indicatif::{ProgressBar, ProgressDrawTarget};
use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Mutex,
    thread,
    time::Duration,
};

const EVENT_TYPE: &str = "/sys/bus/event_source/devices/uprobe/type";
/// Closing a probe waits for RCU grace periods. Threads that close probes at the same time share
/// some of those waits.
const CLOSING_THREADS: usize = 64;
/// The progress bar appears only after this time, so that it does not mix with the report that is
/// printed while the probes are removed.
const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(500);

/// Adds a link to `links` for each point. The link keeps its event open.
pub fn attach(
    object: &Object,
    program: &str,
    file: BorrowedFd,
    points: &[Point],
    pid: Option<u32>,
    links: &mut Vec<OwnedFd>,
) -> io::Result<()> {
    let bar = progress_bar("Placing probes", points.len());
    for point in points {
        let request = Request::OpenUprobeEvent {
            offset: point.offset.0,
            pid,
        };
        let event = request.open(&[file])?;
        links.push(object.attach_to_event(program, event.as_fd(), point.cookie)?);
        advance(&bar);
    }
    Ok(())
}

/// Opens the event of one uprobe, with the rights of the calling process.
pub fn open_event(file: BorrowedFd, offset: u64, pid: Option<u32>) -> io::Result<PerfEvent> {
    let kind = fs::read_to_string(EVENT_TYPE)?
        .trim()
        .parse()
        .map_err(io::Error::other)?;
    let path = c_path_of(file)?;
    let mut attributes = perf::attributes(kind, 0);
    attributes.set_disabled(0);
    attributes.__bindgen_anon_3.uprobe_path = path.as_ptr() as u64;
    attributes.__bindgen_anon_4.probe_offset = offset;
    // An event for every process must name a CPU. Any CPU will do, because the BPF program runs on
    // all of them.
    let cpu = if pid.is_none() {
        perf::online_cpus().first().copied()
    } else {
        None
    };
    PerfEvent::open_here(attributes, pid, cpu)
}

/// Closes the links on many threads at once.
pub fn close_all(links: Vec<OwnedFd>) {
    let bar = progress_bar("Removing probes", links.len());
    let extra_threads = links.len().min(CLOSING_THREADS).saturating_sub(1);
    let remaining = Mutex::new(links);
    let next = || remaining.lock().ok()?.pop();
    let close = || {
        while let Some(link) = next() {
            drop(link);
            advance(&bar);
        }
    };
    thread::scope(|scope| {
        for _ in 0..extra_threads {
            // If a thread cannot start, the other threads close its share.
            let _ = thread::Builder::new().spawn_scoped(scope, close);
        }
        close();
    });
}

fn progress_bar(label: &str, length: usize) -> ProgressBar {
    let bar = console::progress_bar("{msg} [{bar:30}] {pos}/{len}", label);
    bar.set_draw_target(ProgressDrawTarget::hidden());
    bar.set_length(length as u64);
    bar
}

fn advance(bar: &ProgressBar) {
    if bar.is_hidden() && bar.elapsed() > PROGRESS_BAR_DELAY {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.inc(1);
}
