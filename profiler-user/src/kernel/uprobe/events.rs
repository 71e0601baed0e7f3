//! One perf event for each probe, where the kernel has no `uprobe_multi`.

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
/// Each close waits for RCU grace periods. Concurrent closes share those that the kernel does not hold a lock across.
const CLOSING_THREADS: usize = 64;
/// By then the result, which is printed while the probes are removed, is out of the bar's way.
const BEFORE_A_BAR: Duration = Duration::from_millis(500);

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
        let event = Request::OpenUprobeEvent {
            offset: point.offset.0,
            pid,
        }
        .open(&[file])?;
        links.push(object.attach_to_event(program, event.as_fd(), point.cookie)?);
        advance(&bar);
    }
    Ok(())
}

/// With this process's own rights.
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
    // The program runs on every CPU and for all threads, whichever the event names.
    let cpu = if pid.is_none() {
        perf::online_cpus().first().copied()
    } else {
        None
    };
    PerfEvent::open_here(attributes, pid, cpu)
}

pub fn close_all(links: Vec<OwnedFd>) {
    let bar = progress_bar("Removing probes", links.len());
    let helpers = links.len().min(CLOSING_THREADS).saturating_sub(1);
    let remaining = Mutex::new(links);
    let next = || remaining.lock().ok()?.pop();
    let close = || {
        while let Some(link) = next() {
            drop(link);
            advance(&bar);
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // What a thread that cannot start would have done is left to the others.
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
    if bar.is_hidden() && bar.elapsed() > BEFORE_A_BAR {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
    bar.inc(1);
}
